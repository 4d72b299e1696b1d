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
    collective::{Operator, Partial, Splits, Team, through_tree},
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
    let mut firsts = Partial::<f32, N>::new(zero, Vector::new(0), Operator::Sum, false);
    let mut seconds = Partial::<f32, N>::new(zero, Vector::new(0), Operator::Sum, false);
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
                Terms::Products(first, second) => (first.index(), second.index()),
                Terms::Moments => (
                    reader.program.steps.len() - 1,
                    reader.program.steps.len() - 1
                ),
            });
            let a = *values.index(first) - pivot;
            let b = *values.index(second) - pivot;
            let counts = next + work.lanes * turn < end;
            firsts.append(select(counts, a, zero), next);
            seconds.append(select(counts, a * b, zero), next);
        }
        next += work.lanes * in_flight;
    }

    let (lanes, spacing) = (work.lanes as u32, work.width.len() as u32);
    through_tree::<f32, N>(&mut firsts, UNIT_POS, lanes, spacing, UNITS, false);
    through_tree::<f32, N>(&mut seconds, UNIT_POS, lanes, spacing, UNITS, false);
    if works && lane == 0 {
        let at = (split * 2 * work.columns + column) * N::value();
        partials.write::<f32, N>(at, firsts.value);
        partials.write::<f32, N>(at + work.columns * N::value(), seconds.value);
        if split == 0 {
            let at = (work.splits * 2 * work.columns + column) * N::value();
            partials.write::<f32, N>(at, pivot);
        }
    }
}

/// `results` get the first and the second result in turn. Splits that `are_apart` have no pivot in common.
#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn finishing_kernel(
    splits: &Splits,
    results: &mut Sequence<Buffer>,
    team: &Team,
    channels: usize,
    count: f32,
    #[comptime] moments: bool,
    #[comptime] are_apart: bool,
) {
    let own = team.number(CUBE_POS);
    let channel = min(own, channels - 1);
    let (pivot, mut sums) = if are_apart {
        let pivot = splits.read::<Const<1>>(0usize, channel + channels);
        (pivot, around(splits, team, pivot, channel, channels))
    } else {
        let mut offsets = Sequence::new();
        offsets.push(channel);
        offsets.push(channel + channels);
        let pivot = splits.read::<Const<1>>(splits.count, channel);
        (
            pivot,
            splits.totals::<Const<1>>(&offsets, team, FINISHING_IN_FLIGHT),
        )
    };

    if moments {
        let (zero, distance) = (Vector::new(0.0), sums[0usize] / Vector::new(count));
        let variance = sums[1usize] / Vector::new(count) - distance * distance;
        let is_negative = less_than::<f32, Const<1>>(variance, zero);
        let is_negative = unless_nan::<f32, Const<1>>(is_negative, variance, zero);
        sums[0usize] = pivot + distance;
        sums[1usize] = select_many(is_negative, zero, variance);
    }
    if team.lane() == 0 && own < channels {
        #[unroll]
        for result in 0..results.len() {
            let sum = sums[comptime!(result % 2)];
            results.index_mut(result).write::<f32, Const<1>>(own, sum);
        }
    }
}

/// Both sums around a `pivot`, of splits that each have a row of counts, of means, and of squared distances from those.
#[cube]
fn around(
    splits: &Splits,
    team: &Team,
    pivot: Vector<f32, Const<1>>,
    channel: usize,
    channels: usize,
) -> Array<Vector<f32, Const<1>>> {
    let (zero, first) = (Vector::new(0.0), Vector::new(0));
    let mut firsts = Partial::<f32, Const<1>>::new(zero, first, Operator::Sum, false);
    let mut seconds = Partial::<f32, Const<1>>::new(zero, first, Operator::Sum, false);
    for split in range_stepped(team.lane(), splits.count, team.lanes()) {
        let count = splits.read::<Const<1>>(split, channel);
        let distance = splits.read::<Const<1>>(split, channel + channels) - pivot;
        let spread = splits.read::<Const<1>>(split, channel + 2 * channels);
        firsts.append(count * distance, split);
        seconds.append(spread + count * distance * distance, split);
    }
    let mut sums = Array::new(2usize);
    sums[0usize] = team.total::<f32, Const<1>>(&mut firsts);
    sums[1usize] = team.total::<f32, Const<1>>(&mut seconds);
    sums
}
