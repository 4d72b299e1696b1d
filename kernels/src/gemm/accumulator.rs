//! A lane's part of the product, and where it lies in the tile.
//!
//! Of each fragment of 16 rows and 8 columns, a lane holds two neighbours in each of two rows, as
//! tensor cores want it. The plain multiplication keeps to the same shares.

use super::tile::{PLANE, TileConfig};
use crate::compat::*;

#[derive(CubeType)]
pub(crate) struct Accumulator {
    pub fragments: Sequence<Array<Vector<f32, Const<2>>>>,
    #[cube(comptime)]
    config: TileConfig,
}

impl TileConfig {
    /// How far a lane's `row`th row lies from its first.
    pub(crate) fn row_offset(&self, row: usize) -> usize {
        match self.by_chunks(0) {
            true => row / 4 * 32 + row % 4,
            false => row * 8,
        }
    }

    /// How far a lane's `run`th run of columns lies from its first.
    pub(crate) fn run_offset(&self, run: usize) -> usize {
        run * 4 * self.run()
    }
}

/// This unit's lane, and the first row and column of its plane.
#[cube]
pub(crate) fn lane_and_corner(#[comptime] config: TileConfig) -> (usize, usize, usize) {
    let (plane, lane) = (UNIT_POS as usize / PLANE, UNIT_POS as usize % PLANE);
    let (rows, columns) = (
        comptime!(config.tile.plane[0]),
        comptime!(config.tile.plane[1]),
    );
    let across = comptime!(config.tile.cube[1] / columns);
    (lane, plane / across * rows, plane % across * columns)
}

/// The chunk, of a panel's eight, that a lane reads when it reads whole ones.
#[cube]
pub(crate) fn chunk_of(lane: usize) -> usize {
    lane / 8 + lane / 4 % 2 * 4
}

/// The column of the tile that belongs in a `line` of a stage along the depth. The order leaves
/// each lane with whole runs of columns to store.
#[cube]
pub(crate) fn column_in(line: usize, #[comptime] config: TileConfig) -> usize {
    let (run, block) = (comptime!(config.run()), comptime!(4 * config.run()));
    line / block * block + line % 8 / 2 * run + line % block / 8 * 2 + line % 2
}

#[cube]
impl Accumulator {
    pub fn new(#[comptime] config: TileConfig) -> Accumulator {
        let mut fragments = Sequence::new();
        #[unroll]
        for _ in 0..comptime!(config.tile.plane[0] / 16 * config.tile.plane[1] / 8) {
            let mut fragment = Array::new(2usize);
            fragment[0] = Vector::new(0.0);
            fragment[1] = Vector::new(0.0);
            fragments.push(fragment);
        }
        Accumulator { fragments, config }
    }

    /// Adds a pair for each fragment, `times` a factor, to the lane's sums in its row `row`.
    pub fn add(
        &mut self,
        #[comptime] row: usize,
        pairs: &Sequence<Vector<f32, Const<2>>>,
        times: f32,
    ) {
        let (times, half) = (Vector::new(times), comptime!(row % 2));
        #[unroll]
        for column in 0..pairs.len() {
            let at = comptime!(row / 2 * self.config.tile.plane[1] / 8 + column);
            let fragment = self.fragments.index_mut(at);
            fragment[half] = fma(*pairs.index(column), times, fragment[half]);
        }
    }

    /// The row and the column of the tile that the lane's first sum belongs to.
    pub fn corner(&self) -> (usize, usize) {
        let (lane, row, column) = lane_and_corner(self.config);
        let down = if comptime!(self.config.by_chunks(0)) {
            chunk_of(lane) * 4
        } else {
            lane / 4
        };
        (row + down, column + lane % 4 * comptime!(self.config.run()))
    }

    /// The sums of one run. All lanes of the plane must ask at once.
    pub fn run<W: Size>(&self, #[comptime] row: usize, #[comptime] run: usize) -> Vector<f32, W> {
        let (len, by_chunks) = (W::value(), comptime!(self.config.by_chunks(1)));
        let mut sums = Vector::<f32, W>::empty();
        #[unroll]
        for k in 0..len {
            let column = comptime!(if by_chunks {
                run / 2 * 4 + k
            } else {
                (run * len + k) / 2
            });
            let half = comptime!(if by_chunks { run % 2 } else { k % 2 });
            let at = comptime!(row / 2 * self.config.tile.plane[1] / 8 + column);
            sums.insert(
                k,
                self.fragments.index(at)[comptime!(row % 2)].extract(half),
            );
        }
        if comptime!(self.config.trades) {
            sums = traded::<W>(sums);
        }
        sums
    }
}

/// Four neighbouring lanes have a pair of each of four fragments, and get one whole fragment each.
#[cube]
fn traded<W: Size>(pairs: Vector<f32, W>) -> Vector<f32, W> {
    let mut sums = pairs;
    #[unroll]
    for round in 0..2usize {
        let distance = comptime!(1u32 << round);
        let is_upper = UNIT_POS & distance != 0;
        #[unroll]
        for k in 0..W::value() {
            let other = comptime!(k | 2 << round);
            if comptime!(other != k) {
                let (low, high) = (sums.extract(k), sums.extract(other));
                let taken = plane_shuffle_xor(select(is_upper, low, high), distance);
                sums.insert(k, select(is_upper, taken, low));
                sums.insert(other, select(is_upper, high, taken));
            }
        }
    }
    sums
}
