//! The gradients, with [the operands of the other kernel](crate::attention::backward). In its turn, a group takes the
//! exponentials while it multiplies the second operands. It takes the slopes while it adds to the values' gradient.

use super::{
    changes::Changes,
    cube::Cube,
    multiply::{clear, round, start_products, start_weighted, store},
    operand::Operand,
    schedule::{Schedule, Work},
    tile::FACT_BYTES,
};
use crate::{
    attention::{
        Pass,
        backward::{Results, Wanted},
        multiply::{Pair, Pairs, exponentials, pair_of, row_of},
        plan::Config,
        scores::Scores,
    },
    compat::*,
    cuda::hopper::{copy_box, fence_proxy, load_two, load_word, wgmma_wait},
    layout::Buffer,
};

/// The queries whose facts make one box.
pub(super) const BOXED_QUERIES: usize = 64;

/// The `operands` are the cube's own two, and then the others. The pass of the keys reads the `facts` by their map.
#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
pub(super) fn attention_gradients_wgmma(
    operands: &Sequence<Operand>,
    mapped_facts: &TensorMap<u32, Tiled>,
    facts: &Buffer,
    results: &mut Results,
    scores: &Scores,
    schedule: &Schedule,
    #[comptime] wanted: Wanted,
    #[comptime] config: Config,
) {
    if UNIT_POS == 0 {
        #[unroll]
        for at in 0..4usize {
            operands.index(at).prefetch();
        }
    }
    let mut cube = Cube::new(config);
    let steps = schedule.steps();
    if cube.multiplies() {
        cube.begin_multiplying();
        for step in 0..steps {
            let work = schedule.work(scores, step, scores.columns, true, false, config);
            let sums = differentiate(&mut cube, facts, scores, schedule, &work, wanted, config);
            #[unroll]
            for at in 0..comptime!(2 * sums.len()) {
                let (result, own) = (comptime!(at / 2), comptime!(at % 2));
                let (places, row) = (
                    results.places.index(result),
                    work.first + row_of(own, config),
                );
                let times = if comptime!(wanted.first && result == 0) {
                    scores.scale()
                } else {
                    f32::new(1.0)
                };
                store(
                    results.buffers.index_mut(result),
                    places,
                    places.start(&work.matrix, row),
                    row < scores.rows,
                    sums.index(result),
                    times,
                    own,
                    config,
                );
            }
        }
    } else if cube.begin_producing() {
        for step in 0..steps {
            let work = schedule.work(scores, step, scores.columns, true, false, config);
            if cube.is_producer() {
                produce(&mut cube, operands, mapped_facts, scores, &work, config);
            }
        }
    }
}

#[cube]
fn produce(
    cube: &mut Cube,
    operands: &Sequence<Operand>,
    facts: &TensorMap<u32, Tiled>,
    scores: &Scores,
    work: &Work,
    #[comptime] config: Config,
) {
    let (matrix, columns) = (&work.matrix, comptime!(config.tile.columns));
    for tile in work.begin..work.end {
        let stage = cube.ring.acquire();
        #[unroll]
        for at in 0..2usize {
            operands
                .index(comptime!(2 + at))
                .request(matrix, tile * columns, &stage, at, config);
        }
        if comptime!(config.pass == Pass::Keys) {
            // Units have read the facts that these replace.
            fence_proxy();
            let mut corner = Array::<u32>::new(2usize);
            corner[1] = scores.number(matrix) as u32;
            #[unroll]
            for at in 0..comptime!(columns / BOXED_QUERIES) {
                corner[0] = (tile * columns + comptime!(at * BOXED_QUERIES)) as u32 * 4;
                let start = comptime!(2 * config.bytes(columns) + at * BOXED_QUERIES * FACT_BYTES);
                copy_box(
                    stage.address + comptime!(start as u32),
                    facts,
                    stage.full,
                    &corner,
                    2usize,
                );
            }
        }
        // The rows of the work before may be in use for longer than any stage.
        if tile == work.begin {
            let stage = cube.own.acquire();
            #[unroll]
            for at in 0..2usize {
                operands
                    .index(at)
                    .request(matrix, work.first, &stage, at, config);
            }
        }
    }
}

/// The `wanted` sums of a `work`. Those for the first operand lack the scale.
#[cube]
fn differentiate(
    cube: &mut Cube,
    facts: &Buffer,
    scores: &Scores,
    schedule: &Schedule,
    work: &Work,
    #[comptime] wanted: Wanted,
    #[comptime] config: Config,
) -> Sequence<Pairs> {
    let (columns, depth) = (comptime!(config.tile.columns), comptime!(config.depths[0]));
    let (count, len) = (comptime!(columns / 2), comptime!(columns / 8));
    let (of_keys, second) = (
        comptime!(config.pass == Pass::Keys),
        comptime!(config.bytes(columns) as u32),
    );
    let mut of_first = Array::<f32>::new(comptime!(depth / 2));
    let mut of_values = Array::<f32>::new(comptime!(depth / 2));
    let mut firsts = Array::<f32>::new(count);
    let mut seconds = Array::<f32>::new(count);
    let mut rounded_weights = Array::<u32>::new(comptime!(columns / 4));
    let mut rounded_slopes = Array::<u32>::new(comptime!(columns / 4));
    clear(&mut of_first, config);
    clear(&mut of_values, config);

    if work.begin < work.end {
        let mut known = Sequence::<Vector<f32, Const<4>>>::new();
        #[unroll]
        for row in 0..comptime!(2 * usize::from(!of_keys)) {
            let query = min(work.first + row_of(row, config), scores.rows - 1);
            known
                .push(facts.read::<f32, Const<4>>(
                    (scores.number(&work.matrix) * scores.rows + query) * 4,
                ));
        }
        let own = cube.own.take();
        let rows = cube.rows(own.address);
        for tile in work.begin..work.end {
            let stage = cube.ring.take();
            let lines = stage.address;
            let staged =
                lines + UNIT_POS % 4 * comptime!(2 * FACT_BYTES as u32) + comptime!(2 * second);
            start_products(&mut firsts, rows, lines, config);
            if comptime!(wanted.first) {
                let rows = rows + comptime!(config.bytes(config.tile.rows()) as u32);
                start_products(&mut seconds, rows, lines + second, config);
            }
            let changes = Changes::new(scores, schedule, work, tile, config);
            wgmma_wait(&mut firsts, count, comptime!(usize::from(wanted.first)));
            cube.take_turn();

            let mut weights = Pairs::of(&firsts, columns, config);
            let scale = Vector::new(changes.apply(&mut weights, scores, work));
            #[unroll]
            for at in 0..len {
                let both = if of_keys {
                    shifts_and_factors(staged + comptime!((8 * at * FACT_BYTES) as u32))
                } else {
                    Sequence::<Pair>::new()
                };
                #[unroll]
                for row in 0..2usize {
                    let (shifts, factors) = if of_keys {
                        (*both.index(0usize), *both.index(1usize))
                    } else {
                        (
                            Vector::new(known.index(row).extract(0usize)),
                            Vector::new(known.index(row).extract(1usize)),
                        )
                    };
                    let pair = exponentials(weights.get(row, at) * scale - shifts, config);
                    weights.set(row, at, pair * factors);
                }
            }
            cube.pass_turn();
            if comptime!(wanted.other) {
                changes.round(&mut rounded_weights, &weights, scores);
                start_weighted(&mut of_values, &rounded_weights, lines + second, config);
            }
            if comptime!(wanted.first) {
                wgmma_wait(&mut seconds, count, comptime!(usize::from(wanted.other)));
            }
            if tile + 1 == work.end {
                own.release();
            }
            if comptime!(wanted.first) {
                let mut slopes = Pairs::of(&seconds, columns, config);
                #[unroll]
                for at in 0..len {
                    let mut products = pair_of(0.0, 0.0);
                    if of_keys {
                        products =
                            staged_products(staged + comptime!((8 * at * FACT_BYTES) as u32));
                    }
                    #[unroll]
                    for row in 0..2usize {
                        if comptime!(!of_keys) {
                            products = Vector::new(known.index(row).extract(2usize));
                        }
                        let of_weights =
                            scores.thinned(slopes.get(row, at), changes.kept.index(row), at);
                        let pair = weights.get(row, at) * (of_weights - products);
                        slopes.set(row, at, pair);
                    }
                }
                changes.back(&mut slopes, scores, work);
                round(&mut rounded_slopes, &slopes, config);
                start_weighted(&mut of_first, &rounded_slopes, lines, config);
            }
            if comptime!(wanted.first) {
                wgmma_wait(&mut of_first, comptime!(depth / 2), 0usize);
            }
            if comptime!(wanted.other) {
                wgmma_wait(&mut of_values, comptime!(depth / 2), 0usize);
            }
            stage.release();
        }
    }
    let mut sums = Sequence::<Pairs>::new();
    if comptime!(wanted.first) {
        sums.push(Pairs::of(&of_first, depth, config));
    }
    if comptime!(wanted.other) {
        sums.push(Pairs::of(&of_values, depth, config));
    }
    sums
}

/// Those of the two queries whose facts begin at `address`.
#[cube]
fn shifts_and_factors(address: u32) -> Sequence<Pair> {
    let mut shifts = pair_of(0.0, 0.0);
    let mut factors = pair_of(0.0, 0.0);
    #[unroll]
    for query in 0..2usize {
        let mut shift = f32::new(0.0);
        let mut factor = f32::new(0.0);
        load_two(
            &mut shift,
            &mut factor,
            address + comptime!((query * FACT_BYTES) as u32),
        );
        shifts.insert(query, shift);
        factors.insert(query, factor);
    }
    let mut both = Sequence::<Pair>::new();
    both.push(shifts);
    both.push(factors);
    both
}

/// The same for the products of their outputs and gradients.
#[cube]
fn staged_products(address: u32) -> Pair {
    let mut products = pair_of(0.0, 0.0);
    #[unroll]
    for query in 0..2usize {
        let mut word = 0u32;
        load_word(
            &mut word,
            address + comptime!((query * FACT_BYTES + 8) as u32),
        );
        products.insert(query, f32::reinterpret(word));
    }
    products
}
