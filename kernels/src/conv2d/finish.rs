//! Sums the splits of a weight gradient in a fixed order, and stores it as the weights lie.
//!
//! A team owns a vector of weights, and its lanes take the splits in turn.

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
/// The most lanes for one vector, which leaves a sector to the teams of a cube.
const LANES: usize = 32;
const VECTOR: usize = 4;

#[cube(launch_unchecked, address_type = "dynamic")]
fn sum_splits<N: Size>(
    splits: &Splits,
    result: &mut Buffer,
    axes: &Indexer,
    team: &Team,
    vectors: usize,
) {
    let vector = team.number(CUBE_POS);
    let mut offsets = Sequence::new();
    offsets.push(axes.offset(min(vector, vectors - 1) * N::value(), 0usize));
    let sums = splits.totals::<N>(&offsets, team, IN_FLIGHT);
    if vector < vectors && team.lane() == 0 {
        result.write::<f32, N>(vector * N::value(), sums[0usize]);
    }
}

/// Makes the result from `parts`, which are `[splits, groups, filters, height, width, channels]`.
pub(super) fn finish<R: Runtime>(call: &Convolution<R>, parts: &View) -> Result<(), Error> {
    let (shape, strides) = (&parts.layout.shape, &parts.layout.strides);
    let axes = parts.layout.merged(1..shape.len());
    let (splits, weights) = (shape[0], call.result.layout.elements());
    let units = UNITS.min(call.limits.units);
    let lanes = splits
        .div_ceil(2 * IN_FLIGHT)
        .next_power_of_two()
        .min(LANES);
    let fills_device = weights / VECTOR * lanes >= units * call.limits.multiprocessors;
    let vector = match fills_device && parts.layout.has_vectors(VECTOR) {
        true => VECTOR,
        false => 1,
    };
    // SAFETY: weights and splits are clamped to the parts, and only real weights are stored.
    unsafe {
        sum_splits::launch_unchecked(
            call.client,
            call.limits.grid((weights / vector).div_ceil(units / lanes)),
            CubeDim::new_1d(units as u32),
            call.address(&[parts])?,
            vector,
            SplitsLaunch::new(BufferArg::of(parts, vector), splits, strides[0]),
            BufferArg::of(&call.result, vector),
            indexer::<R>(&axes),
            team::<R>(call.limits, Direction::Columns, units, lanes),
            weights / vector,
        );
    }
    Ok(())
}
