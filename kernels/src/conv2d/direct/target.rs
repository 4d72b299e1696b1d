//! The direct kernel for the output and the input gradient.

use cubecl::prelude::*;

use super::{
    UNITS,
    stretch::{Stencil, Stretch},
};
use crate::{
    conv2d::{store::Channels, window::Window},
    layout::{Buffer, Divisor},
};

/// The sizes of a launch. Distances in the source are in its vectors.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Sizes {
    images: usize,
    /// The vectors of a group of the target, the groups, and the runs of a row.
    vectors: Divisor,
    groups: Divisor,
    runs: Divisor,
    /// The vectors that a filter reads under each tap.
    depth: usize,
    group_stride: usize,
    channel_stride: usize,
}

/// The weights, with the strides of `[height, width, depth, groups, the target's channels]`.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Filters {
    buffer: Buffer,
    row_stride: usize,
    column_stride: usize,
    depth_stride: usize,
    group_stride: usize,
    channel_stride: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
pub(super) fn direct_target<E: Float, U: Size, V: Size>(
    source: &Array<Vector<E, U>>,
    filters: &Filters,
    target: &mut Buffer,
    channels: &Channels,
    window: &Window,
    sizes: &Sizes,
    #[comptime] stencil: Stencil,
    #[define(E)] _stored: StorageType,
) {
    let block = comptime!(stencil.block);
    let (rest, vector) = sizes.vectors.div_mod(CUBE_POS * UNITS + UNIT_POS as usize);
    let (rest, group) = sizes.groups.div_mod(rest);
    let (rest, row) = window.down.positions.div_mod(rest);
    let (rest, run) = sizes.runs.div_mod(rest);
    let (image, down, across) = window.phases(rest);
    let y = row * window.down.phases + down.first;
    if image >= sizes.images || y >= window.down.target {
        terminate!();
    }
    let (first, column) = (vector * block.outputs, run * block.pixels);
    let corner = window.corner_at(&down, &across, image, row, column);
    let own = if comptime!(stencil.depthwise) {
        vector * sizes.channel_stride
    } else {
        group * sizes.group_stride
    };

    let bias = channels.bias::<V>(group, first);
    let mut sums = Array::<Vector<f32, V>>::new(block.pixels);
    #[unroll]
    for pixel in 0..block.pixels {
        sums[pixel] = bias;
    }
    for tap_y in 0..down.taps {
        let of_row =
            group * filters.group_stride + window.down.in_kernel(&down, tap_y) * filters.row_stride;
        let mut tap_x = usize::cast_from(0u32);
        while tap_x < across.taps {
            for deep in 0..sizes.depth {
                let tap = window.tap(tap_y, tap_x, own + deep * sizes.channel_stride);
                let stretch = Stretch::<U>::load::<E>(source, window, &corner, &tap, stencil);
                #[unroll]
                for next in 0..comptime!(block.taps[1]) {
                    if comptime!(!stencil.ragged) || tap_x + next < across.taps {
                        let of_tap = of_row
                            + window.across.in_kernel(&across, tap_x + next)
                                * filters.column_stride;
                        #[unroll]
                        for channel in 0..comptime!(stencil.depth()) {
                            let offset = of_tap
                                + (deep * comptime!(stencil.depth()) + channel)
                                    * filters.depth_stride;
                            let weights = read::<V>(
                                filters,
                                offset,
                                first,
                                channels.group,
                                block.packs_weights,
                            );
                            #[unroll]
                            for pixel in 0..block.pixels {
                                let value = stretch.under::<V>(pixel, next, channel);
                                sums[pixel] = fma(value, weights, sums[pixel]);
                            }
                        }
                    }
                }
            }
            tap_x += comptime!(block.taps[1]);
        }
    }

    let start = (image * window.down.target + y) * window.across.target;
    #[unroll]
    for pixel in 0..block.pixels {
        let x = (column + pixel) * window.across.phases + across.first;
        if x < window.across.target {
            channels.store::<V>(target, channels.start(start + x, group), first, sums[pixel]);
        }
    }
}

/// The weights for a vector of channels from `first` on, of the `count` in a group.
#[cube]
fn read<V: Size>(
    filters: &Filters,
    offset: usize,
    first: usize,
    count: usize,
    #[comptime] packed: bool,
) -> Vector<f32, V> {
    let mut weights = Vector::<f32, V>::empty();
    if packed {
        weights = filters.buffer.read::<f32, V>(offset + first);
    } else {
        #[unroll]
        for k in 0..V::value() {
            let at = offset + min(first + k, count - 1) * filters.channel_stride;
            weights[k] = filters.buffer.read::<f32, Const<1>>(at)[0];
        }
    }
    weights
}
