//! The tiles of a product, and the estimates that choose among them. Times are in cycles.

use super::{Plan, Problem, product::Product};
use crate::{
    Limits, dtype,
    gemm::{
        Tile,
        mainloop::wgmma::{TILES, WgmmaConfig},
        schedule::Cut,
        tile::COOPERATIVE,
    },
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
const MOST_SPLITS: usize = 512;

// These are fitted to the linear layers of GPT-2, ViT-B and Llama-7B on an H200.
/// To launch the kernel that adds the splits, and the sums that it adds in a cycle.
const FINISH: f64 = 9000.0;
const FINISHED_SUMS: f64 = 600.0;
/// What of that launch Hopper hides, and the least time in which the host makes two.
const OVERLAP: f64 = 3000.0;
const TWO_LAUNCHES: f64 = 20000.0;
/// Decides between equal estimates. Each group reads a stage's columns, so 64×128 beats 128×64 by up to a tenth.
const EACH_GROUP: f64 = 0.01;
/// The elements that a copy moves in a cycle, for f32.
const COPIED: f64 = 200.0;
/// The bytes that all multiprocessors can read from memory in a cycle.
const READ: f64 = 1900.0;

/// The time of adding the splits of `cut`.
fn finishing(product: &Product, cut: Cut) -> f64 {
    let [rows, columns, _] = product.sizes();
    match cut.splits {
        1 => 0.0,
        splits => FINISH + (cut.matrices * rows * columns * splits) as f64 / FINISHED_SUMS,
    }
}

fn cheapest_first(mut plans: Vec<(f64, Plan)>) -> Vec<Plan> {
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

/// Every plan for Hopper that the device can run, the likely fastest first.
pub fn wgmma_plans(problem: &Problem, limits: &Limits) -> Vec<Plan> {
    let (mut plans, depth) = (Vec::new(), WgmmaConfig::depth_of(problem.dtype));
    for turned in [false, true] {
        let product = problem.product(turned);
        let reading =
            ((product.elements(0) + product.elements(1)) * problem.dtype.size()) as f64 / READ;
        let is_filled = |tile: &[usize; 2]| tile[0] >= 64 || tile[0] >= product.sides[0].len;
        for tile in TILES
            .into_iter()
            .filter(|tile| is_filled(tile) && product.fits_maps())
        {
            let cut = |splits| product.cut([tile[0], tile[1], depth], splits);
            for splits in cut(1).even_splits(MOST_SPLITS, limits) {
                let (cut, plan) = (
                    cut(splits),
                    Plan::Wgmma {
                        tile,
                        turned,
                        splits,
                    },
                );
                let across = plan.across(problem, &product);
                let Some(config) = plan.wgmma(problem, across, cut.splits, limits) else {
                    continue;
                };
                let is_copied = |&side: &usize| {
                    plan.needs_copy(problem, &product, across, side, limits)
                        .is_some()
                };
                let copied: usize = (0..2)
                    .filter(is_copied)
                    .map(|side| product.elements(side))
                    .sum();
                let instructions =
                    problem.fused.expression.instructions() * usize::from(cut.splits == 1);
                let working = config.time(cut, instructions, limits);
                let time = working.max(0.95 * reading + 0.05 * working)
                    + finishing(&product, cut)
                    + (copied * problem.dtype.size() / dtype::F32.size()) as f64 / COPIED;
                let time = match cut.splits {
                    1 => time,
                    _ => (time - OVERLAP).max(time.min(TWO_LAUNCHES)),
                };
                plans.push((time + EACH_GROUP * config.groups() as f64, plan));
            }
        }
    }
    cheapest_first(plans)
}
