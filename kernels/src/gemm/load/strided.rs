//! Feeds the pipeline from matrices that lie in whole pieces along one axis, with any other strides.

use crate::{
    compat::*,
    gemm::{
        accumulator::column_in,
        mainloop::{
            pipeline::{Feed, Transfers},
            transfer::Transfer,
        },
        tile::{TileConfig, first_copy, first_place},
    },
};

/// What one unit copies of an operand. Distances are in pieces.
#[derive(CubeType)]
pub(crate) struct Lines {
    /// For each of its places off the depth: the offset at depth 0, and whether the place exists.
    offsets: Sequence<usize>,
    exist: Sequence<bool>,
    stride: usize,
    #[cube(comptime)]
    operand: usize,
    #[cube(comptime)]
    config: TileConfig,
}

#[cube]
impl Lines {
    /// For the tile from row or column `first` on, of a matrix at `origin` that has `len` of those.
    pub fn new(
        origin: usize,
        stride: usize,
        first: usize,
        len: usize,
        #[comptime] operand: usize,
        #[comptime] config: TileConfig,
    ) -> Lines {
        let side = comptime!(config.side(operand));
        let (line, column) = first_copy(side);
        let mut offsets = Sequence::new();
        let mut exist = Sequence::new();
        if comptime!(config.across[operand]) {
            #[unroll]
            for turn in 0..comptime!(side.line_pieces() / side.reach) {
                let piece = first / config.piece + column + turn * side.reach;
                offsets.push(origin + piece);
                exist.push(piece * config.piece < len);
            }
        } else {
            #[unroll]
            for turn in 0..comptime!(side.lines / side.sweep) {
                let line = line + turn * side.sweep;
                let at = if comptime!(operand == 0) {
                    first + line
                } else {
                    first + column_in(line, config)
                };
                offsets.push(origin + at * stride + column);
                exist.push(at < len);
            }
        }
        Lines {
            offsets,
            exist,
            stride,
            operand,
            config,
        }
    }

    /// The transfers for a slab. Nothing is read from depth `end` on.
    fn transfers(&self, slab: usize, end: usize, stage: usize) -> Sequence<Transfer> {
        let config = comptime!(self.config);
        let side = comptime!(config.side(self.operand));
        let (line, column) = first_copy(side);
        let place = first_place(stage, side);
        let mut transfers = Sequence::new();
        if comptime!(config.across[self.operand]) {
            #[unroll]
            for sweep in 0..comptime!(side.lines / side.sweep) {
                let depth = slab * side.lines + line + sweep * side.sweep;
                #[unroll]
                for turn in 0..self.offsets.len() {
                    transfers.push(Transfer {
                        from: depth * self.stride + *self.offsets.index(turn),
                        real: depth < end && *self.exist.index(turn),
                        to: place + comptime!(side.copy_distance(sweep, turn)),
                    });
                }
            }
        } else {
            let is_within = (slab * side.reach + column) * config.piece < end;
            #[unroll]
            for turn in 0..self.offsets.len() {
                transfers.push(Transfer {
                    from: slab * side.reach + *self.offsets.index(turn),
                    real: is_within && *self.exist.index(turn),
                    to: place + comptime!(side.copy_distance(turn, 0)),
                });
            }
        }
        transfers
    }
}

/// Both operands, over a split that begins at `first_slab` and ends at depth `end`.
#[derive(CubeType)]
pub(crate) struct Strided {
    pub rows: Lines,
    pub columns: Lines,
    pub first_slab: usize,
    pub end: usize,
}

#[cube]
impl Feed for Strided {
    fn transfers(this: &Self, slab: usize, stage: usize) -> Transfers {
        let slab = this.first_slab + slab;
        Transfers {
            rows: this.rows.transfers(slab, this.end, stage),
            columns: this.columns.transfers(slab, this.end, stage),
        }
    }
}
