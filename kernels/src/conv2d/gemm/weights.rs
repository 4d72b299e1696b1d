//! The product for the weight gradient: the output's gradient, transposed, times the patches.
//!
//! The depth is split over cubes. Each split stores `[filters, taps, channels]`, with its channels
//! padded to whole pieces.

use cubecl::prelude::*;

use super::{
    pipeline::{Feed, Transfer, Transfers, product},
    tile::{Scheme, first_copy, first_place},
};
use crate::{
    conv2d::window::{Phase, Spot, Window},
    layout::{Buffer, Divisor},
};

/// The sizes of the product. Distances in the operands are in pieces.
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
    /// The pieces in a row of the product.
    pieces: usize,
    by_tap_pieces: Divisor,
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
    /// The columns that this unit copies, and which of them exist.
    filters: Sequence<usize>,
    taps: Sequence<Spot>,
    filters_exist: Sequence<bool>,
    taps_exist: Sequence<bool>,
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

    let (rows, columns) = (comptime!(scheme.side(0)), comptime!(scheme.side(1)));
    let (_, column) = first_copy(rows);
    let mut filters = Sequence::new();
    let mut filters_exist = Sequence::new();
    #[unroll]
    for turn in 0..comptime!(rows.line_pieces() / rows.reach) {
        let piece = row_tile * comptime!(rows.line_pieces()) + column + turn * rows.reach;
        filters.push(group * sizes.gradient_group_stride + piece);
        filters_exist.push(piece * scheme.piece < sizes.filters);
    }
    let (_, column) = first_copy(columns);
    let mut taps = Sequence::new();
    let mut taps_exist = Sequence::new();
    #[unroll]
    for turn in 0..comptime!(columns.line_pieces() / columns.reach) {
        let piece = column_tile * comptime!(columns.line_pieces()) + column + turn * columns.reach;
        let (tap, channel) = sizes.by_tap_pieces.div_mod(piece);
        let (y, x) = sizes.by_taps.div_mod(tap);
        taps.push(window.tap(y, x, group * sizes.input_group_stride + channel));
        taps_exist.push(piece < sizes.pieces);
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
        filters_exist,
        taps_exist,
        plain: sizes.plain,
        scheme,
    };
    let slabs = (end - first).div_ceil(comptime!(scheme.depth()));
    let sums = product::<E, S, M, N, Positions>(gradient, input, &positions, slabs, scheme);

    let len = comptime!(scheme.run());
    let size!(W) = len;
    let width = sizes.pieces * scheme.piece;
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
        let (first_line, _) = first_copy(rows);
        let place = first_place(stage, rows);
        #[unroll]
        for sweep in 0..comptime!(rows.lines / rows.sweep) {
            let line = first_line + sweep * rows.sweep;
            let real = first + line < this.end;
            #[unroll]
            for turn in 0..this.filters.len() {
                let from = (first + line) * this.gradient_stride + *this.filters.index(turn);
                let to = place + comptime!(rows.copy_distance(sweep, turn));
                let real = real && *this.filters_exist.index(turn);
                transfers.rows.push(Transfer { from, real, to });
            }
        }
        let (first_line, _) = first_copy(columns);
        let place = first_place(stage, columns);
        #[unroll]
        for sweep in 0..comptime!(columns.lines / columns.sweep) {
            let line = first_line + sweep * columns.sweep;
            let real = first + line < this.end;
            let corner = this.window.corner(&this.down, &this.across, first + line);
            #[unroll]
            for turn in 0..this.taps.len() {
                let tap = this.taps.index(turn);
                let real = real && *this.taps_exist.index(turn);
                let to = place + comptime!(columns.copy_distance(sweep, turn));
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
