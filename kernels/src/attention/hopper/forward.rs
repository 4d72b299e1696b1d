//! The output. In its turn, a group starts the products of one tile and the weighted values of the tile before.
//!
//! A mask with a finite value gives weight to what it hides, in a row that has nothing greater. Such a row's
//! work is done again in a second round, with the tiles that were left out.

use std::f32::consts::LOG2_E;

use super::{
    changes::Changes,
    cube::Cube,
    multiply::{clear, start_products, start_weighted, store},
    operand::Operand,
    schedule::{Schedule, Work, bit_of},
};
use crate::{
    attention::{
        forward::{Splits, factor, shift},
        multiply::{Pair, Pairs, exponentials, pair_of, powers, row_of, shuffled},
        plan::Config,
        scores::{Places, Scores},
    },
    compat::*,
    cuda::hopper::{multiply_apart, wgmma_wait},
    layout::Buffer,
};

/// Up to this maximum, one multiply-add scales and shifts a score to within 1e-4.
const MODERATE: f32 = 128.0;

/// For each of a lane's two rows, the maximum so far, and its share of the sum of exponentials.
#[derive(CubeType)]
struct Running {
    most: Pair,
    total: Pair,
}

#[cube]
impl Running {
    /// Turns `weights` that give scores times `scale` into their exponentials. Gives the factors of the earlier sums.
    fn weigh(
        &mut self,
        weights: &mut Pairs,
        scale: f32,
        lowest: f32,
        #[comptime] config: Config,
    ) -> Pair {
        let len = comptime!(weights.len);
        let mut most = pair_of(lowest, lowest);
        #[unroll]
        for row in 0..2usize {
            let mut pair = weights.get(row, 0usize);
            #[unroll]
            for at in 1..len {
                pair = max(pair, weights.get(row, at));
            }
            most.insert(row, max(pair.extract(0usize), pair.extract(1usize)) * scale);
        }
        let most = max(self.most, shuffled(most, true));
        let mut shifts = pair_of(
            shift(most.extract(0usize), lowest),
            shift(most.extract(1usize), lowest),
        );
        let kept = exponentials(self.most - shifts, config);
        self.most = most;

        let mut times = scale * LOG2_E;
        if plane_any(max(shifts.extract(0usize).abs(), shifts.extract(1usize).abs()) > MODERATE) {
            // It keeps the branch, as in `Changes`.
            sync_plane();
            #[unroll]
            for at in 0..comptime!(2 * len) {
                let (row, at) = (comptime!(at % 2), comptime!(at / 2));
                let pair = weights.get(row, at);
                let mut first = pair.extract(0usize);
                let mut second = pair.extract(1usize);
                multiply_apart(&mut first, scale);
                multiply_apart(&mut second, scale);
                weights.set(
                    row,
                    at,
                    pair_of(first, second) - Vector::new(shifts.extract(row)),
                );
            }
            shifts = pair_of(0.0, 0.0);
            times = LOG2_E;
        }
        let mut total = self.total * kept;
        #[unroll]
        for row in 0..2usize {
            let offset = Vector::new(shifts.extract(row) * -LOG2_E);
            let mut sum = pair_of(total.extract(row), 0.0);
            #[unroll]
            for at in 0..len {
                let pair = powers(fma(weights.get(row, at), Vector::new(times), offset));
                weights.set(row, at, pair);
                sum += pair;
            }
            total.insert(row, sum.extract(0usize) + sum.extract(1usize));
        }
        self.total = total;
        kept
    }
}

/// The `operands` are the queries, the keys and the values. The `output` is in words, unless the splits are merged.
#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
pub(super) fn attention_output_wgmma(
    operands: &Sequence<Operand>,
    output: &mut Buffer,
    totals: &mut Buffer,
    places: &Places,
    scores: &Scores,
    schedule: &Schedule,
    splits: &Splits,
    unseeing: f32,
    #[comptime] config: Config,
) {
    if UNIT_POS == 0 {
        #[unroll]
        for at in 0..3usize {
            operands.index(at).prefetch();
        }
    }
    let mut cube = Cube::new(config);
    let has_masks = scores.has_last_masks();
    let (rounds, steps) = (comptime!(1 + u32::from(has_masks)), schedule.steps());
    let mut wanted = 0xffff_ffffu32;
    if cube.multiplies() {
        cube.begin_multiplying();
        for round in 0..rounds {
            for step in 0..select(wanted == 0, 0, steps) {
                let is_wanted = wanted & bit_of(step) != 0;
                let work = schedule.work(scores, step, splits.share, is_wanted, round > 0, config);
                let (sums, running) = attend(&mut cube, scores, schedule, &work, config);
                let total = shuffled(running.total, false);
                #[unroll]
                for own in 0..2usize {
                    let row = work.first + row_of(own, config);
                    let (most, sum) = (running.most.extract(own), total.extract(own));
                    let start = places.start(&work.matrix, row) + work.split * splits.stride;
                    if comptime!(!splits.are_merged) {
                        let times = factor(sum, unseeing);
                        store(
                            output,
                            places,
                            start,
                            row < scores.rows,
                            &sums,
                            times,
                            own,
                            config,
                        );
                    } else if row < scores.rows {
                        places.store(output, start, &sums, 1.0, own, config);
                    }
                    if row < scores.rows && UNIT_POS.is_multiple_of(4) {
                        let at = (scores.number(&work.matrix) * scores.rows + row) * 2;
                        totals.write::<f32, Const<2>>(
                            at + work.split * splits.totals_stride,
                            pair_of(most, sum),
                        );
                        if has_masks {
                            if work.is_narrowed && select(most >= scores.drowning, false, true) {
                                cube.repeat(bit_of(step));
                            }
                        }
                    }
                }
            }
            if has_masks {
                wanted = cube.repeated();
            }
        }
    } else if cube.begin_producing() {
        for round in 0..rounds {
            for step in 0..select(wanted == 0, 0, steps) {
                let is_wanted = wanted & bit_of(step) != 0;
                let work = schedule.work(scores, step, splits.share, is_wanted, round > 0, config);
                if cube.is_producer() {
                    produce(&mut cube, operands, &work, config);
                }
            }
            if has_masks {
                wanted = cube.repeated();
            }
        }
    }
}

/// Fills the stages in the order in which [`attend`] reads them.
#[cube]
fn produce(cube: &mut Cube, operands: &Sequence<Operand>, work: &Work, #[comptime] config: Config) {
    let (matrix, columns) = (&work.matrix, comptime!(config.tile.columns));
    if work.begin < work.end {
        let stage = cube.own.acquire();
        operands
            .index(0usize)
            .request(matrix, work.first, &stage, 0usize, config);
        for tile in work.begin..work.end + 1 {
            if tile < work.end {
                let stage = cube.ring.acquire();
                operands
                    .index(1usize)
                    .request(matrix, tile * columns, &stage, 0usize, config);
            }
            if tile > work.begin {
                let stage = cube.ring.acquire();
                operands.index(2usize).request(
                    matrix,
                    (tile - 1) * columns,
                    &stage,
                    0usize,
                    config,
                );
            }
        }
    }
}

/// The weighted values of a `work`.
#[cube]
fn attend(
    cube: &mut Cube,
    scores: &Scores,
    schedule: &Schedule,
    work: &Work,
    #[comptime] config: Config,
) -> (Pairs, Running) {
    let (columns, depth) = (comptime!(config.tile.columns), comptime!(config.depths[0]));
    let (count, lowest) = (comptime!(columns / 2), scores.negative_infinity);
    let mut sums = Array::<f32>::new(comptime!(depth / 2));
    let mut products = Array::<f32>::new(count);
    let mut words = Array::<u32>::new(comptime!(columns / 4));
    let mut running = Running {
        most: pair_of(lowest, lowest),
        total: pair_of(0.0, 0.0),
    };
    clear(&mut sums, config);
    if work.begin < work.end {
        let (queries, keys) = (cube.own.take(), cube.ring.take());
        let rows = cube.rows(queries.address);
        start_products(&mut products, rows, keys.address, config);
        let changes = Changes::new(scores, schedule, work, work.begin, config);
        wgmma_wait(&mut products, count, 0usize);
        keys.release();
        let mut weights = Pairs::of(&products, columns, config);
        let scale = changes.apply(&mut weights, scores, work);
        running.weigh(&mut weights, scale, lowest, config);
        changes.round(&mut words, &weights, scores);

        for tile in work.begin + 1..work.end {
            let keys = cube.ring.take();
            cube.take_turn();
            start_products(&mut products, rows, keys.address, config);
            let values = cube.ring.take();
            start_weighted(&mut sums, &words, values.address, config);
            cube.pass_turn();
            let changes = Changes::new(scores, schedule, work, tile, config);
            wgmma_wait(&mut products, count, 1usize);
            keys.release();
            let mut weights = Pairs::of(&products, columns, config);
            let scale = changes.apply(&mut weights, scores, work);
            let kept = running.weigh(&mut weights, scale, lowest, config);
            wgmma_wait(&mut sums, comptime!(depth / 2), 0usize);
            values.release();
            changes.round(&mut words, &weights, scores);
            #[unroll]
            for at in 0..comptime!(depth / 2) {
                sums[at] *= kept.extract(comptime!(at / 2 % 2));
            }
        }
        queries.release();
        let values = cube.ring.take();
        start_weighted(&mut sums, &words, values.address, config);
        wgmma_wait(&mut sums, comptime!(depth / 2), 0usize);
        values.release();
    }
    (Pairs::of(&sums, depth, config), running)
}
