//! The output. A cube reads its queries once, and each key and value that they see. A lane keeps each of its
//! rows' maximum so far, and its share of the sum of exponentials.

use super::{
    multiply::{Exchange, Pairs, add_weighted, exponentials, pair_of, products, row_of},
    plan::Config,
    scores::{Places, Row, Scores},
    stages::{Lines, Stages},
};
use crate::{compat::*, layout::Buffer};

/// How cubes share the keys.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Splits {
    pub count: usize,
    /// The tiles of each.
    pub share: usize,
    /// Between their results, and between their totals.
    pub stride: usize,
    pub totals_stride: usize,
    /// Whether the sums are stored as they are, for a second launch.
    #[cube(comptime)]
    pub are_merged: bool,
}

/// What is taken from a row's scores before their exponentials, given their `most`.
#[cube]
pub(super) fn shift(most: f32, negative_infinity: f32) -> f32 {
    select(most == negative_infinity, 0.0, most)
}

/// One over the `sum` of a row's exponentials, or `unseeing` if it has none.
#[cube]
pub(super) fn factor(sum: f32, unseeing: f32) -> f32 {
    select(sum == 0.0, unseeing, sum.recip())
}

/// `totals` get each row's maximum and its sum of exponentials.
#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
pub(super) fn attention_output<E: Float, S: Float, M: Float, N: Size>(
    queries: &Global<Vector<E, N>>,
    keys: &Global<Vector<E, N>>,
    values: &Global<Vector<E, N>>,
    output: &mut Buffer,
    totals: &mut Buffer,
    own_lines: &Lines,
    lines: &Sequence<Lines>,
    places: &Places,
    scores: &Scores,
    splits: &Splits,
    unseeing: f32,
    #[comptime] config: Config,
    #[define(E, S, M)] _types: [StorageType; 3],
) {
    let (matrix, first, split) = scores.locate(splits.count, config);
    let mut stages = Stages::<S, N>::new(matrix, config);
    let mut exchange = Exchange::new(config);
    let own = stages.own::<E>(queries, own_lines, first, 0usize);
    let (rows, len) = (
        comptime!(2 * config.tile.blocks),
        comptime!(config.tile.columns / 8),
    );
    let (lowest, masked) = (scores.negative_infinity, scores.has_last_masks());

    let (_, seen) = scores.tiles(first, config);
    let (all_begin, all_end) = (split * splits.share, min((split + 1) * splits.share, seen));
    let mut begin = all_begin;
    let mut end = all_end;
    if masked {
        let (from, to) = scores.unmasked(&matrix, first, &mut exchange, config);
        begin = max(begin, from);
        end = min(end, to);
    }

    let mut sums = Pairs::new(comptime!(config.depths[1]), config);
    let mut most = Array::<f32>::new(rows);
    let mut total = Array::<f32>::new(rows);
    // cubecl's SPIR-V compiler panics on a `loop` that always breaks.
    let mut again = true;
    while again {
        #[unroll]
        for row in 0..rows {
            most[row] = lowest;
            total[row] = 0.0;
        }
        for tile in begin..end {
            let (of_keys, of_values) = stages.next::<E>(keys, values, lines, tile, begin, end);
            let mut weights = products::<S, M, N>(&stages.memory, own, of_keys, 0usize, config);
            let mut reads = Sequence::<Row>::new();
            #[unroll]
            for row in 0..rows {
                let own = first + row_of(row, config);
                reads.push(scores.row(
                    &matrix,
                    own,
                    tile,
                    scores.kept(&matrix, own, tile, config),
                    config,
                ));
                #[unroll]
                for at in 0..len {
                    let (pair, _) = scores.of(weights.get(row, at), reads.index(row), at);
                    weights.set(row, at, pair);
                }
            }
            if scores.is_edge(first, tile, config) {
                scores.hide(&mut weights, lowest, first, tile, config);
            }
            #[unroll]
            for block in 0..config.tile.blocks {
                let mut both = pair_of(lowest, lowest);
                #[unroll]
                for half in 0..2usize {
                    let row = comptime!(2 * block + half);
                    let mut pair = pair_of(most[row], lowest);
                    #[unroll]
                    for at in 0..len {
                        pair = max(pair, weights.get(row, at));
                    }
                    both.insert(half, max(pair.extract(0usize), pair.extract(1usize)));
                }
                let both = exchange.of_quad(both, true);
                #[unroll]
                for half in 0..2usize {
                    let row = comptime!(2 * block + half);
                    let shift = Vector::<f32, Const<2>>::new(shift(both.extract(half), lowest));
                    let kept = exponentials(Vector::new(most[row]) - shift, config);
                    let mut sum = pair_of(total[row] * kept.extract(0usize), 0.0);
                    #[unroll]
                    for at in 0..len {
                        let pair = exponentials(weights.get(row, at) - shift, config);
                        weights.set(row, at, scores.thinned(pair, &reads.index(row).kept, at));
                        sum += pair;
                    }
                    #[unroll]
                    for at in 0..comptime!(config.depths[1] / 8) {
                        let pair = sums.get(row, at) * kept;
                        sums.set(row, at, pair);
                    }
                    most[row] = both.extract(half);
                    total[row] = sum.extract(0usize) + sum.extract(1usize);
                }
            }
            add_weighted::<S, M, N>(
                &mut sums,
                &weights,
                &stages.memory,
                &mut exchange,
                of_values,
                1usize,
                config,
            );
        }
        stages.meet();

        // A mask with a finite value gives weight to what it hides, in a row that has nothing greater.
        again = false;
        if masked {
            let mut weak = pair_of(0.0, 0.0);
            #[unroll]
            for row in 0..rows {
                weak = max(
                    weak,
                    Vector::new(select(most[row] >= scores.drowning, 0f32, 1f32)),
                );
            }
            again =
                exchange.most(weak).extract(0usize) > 0.0 && (begin > all_begin || end < all_end);
        }
        if again {
            begin = all_begin;
            end = all_end;
            #[unroll]
            for at in 0..comptime!(rows * config.depths[1] / 8) {
                sums.set(
                    comptime!(at % rows),
                    comptime!(at / rows),
                    pair_of(0.0, 0.0),
                );
            }
        }
    }

    #[unroll]
    for block in 0..config.tile.blocks {
        let both = pair_of(total[comptime!(2 * block)], total[comptime!(2 * block + 1)]);
        let both = exchange.of_quad(both, false);
        #[unroll]
        for half in 0..2usize {
            let (own, sum) = (comptime!(2 * block + half), both.extract(half));
            let row = first + row_of(own, config);
            if row < scores.rows {
                let start = places.start(&matrix, row) + split * splits.stride;
                let mut times = f32::new(1.0);
                if comptime!(!splits.are_merged) {
                    times = factor(sum, unseeing);
                }
                places.store(output, start, &sums, times, own, config);
                if UNIT_POS.is_multiple_of(4) {
                    let at = (scores.number(&matrix) * scores.rows + row) * 2
                        + split * splits.totals_stride;
                    totals.write::<f32, Const<2>>(at, pair_of(most[own], sum));
                }
            }
        }
    }
}
