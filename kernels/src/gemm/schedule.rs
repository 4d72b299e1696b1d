//! Hands out the work: a tile of one matrix, over one split of the depth.
//!
//! Tiles follow each other down a *band* of rows, and then across it. So the tiles that run at once
//! make nearly a square, and share their operands in the cache.

use crate::{Limits, compat::*, layout::Divisor};

/// The fewest slabs in a split.
const LEAST_SLABS: usize = 4;
/// The tiles down a band. On an H100, cubes with near numbers gain most by sharing: with 16, tiles of 128×128
/// take up to a third longer.
const BAND: usize = 8;
/// Each band reads all columns. From so many on, that matters more, and a band is twice as high.
const WIDE: usize = 1 << 14;

#[derive(CubeType, CubeLaunch)]
pub(crate) struct Schedule {
    pub count: usize,
    splits: Divisor,
    /// The tiles of a matrix, and of a band.
    tiles: Divisor,
    band: Divisor,
    /// The tiles down a band, and down the last one.
    height: Divisor,
    last_height: Divisor,
    last_band: usize,
    /// The slabs of the whole depth, and of a split.
    slabs: usize,
    share: usize,
}

#[derive(CubeType, Clone, Copy)]
pub(crate) struct Work {
    pub matrix: usize,
    /// The same, counting each split as a matrix.
    pub part: usize,
    /// The tile's place, in tiles.
    pub row: usize,
    pub column: usize,
    pub first_slab: usize,
    pub slabs: usize,
}

#[cube]
impl Schedule {
    pub fn work(&self, number: usize) -> Work {
        let (part, tile) = self.tiles.div_mod(number);
        let (matrix, split) = self.splits.div_mod(part);
        let (band, within) = self.band.div_mod(tile);
        let (column, row) = self.height.div_mod(within);
        let (last_column, last_row) = self.last_height.div_mod(within);
        let is_last = band == self.last_band;
        let first_slab = split * self.share;
        Work {
            matrix,
            part,
            row: band * self.height.len() + select(is_last, last_row, row),
            column: select(is_last, last_column, column),
            first_slab,
            slabs: min(self.share, self.slabs - first_slab),
        }
    }
}

/// A batch of products, cut into tiles and slabs.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cut {
    pub matrices: usize,
    pub tiles: [usize; 2],
    pub slabs: usize,
    /// None of them is empty.
    pub splits: usize,
    /// The most tiles down a band.
    band: usize,
}

impl Cut {
    /// `sizes` and `tile` are rows, columns and depth. There are at most `splits` splits.
    pub fn new(matrices: usize, sizes: [usize; 3], tile: [usize; 3], splits: usize) -> Self {
        let [rows, columns, slabs] = [0, 1, 2].map(|axis| sizes[axis].div_ceil(tile[axis]));
        Self {
            matrices,
            tiles: [rows, columns],
            slabs,
            splits: slabs.div_ceil(slabs.div_ceil(splits)),
            band: if sizes[1] < WIDE { BAND } else { 2 * BAND },
        }
    }

    /// The same with at most so many tiles down a `band`.
    pub fn in_bands(self, band: usize) -> Self {
        Self { band, ..self }
    }

    pub fn count(&self) -> usize {
        self.matrices * self.splits * self.tiles[0] * self.tiles[1]
    }

    /// The slabs of a split.
    pub fn share(&self) -> usize {
        self.slabs.div_ceil(self.splits)
    }

    /// The numbers of splits, up to `most`, that give every multiprocessor whole turns of work.
    pub fn even_splits(&self, most: usize, limits: &Limits) -> Vec<usize> {
        let most = (self.slabs / LEAST_SLABS).clamp(1, most);
        let even = |turns: usize| (turns * limits.multiprocessors / self.count()).clamp(1, most);
        let mut splits = Vec::from([0, 1, 2, 3, 4, 6, 8].map(even));
        splits.dedup();
        splits
    }

    pub fn schedule<R: Runtime>(&self) -> Arg<R, Schedule> {
        let [rows, columns] = self.tiles;
        let height = rows.div_ceil(rows.div_ceil(self.band));
        let last_band = (rows - 1) / height;
        ScheduleLaunch::new(
            self.count(),
            self.splits,
            rows * columns,
            height * columns,
            height,
            rows - last_band * height,
            last_band,
            self.slabs,
            self.share(),
        )
    }
}
