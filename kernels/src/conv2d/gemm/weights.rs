//! The product for the weight gradient: the output's gradient, transposed, times the patches.
//!
//! The depth is split over cubes. Each split stores `[filters, taps, channels]`, with its channels
//! padded to whole chunks.

use cubecl::prelude::*;

use super::{
    pipeline::{Feed, Transfer, Transfers, product},
    tile::{Scheme, first_copy, place},
};
use crate::{
    conv2d::window::{Phase, Spot, Window},
    layout::{Buffer, Divisor},
};

/// The sizes of the product. Distances in the operands are in chunks.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Sizes {
    column_tiles: Divisor,
    row_tiles: Divisor,
    groups: usize,
    by_groups: Divisor,
    /// The positions of a split, in whole slabs.
    share: usize,
    /// The filters of a group.
    filters: usize,
    /// The strides of positions and of groups in the gradient, and of groups in the input.
    gradient_stride: usize,
    gradient_group_stride: usize,
    input_group_stride: usize,
    /// The chunks in a row of the product.
    chunks: usize,
    by_tap_chunks: Divisor,
    by_taps: Divisor,
    /// Whether the patches are the input as it lies, with its columns' stride between rows.
    #[cube(comptime)]
    plain: bool,
}

#[derive(CubeType)]
struct Positions {
    window: Window,
    down: Phase,
    across: Phase,
    /// The split's positions.
    first: usize,
    end: usize,
    gradient_stride: usize,
    /// The columns that this unit copies.
    filters: Sequence<usize>,
    taps: Sequence<Spot>,
    #[cube(comptime)]
    plain: bool,
    #[cube(comptime)]
    scheme: Scheme,
}

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
pub(super) fn gemm_weights<E: Float, S: Float, M: Float, N: Size>(
    gradient: &Array<Vector<E, N>>,
    input: &Array<Vector<E, N>>,
    parts: &mut Buffer,
    window: Window,
    sizes: &Sizes,
    #[comptime] scheme: Scheme,
    #[define(E, S, M)] _types: [StorageType; 3],
) {
    let (rest, column_tile) = sizes.column_tiles.div_mod(CUBE_POS);
    let (rest, row_tile) = sizes.row_tiles.div_mod(rest);
    let (rest, group) = sizes.by_groups.div_mod(rest);
    let (split, down, across) = window.phases(rest);
    let first = split * sizes.share;
    if first >= window.pixels {
        terminate!();
    }

    // Columns past the end repeat the last, and their sums are not stored.
    let (rows, columns) = (comptime!(scheme.side(0)), comptime!(scheme.side(1)));
    let (_, column) = first_copy(rows);
    let mut filters = Sequence::new();
    #[unroll]
    for turn in 0..comptime!(rows.width / rows.reach) {
        let chunk = row_tile * rows.width + column + turn * rows.reach;
        let last = (sizes.filters - 1) / scheme.chunk;
        filters.push(group * sizes.gradient_group_stride + min(chunk, last));
    }
    let (_, column) = first_copy(columns);
    let mut taps = Sequence::new();
    #[unroll]
    for turn in 0..comptime!(columns.width / columns.reach) {
        let chunk = column_tile * columns.width + column + turn * columns.reach;
        let (tap, channel) = sizes.by_tap_chunks.div_mod(min(chunk, sizes.chunks - 1));
        let (y, x) = sizes.by_taps.div_mod(tap);
        taps.push(window.tap(y, x, group * sizes.input_group_stride + channel));
    }
    let end = min(first + sizes.share, window.pixels);
    let positions = Positions {
        window,
        down,
        across,
        first,
        end,
        gradient_stride: sizes.gradient_stride,
        filters,
        taps,
        plain: sizes.plain,
        scheme,
    };
    let slabs = (end - first).div_ceil(comptime!(scheme.depth()));
    let sums = product::<E, S, M, N, Positions>(gradient, input, &positions, slabs, scheme);

    let len = comptime!(scheme.run());
    let size!(W) = len;
    let width = sizes.chunks * scheme.chunk;
    let (first_row, first_column) = sums.corner();
    let first_row = row_tile * comptime!(scheme.tile.cube[0]) + first_row;
    let first_column = column_tile * comptime!(scheme.tile.cube[1]) + first_column;
    #[unroll]
    for row in 0..comptime!(scheme.tile.plane[0] / 8) {
        let filter = first_row + comptime!(scheme.row_offset(row));
        let start = ((split * sizes.groups + group) * sizes.filters + filter) * width;
        #[unroll]
        for run in 0..comptime!(scheme.tile.plane[1] / 4 / len) {
            let column = first_column + comptime!(scheme.run_offset(run));
            if filter < sizes.filters && column < width {
                parts.write::<f32, W>(start + column, sums.run::<W>(row, run));
            }
        }
    }
}

#[cube]
impl Feed for Positions {
    fn transfers(this: &Self, slab: usize, stage: usize) -> Transfers {
        let (rows, columns) = (
            comptime!(this.scheme.side(0)),
            comptime!(this.scheme.side(1)),
        );
        let first = this.first + slab * rows.lines;
        let mut transfers = Transfers {
            rows: Sequence::new(),
            columns: Sequence::new(),
        };
        let (first_line, column) = first_copy(rows);
        let first_place = place(stage, first_line, column, rows);
        #[unroll]
        for sweep in 0..comptime!(rows.lines / rows.sweep) {
            let line = first_line + sweep * rows.sweep;
            let real = first + line < this.end;
            #[unroll]
            for turn in 0..this.filters.len() {
                let from = (first + line) * this.gradient_stride + *this.filters.index(turn);
                let to =
                    first_place + comptime!(rows.distance(sweep * rows.sweep, turn * rows.reach));
                transfers.rows.push(Transfer { from, real, to });
            }
        }
        let (first_line, column) = first_copy(columns);
        let first_place = place(stage, first_line, column, columns);
        #[unroll]
        for sweep in 0..comptime!(columns.lines / columns.sweep) {
            let line = first_line + sweep * columns.sweep;
            let real = first + line < this.end;
            let corner = this.window.corner(&this.down, &this.across, first + line);
            #[unroll]
            for turn in 0..this.taps.len() {
                let tap = this.taps.index(turn);
                let to = first_place
                    + comptime!(columns.distance(sweep * columns.sweep, turn * columns.reach));
                if comptime!(this.plain) {
                    let from = (first + line) * this.window.across.stride + tap.offset;
                    transfers.columns.push(Transfer { from, real, to });
                } else {
                    let from = corner.offset + tap.offset;
                    let real = real && this.window.covers(&corner, tap);
                    transfers.columns.push(Transfer { from, real, to });
                }
            }
        }
        transfers
    }
}
