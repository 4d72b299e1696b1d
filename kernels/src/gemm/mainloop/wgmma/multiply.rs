//! Multiplies a group's 64 rows along the depth.

use super::{LINE, Ring, WgmmaConfig, tile::GROUP_ROWS};
use crate::{
    compat::*,
    cuda::hopper::{
        fence_proxy, load_word, wgmma, wgmma_commit, wgmma_fence, wgmma_from_registers, wgmma_wait,
        wgmma_wait_for_earlier,
    },
    dtype,
    gemm::tile::PLANE,
};

/// The multiplications in a slab.
const STEPS: usize = 4;

impl WgmmaConfig {
    /// What takes the low word of a stage's descriptor to that of one step of an operand.
    fn descriptor(&self, operand: usize, step: usize) -> u32 {
        let side = self.side(operand);
        let (panel, step) = match self.across[operand] {
            true => (side.lines * LINE, step * side.lines / STEPS * LINE),
            false => (16, step * LINE / STEPS),
        };
        ((panel / 16) << 16 | ((side.start + step) / 16)) as u32
    }
}

/// Leaves the product over the next `slabs` stages in `sums`, for this `plane` of the cube.
#[cube]
pub(crate) fn multiply_group(
    sums: &mut Array<f32>,
    ring: &mut Ring,
    slabs: u32,
    plane: u32,
    #[comptime] config: WgmmaConfig,
) {
    let (shape, count) = (comptime!(config.wgmma()), comptime!(config.tile[1] / 2));
    let group = plane / 4 * comptime!((GROUP_ROWS * LINE / 16) as u32);
    let mut previous = 0u32;
    for slab in 0..slabs {
        let address = ring.filled().address;
        let stage = address / 16;
        if comptime!(config.dtype == dtype::F32 && config.across[0]) {
            // One step's registers are loaded while those of the step before are multiplied.
            #[unroll]
            for step in 0..STEPS {
                let rows = load_rows(address, plane, step, config);
                let columns = stage + comptime!(config.descriptor(1, step));
                wgmma_fence();
                wgmma_from_registers(
                    sums,
                    &rows,
                    columns,
                    slab | comptime!(step as u32),
                    0usize,
                    shape,
                );
                wgmma_commit();
                if comptime!(step + 1 == STEPS) {
                    fence_proxy();
                }
                wgmma_wait_for_earlier();
                if comptime!(step == 0) && slab > 0 {
                    ring.stage(previous).release();
                }
            }
        } else {
            wgmma_fence();
            #[unroll]
            for step in 0..STEPS {
                let rows = stage + group + comptime!(config.descriptor(0, step));
                let columns = stage + comptime!(config.descriptor(1, step));
                wgmma(sums, rows, columns, slab | comptime!(step as u32), shape);
            }
            wgmma_commit();
            wgmma_wait_for_earlier();
            if slab > 0 {
                ring.stage(previous).release();
            }
        }
        previous = ring.current();
        ring.advance();
    }
    wgmma_wait(sums, count, 0usize);
    ring.stage(previous).release();
}

/// A lane's f32 for a `step` of a slab whose lines run across the depth: two rows at two depths.
#[cube]
fn load_rows(
    stage: u32,
    plane: u32,
    #[comptime] step: usize,
    #[comptime] config: WgmmaConfig,
) -> Array<u32> {
    let (lane, line) = (UNIT_POS % PLANE as u32, comptime!(LINE as u32));
    let panel = stage + plane / 2 * comptime!((config.depth() * LINE) as u32);
    let mut registers = Array::<u32>::new(4usize);
    #[unroll]
    for at in 0..4usize {
        let row = plane % 2 * 16 + lane / 4 + comptime!(at as u32 % 2 * 8);
        let depth = lane % 4 + comptime!(at as u32 / 2 * 4);
        let within = depth * line + ((row / 4) ^ depth) * 16 + row % 4 * 4;
        let mut word = 0u32;
        load_word(
            &mut word,
            panel + within + comptime!(step as u32 * 8 * line),
        );
        registers[at] = word;
    }
    registers
}
