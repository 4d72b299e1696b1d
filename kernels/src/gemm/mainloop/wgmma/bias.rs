//! A value for each column, which the planes that multiply add to their sums before those are rounded.
//!
//! To hand the sums over in f32 for the epilogue to add it would take a second round, for which those planes wait.

use super::WgmmaConfig;
use crate::{compat::*, gemm::tile::PLANE, layout::Buffer};

#[derive(CubeType, CubeLaunch)]
pub(crate) struct Bias {
    values: Buffer,
    stride: usize,
    last: usize,
}

#[cube]
impl Bias {
    /// Adds it to the `sums` of a lane of this `plane`, in a tile whose columns begin at `first`.
    pub fn add_to(
        &self,
        sums: &mut Array<f32>,
        first: usize,
        plane: u32,
        #[comptime] config: WgmmaConfig,
    ) {
        let (lane, count) = (UNIT_POS as usize % PLANE, comptime!(config.tile[1] / 2));
        if comptime!(config.turned) {
            #[unroll]
            for half in 0..2usize {
                let value = self.at(first + plane as usize * 16 + lane / 4 + comptime!(8 * half));
                #[unroll]
                for at in 0..comptime!(count / 2) {
                    sums[comptime!(at / 2 * 4 + 2 * half + at % 2)] += value;
                }
            }
        } else {
            #[unroll]
            for at in 0..comptime!(count / 2) {
                let value = self.at(first + lane % 4 * 2 + comptime!(at / 2 * 8 + at % 2));
                sums[comptime!(at / 2 * 4 + at % 2)] += value;
                sums[comptime!(at / 2 * 4 + at % 2 + 2)] += value;
            }
        }
    }

    /// A column past the last repeats that, and is not stored.
    fn at(&self, column: usize) -> f32 {
        let offset = min(column, self.last) * self.stride;
        self.values.read::<f32, Const<1>>(offset).extract(0usize)
    }
}
