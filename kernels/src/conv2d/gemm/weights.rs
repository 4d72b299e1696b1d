//! The product for the weight gradient: the output's gradient, transposed, times the patches.
//!
//! The depth is split over cubes. Each split stores `[filters, taps, channels]`, with its channels
//! padded to whole pieces.

use crate::{
    compat::*,
    conv2d::window::{Phase, Spot, Window},
    gemm::{
        accumulator::Accumulator,
        mainloop::{
            pipeline::{Feed, Transfers},
            product,
            transfer::Transfer,
        },
        tile::{TileConfig, first_copy, first_place},
    },
    layout::{Buffer, Divisor},
};

/// The sizes of the product. Distances in the operands are in pieces.
#[derive(CubeType, CubeLaunch, Clone, Copy)]
pub(super) struct Sizes {
    column_tiles: Divisor,
    row_tiles: Divisor,
    groups: Divisor,
    /// The positions of a split, in whole slabs.
    positions: usize,
    /// The filters of a group.
    filters: usize,
    /// The strides of positions and of groups in the gradient, and of groups in the input.
    gradient_stride: usize,
    gradient_group_stride: usize,
    input_group_stride: usize,
    /// The pieces in a row of the product.
    pub pieces: usize,
    tap_pieces: Divisor,
    taps: Divisor,
    /// Whether the patches are the input as it lies, with its columns' stride between rows.
    #[cube(comptime)]
    plain: bool,
}

/// A cube's share of the product.
#[derive(CubeType, Clone, Copy)]
pub(super) struct Share {
    split: usize,
    group: usize,
    pub row_tile: usize,
    pub column_tile: usize,
    pub down: Phase,
    pub across: Phase,
    /// The split's positions.
    pub first: usize,
    end: usize,
}

copied_in_kernels!(SizesExpand, ShareExpand);

#[cube]
impl Sizes {
    /// Ends a surplus cube.
    pub fn share(&self, window: &Window) -> Share {
        let (rest, column_tile) = self.column_tiles.div_mod(CUBE_POS);
        let (rest, row_tile) = self.row_tiles.div_mod(rest);
        let (rest, group) = self.groups.div_mod(rest);
        let (split, down, across) = window.phases(rest);
        let first = split * self.positions;
        if first >= window.pixels {
            terminate!();
        }
        Share {
            split,
            group,
            row_tile,
            column_tile,
            down,
            across,
            first,
            end: min(first + self.positions, window.pixels),
        }
    }

    /// The row and column of the tap of a piece of the product's columns, and its piece of the
    /// channels.
    pub fn tap(&self, piece: usize) -> (usize, usize, usize) {
        let (tap, channel) = self.tap_pieces.div_mod(piece);
        let (y, x) = self.taps.div_mod(tap);
        (y, x, channel)
    }
}

#[cube]
impl Share {
    pub fn slabs(&self, #[comptime] config: TileConfig) -> usize {
        (self.end - self.first).div_ceil(comptime!(config.depth()))
    }

    pub fn store(
        &self,
        sums: &Accumulator,
        parts: &mut Buffer,
        sizes: &Sizes,
        #[comptime] config: TileConfig,
    ) {
        let len = comptime!(config.run());
        let size!(W) = len;
        let width = sizes.pieces * config.piece;
        let (first_row, first_column) = sums.corner();
        let first_row = self.row_tile * comptime!(config.tile.cube[0]) + first_row;
        let first_column = self.column_tile * comptime!(config.tile.cube[1]) + first_column;
        #[unroll]
        for row in 0..comptime!(config.tile.plane[0] / 8) {
            let filter = first_row + comptime!(config.row_offset(row));
            let start =
                ((self.split * sizes.groups.len() + self.group) * sizes.filters + filter) * width;
            #[unroll]
            for run in 0..comptime!(config.tile.plane[1] / 4 / len) {
                let column = first_column + comptime!(config.run_offset(run));
                if filter < sizes.filters && column < width {
                    parts.write::<f32, W>(start + column, sums.run::<W>(row, run));
                }
            }
        }
    }
}

#[derive(CubeType)]
struct Positions {
    window: Window,
    share: Share,
    gradient_stride: usize,
    /// The columns that this unit copies, and which of them exist.
    filters: Sequence<usize>,
    taps: Sequence<Spot>,
    filters_exist: Sequence<bool>,
    taps_exist: Sequence<bool>,
    #[cube(comptime)]
    plain: bool,
    #[cube(comptime)]
    config: TileConfig,
}

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
pub(super) fn gemm_weights<E: Float, S: Float, M: Float, N: Size>(
    gradient: &Global<Vector<E, N>>,
    input: &Global<Vector<E, N>>,
    parts: &mut Buffer,
    window: Window,
    sizes: &Sizes,
    #[comptime] config: TileConfig,
    #[define(E, S, M)] _types: [StorageType; 3],
) {
    let share = sizes.share(&window);
    let (rows, columns) = (comptime!(config.side(0)), comptime!(config.side(1)));
    let (_, column) = first_copy(rows);
    let mut filters = Sequence::new();
    let mut filters_exist = Sequence::new();
    #[unroll]
    for turn in 0..comptime!(rows.line_pieces() / rows.reach) {
        let piece = share.row_tile * comptime!(rows.line_pieces()) + column + turn * rows.reach;
        filters.push(share.group * sizes.gradient_group_stride + piece);
        filters_exist.push(piece * config.piece < sizes.filters);
    }
    let (_, column) = first_copy(columns);
    let mut taps = Sequence::new();
    let mut taps_exist = Sequence::new();
    #[unroll]
    for turn in 0..comptime!(columns.line_pieces() / columns.reach) {
        let piece =
            share.column_tile * comptime!(columns.line_pieces()) + column + turn * columns.reach;
        let (y, x, channel) = sizes.tap(piece);
        taps.push(window.tap(y, x, share.group * sizes.input_group_stride + channel));
        taps_exist.push(piece < sizes.pieces);
    }
    let positions = Positions {
        window,
        share,
        gradient_stride: sizes.gradient_stride,
        filters,
        taps,
        filters_exist,
        taps_exist,
        plain: sizes.plain,
        config,
    };
    let slabs = share.slabs(config);
    let sums = product::<E, S, M, N, Positions>(gradient, input, &positions, slabs, config);

    share.store(&sums, parts, sizes, config);
}

#[cube]
impl Feed for Positions {
    fn transfers(this: &Self, slab: usize, stage: usize) -> Transfers {
        let (rows, columns) = (
            comptime!(this.config.side(0)),
            comptime!(this.config.side(1)),
        );
        let first = this.share.first + slab * rows.lines;
        let mut transfers = Transfers {
            rows: Sequence::new(),
            columns: Sequence::new(),
        };
        let (first_line, _) = first_copy(rows);
        let place = first_place(stage, rows);
        #[unroll]
        for sweep in 0..comptime!(rows.lines / rows.sweep) {
            let line = first_line + sweep * rows.sweep;
            let real = first + line < this.share.end;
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
            let real = first + line < this.share.end;
            let corner = this
                .window
                .corner(&this.share.down, &this.share.across, first + line);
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
