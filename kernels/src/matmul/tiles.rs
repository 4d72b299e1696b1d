//! The tiles of a product, and the estimates that choose among them.

use super::{Plan, Problem, product::Product};
use crate::{
    Limits, dtype,
    gemm::{Tile, WgmmaTile, cost::USUAL, schedule::Cut},
};

const ON_TENSOR_CORES: [Tile; 8] = [
    Tile::new([128, 256], [64, 64], 8, 3),
    Tile::new([128, 128], [64, 64], 8, 3),
    Tile::new([128, 128], [64, 64], 4, 3),
    Tile::new([128, 64], [64, 32], 8, 3),
    Tile::new([64, 64], [32, 32], 8, 3),
    Tile::new([128, 32], [32, 32], 8, 3),
    Tile::new([32, 128], [32, 32], 8, 3),
    Tile::new([32, 32], [32, 32], 8, 3),
];

const IN_REGISTERS: [Tile; 6] = [
    Tile::new([128, 128], [64, 64], 4, 3),
    Tile::new([128, 128], [32, 64], 4, 2),
    Tile::new([128, 64], [64, 32], 4, 2),
    Tile::new([64, 64], [32, 32], 4, 2),
    Tile::new([32, 64], [32, 32], 4, 2),
    Tile::new([64, 32], [32, 32], 4, 2),
];

/// The most splits of the depth.
const MOST_SPLITS: usize = 128;

/// The numbers of splits that give `room` cubes at once whole turns of work.
fn even_splits(cut: Cut, room: usize) -> Vec<usize> {
    let most = (cut.slabs / 4).clamp(1, MOST_SPLITS);
    let even = (0..=4).map(|turns| (turns * room / cut.count()).clamp(1, most));
    let mut splits = Vec::from_iter(even);
    splits.dedup();
    splits
}

/// The time, in cycles, of adding the splits of `cut`.
fn finishing(product: &Product, cut: Cut) -> f64 {
    let [rows, columns, _] = product.sizes();
    match cut.splits {
        1 => 0.0,
        splits => 5000.0 + (cut.matrices * rows * columns * splits) as f64 / 400.0,
    }
}

fn cheapest_first(mut plans: Vec<(f64, Plan)>) -> Vec<Plan> {
    plans.sort_by(|a, b| a.0.total_cmp(&b.0));
    plans.into_iter().map(|(_, plan)| plan).collect()
}

/// Every tiled plan that the device can run, the likely fastest first.
pub fn tiled_plans(problem: &Problem, limits: &Limits, tensor_cores: bool) -> Vec<Plan> {
    let product = problem.product(false);
    let mut plans = Vec::new();
    for &tile in if tensor_cores {
        &ON_TENSOR_CORES[..]
    } else {
        &IN_REGISTERS
    } {
        let plan = |splits| Plan::Tiled {
            tile,
            tensor_cores,
            splits,
        };
        if plan(1).check(problem, limits).is_err() {
            continue;
        }
        let depth = plan(1).tiled(problem, [false; 2], limits).depth();
        let cut = |splits| product.cut([tile.cube[0], tile.cube[1], depth], splits);
        for splits in even_splits(cut(1), limits.multiprocessors) {
            let cut = cut(splits);
            let cubes = cut.count().div_ceil(limits.multiprocessors);
            let per_cycle = if tensor_cores { 280.0 } else { 40.0 };
            let cost = tile.cost(cubes, cut.share(), limits, &USUAL) as f64 / per_cycle;
            plans.push((cost + finishing(&product, cut), plan(splits)));
        }
    }
    cheapest_first(plans)
}

/// Every plan for Hopper that the device can run, the likely fastest first.
pub fn wgmma_plans(problem: &Problem, limits: &Limits) -> Vec<Plan> {
    let mut plans = Vec::new();
    let upright = problem.product(false);
    // In f32 only the first operand can be read across the depth, so the larger of two such comes first.
    let turned = problem.dtype == dtype::F32
        && upright.is_across(1)
        && (!upright.is_across(0) || upright.elements(1) > upright.elements(0));
    let product = problem.product(turned);
    for &(cube, cluster, rounds, storers) in FOR_WGMMA {
        let tile = WgmmaTile {
            cube,
            cluster,
            rounds,
            storers,
        };
        let depth = 128 / problem.dtype.size();
        let cut = |splits| product.cut([cube[0] * cluster[0], cube[1] * cluster[1], depth], splits);
        let room = (limits.multiprocessors / tile.cubes()).max(1);
        if cube[0] == 16 && product.sizes()[0] > 16 || cube[0] > 64 && product.sizes()[0] <= 64 {
            continue;
        }
        for splits in even_splits(cut(1), room) {
            let plan = Plan::Wgmma {
                tile,
                turned,
                splits,
            };
            if plan.check(problem, limits).is_ok() {
                let cut = cut(splits);
                let slab =
                    (cube[0].max(64) * cube[1] / 32).max((cube[0] + cube[1]) * 128 / 48) as f64;
                let cost = cut.count().div_ceil(room) as f64 * (cut.share() as f64 * slab + 300.0);
                plans.push((cost + finishing(&product, cut), plan));
            }
        }
    }
    cheapest_first(plans)
}

const FOR_WGMMA: &[([usize; 2], [usize; 2], usize, usize)] = &[
    ([128, 256], [2, 1], 1, 3),
    ([128, 256], [1, 1], 1, 3),
    ([128, 256], [2, 1], 2, 3),
    ([128, 256], [1, 1], 2, 3),
    ([128, 256], [2, 1], 4, 3),
    ([128, 256], [1, 1], 4, 3),
    ([192, 192], [2, 1], 1, 3),
    ([192, 192], [2, 1], 3, 3),
    ([192, 192], [1, 1], 3, 3),
    ([128, 192], [2, 1], 1, 7),
    ([128, 192], [1, 1], 1, 7),
    ([128, 192], [2, 1], 2, 3),
    ([128, 160], [2, 1], 1, 7),
    ([128, 144], [2, 1], 1, 7),
    ([192, 128], [1, 2], 2, 3),
    ([128, 128], [2, 1], 1, 7),
    ([128, 128], [1, 1], 1, 7),
    ([128, 64], [1, 1], 1, 7),
    ([64, 256], [1, 1], 1, 7),
    ([64, 128], [1, 1], 1, 7),
    ([64, 64], [1, 1], 1, 7),
    ([16, 64], [1, 1], 1, 3),
    ([16, 128], [1, 1], 1, 3),
];
