//! Sums the splits of a weight gradient in a fixed order, and stores it as the weights lie.
//!
//! A team owns one weight, and its lanes take the splits in turn.

use super::launch::Convolution;
use crate::{
    Direction, Error, View,
    collective::{Operator, Partial, Team, team},
    compat::*,
    layout::{Buffer, BufferArg, Indexer, indexer},
};

const UNITS: usize = 256;
/// The splits that a lane loads at once.
const IN_FLIGHT: usize = 4;
/// The most lanes for one weight, which leaves a sector to the teams of a cube.
const LANES: usize = 32;

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
fn sum_splits(
    parts: &Buffer,
    result: &mut Buffer,
    axes: &Indexer,
    team: &Team,
    weights: usize,
    splits: usize,
    split_stride: usize,
    #[comptime] in_flight: usize,
    #[comptime] each: usize,
) {
    let mut sums = Sequence::<Vector<f32, Const<1>>>::new();
    #[unroll]
    for turn in 0..each {
        let weight = min(team.number(CUBE_POS * each + turn), weights - 1);
        let offset = axes.offset(weight, 0usize);
        let mut sum = Vector::<f32, Const<1>>::new(0.0);
        if comptime!(in_flight == 1) {
            sum = parts.read::<f32, Const<1>>(offset);
        } else {
            let mut first = team.lane();
            while first < splits {
                #[unroll]
                for load in 0..in_flight {
                    let split = first + team.lanes() * load;
                    let at = offset + min(split, splits - 1) * split_stride;
                    let part = parts.read::<f32, Const<1>>(at);
                    sum += select(split < splits, part, Vector::new(0.0));
                }
                first += team.lanes() * in_flight;
            }
            let mut total =
                Partial::<f32, Const<1>>::new(sum, Vector::new(0), Operator::Sum, false);
            sum = team.total::<f32, Const<1>>(&mut total);
        }
        sums.push(sum);
    }
    #[unroll]
    for turn in 0..each {
        let weight = team.number(CUBE_POS * each + turn);
        if weight < weights && team.lane() == 0 {
            result.write::<f32, Const<1>>(weight, *sums.index(turn));
        }
    }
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
    // A single split is only reordered, so a unit has its loads in flight for several weights.
    let (in_flight, each) = if splits == 1 {
        (1, 2 * IN_FLIGHT)
    } else {
        (IN_FLIGHT, 1)
    };
    // SAFETY: weights and splits are clamped to the parts, and only real weights are stored.
    unsafe {
        sum_splits::launch_unchecked(
            call.client,
            call.limits.grid(weights.div_ceil(each * units / lanes)),
            CubeDim::new_1d(units as u32),
            call.address(&[parts])?,
            BufferArg::of(parts, 1),
            BufferArg::of(&call.result, 1),
            indexer::<R>(&axes),
            team::<R>(call.limits, Direction::Columns, units, lanes),
            weights,
            splits,
            strides[0],
            in_flight,
            each,
        );
    }
    Ok(())
}
