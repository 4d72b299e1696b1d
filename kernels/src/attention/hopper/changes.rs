//! The changes of one tile of scores. Most tiles have nothing to hide, and their scale costs no instruction of its own.
//!
//! Each rare branch begins with a `sync_plane`, without which CUDA's assembler would select in every tile.

use super::{
    multiply::rounded,
    schedule::{Schedule, Work},
};
use crate::{
    attention::{
        masks::WORD,
        multiply::{Pairs, pair_of, row_of},
        plan::Config,
        scores::{Row, Scores},
    },
    compat::*,
};

/// What a lane finds out about a tile while its products run.
#[derive(CubeType)]
pub(super) struct Changes {
    tile: usize,
    /// Whether a mask hides any of it from this plane.
    is_masked: bool,
    /// What the dropouts keep of each row.
    pub kept: Sequence<Sequence<u32>>,
    #[cube(comptime)]
    config: Config,
}

#[cube]
impl Changes {
    /// The words of the masks that it reads are then in the cache.
    pub fn new(
        scores: &Scores,
        schedule: &Schedule,
        work: &Work,
        tile: usize,
        #[comptime] config: Config,
    ) -> Changes {
        let (words, has_masks) = (
            comptime!(config.tile.columns / WORD),
            scores.has_last_masks(),
        );
        let mut is_masked = false;
        if has_masks {
            if schedule.survey.is_masked(&work.matrix, work.row_tile, tile) {
                let mut hidden = 0u32;
                #[unroll]
                for row in 0..2usize {
                    let word = tile * words + UNIT_POS as usize % words;
                    hidden |= scores.hidden(&work.matrix, work.first + row_of(row, config), word);
                }
                is_masked = plane_any(hidden != 0);
            }
        }
        let mut kept = Sequence::<Sequence<u32>>::new();
        #[unroll]
        for row in 0..2usize {
            kept.push(scores.kept(&work.matrix, work.first + row_of(row, config), tile, config));
        }
        Changes {
            tile,
            is_masked,
            kept,
            config,
        }
    }

    fn masks(&self, scores: &Scores, work: &Work, #[comptime] row: usize) -> Row {
        let own = work.first + row_of(row, self.config);
        scores.row(
            &work.matrix,
            own,
            self.tile,
            Sequence::<u32>::new(),
            self.config,
        )
    }

    fn drop_some(&self, pairs: &mut Pairs, scores: &Scores) {
        let count = self.kept.index(0usize).len();
        #[unroll]
        for at in 0..comptime!(2 * pairs.len * count.min(1)) {
            let (row, at) = (comptime!(at % 2), comptime!(at / 2));
            let pair = scores.dropped(pairs.get(row, at), self.kept.index(row), at);
            pairs.set(row, at, pair);
        }
    }

    /// Applies them to the `products`, but for a factor, which it gives.
    pub fn apply(&self, products: &mut Pairs, scores: &Scores, work: &Work) -> f32 {
        let (config, has_masks) = (comptime!(self.config), scores.has_last_masks());
        let mut scale = scores.scale();
        self.drop_some(products, scores);
        if has_masks {
            if self.is_masked {
                sync_plane();
                #[unroll]
                for row in 0..2usize {
                    let masks = self.masks(scores, work, row);
                    #[unroll]
                    for at in 0..comptime!(products.len) {
                        let (pair, _) =
                            scores.masked(products.get(row, at) * Vector::new(scale), &masks, at);
                        products.set(row, at, pair);
                    }
                }
                scale = 1.0;
            }
        }
        if scores.is_edge(work.first, self.tile, config) {
            scores.hide(
                products,
                scores.negative_infinity,
                work.first,
                self.tile,
                config,
            );
        }
        scale
    }

    /// Turns the `gradient` in the scores into that in the products, but for the scale. A mask stops NaN too.
    pub fn back(&self, gradient: &mut Pairs, scores: &Scores, work: &Work) {
        let has_masks = scores.has_last_masks();
        if has_masks {
            if self.is_masked {
                sync_plane();
                #[unroll]
                for row in 0..2usize {
                    let masks = self.masks(scores, work, row);
                    #[unroll]
                    for at in 0..comptime!(gradient.len) {
                        let pair = gradient.get(row, at);
                        let (_, slopes) = scores.masked(pair, &masks, at);
                        let is_shut = equal::<f32, Const<2>>(slopes, pair_of(0.0, 0.0));
                        gradient.set(row, at, select_many(is_shut, slopes, pair));
                    }
                }
            }
        }
        self.drop_some(gradient, scores);
    }

    /// Rounds the `weights` that their dropout leaves to 16 bits.
    pub fn round(&self, words: &mut Array<u32>, weights: &Pairs, scores: &Scores) {
        #[unroll]
        for word in 0..comptime!(2 * weights.len) {
            let (row, at) = (comptime!(word % 2), comptime!(word / 2));
            words[word] = rounded(
                scores.thinned(weights.get(row, at), self.kept.index(row), at),
                self.config,
            );
        }
    }
}
