//! The tiles of a product, and the estimates that choose among them. Times are in cycles.

use super::{Plan, Problem, product::Product};
use crate::{
    Limits,
    gemm::{Tile, schedule::Cut, tile::COOPERATIVE},
};

/// On an H100, the first takes 7 to 11% less time for large squares than the third. The second fits GPUs with 99 KiB.
const ON_TENSOR_CORES: [Tile; 8] = [
    Tile::new([128, 256], [64, 64], 8, 3),
    Tile::new([128, 256], [64, 64], 4, 3),
    Tile::new([128, 128], [64, 64], 4, 3),
    Tile::new([128, 64], [64, 32], 8, 3),
    Tile::new([64, 64], [32, 32], 8, 3),
    Tile::new([128, 32], [32, 32], 8, 3),
    Tile::new([32, 128], [32, 32], 8, 3),
    Tile::new([32, 32], [32, 32], 8, 3),
];

/// The first two are for asynchronous copies. Through Vulkan, an H200 is faster with the third.
const IN_REGISTERS: [Tile; 6] = [
    Tile::new([128, 128], [64, 64], 4, 3),
    Tile::new([128, 128], [64, 32], 8, 2),
    Tile::new([128, 64], [64, 32], 4, 2),
    Tile::new([64, 64], [32, 32], 4, 2),
    Tile::new([32, 64], [32, 32], 4, 2),
    Tile::new([64, 32], [32, 32], 4, 2),
];

/// The most splits of the depth.
pub(super) const MOST_SPLITS: usize = 512;

// These are fitted to the linear layers of GPT-2, ViT-B and Llama-7B on an H200.
/// To launch the kernel that adds the splits, and the sums that it adds in a cycle.
const FINISH: f64 = 9000.0;
const FINISHED_SUMS: f64 = 600.0;

/// The time of adding the splits of `cut`.
pub(super) fn finishing(product: &Product, cut: Cut) -> f64 {
    let [rows, columns, _] = product.sizes();
    match cut.splits {
        1 => 0.0,
        splits => FINISH + (cut.matrices * rows * columns * splits) as f64 / FINISHED_SUMS,
    }
}

pub(super) fn cheapest_first(mut plans: Vec<(f64, Plan)>) -> Vec<Plan> {
    plans.sort_by(|a, b| a.0.total_cmp(&b.0));
    plans.into_iter().map(|(_, plan)| plan).collect()
}

/// Every tiled plan that the device can run, the likely fastest first.
pub fn tiled_plans(problem: &Problem, limits: &Limits, tensor_cores: bool) -> Vec<Plan> {
    let (product, mut plans) = (problem.product(false), Vec::new());
    // With the units of `Tile::cost` that pass in a cycle.
    let (tiles, per_cycle) = match tensor_cores {
        true if !limits.tensor_cores => (&COOPERATIVE[..], 280.0),
        true => (&ON_TENSOR_CORES[..], 280.0),
        false if limits.asynchronous_copies => (&IN_REGISTERS[..], 40.0),
        false => (&IN_REGISTERS[2..], 40.0),
    };
    for &tile in tiles {
        let plan = |splits| Plan::Tiled {
            tile,
            tensor_cores,
            splits,
        };
        let config = plan(1).tiled(problem, plan(1).across(problem, &product), limits);
        let cut = |splits| product.cut([tile.cube[0], tile.cube[1], config.depth()], splits);
        for splits in cut(1)
            .even_splits(MOST_SPLITS, limits)
            .into_iter()
            .filter(|_| config.is_valid(limits))
        {
            let cut = cut(splits);
            let cubes = cut.count().div_ceil(limits.multiprocessors);
            let cost = tile.cost(cubes, cut.share(), limits) as f64 / per_cycle;
            plans.push((cost + finishing(&product, cut), plan(splits)));
        }
    }
    cheapest_first(plans)
}
