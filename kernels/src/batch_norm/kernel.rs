//! Takes two sums for each channel, in one reading of the source.
//!
//! A cube owns a block of channels in one split of the rows, and each of its units one vector of
//! those channels in some of the rows. Neither count need be a power of two. A second launch adds
//! the splits, in a fixed order.
//!
//! Moments are summed as distances from a *pivot*, the median of three of the channel's elements.
//! That lies near the mean, so the variance loses no digits to a large one.

use super::{Terms, plan::UNITS};
use crate::{
    compat::*,
    layout::{Buffer, Divisor},
    transform::{Reader, unless_nan},
};

/// The channels in a cube of the second launch: a sector of each split's sums.
pub(super) const FINISHING_WIDTH: usize = 8;
const FINISHING_IN_FLIGHT: usize = 8;

/// The sizes of the first launch.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Work {
    /// The vectors of channels in all, and in a cube.
    columns: usize,
    width: Divisor,
    /// The cubes that hold those columns, for each split.
    blocks: Divisor,
    /// The units of a cube that share a column.
    lanes: usize,
    rows: usize,
    splits: usize,
    /// The rows in a split.
    chunk: usize,
    /// The rows that the pivot comes from.
    samples: Sequence<usize>,
}

/// `partials` gets two rows of sums for each split, and then a row of pivots.
#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn sums_kernel<N: Size>(
    reader: &Reader,
    partials: &mut Buffer,
    work: &Work,
    #[comptime] terms: Terms,
    #[comptime] in_flight: usize,
) {
    let (split, block) = work.blocks.div_mod(CUBE_POS);
    if split >= work.splits {
        terminate!();
    }
    let (lane, within) = work.width.div_mod(UNIT_POS as usize);
    let column = block * work.width.len() + within;
    // A unit without work still takes part in the cube's barriers.
    let origins = reader.origins(min(column, work.columns - 1) * N::value());
    let works = column < work.columns && lane < work.lanes;
    let zero = Vector::<f32, N>::new(0.0);

    let mut pivot = Vector::<f32, N>::new(0.0);
    if comptime!(terms == Terms::Moments) {
        let mut samples = Sequence::<Vector<f32, N>>::new();
        #[unroll]
        for sample in 0..3usize {
            let inputs = reader.fetch::<f32, N>(&origins, *work.samples.index(sample), false);
            samples.push(reader.program.evaluate::<f32, N>(&inputs));
        }
        let a = *samples.index(0usize);
        let b = *samples.index(1usize);
        pivot = max(min(a, b), min(max(a, b), *samples.index(2usize)));
    }

    let shared = reader.shared::<f32, N>(&origins);
    let mut sums = Pair::<N>::zeros();
    let mut next = split * work.chunk + lane;
    let end = select(works, min((split + 1) * work.chunk, work.rows), next);
    while next < end {
        // A load past the end repeats the last one, so that no branch parts the loads.
        let mut fetched = Sequence::<Sequence<Vector<f32, N>>>::new();
        #[unroll]
        for turn in 0..in_flight {
            let row = min(next + work.lanes * turn, end - 1);
            fetched.push(reader.fetch_some::<f32, N>(&origins, row, false));
        }
        #[unroll]
        for turn in 0..in_flight {
            let values = reader.values::<f32, N>(&shared, fetched.index(turn));
            let (first, second) = comptime!(match terms {
                Terms::Products(first, second) => (first.0, second.0),
                Terms::Moments => (
                    reader.program.steps.len() - 1,
                    reader.program.steps.len() - 1
                ),
            });
            let a = *values.index(first) - pivot;
            let b = *values.index(second) - pivot;
            let counts = next + work.lanes * turn < end;
            sums.first += select(counts, a, zero);
            sums.second += select(counts, a * b, zero);
        }
        next += work.lanes * in_flight;
    }

    sums.combine(lane, work.lanes, work.width.len());
    if works && lane == 0 {
        let at = (split * 2 * work.columns + column) * N::value();
        partials.write::<f32, N>(at, sums.first);
        partials.write::<f32, N>(at + work.columns * N::value(), sums.second);
        if split == 0 {
            let at = (work.splits * 2 * work.columns + column) * N::value();
            partials.write::<f32, N>(at, pivot);
        }
    }
}

/// `results` get the first and the second result in turn.
#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn finishing_kernel(
    partials: &Buffer,
    results: &mut Sequence<Buffer>,
    channels: usize,
    splits: usize,
    count: f32,
    #[comptime] moments: bool,
) {
    let lanes = comptime!(UNITS / FINISHING_WIDTH);
    let lane = UNIT_POS as usize / FINISHING_WIDTH;
    let own = CUBE_POS * FINISHING_WIDTH + UNIT_POS as usize % FINISHING_WIDTH;
    let channel = min(own, channels - 1);
    let zero = Vector::<f32, Const<1>>::new(0.0);

    let mut sums = Pair::<Const<1>>::zeros();
    let mut next = lane;
    while next < splits {
        #[unroll]
        for turn in 0..FINISHING_IN_FLIGHT {
            let split = next + comptime!(turn * lanes);
            let at = min(split, splits - 1) * 2 * channels + channel;
            let first = partials.read::<f32, Const<1>>(at);
            let second = partials.read::<f32, Const<1>>(at + channels);
            sums.first += select(split < splits, first, zero);
            sums.second += select(split < splits, second, zero);
        }
        next += comptime!(FINISHING_IN_FLIGHT * lanes);
    }
    let pivot = partials.read::<f32, Const<1>>(splits * 2 * channels + channel);
    sums.combine(
        lane,
        usize::cast_from(lanes),
        usize::cast_from(FINISHING_WIDTH),
    );

    if moments {
        let distance = sums.first / Vector::new(count);
        let variance = sums.second / Vector::new(count) - distance * distance;
        sums.first = pivot + distance;
        let is_negative = less_than::<f32, Const<1>>(variance, zero);
        let is_negative = unless_nan::<f32, Const<1>>(is_negative, variance, zero);
        sums.second = select_many(is_negative, zero, variance);
    }
    if lane == 0 && own < channels {
        #[unroll]
        for result in 0..results.len() {
            if comptime!(result.is_multiple_of(2)) {
                results
                    .index_mut(result)
                    .write::<f32, Const<1>>(own, sums.first);
            } else {
                results
                    .index_mut(result)
                    .write::<f32, Const<1>>(own, sums.second);
            }
        }
    }
}

#[derive(CubeType)]
struct Pair<N: Size> {
    first: Vector<f32, N>,
    second: Vector<f32, N>,
}

#[cube]
impl<N: Size> Pair<N> {
    fn zeros() -> Self {
        // Fresh variables, which can be assigned to.
        let mut pair = Pair::<N> {
            first: Vector::empty(),
            second: Vector::empty(),
        };
        pair.first = Vector::new(0.0);
        pair.second = Vector::new(0.0);
        pair
    }

    /// Leaves in lane 0 the sums of `lanes` lanes, whose units lie `spacing` apart. Every unit of
    /// the cube must call it.
    fn combine(&mut self, lane: usize, lanes: usize, spacing: usize) {
        let mut firsts = shared_memory::<Vector<f32, N>>(UNITS);
        let mut seconds = shared_memory::<Vector<f32, N>>(UNITS);
        let unit = UNIT_POS as usize;
        // In each round the upper half of the lanes still in play hands its sums to the lower half.
        let mut playing = lanes;
        while playing > 1 {
            let staying = playing - playing / 2;
            if lane >= staying && lane < playing {
                firsts[unit] = self.first;
                seconds[unit] = self.second;
            }
            sync_cube();
            if lane + staying < playing {
                self.first += firsts[unit + staying * spacing];
                self.second += seconds[unit + staying * spacing];
            }
            playing = staying;
        }
    }
}
