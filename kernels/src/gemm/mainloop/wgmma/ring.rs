//! The stages, which the producer and the multiplying planes go round in step.

use super::{LINE, WgmmaConfig};
use crate::{
    compat::*,
    cuda::hopper::{arrive, arrive_and_expect, init_barrier, wait},
    gemm::tile::PLANE,
};

/// A stage that is to be filled, and the barrier for its copies.
#[derive(CubeType)]
pub(crate) struct Stage {
    address: u32,
    pub full: u32,
}

#[cube]
impl Stage {
    /// The address of a `panel` of one `side`.
    pub fn panel(
        &self,
        #[comptime] side: usize,
        #[comptime] panel: usize,
        #[comptime] config: WgmmaConfig,
    ) -> u32 {
        let side = comptime!(config.side(side));
        self.address + comptime!((side.start + panel * side.lines * LINE) as u32)
    }
}

/// One unit's position in the ring.
#[derive(CubeType)]
pub(crate) struct Ring {
    memory: u32,
    stage: u32,
    parity: u32,
    #[cube(comptime)]
    config: WgmmaConfig,
}

#[cube]
impl Ring {
    /// The ring at the start of the cube's shared `memory`. The cube must meet before it is used.
    pub fn new(memory: u32, #[comptime] config: WgmmaConfig) -> Ring {
        #[allow(unused_mut, reason = "cubecl makes variables of its fields")]
        let mut ring = Ring {
            memory,
            stage: 0,
            parity: 0,
            config,
        };
        if UNIT_POS < comptime!(config.stages as u32) {
            let planes = comptime!((4 * config.groups()) as u32);
            init_barrier(ring.full(UNIT_POS), 1u32);
            init_barrier(ring.full(UNIT_POS) + 8, planes);
        }
        ring
    }

    /// A stage's barrier that opens when it is full. The next one opens when it is free.
    fn full(&self, stage: u32) -> u32 {
        self.memory + stage * 16 + comptime!(self.config.barriers_start() as u32 + 16)
    }

    /// The number of the current stage.
    pub fn current(&self) -> u32 {
        self.stage
    }

    /// Its address.
    pub fn address(&self) -> u32 {
        self.memory + self.stage * comptime!(self.config.stage_bytes() as u32)
    }

    pub fn advance(&mut self) {
        self.stage += 1;
        if self.stage == comptime!(self.config.stages as u32) {
            self.stage = 0;
            self.parity ^= 1;
        }
    }

    /// Waits until the stage is free, and moves on to the next.
    pub fn acquire(&mut self) -> Stage {
        let (full, address) = (self.full(self.stage), self.address());
        wait(full + 8, self.parity ^ 1);
        arrive_and_expect(full, comptime!(self.config.stage_bytes() as u32));
        self.advance();
        Stage { address, full }
    }

    pub fn wait_until_full(&self) {
        wait(self.full(self.stage), self.parity);
    }

    /// Tells the producer that this plane has done with a `stage`.
    pub fn release(&self, stage: u32) {
        if UNIT_POS.is_multiple_of(PLANE as u32) {
            arrive(self.full(stage) + 8);
        }
    }
}
