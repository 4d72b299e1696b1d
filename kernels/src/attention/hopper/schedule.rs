//! Hands out the works, each a tile of rows over one split of the columns.
//!
//! The works of a head follow each other, so that cubes share its lines in the cache. Where a mask makes them
//! differ in length, a cube takes the first of a head's tiles and then the last, and so on inwards.

use super::survey::Survey;
use crate::{
    attention::{plan::Config, scores::Scores, stages::Matrix},
    compat::*,
    layout::Divisor,
};

#[derive(CubeType, CubeLaunch)]
pub(super) struct Schedule {
    /// The works, or the pairs of them.
    count: usize,
    /// Those of one split of a matrix.
    ranks: Divisor,
    splits: Divisor,
    cubes: Divisor,
    /// 1 for pairs, and else 0.
    paired: usize,
    last_tile: usize,
    pub survey: Survey,
}

#[derive(CubeType)]
pub(super) struct Work {
    pub matrix: Matrix,
    pub row_tile: usize,
    pub first: usize,
    pub split: usize,
    /// The tiles of its columns.
    pub begin: usize,
    pub end: usize,
    /// Whether the masks have taken any from those.
    pub is_narrowed: bool,
}

/// The bit of a cube's `step`th work.
#[cube]
pub(super) fn bit_of(step: usize) -> u32 {
    1u32 << (step as u32 % 32)
}

#[cube]
impl Schedule {
    /// The works of this cube.
    pub fn steps(&self) -> usize {
        let (turns, _) = self.cubes.div_mod(self.count - 1 - CUBE_POS_X as usize);
        (turns + 1) << self.paired
    }

    /// The cube's `step`th work, with a `share` of the tiles. One that is not `wanted` has no rows and no columns.
    /// Unless it is `whole`, it leaves out the tiles at each end that the masks hide. A whole plane must ask.
    pub fn work(
        &self,
        scores: &Scores,
        step: usize,
        share: usize,
        wanted: bool,
        whole: bool,
        #[comptime] config: Config,
    ) -> Work {
        let item = (step >> self.paired) * self.cubes.len() + CUBE_POS_X as usize;
        let (rest, rank) = self.ranks.div_mod(item);
        let (number, split) = self.splits.div_mod(rest);
        let is_second = step & self.paired == 1;
        let row_tile = select(is_second, rank, self.last_tile - rank);
        let is_real = wanted && !(is_second && rank * 2 == self.last_tile);
        let (matrix, first) = (
            scores.matrix(number),
            row_tile * comptime!(config.tile.rows()),
        );

        let (from, to) = scores.tiles(first, config);
        let from = max(from, split * share);
        let to = max(from, min(to, (split + 1) * share));
        let has_masks = scores.has_last_masks();
        let (begin, end) = if has_masks {
            self.survey
                .shown(&matrix, number, row_tile, from, to, whole)
        } else {
            (from, to)
        };
        Work {
            matrix,
            row_tile,
            first: select(is_real, first, scores.rows),
            split,
            begin,
            end: select(is_real, end, begin),
            is_narrowed: is_real && (begin > from || end < to),
        }
    }
}

/// The argument for so many `matrices` of `row_tiles` and `splits`, and its cubes.
pub(super) fn schedule<R: Runtime>(
    [matrices, row_tiles, splits]: [usize; 3],
    is_uneven: bool,
    survey: Arg<R, Survey>,
    multiprocessors: usize,
) -> (Arg<R, Schedule>, CubeCount) {
    let is_paired = is_uneven && row_tiles > 1 && matrices * row_tiles * splits > multiprocessors;
    let ranks = row_tiles.div_ceil(1 + usize::from(is_paired));
    let count = matrices * ranks * splits;
    let cubes = count.min(multiprocessors);
    (
        ScheduleLaunch::new(
            count,
            ranks,
            splits,
            cubes,
            is_paired.into(),
            row_tiles - 1,
            survey,
        ),
        CubeCount::new_1d(cubes as u32),
    )
}
