//! A cube's rings, and the roles and turns of its planes.

use crate::{
    attention::plan::Config,
    compat::*,
    cuda::hopper::{address_of, fence_proxy, load_word, meet, pass_by, set_bits, set_registers},
    gemm::{
        mainloop::wgmma::{GROUP_ROWS, LINE, Ring},
        tile::PLANE,
    },
};

/// The barrier between two rounds. Each group's is its number plus one.
const ROUNDS: u32 = 8;

#[derive(CubeType)]
pub(super) struct Cube {
    /// The stages of its own rows, and of the columns.
    pub own: Ring,
    pub ring: Ring,
    memory: u32,
    plane: u32,
    #[cube(comptime)]
    config: Config,
}

#[cube]
impl Cube {
    /// All units must make this call.
    pub fn new(#[comptime] config: Config) -> Cube {
        let mut words = aligned_shared_memory::<u32>(comptime!(config.all_words()), 1024usize);
        let mut memory = 0u32;
        address_of::<u32>(&mut memory, &words);
        let own = Ring::new(memory, comptime!(config.own_ring()));
        let ring = Ring::new(memory, comptime!(config.ring()));
        if UNIT_POS == 0 {
            words[comptime!(config.again_start() / 4)] = 0;
        }
        fence_proxy();
        sync_cube();
        Cube {
            own,
            ring,
            memory,
            plane: plane_broadcast(UNIT_POS / PLANE as u32, 0u32),
            config,
        }
    }

    pub fn multiplies(&self) -> bool {
        self.plane < comptime!(self.config.tile.planes as u32)
    }

    /// Begins the life of a unit that does not multiply, and tells whether its plane has the producer.
    pub fn begin_producing(&self) -> bool {
        if comptime!(self.config.shares().is_some()) {
            set_registers(comptime!(self.config.shares().unwrap()[0]), false);
        }
        self.plane == comptime!(self.config.tile.planes as u32)
    }

    pub fn is_producer(&self) -> bool {
        UNIT_POS == comptime!(self.config.tile.units() as u32)
    }

    pub fn begin_multiplying(&self) {
        if comptime!(self.config.shares().is_some()) {
            set_registers(comptime!(self.config.shares().unwrap()[1]), true);
        }
        if self.plane / 4 == comptime!(self.config.groups() as u32 - 1) {
            self.pass_turn();
        }
    }

    /// The address of the group's rows, given that of the cube's.
    pub fn rows(&self, address: u32) -> u32 {
        address + self.plane / 4 * comptime!((GROUP_ROWS * LINE) as u32)
    }

    /// Waits until the group before this one has passed its turn on.
    pub fn take_turn(&self) {
        if comptime!(self.config.groups() > 1) {
            meet(self.plane / 4 + 1, comptime!(8 * PLANE));
        }
    }

    pub fn pass_turn(&self) {
        let groups = comptime!(self.config.groups() as u32);
        if comptime!(groups > 1) {
            pass_by((self.plane / 4 + 1) % groups + 1, comptime!(8 * PLANE));
        }
    }

    /// Asks for the works with these `bits` to be done again.
    pub fn repeat(&self, bits: u32) {
        set_bits(
            self.memory + comptime!(self.config.again_start() as u32),
            bits,
        );
    }

    /// All such bits, once the multiplying planes and the producer's have made this call.
    pub fn repeated(&self) -> u32 {
        sync_plane();
        meet(ROUNDS, comptime!(self.config.tile.units() + PLANE));
        let mut bits = 0u32;
        load_word(
            &mut bits,
            self.memory + comptime!(self.config.again_start() as u32),
        );
        plane_broadcast(bits, 0u32)
    }
}
