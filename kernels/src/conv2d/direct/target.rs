//! The direct kernel for the output and the input gradient. A team owns a vector of the target's
//! channels.

use super::{
    filters::Filters,
    stretch::{Stencil, Stretch},
    teams::Teams,
};
use crate::{compat::*, conv2d::window::Window, gemm::epilogue::Epilogue, transform::Outputs};

/// The source's channels. Distances are in its vectors.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Sizes {
    /// The vectors that a filter reads under each tap.
    depth: usize,
    group_stride: usize,
    channel_stride: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
pub(super) fn direct_target<E: Float, U: Size, V: Size>(
    source: &Global<Vector<E, U>>,
    filters: &Filters,
    epilogue: &Epilogue,
    outputs: &mut Outputs,
    window: &Window,
    teams: &Teams,
    sizes: &Sizes,
    #[comptime] stencil: Stencil,
    #[define(E)] _stored: StorageType,
) {
    let block = comptime!(stencil.block);
    let (rows, columns) = (comptime!(block.pixels[0]), comptime!(block.pixels[1]));
    let position = teams.position();
    let team_weights = filters.of_team::<V>(teams, &position);
    let (group, vector) = filters
        .vectors
        .div_mod(position.first_team + position.beside);
    let first = vector * block.outputs;
    let own = if comptime!(stencil.depthwise) {
        vector * sizes.channel_stride
    } else {
        group * sizes.group_stride
    };

    let mut patch = position.next;
    while patch < position.end {
        let (rest, row, column) = teams.locate(patch, block, false);
        let (image, down, across) = window.phases(rest);
        let corner = window.corner_at(&down, &across, image, row, column);
        let mut sums = Array::<Vector<f32, V>>::new(comptime!(rows * columns));
        #[unroll]
        for pixel in 0..comptime!(rows * columns) {
            sums[pixel] = Vector::new(0.0);
        }

        let mut tap_y = usize::cast_from(0u32);
        while tap_y
            < known(
                down.taps,
                comptime!(block.taps[0]),
                comptime!(stencil.single[0]),
            )
        {
            let mut tap_x = usize::cast_from(0u32);
            while tap_x
                < known(
                    across.taps,
                    comptime!(block.taps[1]),
                    comptime!(stencil.single[1]),
                )
            {
                for deep in 0..known(sizes.depth, 1usize, stencil.depthwise) {
                    let tap = window.tap(tap_y, tap_x, own + deep * sizes.channel_stride);
                    #[unroll]
                    for line in 0..comptime!(stencil.lines(0).len()) {
                        let stretch =
                            Stretch::<U>::load::<E>(source, window, &corner, &tap, line, stencil);
                        #[unroll]
                        for meeting in 0..comptime!(stencil.meetings(line).len()) {
                            let met = comptime!(stencil.meetings(line)[meeting]);
                            let (y, x) = (comptime!(met.tap[0]), comptime!(met.tap[1]));
                            let in_rows = comptime!(!stencil.ragged[0]) || tap_y + y < down.taps;
                            let in_columns =
                                comptime!(!stencil.ragged[1]) || tap_x + x < across.taps;
                            if in_rows && in_columns {
                                #[unroll]
                                for channel in 0..comptime!(stencil.depth()) {
                                    let weights = filters.read::<V>(
                                        &team_weights,
                                        window.down.in_kernel(&down, tap_y + y),
                                        window.across.in_kernel(&across, tap_x + x),
                                        deep * comptime!(stencil.depth()) + channel,
                                    );
                                    #[unroll]
                                    for pixel in 0..columns {
                                        let value = stretch.under::<V>(pixel, x, channel);
                                        let at = comptime!(met.row * columns + pixel);
                                        sums[at] = fma(value, weights, sums[at]);
                                    }
                                }
                            }
                        }
                    }
                }
                tap_x += comptime!(block.taps[1]);
            }
            tap_y += comptime!(block.taps[0]);
        }

        let origins = epilogue.origins(group);
        let shared = epilogue.shared::<V>(&origins, first);
        #[unroll]
        for pixel in 0..comptime!(rows * columns) {
            let y = (row + comptime!(pixel / columns)) * window.down.phases.len() + down.first;
            let x =
                (column + comptime!(pixel % columns)) * window.across.phases.len() + across.first;
            let at = (image * window.down.target + y) * window.across.target + x;
            let fetched = epilogue.fetch::<V>(&origins, min(at, epilogue.rows - 1), first);
            if y < window.down.target && x < window.across.target {
                epilogue.store::<V>(outputs, &origins, at, first, sums[pixel], &shared, &fetched);
            }
        }
        patch += teams.lanes;
    }
}

/// `count`, as the `constant` that it equals if `is_known`, so that a loop of one turn vanishes.
#[cube]
fn known(count: usize, #[comptime] constant: usize, #[comptime] is_known: bool) -> usize {
    if is_known {
        usize::cast_from(constant)
    } else {
        count
    }
}
