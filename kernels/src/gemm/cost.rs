//! Estimates the time of the `mma` loop and of the plain one.
//!
//! Costs are in the time that one sum takes for one chunk of depth. They are fitted to the layers of
//! ResNet-50 and MobileNetV2 on an H100's tensor cores, where the tile that they choose is within 3%
//! of the fastest in the geometric mean.

use super::Tile;
use crate::Limits;

/// To copy a chunk.
const COPY: usize = 37;
/// For a plane to find its operands.
const START: usize = 4_000;
/// The registers of a multiprocessor.
pub(super) const REGISTERS: usize = 1 << 16;
/// To clear and store a sum.
const STORE: usize = 60;
/// For the cubes that share a multiprocessor to wait for their first slab.
const WAIT: usize = 2_700_000;
/// A multiprocessor works as if it had this many more planes, which only wait.
const IDLE_PLANES: usize = 2;

impl Tile {
    /// The time of a multiprocessor that runs so many `cubes`, each over so many `slabs`.
    pub(crate) fn cost(&self, cubes: usize, slabs: usize, limits: &Limits) -> usize {
        let Self { cube, plane, .. } = self;
        let (sums, planes) = (cube[0] * cube[1], self.planes());
        let each =
            slabs * self.slab * (sums + COPY * (cube[0] + cube[1])) + STORE * sums + START * planes;

        let registers = self.units() * (64 + plane[0] * plane[1] / 20).min(255);
        let at_once = (limits.shared_bytes / self.shared_bytes()).min(REGISTERS / registers);
        let rounds = cubes.div_ceil(at_once.max(1));
        each * cubes + rounds * (each * IDLE_PLANES / planes + WAIT)
    }
}
