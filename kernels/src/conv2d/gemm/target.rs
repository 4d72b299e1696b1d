//! The product for the output or the input gradient: patches times weights.

use cubecl::prelude::*;

use super::{
    pipeline::{Feed, Transfer, Transfers, product},
    sums::column_in,
    tile::{Scheme, first_copy, first_place},
};
use crate::{
    conv2d::{
        store::Channels,
        window::{Phase, Spot, Window},
    },
    layout::{Buffer, Divisor},
};

/// The sizes of the product. Distances in the operands are in pieces.
#[derive(CubeType, CubeLaunch, Clone, Copy)]
pub(super) struct Sizes {
    column_tiles: Divisor,
    groups: Divisor,
    group_stride: usize,
    /// The tiles of rows that take one phase before any takes the next.
    together: usize,
    by_together: Divisor,
    /// The pieces of one tap.
    tap_pieces: usize,
    by_tap_pieces: Divisor,
    /// The most taps that a phase has in a row, which others fall short of by one.
    taps: usize,
    by_taps: Divisor,
    by_fewer_taps: Divisor,
    /// Whether the patches are the source as it lies, with its columns' stride between rows.
    #[cube(comptime)]
    plain: bool,
    /// Whether there are several phases.
    #[cube(comptime)]
    phased: bool,
}

#[derive(CubeType)]
struct Patches {
    window: Window,
    sizes: Sizes,
    down: Phase,
    across: Phase,
    /// The pieces along the whole depth.
    depth: usize,
    /// Where the lines that this unit copies begin.
    corners: Sequence<Spot>,
    filters: Sequence<usize>,
    /// Which of those filters exist. To repeat the last would make all cubes queue for one line.
    exist: Sequence<bool>,
    #[cube(comptime)]
    scheme: Scheme,
}

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
pub(super) fn gemm_target<E: Float, S: Float, M: Float, N: Size>(
    source: &Array<Vector<E, N>>,
    weight: &Array<Vector<E, N>>,
    target: &mut Buffer,
    channels: &Channels,
    window: Window,
    sizes: Sizes,
    #[comptime] scheme: Scheme,
    #[define(E, S, M)] _types: [StorageType; 3],
) {
    let (rest, column_tile) = sizes.column_tiles.div_mod(CUBE_POS);
    let (rest, group) = sizes.groups.div_mod(rest);
    let (rest, row_tile) = sizes.by_together.div_mod(rest);
    let (rest, down, across) = window.phases(rest);
    let first_pixel = (rest * sizes.together + row_tile) * comptime!(scheme.tile.cube[0]);
    let first_channel = column_tile * comptime!(scheme.tile.cube[1]);
    if first_pixel >= window.pixels {
        terminate!();
    }

    // Positions past the end repeat the last, and their sums are not stored.
    let (rows, columns) = (comptime!(scheme.side(0)), comptime!(scheme.side(1)));
    let (line, _) = first_copy(rows);
    let mut corners = Sequence::<Spot>::new();
    #[unroll]
    for turn in 0..comptime!(rows.lines / rows.sweep) {
        let pixel = min(first_pixel + line + turn * rows.sweep, window.pixels - 1);
        let mut corner = window.corner(&down, &across, pixel);
        if comptime!(sizes.plain) {
            corner.offset = pixel * window.across.stride;
        }
        corner.offset += group * sizes.group_stride;
        corners.push(corner);
    }
    let filter_pieces = window.down.kernel * window.across.kernel * sizes.tap_pieces;
    let mut filters = Sequence::<usize>::new();
    let mut exist = Sequence::<bool>::new();
    #[unroll]
    for turn in 0..comptime!(columns.lines / columns.sweep) {
        let channel = first_channel + column_in(line + turn * columns.sweep, scheme);
        filters.push((group * channels.group + channel) * filter_pieces);
        exist.push(channel < channels.group);
    }
    let phased = comptime!(sizes.phased);
    let depth = down.taps * across.taps * sizes.tap_pieces;
    let patches = Patches {
        window,
        sizes,
        down,
        across,
        depth,
        corners,
        filters,
        exist,
        scheme,
    };
    let slabs = depth.div_ceil(rows.reach);
    let sums = product::<E, S, M, N, Patches>(source, weight, &patches, slabs, scheme);

    let len = comptime!(scheme.run());
    let size!(W) = len;
    let runs = comptime!(scheme.tile.plane[1] / 4 / len);
    let (first_row, first_column) = sums.corner();
    let (first_row, first_column) = (first_pixel + first_row, first_channel + first_column);
    let mut biases = Sequence::<Vector<f32, W>>::new();
    #[unroll]
    for run in 0..runs {
        biases.push(channels.bias::<W>(group, first_column + comptime!(scheme.run_offset(run))));
    }
    #[unroll]
    for row in 0..comptime!(scheme.tile.plane[0] / 8) {
        let mut pixel = first_row + comptime!(scheme.row_offset(row));
        let mut within = pixel < window.pixels;
        if phased {
            let (image, y, x) = window.locate(pixel);
            let y = y * window.down.phases + down.first;
            let x = x * window.across.phases + across.first;
            within = within && y < window.down.target && x < window.across.target;
            pixel = (image * window.down.target + y) * window.across.target + x;
        }
        if within {
            let start = channels.start(pixel, group);
            #[unroll]
            for run in 0..runs {
                let values = sums.run::<W>(row, run) + *biases.index(run);
                let first = first_column + comptime!(scheme.run_offset(run));
                channels.store::<W>(target, start, first, values);
            }
        }
    }
}

#[cube]
impl Feed for Patches {
    fn transfers(this: &Self, slab: usize, stage: usize) -> Transfers {
        let (window, sizes) = (&this.window, &this.sizes);
        let (rows, columns) = (
            comptime!(this.scheme.side(0)),
            comptime!(this.scheme.side(1)),
        );
        let (_, column) = first_copy(rows);
        let piece = slab * rows.reach + column;
        let real = piece < this.depth;

        let (tap, channel) = sizes.by_tap_pieces.div_mod(piece);
        let (mut y, mut x) = sizes.by_taps.div_mod(tap);
        if comptime!(sizes.phased) {
            let (fewer_y, fewer_x) = sizes.by_fewer_taps.div_mod(tap);
            y = select(this.across.taps == sizes.taps, y, fewer_y);
            x = select(this.across.taps == sizes.taps, x, fewer_x);
        }
        let tap = window.tap(y, x, channel);
        let mut in_filter = piece;
        if comptime!(!sizes.plain) {
            let row = window.down.in_kernel(&this.down, y) * window.across.kernel;
            in_filter =
                (row + window.across.in_kernel(&this.across, x)) * sizes.tap_pieces + channel;
        }

        let of_rows = first_place(stage, rows);
        let of_columns = first_place(stage, columns);
        let mut transfers = Transfers {
            rows: Sequence::new(),
            columns: Sequence::new(),
        };
        #[unroll]
        for turn in 0..this.corners.len() {
            let corner = this.corners.index(turn);
            let to = of_rows + comptime!(rows.copy_distance(turn, 0));
            if comptime!(sizes.plain) {
                let from = corner.offset + piece;
                transfers.rows.push(Transfer { from, real, to });
            } else {
                let (from, real) = (
                    corner.offset + tap.offset,
                    real && window.covers(corner, &tap),
                );
                transfers.rows.push(Transfer { from, real, to });
            }
        }
        #[unroll]
        for turn in 0..this.filters.len() {
            let from = *this.filters.index(turn) + in_filter;
            let real = real && *this.exist.index(turn);
            let to = of_columns + comptime!(columns.copy_distance(turn, 0));
            transfers.columns.push(Transfer { from, real, to });
        }
        transfers
    }
}
