//! The product for the output or the input gradient: patches times weights.

use crate::{
    compat::*,
    conv2d::window::{Phase, Spot, Window},
    gemm::{
        accumulator::column_in,
        epilogue::Epilogue,
        mainloop::{
            pipeline::{Feed, Transfers},
            product,
            transfer::Transfer,
        },
        tile::{TileConfig, first_copy, first_place},
    },
    layout::Divisor,
    transform::Outputs,
};

/// The sizes of the product. Distances in the operands are in pieces.
#[derive(CubeType, CubeLaunch, Clone, Copy)]
pub(super) struct Sizes {
    column_tiles: Divisor,
    groups: Divisor,
    group_stride: usize,
    /// The tiles of rows that take one phase before any takes the next.
    together: Divisor,
    /// The pieces of one tap, and the distance between two in the weights.
    tap_pieces: Divisor,
    tap_stride: usize,
    /// The most taps that a phase has in a row, which others fall short of by one.
    taps: Divisor,
    fewer_taps: Divisor,
    /// Whether the patches are the source as it lies, with its columns' stride between rows.
    #[cube(comptime)]
    plain: bool,
}

/// A cube's share of the product.
#[derive(CubeType, Clone, Copy)]
pub(super) struct Share {
    group: usize,
    pub down: Phase,
    pub across: Phase,
    pub first_pixel: usize,
    pub first_channel: usize,
    /// The pieces along the whole depth.
    pub depth: usize,
}

copied_in_kernels!(SizesExpand, ShareExpand);

/// A place along the depth: a tap of the phase, a piece of the channels, and a piece of a filter.
#[derive(CubeType)]
pub(super) struct Piece {
    pub y: usize,
    pub x: usize,
    pub channel: usize,
    pub in_filter: usize,
}

#[cube]
impl Sizes {
    /// Ends a surplus cube.
    pub fn share(&self, window: &Window, #[comptime] config: TileConfig) -> Share {
        let (rest, column_tile) = self.column_tiles.div_mod(CUBE_POS);
        let (rest, group) = self.groups.div_mod(rest);
        let (rest, row_tile) = self.together.div_mod(rest);
        let (rest, down, across) = window.phases(rest);
        let first_pixel = (rest * self.together.len() + row_tile) * comptime!(config.tile.cube[0]);
        if first_pixel >= window.pixels {
            terminate!();
        }
        Share {
            group,
            down,
            across,
            first_pixel,
            first_channel: column_tile * comptime!(config.tile.cube[1]),
            depth: down.taps * across.taps * self.tap_pieces.len(),
        }
    }
}

#[cube]
impl Share {
    pub fn piece(&self, window: &Window, sizes: &Sizes, piece: usize) -> Piece {
        let (tap, channel) = sizes.tap_pieces.div_mod(piece);
        let (mut y, mut x) = sizes.taps.div_mod(tap);
        if comptime!(window.down.phased) {
            let (fewer_y, fewer_x) = sizes.fewer_taps.div_mod(tap);
            y = select(self.across.taps == sizes.taps.len(), y, fewer_y);
            x = select(self.across.taps == sizes.taps.len(), x, fewer_x);
        }
        let mut in_filter = piece;
        if comptime!(!sizes.plain) {
            let row = window.down.in_kernel(&self.down, y) * window.across.kernel;
            let tap = row + window.across.in_kernel(&self.across, x);
            in_filter = tap * sizes.tap_stride + channel;
        }
        Piece {
            y,
            x,
            channel,
            in_filter,
        }
    }
}

#[derive(CubeType)]
struct Patches {
    window: Window,
    sizes: Sizes,
    share: Share,
    /// Where the lines that this unit copies begin.
    corners: Sequence<Spot>,
    filters: Sequence<usize>,
    /// Which of those filters exist. To repeat the last would make all cubes queue for one line.
    exist: Sequence<bool>,
    #[cube(comptime)]
    config: TileConfig,
}

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
pub(super) fn gemm_target<E: Float, S: Float, M: Float, N: Size>(
    source: &Global<Vector<E, N>>,
    weight: &Global<Vector<E, N>>,
    epilogue: &Epilogue,
    outputs: &mut Outputs,
    window: Window,
    sizes: Sizes,
    #[comptime] config: TileConfig,
    #[define(E, S, M)] _types: [StorageType; 3],
) {
    let share = sizes.share(&window, config);

    // Positions past the end repeat the last, and their sums are not stored.
    let (rows, columns) = (comptime!(config.side(0)), comptime!(config.side(1)));
    let (line, _) = first_copy(rows);
    let mut corners = Sequence::<Spot>::new();
    #[unroll]
    for turn in 0..comptime!(rows.lines / rows.sweep) {
        let pixel = min(
            share.first_pixel + line + turn * rows.sweep,
            window.pixels - 1,
        );
        let mut corner = window.corner(&share.down, &share.across, pixel);
        if comptime!(sizes.plain) {
            corner.offset = pixel * window.across.stride;
        }
        corner.offset += share.group * sizes.group_stride;
        corners.push(corner);
    }
    let filter_pieces = window.down.kernel * window.across.kernel * sizes.tap_stride;
    let mut filters = Sequence::<usize>::new();
    let mut exist = Sequence::<bool>::new();
    #[unroll]
    for turn in 0..comptime!(columns.lines / columns.sweep) {
        let channel = share.first_channel + column_in(line + turn * columns.sweep, config);
        filters.push((share.group * epilogue.columns + channel) * filter_pieces);
        exist.push(channel < epilogue.columns);
    }
    let patches = Patches {
        window,
        sizes,
        share,
        corners,
        filters,
        exist,
        config,
    };
    let slabs = share.depth.div_ceil(rows.reach);
    let sums = product::<E, S, M, N, Patches>(source, weight, &patches, slabs, config);

    let mut matrix = share.group;
    if comptime!(window.down.phased) {
        matrix = matrix * window.down.phases.len() + share.down.first;
        matrix = matrix * window.across.phases.len() + share.across.first;
    }
    let (row, column) = (share.first_pixel, share.first_channel);
    epilogue.apply_to_tile(outputs, matrix, row, column, &sums, config);
}

#[cube]
impl Feed for Patches {
    fn transfers(this: &Self, slab: usize, stage: usize) -> Transfers {
        let (window, sizes) = (&this.window, &this.sizes);
        let (rows, columns) = (
            comptime!(this.config.side(0)),
            comptime!(this.config.side(1)),
        );
        let (_, column) = first_copy(rows);
        let piece = slab * rows.reach + column;
        let real = piece < this.share.depth;
        let at = this.share.piece(&this.window, &this.sizes, piece);
        let tap = window.tap(at.y, at.x, at.channel);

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
            let from = *this.filters.index(turn) + at.in_filter;
            let real = real && *this.exist.index(turn);
            let to = of_columns + comptime!(columns.copy_distance(turn, 0));
            transfers.columns.push(Transfer { from, real, to });
        }
        transfers
    }
}
