//! Turns products into scores, and finds the columns that a cube can skip.

use super::{
    Change,
    dropout::{Dropout, kept},
    masks::WORD,
    multiply::{Exchange, Pair, Pairs, pair_of, row_of},
    plan::Config,
    stages::Matrix,
};
use crate::{
    compat::*,
    layout::{Buffer, Divisor},
};

/// So far below a row's maximum, a score's weight is 0 in f32.
pub(super) const NEGLIGIBLE: f32 = 104.0;

/// The matrices of scores, as a pass sees them.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Scores {
    pub rows: usize,
    pub columns: usize,
    matrices: usize,
    heads: Divisor,
    row_tiles: Divisor,
    /// Row `r` sees the columns from `r + columns - before` up to `r + after - rows`.
    before: usize,
    after: usize,
    /// With zeros for their numbers, which are launch arguments.
    #[cube(comptime)]
    changes: Vec<Change>,
    numbers: Sequence<f32>,
    /// One for each change that has a tensor. A mask is packed.
    tensors: Sequence<Buffer>,
    strides: Sequence<Sequence<usize>>,
    /// Those of the changes, and then that of the weights.
    dropouts: Sequence<Dropout>,
    /// The factor of the last, if there is one.
    thinning: Sequence<f32>,
    pub negative_infinity: f32,
    /// Beside a maximum of at least this, what the last masks hide has no weight.
    pub drowning: f32,
}

/// The place among the tensors of the one that change `at` has.
fn tensor_of(changes: &[Change], at: usize) -> usize {
    changes[..at]
        .iter()
        .filter(|change| change.has_tensor())
        .count()
}

/// The place among the dropouts of change `at`.
fn dropout_of(changes: &[Change], at: usize) -> usize {
    (changes[..at].iter())
        .filter(|change| matches!(change, Change::Drop(_)))
        .count()
}

/// How many of the last changes are masks. Nothing alters what those fill in.
pub(super) fn last_masks(changes: &[Change]) -> usize {
    (changes.iter().rev())
        .take_while(|change| matches!(change, Change::Fill(_)))
        .count()
}

/// What the changes read for one row of a tile.
#[derive(CubeType)]
pub(super) struct Row {
    /// In each tensor.
    starts: Sequence<usize>,
    /// For each tensor. Only a mask has any, which begin with this lane's first column.
    words: Sequence<Sequence<u32>>,
    /// For each dropout, what it keeps.
    pub kept: Sequence<u32>,
    /// That column.
    pub column: usize,
}

#[cube]
impl Scores {
    /// The matrix of this cube, its first row, and the rest of its number. It ends a surplus cube, of which
    /// that rest is `turns` or more.
    pub fn locate(&self, turns: usize, #[comptime] config: Config) -> (Matrix, usize, usize) {
        let (rest, tile) = self.row_tiles.div_mod(CUBE_POS);
        let (turn, number) = (rest / self.matrices, rest % self.matrices);
        if turn >= turns {
            terminate!();
        }
        // Under a causal mask, the rows that see the most start first.
        let tile = if comptime!(config.pass == super::Pass::Keys) {
            tile
        } else {
            self.row_tiles.len() - 1 - tile
        };
        (
            self.matrix(number),
            tile * comptime!(config.tile.rows()),
            turn,
        )
    }

    pub fn matrix(&self, number: usize) -> Matrix {
        let (batch, head) = self.heads.div_mod(number);
        Matrix { batch, head }
    }

    /// The product of the scales.
    pub fn scale(&self) -> f32 {
        let mut scale = f32::new(1.0);
        #[unroll]
        for step in 0..comptime!(self.changes.len()) {
            if comptime!(matches!(self.changes[step], Change::Scale(_))) {
                scale *= *self.numbers.index(step);
            }
        }
        scale
    }

    /// The number of a `matrix` among all.
    pub fn number(&self, matrix: &Matrix) -> usize {
        matrix.batch * self.heads.len() + matrix.head
    }

    /// The first column that a `row` sees, and the end of those.
    fn seen(&self, row: usize) -> (usize, usize) {
        let end = max(row + self.after, self.rows) - self.rows;
        (
            max(row + self.columns, self.before) - self.before,
            min(end, self.columns),
        )
    }

    /// The tiles in which the cube's rows from the `first` on see anything.
    pub fn tiles(&self, first: usize, #[comptime] config: Config) -> (usize, usize) {
        let (begin, _) = self.seen(first);
        let (_, end) = self.seen(first + comptime!(config.tile.rows() - 1));
        let len = comptime!(config.tile.columns);
        (begin / len, (end + comptime!(len - 1)) / len)
    }

    /// Whether some of those rows do not see all of a `tile`.
    pub fn is_edge(&self, first: usize, tile: usize, #[comptime] config: Config) -> bool {
        let (begin, _) = self.seen(first + comptime!(config.tile.rows() - 1));
        let (_, end) = self.seen(first);
        let len = comptime!(config.tile.columns);
        tile * len < begin || (tile + 1) * len > end
    }

    /// Puts `value` in the place of the `pairs` that their rows do not see.
    pub fn hide(
        &self,
        pairs: &mut Pairs,
        value: f32,
        first: usize,
        tile: usize,
        #[comptime] config: Config,
    ) {
        if comptime!(config.tensor_cores) {
            // Without this, CUDA's assembler drops the caller's branch, and selects in every tile.
            sync_plane();
        }
        let left = tile * comptime!(config.tile.columns) + UNIT_POS as usize % 4 * 2;
        #[unroll]
        for row in 0..comptime!(2 * config.tile.blocks) {
            let (begin, end) = self.seen(first + row_of(row, config));
            let (begin, end) = (max(begin, left) - left, max(end, left) - left);
            #[unroll]
            for at in 0..comptime!(config.tile.columns / 8) {
                let mut pair = pairs.get(row, at);
                #[unroll]
                for k in 0..2usize {
                    let column = comptime!(8 * at + k);
                    // Only a key can be hidden from the first columns.
                    let sees = end > column
                        && (comptime!(config.pass != super::Pass::Keys) || begin <= column);
                    pair.insert(k, select(sees, pair.extract(k), value));
                }
                pairs.set(row, at, pair);
            }
        }
    }

    pub fn has_last_masks(&self) -> comptime_type!(bool) {
        comptime!(last_masks(&self.changes) > 0)
    }

    fn start(&self, matrix: &Matrix, row: usize, #[comptime] tensor: usize) -> usize {
        let strides = self.strides.index(tensor);
        matrix.batch * *strides.index(0usize)
            + matrix.head * *strides.index(1usize)
            + min(row, self.rows - 1) * *strides.index(2usize)
    }

    fn word(&self, start: usize, word: usize, #[comptime] tensor: usize) -> u32 {
        let at = start
            + min(word, (self.columns - 1) / WORD) * *self.strides.index(tensor).index(3usize);
        self.tensors
            .index(tensor)
            .read::<u32, Const<1>>(at)
            .extract(0usize)
    }

    /// A `word` of the columns that the last masks hide from a `row`.
    pub fn hidden(&self, matrix: &Matrix, row: usize, word: usize) -> u32 {
        let (masks, tensors) = (comptime!(last_masks(&self.changes)), self.tensors.len());
        let mut hidden = 0u32;
        #[unroll]
        for tensor in comptime!(tensors - masks)..tensors {
            hidden |= self.word(self.start(matrix, row, tensor), word, tensor);
        }
        hidden
    }

    /// The tiles outside which the last masks hide everything from the cube's rows.
    pub fn unmasked(
        &self,
        matrix: &Matrix,
        first: usize,
        exchange: &mut Exchange,
        #[comptime] config: Config,
    ) -> (usize, usize) {
        let words = (self.columns + comptime!(WORD - 1)) / WORD;
        // Counted from the end and from the start, so that both are maxima.
        let mut reach = pair_of(0.0, 0.0);
        for word in range_stepped(UNIT_POS as usize % 4, words, 4usize) {
            let mut hidden = 0xffff_ffffu32;
            #[unroll]
            for row in 0..comptime!(2 * config.tile.blocks) {
                hidden &= self.hidden(matrix, first + row_of(row, config), word);
            }
            if hidden != 0xffff_ffffu32 {
                reach = max(
                    reach,
                    pair_of(f32::cast_from(words - word), f32::cast_from(word + 1)),
                );
            }
        }
        let reach = exchange.most(reach);
        let (begin, end) = (
            words - usize::cast_from(reach.extract(0usize)),
            usize::cast_from(reach.extract(1usize)),
        );
        let len = comptime!(config.tile.columns);
        (begin * WORD / len, (end * WORD + comptime!(len - 1)) / len)
    }

    /// What each dropout keeps of this lane's columns in a `row` of a `tile`.
    pub fn kept(
        &self,
        matrix: &Matrix,
        row: usize,
        tile: usize,
        #[comptime] config: Config,
    ) -> Sequence<u32> {
        let (row, len) = (row as u32, comptime!(config.tile.columns));
        let column = (tile * len) as u32 + UNIT_POS % 4 * 2;
        let mut kept = Sequence::<u32>::new();
        #[unroll]
        for at in 0..self.dropouts.len() {
            let draws = self.dropouts.index(at).draws(self.number(matrix));
            if comptime!(config.pass == super::Pass::Keys) {
                kept.push(draws.of_row(column * self.rows as u32 + row, self.rows as u32, len));
            } else {
                kept.push(draws.of_row(row * self.columns as u32 + column, 1u32, len));
            }
        }
        kept
    }

    /// Pair `at` of a row's products, or of the gradient in them, after the dropouts among the changes.
    pub fn dropped(&self, pair: Pair, bits: &Sequence<u32>, #[comptime] at: usize) -> Pair {
        let mut pair = pair;
        #[unroll]
        for own in 0..comptime!(dropout_of(&self.changes, self.changes.len())) {
            pair *= kept(*bits.index(own), 1.0, at);
        }
        pair
    }

    /// The same for its weights, or the gradient in them, after their dropout.
    pub fn thinned(&self, pair: Pair, bits: &Sequence<u32>, #[comptime] at: usize) -> Pair {
        let (count, last) = (
            self.thinning.len(),
            comptime!(dropout_of(&self.changes, self.changes.len())),
        );
        if comptime!(count > 0) {
            pair * kept(*bits.index(last), *self.thinning.index(0usize), at)
        } else {
            pair
        }
    }

    /// What the changes read for a `row`, given what its dropouts have `kept`.
    pub fn row(
        &self,
        matrix: &Matrix,
        row: usize,
        tile: usize,
        kept: Sequence<u32>,
        #[comptime] config: Config,
    ) -> Row {
        let column = tile * comptime!(config.tile.columns) + UNIT_POS as usize % 4 * 2;
        let (mut starts, mut words) = (Sequence::<usize>::new(), Sequence::<Sequence<u32>>::new());
        #[unroll]
        for at in 0..comptime!(self.changes.len()) {
            let (change, tensor) = (
                comptime!(self.changes[at]),
                comptime!(tensor_of(&self.changes, at)),
            );
            if comptime!(change.has_tensor()) {
                let start = self.start(matrix, row, tensor);
                starts.push(start);
                let mut own = Sequence::<u32>::new();
                if comptime!(matches!(change, Change::Fill(_))) {
                    #[unroll]
                    for word in 0..comptime!(config.tile.columns.div_ceil(WORD)) {
                        own.push(
                            self.word(start, column / WORD + word, tensor)
                                >> (column % WORD) as u32,
                        );
                    }
                }
                words.push(own);
            }
        }
        Row {
            starts,
            words,
            kept,
            column,
        }
    }

    /// The scores for pair `at` of a `row`, and their slopes in its `products`.
    pub fn of(&self, products: Pair, row: &Row, #[comptime] at: usize) -> (Pair, Pair) {
        self.changed(products, row, 0usize, at)
    }

    /// The same for `scores` that lack only the last masks.
    pub fn masked(&self, scores: Pair, row: &Row, #[comptime] at: usize) -> (Pair, Pair) {
        self.changed(
            scores,
            row,
            comptime!(self.changes.len() - last_masks(&self.changes)),
            at,
        )
    }

    fn changed(
        &self,
        before: Pair,
        row: &Row,
        #[comptime] first: usize,
        #[comptime] at: usize,
    ) -> (Pair, Pair) {
        let mut scores = before;
        let mut slopes = pair_of(1.0, 1.0);
        #[unroll]
        for step in first..comptime!(self.changes.len()) {
            let (change, tensor) = (
                comptime!(self.changes[step]),
                comptime!(tensor_of(&self.changes, step)),
            );
            let number = *self.numbers.index(step);
            if comptime!(matches!(change, Change::Scale(_))) {
                scores *= Vector::new(number);
                slopes *= Vector::new(number);
            } else if comptime!(matches!(change, Change::Drop(_))) {
                let factors = kept(
                    *row.kept.index(comptime!(dropout_of(&self.changes, step))),
                    1.0,
                    at,
                );
                scores *= factors;
                slopes *= factors;
            } else if comptime!(change == Change::Tanh) {
                scores = scores.tanh();
                slopes *= pair_of(1.0, 1.0) - scores * scores;
            } else if comptime!(matches!(change, Change::Fill(_))) {
                let word = *row.words.index(tensor).index(comptime!(at / 4));
                let near = word & comptime!(1u32 << (at % 4 * 8)) != 0;
                let far = word & comptime!(2u32 << (at % 4 * 8)) != 0;
                scores = pair_of(
                    select(near, number, scores.extract(0usize)),
                    select(far, number, scores.extract(1usize)),
                );
                slopes = pair_of(
                    select(near, 0.0, slopes.extract(0usize)),
                    select(far, 0.0, slopes.extract(1usize)),
                );
            } else {
                let (start, column) = (*row.starts.index(tensor), row.column + comptime!(8 * at));
                let pair = pair_of(
                    self.element(start, column, tensor),
                    self.element(start, column + 1, tensor),
                );
                if comptime!(change == Change::Times) {
                    scores *= pair;
                    slopes *= pair;
                } else {
                    scores += pair;
                }
            }
        }
        (scores, slopes)
    }

    /// The `gradient` in some scores, times their `slopes`. A mask stops NaN too.
    pub fn back(&self, gradient: Pair, slopes: Pair) -> Pair {
        if comptime!(
            self.changes
                .iter()
                .any(|own| matches!(own, Change::Fill(_)))
        ) {
            let is_shut = equal::<f32, Const<2>>(slopes, pair_of(0.0, 0.0));
            select_many(is_shut, slopes, gradient * slopes)
        } else {
            gradient * slopes
        }
    }

    fn element(&self, start: usize, column: usize, #[comptime] tensor: usize) -> f32 {
        let at = start + min(column, self.columns - 1) * *self.strides.index(tensor).index(3usize);
        self.tensors
            .index(tensor)
            .read::<f32, Const<1>>(at)
            .extract(0usize)
    }
}

/// Where the rows of a result lie, whose buffer is one of pairs.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Places {
    batch_stride: usize,
    head_stride: usize,
    stride: usize,
    /// The columns of a row. An odd number is followed by one more that may be written.
    pub len: usize,
}

#[cube]
impl Places {
    pub fn start(&self, matrix: &Matrix, row: usize) -> usize {
        matrix.batch * self.batch_stride + matrix.head * self.head_stride + row * self.stride
    }

    /// Stores one of a lane's rows of `sums`, times a `factor`.
    pub fn store(
        &self,
        result: &mut Buffer,
        start: usize,
        sums: &Pairs,
        factor: f32,
        #[comptime] row: usize,
        #[comptime] config: Config,
    ) {
        #[unroll]
        for at in 0..comptime!(sums.len) {
            let (pair, column) = sums.summed(row, at, config);
            if column < self.len {
                result.write::<f32, Const<2>>(start + column, pair * Vector::new(factor));
            }
        }
    }
}
