//! Adds what the cubes of a split sum have left in memory.

use super::{Operator, Partial, Team};
use crate::{compat::*, layout::Buffer};

/// The parts of each sum.
#[derive(CubeType, CubeLaunch)]
pub(crate) struct Splits {
    parts: Buffer,
    pub count: usize,
    /// The elements from one part of a sum to the next.
    stride: usize,
}

#[cube]
impl Splits {
    /// The sums that begin at `offsets`, for a `team` whose lanes take the parts in turn, so many of each `at_once`.
    /// Every unit of the cube must call it.
    pub fn totals<N: Size>(
        &self,
        offsets: &Sequence<usize>,
        team: &Team,
        #[comptime] at_once: usize,
    ) -> Array<Vector<f32, N>> {
        let mut sums = self.shares::<N>(offsets, team.lane(), team.lanes(), at_once);
        #[unroll]
        for sum in 0..offsets.len() {
            let mut own = Partial::<f32, N>::new(sums[sum], Vector::new(0), Operator::Sum, false);
            sums[sum] = team.total::<f32, N>(&mut own);
        }
        sums
    }

    /// What lies at `offset` in one `part`, or with their count behind the last.
    pub fn read<N: Size>(&self, part: usize, offset: usize) -> Vector<f32, N> {
        self.parts.read::<f32, N>(offset + part * self.stride)
    }

    fn shares<N: Size>(
        &self,
        offsets: &Sequence<usize>,
        lane: usize,
        lanes: usize,
        #[comptime] at_once: usize,
    ) -> Array<Vector<f32, N>> {
        let len = offsets.len();
        let mut sums = Array::<Vector<f32, N>>::new(len);
        #[unroll]
        for sum in 0..len {
            sums[sum] = Vector::new(0.0);
        }
        let mut first = lane;
        while first < self.count {
            #[unroll]
            for load in 0..at_once {
                // A load past the end repeats the last one, so that no branch parts the loads.
                let split = first + lanes * load;
                let start = min(split, self.count - 1) * self.stride;
                #[unroll]
                for sum in 0..len {
                    let part = self.parts.read::<f32, N>(start + *offsets.index(sum));
                    sums[sum] += select(split < self.count, part, Vector::new(0.0));
                }
            }
            first += lanes * at_once;
        }
        sums
    }
}

#[cube]
impl Splits {
    /// As [`totals`](Self::totals), for a unit that works alone.
    pub fn sums<N: Size>(
        &self,
        offsets: &Sequence<usize>,
        #[comptime] at_once: usize,
    ) -> Array<Vector<f32, N>> {
        let (lane, lanes) = (usize::cast_from(0u32), usize::cast_from(1u32));
        self.shares::<N>(offsets, lane, lanes, at_once)
    }
}
