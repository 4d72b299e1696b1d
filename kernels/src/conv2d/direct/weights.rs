//! The direct kernel for the weight gradient.
//!
//! A team owns a block of the weights, and its lanes take the runs of a split in turn. Each split
//! stores `[height, width, channels, groups, filters]`, with its filters padded to whole vectors.

use cubecl::prelude::*;

use super::{
    UNITS,
    stretch::{Stencil, Stretch, read_or_zeros},
};
use crate::{
    conv2d::window::Window,
    layout::{Buffer, Divisor},
};

/// The sizes of a launch. Distances in a tensor are in its vectors.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Sizes {
    /// The teams in all and in a cube, the lanes of each, and the cubes of a split.
    teams: usize,
    side_by_side: usize,
    by_side_by_side: Divisor,
    lanes: usize,
    cubes: Divisor,
    /// The blocks of filters in a group, the groups, and the blocks of channels and of columns.
    vectors: Divisor,
    groups: Divisor,
    depth: Divisor,
    columns: Divisor,
    /// The runs in all, in a split, and in a row.
    runs: usize,
    share: usize,
    row_runs: Divisor,
    /// The strides of the input's groups and channels.
    group_stride: usize,
    channel_stride: usize,
    /// The strides of the gradient's images, rows, columns, groups and filters.
    gradient: Sequence<usize>,
    /// The strides, in elements, of the parts' splits, rows, columns, channels and groups.
    parts: Sequence<usize>,
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn direct_weights<E: Float, U: Size, V: Size>(
    input: &Array<Vector<E, U>>,
    gradient: &Array<Vector<E, V>>,
    parts: &mut Buffer,
    window: &Window,
    sizes: &Sizes,
    #[comptime] stencil: Stencil,
    #[define(E)] _stored: StorageType,
) {
    let block = comptime!(stencil.block);
    let (rows, columns, depth) = (
        comptime!(block.taps[0]),
        comptime!(block.taps[1]),
        comptime!(stencil.depth()),
    );
    let (rest, cube) = sizes.cubes.div_mod(CUBE_POS);
    let (split, down, across) = window.phases(rest);
    if split * sizes.share >= sizes.runs {
        terminate!();
    }
    let (lane, beside) = sizes.by_side_by_side.div_mod(UNIT_POS as usize);
    let team = cube * sizes.side_by_side + beside;
    let busy = team < sizes.teams && lane < sizes.lanes;
    let (rest, vector) = sizes.vectors.div_mod(team);
    let (rest, group) = sizes.groups.div_mod(rest);
    let (rest, deep) = sizes.depth.div_mod(rest);
    let (block_y, block_x) = sizes.columns.div_mod(rest);
    let (tap_y, tap_x) = (block_y * rows, block_x * columns);
    let of_input = if comptime!(stencil.depthwise) {
        vector * sizes.channel_stride
    } else {
        group * sizes.group_stride + deep * sizes.channel_stride
    };
    let of_gradient =
        group * *sizes.gradient.index(3usize) + vector * *sizes.gradient.index(4usize);

    let count = comptime!(rows * columns * depth);
    let mut sums = Array::<Vector<f32, V>>::new(count);
    #[unroll]
    for at in 0..count {
        sums[at] = Vector::new(0.0);
    }
    let mut next = split * sizes.share + lane;
    let end = select(busy, min((split + 1) * sizes.share, sizes.runs), next);
    while next < end {
        let (rest, row) = window.down.positions.div_mod(next);
        let (image, run) = sizes.row_runs.div_mod(rest);
        let column = run * block.pixels;
        let corner = window.corner_at(&down, &across, image, row, column);
        let start = of_gradient
            + image * *sizes.gradient.index(0usize)
            + row * *sizes.gradient.index(1usize);
        let mut gradients = Sequence::<Vector<f32, V>>::new();
        #[unroll]
        for pixel in 0..block.pixels {
            let offset = start + (column + pixel) * *sizes.gradient.index(2usize);
            gradients.push(read_or_zeros::<E, V>(
                gradient,
                offset,
                column + pixel < window.across.target,
                stencil.pairs,
            ));
        }
        #[unroll]
        for y in 0..rows {
            let tap = window.tap(tap_y + y, tap_x, of_input);
            let stretch = Stretch::<U>::load::<E>(input, window, &corner, &tap, stencil);
            #[unroll]
            for pixel in 0..block.pixels {
                // Past the end of the row the input may be infinite, so a gradient of 0 will not do.
                if comptime!(!stencil.overhangs) || column + pixel < window.across.target {
                    #[unroll]
                    for slot in 0..comptime!(columns * depth) {
                        let value = stretch.under::<V>(
                            pixel,
                            comptime!(slot / depth),
                            comptime!(slot % depth),
                        );
                        let at = comptime!(y * columns * depth + slot);
                        sums[at] = fma(value, *gradients.index(pixel), sums[at]);
                    }
                }
            }
        }
        next += sizes.lanes;
    }

    // The sums pass through shared memory a few at a time, and a different lane adds up each.
    let batch = comptime!(count.min(4));
    let mut shared = SharedMemory::<Vector<f32, V>>::new(comptime!(batch * UNITS));
    let first = split * *sizes.parts.index(0usize)
        + group * *sizes.parts.index(4usize)
        + vector * block.outputs;
    #[unroll]
    for round in 0..comptime!(count.div_ceil(batch)) {
        let len = comptime!(batch.min(count - round * batch));
        #[unroll]
        for k in 0..len {
            shared[UNIT_POS as usize + k * UNITS] = sums[comptime!(round * batch + k)];
        }
        sync_cube();
        let at = lane + round * batch;
        let (y, x) = (
            tap_y + at / comptime!(columns * depth),
            tap_x + at / depth % columns,
        );
        if busy && lane < len && y < window.down.kernel && x < window.across.kernel {
            let mut total = Vector::<f32, V>::new(0.0);
            for other in 0..sizes.lanes {
                total += shared[lane * UNITS + other * sizes.side_by_side + beside];
            }
            let tap = y * *sizes.parts.index(1usize) + x * *sizes.parts.index(2usize);
            let channel = (deep * depth + at % depth) * *sizes.parts.index(3usize);
            parts.write::<f32, V>(first + tap + channel, total);
        }
        sync_cube();
    }
}
