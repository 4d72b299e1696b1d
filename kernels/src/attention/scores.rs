//! Turns products into scores, and finds the columns that a cube can skip.

use super::{
    Change,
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
    /// Two words for each tensor, of which a mask's begin with this lane's first column.
    words: Sequence<u32>,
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
        let (batch, head) = self.heads.div_mod(number);
        (
            Matrix { batch, head },
            tile * comptime!(config.tile.rows()),
            turn,
        )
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
            #[unroll]
            for at in 0..comptime!(config.tile.columns / 8) {
                let (pair, column) = (pairs.get(row, at), left + comptime!(8 * at));
                let near = select(column >= begin && column < end, pair.extract(0usize), value);
                let far = select(
                    column + 1 >= begin && column + 1 < end,
                    pair.extract(1usize),
                    value,
                );
                pairs.set(row, at, pair_of(near, far));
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

    /// The tiles outside which the last masks hide everything from the cube's rows.
    pub fn unmasked(
        &self,
        matrix: &Matrix,
        first: usize,
        exchange: &mut Exchange,
        #[comptime] config: Config,
    ) -> (usize, usize) {
        let (masks, tensors) = (comptime!(last_masks(&self.changes)), self.tensors.len());
        let words = (self.columns + comptime!(WORD - 1)) / WORD;
        // Counted from the end and from the start, so that both are maxima.
        let mut reach = pair_of(0.0, 0.0);
        for word in range_stepped(UNIT_POS as usize % 4, words, 4usize) {
            let mut hidden = 0xffff_ffffu32;
            #[unroll]
            for row in 0..comptime!(2 * config.tile.blocks) {
                let mut own = 0u32;
                #[unroll]
                for tensor in comptime!(tensors - masks)..tensors {
                    own |= self.word(
                        self.start(matrix, first + row_of(row, config), tensor),
                        word,
                        tensor,
                    );
                }
                hidden &= own;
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

    pub fn row(&self, matrix: &Matrix, row: usize, tile: usize, #[comptime] config: Config) -> Row {
        let column = tile * comptime!(config.tile.columns) + UNIT_POS as usize % 4 * 2;
        let (mut starts, mut words) = (Sequence::<usize>::new(), Sequence::<u32>::new());
        #[unroll]
        for at in 0..comptime!(self.changes.len()) {
            let (change, tensor) = (
                comptime!(self.changes[at]),
                comptime!(tensor_of(&self.changes, at)),
            );
            if comptime!(change.has_tensor()) {
                let start = self.start(matrix, row, tensor);
                starts.push(start);
                #[unroll]
                for word in 0..2usize {
                    if comptime!(
                        matches!(change, Change::Fill(_)) && word * WORD < config.tile.columns
                    ) {
                        words.push(
                            self.word(start, column / WORD + word, tensor)
                                >> (column % WORD) as u32,
                        );
                    } else {
                        words.push(0u32);
                    }
                }
            }
        }
        Row {
            starts,
            words,
            column,
        }
    }

    /// The scores for pair `at` of a `row`, and their slopes in its `products`.
    pub fn of(&self, products: Pair, row: &Row, #[comptime] at: usize) -> (Pair, Pair) {
        let mut scores = products;
        let mut slopes = pair_of(1.0, 1.0);
        #[unroll]
        for step in 0..comptime!(self.changes.len()) {
            let (change, tensor) = (
                comptime!(self.changes[step]),
                comptime!(tensor_of(&self.changes, step)),
            );
            let number = *self.numbers.index(step);
            if comptime!(matches!(change, Change::Scale(_))) {
                scores *= Vector::new(number);
                slopes *= Vector::new(number);
            } else if comptime!(change == Change::Tanh) {
                scores = scores.tanh();
                slopes *= pair_of(1.0, 1.0) - scores * scores;
            } else if comptime!(matches!(change, Change::Fill(_))) {
                let word = *row.words.index(comptime!(2 * tensor + at / 4));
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
