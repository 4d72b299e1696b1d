//! The part of a row of the source that a run meets.

use cubecl::prelude::*;

use super::Block;
use crate::Limits;
use crate::conv2d::{
    Pass, Problem,
    window::{Spot, Window},
};

/// A block, and what else is fixed when the kernel is compiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stencil {
    pub block: Block,
    pub depthwise: bool,
    /// Whether a row of taps may end in the middle of a block.
    pub ragged: bool,
    /// Whether the last run of a row of the weight gradient goes past its end.
    pub overhangs: bool,
    /// Whether 16-bit elements can be loaded in pairs, which saves taking them apart.
    pub pairs: bool,
    /// How far the source moves for the next position, and for the next tap.
    step: usize,
    gap: usize,
}

impl Stencil {
    pub fn new(problem: &Problem, limits: &Limits, block: Block) -> Self {
        let [step, gap, skip] = problem.distances(1);
        Self {
            block,
            depthwise: problem.is_depthwise(),
            ragged: !problem.weight[3].is_multiple_of(skip * block.taps[1]),
            overhangs: problem.pass == Pass::WeightGradient
                && !problem.positions(1).is_multiple_of(block.pixels),
            pairs: limits.reinterprets && problem.dtype.size() == 2,
            step,
            gap,
        }
    }

    /// The channels of the source that each channel of a vector of the target meets at once.
    pub fn depth(&self) -> usize {
        if self.depthwise { 1 } else { self.block.inputs }
    }

    fn column(&self, pixel: usize, tap: usize) -> usize {
        pixel * self.step + tap * self.gap
    }

    /// The columns that the run meets, counted from the first.
    fn columns(&self) -> Vec<usize> {
        let taps = |pixel| (0..self.block.taps[1]).map(move |tap| self.column(pixel, tap));
        let mut columns: Vec<usize> = (0..self.block.pixels).flat_map(taps).collect();
        columns.sort();
        columns.dedup();
        columns
    }

    fn slot(&self, pixel: usize, tap: usize) -> usize {
        self.columns()
            .partition_point(|&column| column < self.column(pixel, tap))
    }
}

#[derive(CubeType)]
pub(super) struct Stretch<U: Size> {
    values: Sequence<Vector<f32, U>>,
    #[cube(comptime)]
    stencil: Stencil,
}

#[cube]
impl<U: Size> Stretch<U> {
    /// The stretch whose first column `tap` meets from `corner`, with zeros on the padding.
    pub fn load<E: Float>(
        source: &Array<Vector<E, U>>,
        window: &Window,
        corner: &Spot,
        tap: &Spot,
        #[comptime] stencil: Stencil,
    ) -> Stretch<U> {
        let on_a_row = corner.y + tap.y < window.down.source;
        let mut values = Sequence::new();
        #[unroll]
        for slot in 0..comptime!(stencil.columns().len()) {
            let column = comptime!(stencil.columns()[slot]);
            let real = on_a_row && corner.x + tap.x + column < window.across.source;
            let offset = corner.offset + tap.offset + window.across.stride * column;
            values.push(read_or_zeros::<E, U>(source, offset, real, stencil.pairs));
        }
        Stretch::<U> { values, stencil }
    }

    /// What each channel of a vector of the target meets: the source's `channel`, or its own.
    pub fn under<V: Size>(
        &self,
        #[comptime] pixel: usize,
        #[comptime] tap: usize,
        #[comptime] channel: usize,
    ) -> Vector<f32, V> {
        let value = *self.values.index(comptime!(self.stencil.slot(pixel, tap)));
        if comptime!(self.stencil.depthwise) {
            Vector::cast_from(value)
        } else {
            Vector::new(value[channel])
        }
    }
}

/// The vector at `offset` if it is `real`, and else zeros.
#[cube]
pub(super) fn read_or_zeros<E: Float, N: Size>(
    tensor: &Array<Vector<E, N>>,
    offset: usize,
    real: bool,
    #[comptime] pairs: bool,
) -> Vector<f32, N> {
    // The conversion stays outside the branch, or the branch would stay too, and part the loads.
    let len = N::value();
    if comptime!(pairs && len > 1) {
        let size!(Words) = comptime!(len / 2);
        let mut words = Vector::<u32, Words>::new(0);
        if real {
            words = Vector::reinterpret(tensor[offset]);
        }
        Vector::cast_from(Vector::<E, N>::reinterpret(words))
    } else {
        let mut stored = Vector::<E, N>::new(E::from_int(0));
        if real {
            stored = tensor[offset];
        }
        Vector::cast_from(stored)
    }
}
