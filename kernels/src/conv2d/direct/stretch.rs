//! The part of a row of the source that a patch meets.

use super::Block;
use crate::conv2d::{
    Pass, Problem,
    window::{Spot, Window},
};
use crate::{Limits, compat::*};

/// A block, and what else is fixed when the kernel is compiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stencil {
    pub block: Block,
    pub depthwise: bool,
    /// Along each axis, whether the taps may end in the middle of a block.
    pub ragged: [bool; 2],
    /// Along each axis, whether every position meets exactly one block of taps.
    pub single: [bool; 2],
    /// Along each axis, whether the last patch of the weight gradient goes past the image.
    pub overhangs: [bool; 2],
    /// Whether 16-bit elements can be loaded in pairs, which saves taking them apart.
    pub pairs: bool,
    /// Along each axis, how far the source moves for the next position, and for the next tap.
    step: [usize; 2],
    gap: [usize; 2],
}

/// A row of a patch, and a tap that meets a stretch from there.
#[derive(Clone, Copy)]
pub(super) struct Meeting {
    pub row: usize,
    pub tap: [usize; 2],
}

impl Stencil {
    pub fn new(problem: &Problem, limits: &Limits, block: Block) -> Self {
        let distances = [0, 1].map(|axis| problem.distances(axis));
        let ragged = |axis: usize| {
            !problem.weight[2 + axis].is_multiple_of(distances[axis][2] * block.taps[axis])
        };
        let overhangs = |axis: usize| {
            problem.pass == Pass::WeightGradient
                && !problem.positions(axis).is_multiple_of(block.pixels[axis])
        };
        Self {
            block,
            depthwise: problem.is_depthwise(),
            ragged: [0, 1].map(|axis| block.taps[axis] > 1 && ragged(axis)),
            single: [0, 1]
                .map(|axis| problem.phases(axis) == 1 && problem.taps(axis) == block.taps[axis]),
            overhangs: [0, 1].map(overhangs),
            pairs: limits.reinterprets && problem.dtype.size() == 2,
            step: distances.map(|[step, ..]| step),
            gap: distances.map(|[_, gap, _]| gap),
        }
    }

    /// The channels of the source that each channel of a vector of the target meets at once.
    pub fn depth(&self) -> usize {
        if self.depthwise { 1 } else { self.block.inputs }
    }

    fn line(&self, axis: usize, pixel: usize, tap: usize) -> usize {
        pixel * self.step[axis] + tap * self.gap[axis]
    }

    /// The rows (0) or the columns (1) of the source that a patch meets, counted from the first.
    pub fn lines(&self, axis: usize) -> Vec<usize> {
        let taps = |pixel| (0..self.block.taps[axis]).map(move |tap| self.line(axis, pixel, tap));
        let mut lines: Vec<usize> = (0..self.block.pixels[axis]).flat_map(taps).collect();
        lines.sort();
        lines.dedup();
        lines
    }

    /// Which of those lines a tap meets from a position.
    fn slot(&self, axis: usize, pixel: usize, tap: usize) -> usize {
        let wanted = self.line(axis, pixel, tap);
        self.lines(axis).partition_point(|&line| line < wanted)
    }

    /// All that meets the `line`th of the rows.
    pub fn meetings(&self, line: usize) -> Vec<Meeting> {
        let Block { pixels, taps, .. } = self.block;
        let pairs = (0..pixels[0]).flat_map(|row| (0..taps[0]).map(move |y| (row, y)));
        pairs
            .filter(|&(row, y)| self.slot(0, row, y) == line)
            .flat_map(|(row, y)| (0..taps[1]).map(move |x| Meeting { row, tap: [y, x] }))
            .collect()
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
    /// The `line`th stretch of those that begin where `tap` meets the source from `corner`, with
    /// zeros on the padding.
    pub fn load<E: Float>(
        source: &Global<Vector<E, U>>,
        window: &Window,
        corner: &Spot,
        tap: &Spot,
        #[comptime] line: usize,
        #[comptime] stencil: Stencil,
    ) -> Stretch<U> {
        let row = comptime!(stencil.lines(0)[line]);
        let on_a_row = corner.y + tap.y + row < window.down.source;
        let start = corner.offset + tap.offset + window.down.stride * row;
        let mut values = Sequence::new();
        #[unroll]
        for slot in 0..comptime!(stencil.lines(1).len()) {
            let column = comptime!(stencil.lines(1)[slot]);
            let real = on_a_row && corner.x + tap.x + column < window.across.source;
            let offset = start + window.across.stride * column;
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
        let value = *self
            .values
            .index(comptime!(self.stencil.slot(1, pixel, tap)));
        if comptime!(self.stencil.depthwise) {
            Vector::cast_from(value)
        } else {
            Vector::new(value.extract(channel))
        }
    }
}

/// The vector at `offset` if it is `real`, and else zeros.
#[cube]
pub(super) fn read_or_zeros<E: Float, N: Size>(
    tensor: &Global<Vector<E, N>>,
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
