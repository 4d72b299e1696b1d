//! The gradients. One kernel serves both passes, which are each other's transposes.
//!
//! The *first* operands are the queries and the keys. The *second* are the output's gradient and the values,
//! whose products are the gradient in the weights. A cube reads its rows of both once, and each column that
//! they see.

use super::{
    Pass,
    forward::{factor, shift},
    multiply::{Exchange, Pair, Pairs, add_weighted, exponentials, pair_of, products, row_of},
    plan::Config,
    scores::{Places, Row, Scores},
    stages::{Lines, Stages},
};
use crate::{
    compat::*,
    layout::{Buffer, Indexer, flat_position},
};

/// Gives each query four `facts`: its shift, one over its sum of exponentials, the product of its output and
/// that one's gradient, and its maximum. So many `lanes` share a query, and `rows` find it in those two
/// tensors and among the facts.
#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
pub(super) fn attention_facts<N: Size>(
    output: &Buffer,
    gradient: &Buffer,
    totals: &Buffer,
    facts: &mut Buffer,
    rows: &Indexer,
    count: usize,
    chunks: usize,
    negative_infinity: f32,
    #[comptime] lanes: usize,
) {
    let (number, lane) = (flat_position() / lanes, flat_position() % lanes);
    let place = min(number, count - 1);
    let (near, far) = (rows.offset(place, 0usize), rows.offset(place, 1usize));
    let mut product = f32::new(0.0);
    for chunk in range_stepped(lane, chunks, lanes) {
        let at = chunk * N::value();
        let terms = output.read::<f32, N>(near + at) * gradient.read::<f32, N>(far + at);
        #[unroll]
        for k in 0..N::value() {
            product += terms.extract(k);
        }
    }
    #[unroll]
    for turn in 0..comptime!(lanes.ilog2()) {
        product += plane_shuffle_xor(product, comptime!(1u32 << turn));
    }
    if number < count && lane == 0 {
        let row = rows.offset(place, 2usize);
        let own = totals.read::<f32, Const<2>>(row * 2);
        let mut four = Vector::<f32, Const<4>>::empty();
        four.insert(0usize, shift(own.extract(0usize), negative_infinity));
        four.insert(1usize, factor(own.extract(1usize), 0.0));
        four.insert(2usize, product);
        four.insert(3usize, own.extract(0usize));
        facts.write::<f32, Const<4>>(row * 4, four);
    }
}

/// What a launch stores.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Wanted {
    /// The gradient in the rows of the first operand.
    pub first: bool,
    /// That in the values, or in the pass of the queries that in the scores.
    pub other: bool,
}

#[derive(CubeType, CubeLaunch)]
pub(super) struct Results {
    pub buffers: Sequence<Buffer>,
    pub places: Sequence<Places>,
}

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
pub(super) fn attention_gradients<E: Float, S: Float, M: Float, N: Size>(
    own_first: &Global<Vector<E, N>>,
    own_second: &Global<Vector<E, N>>,
    other_first: &Global<Vector<E, N>>,
    other_second: &Global<Vector<E, N>>,
    facts: &Buffer,
    results: &mut Results,
    own_lines: &Sequence<Lines>,
    lines: &Sequence<Lines>,
    scores: &Scores,
    #[comptime] wanted: Wanted,
    #[comptime] config: Config,
    #[define(E, S, M)] _types: [StorageType; 3],
) {
    let (matrix, first, _) = scores.locate(usize::cast_from(1u32), config);
    let mut stages = Stages::<S, N>::new(matrix, config);
    let mut exchange = Exchange::new(config);
    let own = stages.own::<E>(own_first, own_lines.index(0usize), first, 0usize);
    let second = stages.own::<E>(own_second, own_lines.index(1usize), first, 1usize);
    let (rows, len) = (
        comptime!(2 * config.tile.blocks),
        comptime!(config.tile.columns / 8),
    );
    let of_keys = comptime!(config.pass == Pass::Keys);
    let (of_values, of_scores) = (
        comptime!(wanted.other && of_keys),
        comptime!(wanted.other && !of_keys),
    );
    let (other, masked) = (
        comptime!(usize::from(wanted.first)),
        scores.has_last_masks(),
    );
    let queries = if of_keys { scores.columns } else { scores.rows };
    let origin = scores.number(&matrix) * queries;

    let (from, to) = scores.tiles(first, config);
    let mut begin = from;
    let mut end = to;
    if of_scores {
        end =
            (scores.columns + comptime!(config.tile.columns - 1)) / comptime!(config.tile.columns);
    } else if masked {
        let (from, to) = scores.unmasked(&matrix, first, &mut exchange, config);
        // What is hidden has no slope. But it may have a weight, which reaches the values.
        let mut weak = pair_of(0.0, 0.0);
        if of_values {
            for query in range_stepped(UNIT_POS as usize, queries, comptime!(config.tile.units())) {
                let most = facts
                    .read::<f32, Const<4>>((origin + query) * 4)
                    .extract(3usize);
                weak = max(weak, Vector::new(select(most >= scores.drowning, 0.0, 1.0)));
            }
            weak = exchange.most(weak);
        }
        if weak.extract(0usize) == 0.0 {
            begin = max(begin, from);
            end = min(end, to);
        }
    }

    let mut sums = Pairs::new(
        comptime!(config.depths[0] * usize::from(wanted.first)),
        config,
    );
    let mut of_second = Pairs::new(comptime!(config.depths[1] * usize::from(of_values)), config);
    let mut known = Sequence::<Facts>::new();
    #[unroll]
    for row in 0..comptime!(rows * usize::from(!of_keys)) {
        let query = min(first + row_of(row, config), queries - 1);
        known.push(Facts::new(facts, origin + query, origin + query));
    }
    for tile in begin..end {
        let (near, far) = stages.next::<E>(other_first, other_second, lines, tile, begin, end);
        let mut weights = products::<S, M, N>(&stages.memory, own, near, 0usize, config);
        let mut slopes = if comptime!(wanted.first || of_scores) {
            products::<S, M, N>(&stages.memory, second, far, 1usize, config)
        } else {
            Pairs::new(config.tile.columns, config)
        };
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
        }
        let left = reads.index(0usize).column;
        #[unroll]
        for at in 0..len {
            let mut of_column = Sequence::<Facts>::new();
            if of_keys {
                let query = left + comptime!(8 * at);
                let (near, far) = (min(query, queries - 1), min(query + 1, queries - 1));
                of_column.push(Facts::new(facts, origin + near, origin + far));
            }
            #[unroll]
            for row in 0..rows {
                let facts = if of_keys {
                    *of_column.index(0usize)
                } else {
                    *known.index(row)
                };
                let (pair, own_slopes) = scores.of(weights.get(row, at), reads.index(row), at);
                let weight = exponentials(pair - facts.shift, config) * facts.factor;
                let kept = &reads.index(row).kept;
                let slope =
                    weight * (scores.thinned(slopes.get(row, at), kept, at) - facts.product);
                slopes.set(row, at, scores.back(slope, own_slopes));
                weights.set(
                    row,
                    at,
                    if of_keys {
                        scores.thinned(weight, kept, at)
                    } else {
                        slope
                    },
                );
            }
        }
        if scores.is_edge(first, tile, config) {
            scores.hide(&mut slopes, 0.0, first, tile, config);
            if comptime!(wanted.other) {
                scores.hide(&mut weights, 0.0, first, tile, config);
            }
        }
        #[unroll]
        for row in 0..comptime!(rows * usize::from(of_scores)) {
            let query = first + row_of(row, config);
            let start = results.places.index(other).start(&matrix, query);
            #[unroll]
            for at in 0..len {
                let column = left + comptime!(8 * at);
                if query < queries && column < scores.columns {
                    results
                        .buffers
                        .index_mut(other)
                        .write::<f32, Const<2>>(start + column, weights.get(row, at));
                }
            }
        }
        if comptime!(wanted.first) {
            add_weighted::<S, M, N>(
                &mut sums,
                &slopes,
                &stages.memory,
                &mut exchange,
                near,
                0usize,
                config,
            );
        }
        if of_values {
            add_weighted::<S, M, N>(
                &mut of_second,
                &weights,
                &stages.memory,
                &mut exchange,
                far,
                1usize,
                config,
            );
        }
    }
    stages.meet();

    #[unroll]
    for own in 0..rows {
        let row = first + row_of(own, config);
        if row < scores.rows {
            if comptime!(wanted.first) {
                let places = results.places.index(0usize);
                places.store(
                    results.buffers.index_mut(0usize),
                    places.start(&matrix, row),
                    &sums,
                    1.0,
                    own,
                    config,
                );
            }
            if of_values {
                let places = results.places.index(other);
                places.store(
                    results.buffers.index_mut(other),
                    places.start(&matrix, row),
                    &of_second,
                    1.0,
                    own,
                    config,
                );
            }
        }
    }
}

/// Those of the two queries that a pair belongs to.
#[derive(CubeType, Clone, Copy)]
struct Facts {
    shift: Pair,
    factor: Pair,
    product: Pair,
}

#[cube]
impl Facts {
    fn new(facts: &Buffer, first: usize, second: usize) -> Facts {
        let (a, b) = (
            facts.read::<f32, Const<4>>(first * 4),
            facts.read::<f32, Const<4>>(second * 4),
        );
        Facts {
            shift: pair_of(a.extract(0usize), b.extract(0usize)),
            factor: pair_of(a.extract(1usize), b.extract(1usize)),
            product: pair_of(a.extract(2usize), b.extract(2usize)),
        }
    }
}
