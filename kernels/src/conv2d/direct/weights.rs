//! The direct kernel for the weight gradient.
//!
//! Each split stores `[height, width, channels, groups, filters]`, with its filters padded to whole
//! vectors. A single one stores the result itself.

use super::{
    UNITS,
    stretch::{Stencil, Stretch, read_or_zeros},
    teams::Teams,
};
use crate::{
    compat::*,
    conv2d::window::Window,
    layout::{Buffer, Divisor},
};

/// The sizes of a launch. Distances in an operand are in its vectors.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Sizes {
    /// The blocks of filters in a group, the groups, and the blocks of channels and of columns.
    vectors: Divisor,
    groups: Divisor,
    depth: Divisor,
    columns: Divisor,
    /// The filters of a group.
    filters: usize,
    /// The strides of the input's groups and channels.
    group_stride: usize,
    channel_stride: usize,
    /// The strides of the gradient's images, rows, columns, groups and filters.
    gradient: Sequence<usize>,
    /// The strides of the parts' splits, rows, columns, channels, groups and filters.
    parts: Sequence<usize>,
    /// Whether the parts are the result, which is stored an element at a time.
    #[cube(comptime)]
    finished: bool,
}

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
pub(super) fn direct_weights<E: Float, U: Size, V: Size>(
    input: &Global<Vector<E, U>>,
    gradient: &Global<Vector<E, V>>,
    parts: &mut Buffer,
    window: &Window,
    teams: &Teams,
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
    let run = comptime!(block.pixels[1]);
    let position = teams.position();
    let (rest, vector) = sizes.vectors.div_mod(position.first_team + position.beside);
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
    let tap = window.tap(tap_y, tap_x, of_input);
    // On an H100, that saves small depthwise filters in f32 a twentieth of their time.
    let along_rows = comptime!(stencil.depthwise && block.outputs <= 4 && columns <= 3);
    let mut patch = position.next;
    while patch < position.end {
        let (rest, row, column) = teams.locate(patch, block, along_rows);
        let (image, down, across) = window.phases(rest);
        let corner = window.corner_at(&down, &across, image, row, column);
        let start = of_gradient + image * *sizes.gradient.index(0usize);
        let mut gradients = Sequence::<Vector<f32, V>>::new();
        let mut within = Sequence::<bool>::new();
        #[unroll]
        for pixel in 0..comptime!(block.pixels[0] * run) {
            let (y, x) = (
                row + comptime!(pixel / run),
                column + comptime!(pixel % run),
            );
            let in_rows = comptime!(!stencil.overhangs[0]) || y < window.down.target;
            let in_columns = comptime!(!stencil.overhangs[1]) || x < window.across.target;
            let real = in_rows && in_columns;
            let offset =
                start + y * *sizes.gradient.index(1usize) + x * *sizes.gradient.index(2usize);
            gradients.push(read_or_zeros::<E, V>(gradient, offset, real, stencil.pairs));
            within.push(real);
        }
        #[unroll]
        for line in 0..comptime!(stencil.lines(0).len()) {
            let stretch = Stretch::<U>::load::<E>(input, window, &corner, &tap, line, stencil);
            #[unroll]
            for meeting in 0..comptime!(stencil.meetings(line).len()) {
                let met = comptime!(stencil.meetings(line)[meeting]);
                #[unroll]
                for x in 0..run {
                    let pixel = comptime!(met.row * run + x);
                    // Past the image the input may be infinite, so a gradient of 0 will not do.
                    if *within.index(pixel) {
                        #[unroll]
                        for channel in 0..depth {
                            let value = stretch.under::<V>(x, comptime!(met.tap[1]), channel);
                            let at =
                                comptime!((met.tap[0] * columns + met.tap[1]) * depth + channel);
                            sums[at] = fma(value, *gradients.index(pixel), sums[at]);
                        }
                    }
                }
            }
        }
        patch += teams.lanes;
    }

    // The sums pass through shared memory a few at a time, and a different lane adds up each.
    let batch = comptime!(count.min(4));
    let mut shared = shared_memory::<Vector<f32, V>>(comptime!(batch * UNITS));
    let (lane, filter) = (position.lane, vector * block.outputs);
    let first = position.split * *sizes.parts.index(0usize)
        + group * *sizes.parts.index(4usize)
        + filter * *sizes.parts.index(5usize);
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
        if position.busy && lane < len && y < window.down.kernel && x < window.across.kernel {
            let mut total = Vector::<f32, V>::new(0.0);
            for other in 0..teams.lanes {
                total += shared[lane * UNITS + other * teams.side_by_side.len() + position.beside];
            }
            let tap = y * *sizes.parts.index(1usize) + x * *sizes.parts.index(2usize);
            let channel = (deep * depth + at % depth) * *sizes.parts.index(3usize);
            if comptime!(sizes.finished) {
                #[unroll]
                for k in 0..block.outputs {
                    if filter + k < sizes.filters {
                        let at = first + tap + channel + *sizes.parts.index(5usize) * k;
                        parts.write::<f32, Const<1>>(at, Vector::new(total.extract(k)));
                    }
                }
            } else {
                parts.write::<f32, V>(first + tap + channel, total);
            }
        }
        sync_cube();
    }
}
