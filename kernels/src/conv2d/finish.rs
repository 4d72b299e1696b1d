//! Sums the splits of a weight gradient in a fixed order, and stores it as the weights lie.
//!
//! A team owns one weight, and its lanes take the splits in turn.

use super::launch::Convolution;
use crate::{
    Direction, Error, View,
    collective::{Splits, SplitsLaunch, Team, team},
    compat::*,
    layout::{Buffer, BufferArg, Indexer, indexer},
};

const UNITS: usize = 256;
/// The splits that a lane loads at once.
const IN_FLIGHT: usize = 4;
/// The most lanes for one weight, which leaves a sector to the teams of a cube.
const LANES: usize = 32;

#[cube(launch_unchecked, address_type = "dynamic")]
fn sum_splits(
    splits: &Splits,
    result: &mut Buffer,
    axes: &Indexer,
    team: &Team,
    weights: usize,
    #[comptime] is_single: bool,
) {
    let each = comptime!(weights_of_team(is_single));
    let mut offsets = Sequence::new();
    #[unroll]
    for turn in 0..each {
        let weight = min(team.number(CUBE_POS * each + turn), weights - 1);
        offsets.push(axes.offset(weight, 0usize));
    }
    let sums = if is_single {
        splits.sums::<Const<1>>(&offsets, 1usize)
    } else {
        splits.totals::<Const<1>>(&offsets, team, IN_FLIGHT)
    };
    #[unroll]
    for turn in 0..each {
        let weight = team.number(CUBE_POS * each + turn);
        if weight < weights && team.lane() == 0 {
            result.write::<f32, Const<1>>(weight, sums[turn]);
        }
    }
}

/// A single split is only reordered, so a unit has its loads in flight for several weights.
fn weights_of_team(is_single: bool) -> usize {
    if is_single { 2 * IN_FLIGHT } else { 1 }
}

/// Makes the result from `parts`, which are `[splits, groups, filters, channels, height, width]`.
pub(super) fn finish<R: Runtime>(call: &Convolution<R>, parts: &View) -> Result<(), Error> {
    let (shape, strides) = (&parts.layout.shape, &parts.layout.strides);
    let axes = parts.layout.merged(1..shape.len());
    let (splits, weights) = (shape[0], call.result.layout.elements());
    let units = UNITS.min(call.limits.units);
    let lanes = splits
        .div_ceil(2 * IN_FLIGHT)
        .next_power_of_two()
        .min(LANES);
    let each = weights_of_team(splits == 1);
    // SAFETY: weights and splits are clamped to the parts, and only real weights are stored.
    unsafe {
        sum_splits::launch_unchecked(
            call.client,
            call.limits.grid(weights.div_ceil(each * units / lanes)),
            CubeDim::new_1d(units as u32),
            call.address(&[parts])?,
            SplitsLaunch::new(BufferArg::of(parts, 1), splits, strides[0]),
            BufferArg::of(&call.result, 1),
            indexer::<R>(&axes),
            team::<R>(call.limits, Direction::Columns, units, lanes),
            weights,
            splits == 1,
        );
    }
    Ok(())
}
