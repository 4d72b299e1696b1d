//! The normal form of some views of one shape, and its tiles.
//!
//! Axes of length 1 are dropped, and neighbours merged. A tile has columns *across* the innermost axis,
//! and rows *down* one other.

use std::iter;

use burn_jet_kernels::Layout;
use smallvec::{SmallVec, smallvec};

use crate::tensor::stride;

/// The elements in a tile. Several such blocks of f32 fit L1.
const BLOCK: usize = 1024;
/// The same for an expression of so few steps that it needs hardly a block.
const LARGE_BLOCK: usize = 8192;
const FEW_STEPS: usize = 4;
/// The side of a tile through which a tensor is transposed.
const SIDE: usize = 64;
/// Its rows for an expression of few steps. Longer runs let the prefetcher follow the transposed tensor, which
/// saves a fifth of the time for a large sum of two.
const TALL: usize = 256;
/// The fewest elements that pay for the dispatch of a tile's steps.
const LEAST: usize = 128;
/// The longest row that a tile holds whole. Several such blocks fit L2.
pub(crate) const LONGEST_ROW: usize = 1 << 16;

/// A number for each tensor.
type Offsets = SmallVec<[isize; 8]>;

#[derive(Clone)]
pub(crate) struct Axis {
    len: usize,
    pub is_reduced: bool,
    pub strides: Offsets,
    /// How many of its elements a tile has.
    pub tile: usize,
    tiles: usize,
}

pub(crate) struct Space {
    /// Across, down, and then the others from the innermost on.
    axes: Vec<Axis>,
}

/// Where a tile lies.
#[derive(Default)]
pub(crate) struct Tile {
    pub rows: usize,
    pub columns: usize,
    pub first_column: usize,
    /// Of its first element in each tensor.
    pub offsets: Offsets,
}

impl Space {
    /// The space of `layouts` that broadcast to `shape`, with its axes in `order` from the outermost on.
    /// Its tiles suit an expression of so many `steps`.
    pub fn new(
        shape: &[usize],
        layouts: &[&Layout],
        order: &[usize],
        reduced: &[usize],
        steps: usize,
    ) -> Self {
        let mut axes: Vec<Axis> = Vec::with_capacity(shape.len() + 1);
        for &axis in order.iter().rev().filter(|&&axis| shape[axis] > 1) {
            let strides = Offsets::from_iter(layouts.iter().map(|own| stride(own, shape, axis)));
            let (len, is_reduced) = (shape[axis], reduced.contains(&axis));
            let continues = |inner: &&mut Axis| {
                let ends = inner.strides.iter().map(|step| step * inner.len as isize);
                inner.is_reduced == is_reduced && ends.eq(strides.iter().copied())
            };
            match axes.last_mut().filter(continues) {
                Some(inner) => inner.len *= len,
                None => axes.push(Axis {
                    len,
                    is_reduced,
                    strides,
                    tile: 1,
                    tiles: 1,
                }),
            }
        }
        axes.resize_with(axes.len().max(2), || Axis {
            len: 1,
            is_reduced: false,
            strides: smallvec![0; layouts.len()],
            tile: 1,
            tiles: 1,
        });

        let (across, others) = (&axes[0], || 1..axes.len());
        let mut turned = (0..layouts.len()).filter(|&t| across.strides[t].abs() > 1);
        let turned = turned.find_map(|t| others().find(|&axis| axes[axis].strides[t].abs() == 1));
        let turned = turned.filter(|&axis| across.len * axes[axis].len >= LEAST);
        let down = turned
            .or_else(|| others().find(|&axis| across.len * axes[axis].len >= LEAST))
            .or_else(|| others().max_by_key(|&axis| axes[axis].len));
        axes[1..=down.expect("there are two axes")].rotate_right(1);

        let rows = if steps <= FEW_STEPS { TALL } else { SIDE };
        let (widest, block) = match turned {
            Some(_) => (rows * SIDE / axes[1].len.min(rows), rows * SIDE),
            None if steps <= FEW_STEPS => (LARGE_BLOCK, LARGE_BLOCK),
            None => (BLOCK, BLOCK),
        };
        let columns = axes[0].len.min(widest);
        // Totals down the columns take four rows at a time.
        let by_fours = steps <= FEW_STEPS && axes[1].is_reduced && !axes[0].is_reduced;
        let has_gaps = |(&across, &down): (&isize, &isize)| {
            across == 1 && down != 0 && down != columns as isize
        };
        let mut strides = axes[0].strides.iter().zip(&axes[1].strides);
        // One row is read where it lies, while several with gaps between them are copied first.
        let rows = if turned.is_none() && columns >= BLOCK && strides.any(has_gaps) {
            1
        } else {
            (block / columns).max(if by_fours { 4 } else { 1 })
        };
        Self { axes }.cut([rows, columns])
    }

    fn cut(mut self, [rows, columns]: [usize; 2]) -> Self {
        let sides = [columns, rows].into_iter().chain(iter::repeat(1));
        for (axis, side) in self.axes.iter_mut().zip(sides) {
            axis.tile = side.min(axis.len);
            axis.tiles = axis.len.div_ceil(side);
        }
        self
    }

    /// The same with tiles that have all of the innermost axis.
    pub fn of_whole_rows(self) -> Self {
        let (rows, len) = (self.down().tile, self.across().len);
        self.cut([rows.min(LONGEST_ROW / len), len])
    }

    pub fn across(&self) -> &Axis {
        &self.axes[0]
    }

    pub fn down(&self) -> &Axis {
        &self.axes[1]
    }

    /// The distances between a tile's rows and between its columns, in a tensor.
    #[inline(always)]
    pub fn strides(&self, tensor: usize) -> [isize; 2] {
        [self.down().strides[tensor], self.across().strides[tensor]]
    }

    /// Whether a tensor is the same down every column, in all tiles.
    pub fn is_fixed(&self, tensor: usize) -> bool {
        self.axes[1..].iter().all(|axis| axis.strides[tensor] == 0)
    }

    /// Whether tiles read different parts of a tensor.
    pub fn moves(&self, tensor: usize) -> bool {
        (self.axes.iter()).any(|axis| axis.tiles > 1 && axis.strides[tensor] != 0)
    }

    /// The most elements in a tile.
    pub fn block(&self) -> usize {
        self.across().tile * self.down().tile
    }

    /// The number of tiles along the kept axes, and along the reduced ones.
    pub fn tiles(&self) -> [usize; 2] {
        [false, true].map(|is_reduced| {
            let axes = self.axes.iter();
            let own = axes.filter(|axis| axis.is_reduced == is_reduced);
            own.map(|axis| axis.tiles).product()
        })
    }

    /// Moves `tile` to these places among the kept and the reduced tiles.
    pub fn locate(&self, mut places: [usize; 2], tile: &mut Tile) {
        tile.offsets.resize(self.across().strides.len(), 0);
        tile.offsets.fill(0);
        for (number, axis) in self.axes.iter().enumerate() {
            let place = &mut places[usize::from(axis.is_reduced)];
            let mut first = 0;
            if *place > 0 && axis.tiles > 1 {
                (first, *place) = match *place < axis.tiles {
                    true => (*place * axis.tile, 0),
                    false => (*place % axis.tiles * axis.tile, *place / axis.tiles),
                };
                for (offset, stride) in tile.offsets.iter_mut().zip(&axis.strides) {
                    *offset += first as isize * stride;
                }
            }
            let len = axis.tile.min(axis.len - first);
            match number {
                0 => (tile.columns, tile.first_column) = (len, first),
                1 => tile.rows = len,
                _ => {}
            }
        }
    }
}
