//! Combines the elements of a block, always in the same order.

use std::array;

use crate::{
    number::{Number, pick},
    prefetch::{Cache, LINE, prefetch},
};

/// How two values combine. A NaN wins an extreme.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fold {
    Sum,
    Prod,
    Max,
    Min,
}

/// Runs `$body`, vectorised, with `$combine` as the function of `$fold`.
macro_rules! with_fold {
    ($fold:expr, $combine:ident => $body:expr) => {
        with_fold!($fold, $combine => $body; Sum plus, Prod times, Max greater, Min lesser)
    };
    ($fold:expr, $combine:ident => $body:expr; $($name:ident $method:ident),*) => {
        match $fold {
            $(Fold::$name => {
                let $combine = A::$method;
                vectorised!($body)
            })*
        }
    };
}

/// The values that are combined side by side: a vector of f32.
const LANES: usize = 16;

impl Fold {
    pub fn identity<A: Number>(self) -> A {
        match self {
            Self::Sum => A::ZERO,
            Self::Prod => A::ONE,
            Self::Max => A::LOWEST,
            Self::Min => A::HIGHEST,
        }
    }

    /// Combines each row of `block` into its total.
    pub fn across<A: Number>(self, block: &[A], totals: &mut [A]) {
        let (columns, identity) = (block.len() / totals.len(), self.identity());
        let groups = totals.chunks_mut(LANES).zip(block.chunks(LANES * columns));
        with_fold!(self, combine => for (totals, rows) in groups {
            onto(totals, &of_rows(rows, columns, identity, combine), combine);
        })
    }

    /// Combines each column of `block` into its total.
    pub fn down<A: Number>(self, block: &[A], totals: &mut [A], spare: &mut Vec<A>) {
        let columns = totals.len();
        with_fold!(self, combine => {
            let mut rows = block.len() / columns;
            if rows < 8 || columns >= 4 * LANES {
                let mut fours = block.chunks_exact(4 * columns);
                for four in &mut fours {
                    let [a, b, c, d] = [0, 1, 2, 3].map(|row| &four[row * columns..][..columns]);
                    for (total, (((&a, &b), &c), &d)) in totals.iter_mut().zip(a.iter().zip(b).zip(c).zip(d)) {
                        *total = combine(*total, combine(combine(a, b), combine(c, d)));
                    }
                }
                for row in fours.remainder().chunks(columns) {
                    onto(totals, row, combine);
                }
                return;
            }
            // Short rows fill no vectors, so the lower half of them goes onto the upper.
            let (upper, lower) = block.split_at(rows.div_ceil(2) * columns);
            spare.clear();
            spare.extend_from_slice(upper);
            onto(spare, lower, combine);
            rows = rows.div_ceil(2);
            while rows > 1 {
                let (upper, lower) = spare[..rows * columns].split_at_mut(rows.div_ceil(2) * columns);
                onto(upper, lower, combine);
                rows = rows.div_ceil(2);
            }
            onto(totals, spare, combine)
        })
    }

    /// As [`across`](Self::across) for an extreme, with its lowest place. The columns count from `first`.
    pub fn find_across<A: Number>(
        self,
        block: &[A],
        first: i64,
        best: &mut [A],
        places: &mut [i64],
    ) {
        let columns = block.len() / best.len();
        let groups = best.chunks_mut(LANES).zip(places.chunks_mut(LANES));
        for ((best, places), rows) in groups.zip(block.chunks(LANES * columns)) {
            let extremes = &mut [A::ZERO; LANES][..best.len()];
            extremes.copy_from_slice(best);
            self.across(rows, extremes);
            vectorised!(
                for (row, values) in rows.chunks_exact(columns).enumerate() {
                    if extremes[row] != best[row] && !best[row].is_nan() {
                        best[row] = extremes[row];
                        places[row] = first + position(values, extremes[row]) as i64;
                    }
                }
            )
        }
    }

    /// As [`down`](Self::down) for an extreme, with its lowest place. The rows count from `first`.
    pub fn find_down<A: Number>(self, block: &[A], first: i64, best: &mut [A], places: &mut [i64]) {
        with_fold!(self, combine => for (own, row) in (first..).zip(block.chunks(best.len())) {
            for ((best, place), &value) in best.iter_mut().zip(&mut *places).zip(row) {
                let wins = (combine(*best, value) != *best) & !best.is_nan();
                (*best, *place) = (pick(wins, value, *best), pick(wins, own, *place));
            }
        })
    }
}

/// The first place of an `extreme` of `row`.
#[inline(always)]
fn position<A: Number>(row: &[A], extreme: A) -> usize {
    const RUN: usize = 8 * LANES;
    let is_it = |value: A| (value == extreme) | value.is_nan();
    let lacks = |run: &&[A; RUN]| !run.iter().fold(false, |any, &value| any | is_it(value));
    let start = RUN * row.as_chunks().0.iter().take_while(lacks).count();
    let mut first = u32::MAX;
    for (place, &value) in (0..RUN as u32).zip(&row[start..]) {
        first = first.min(pick(is_it(value), place, u32::MAX));
    }
    start + first as usize
}

#[inline(always)]
fn onto<A: Number>(totals: &mut [A], values: &[A], combine: impl Fn(A, A) -> A) {
    for (total, &value) in totals.iter_mut().zip(values) {
        *total = combine(*total, value);
    }
}

/// Combines each lane with its own. By value, the lanes stay in a register.
#[inline(always)]
fn beside<A: Number, const N: usize>(
    lanes: [A; N],
    values: &[A],
    combine: impl Fn(A, A) -> A,
) -> [A; N] {
    array::from_fn(|lane| combine(lanes[lane], values[lane]))
}

/// Asks for as many bytes as `values` has, half a page further on. The processor's own guesses stop at each page's end.
#[inline(always)]
fn fetch_ahead<T>(values: &T) {
    let ahead = std::ptr::from_ref(values).cast::<u8>().wrapping_add(2048);
    for line in (0..size_of::<T>()).step_by(LINE) {
        prefetch(ahead.wrapping_add(line), Cache::First);
    }
}

/// Combines the whole vectors of `row` into one.
#[inline(always)]
fn in_lanes<A: Number>(row: &[A], identity: A, combine: impl Fn(A, A) -> A + Copy) -> [A; LANES] {
    let [mut a, mut b, mut c, mut d] = [[identity; LANES]; 4];
    let (fours, vectors) = row.as_chunks::<LANES>().0.as_chunks::<4>();
    for four in fours {
        fetch_ahead(four);
        (a, b) = (beside(a, &four[0], combine), beside(b, &four[1], combine));
        (c, d) = (beside(c, &four[2], combine), beside(d, &four[3], combine));
    }
    let mut lanes = beside(beside(a, &b, combine), &beside(c, &d, combine), combine);
    for vector in vectors {
        lanes = beside(lanes, vector, combine);
    }
    lanes
}

/// Combines each pair of neighbours.
#[inline(always)]
fn halved<A: Number, const HALF: usize>(values: &[A], combine: impl Fn(A, A) -> A) -> [A; HALF] {
    let mut halves = [A::ZERO; HALF];
    for (half, &[a, b]) in halves.iter_mut().zip(values.as_chunks().0) {
        *half = combine(a, b);
    }
    halves
}

/// The total of each of up to [`LANES`] `rows` of so many `columns`.
#[inline(always)]
fn of_rows<A: Number>(
    rows: &[A],
    columns: usize,
    identity: A,
    combine: impl Fn(A, A) -> A + Copy,
) -> [A; LANES] {
    let mut totals = [identity; LANES];
    if columns >= LANES {
        // The lanes of all rows are combined together, which takes whole vectors.
        let mut lanes = [totals; LANES];
        for (lanes, row) in lanes.iter_mut().zip(rows.chunks_exact(columns)) {
            *lanes = in_lanes(row, identity, combine);
        }
        let eighths = halved::<A, { 8 * LANES }>(lanes.as_flattened(), combine);
        let quarters = halved::<A, { 4 * LANES }>(&eighths, combine);
        totals = halved(&halved::<A, { 2 * LANES }>(&quarters, combine), combine);
    }
    if !columns.is_multiple_of(LANES) {
        for (total, row) in totals.iter_mut().zip(rows.chunks_exact(columns)) {
            for &value in row.as_chunks::<LANES>().1 {
                *total = combine(*total, value);
            }
        }
    }
    totals
}
