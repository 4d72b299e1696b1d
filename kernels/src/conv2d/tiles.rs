//! The tiles of the implicit matrix product, and which of them suits a convolution.

use super::{Pass, Plan, Problem, Tile, gemm::Scheme};
use crate::Limits;

const ON_TENSOR_CORES: [Tile; 14] = [
    Tile::new([128, 128], [64, 64], 8, 3),
    Tile::new([128, 256], [64, 64], 8, 3),
    Tile::new([128, 192], [64, 48], 8, 3),
    Tile::new([96, 128], [48, 64], 8, 3),
    Tile::new([96, 128], [48, 32], 8, 3),
    Tile::new([256, 64], [64, 64], 4, 3),
    Tile::new([128, 64], [64, 32], 8, 3),
    Tile::new([128, 64], [32, 64], 4, 3),
    Tile::new([64, 128], [32, 64], 8, 3),
    Tile::new([64, 64], [32, 32], 8, 3),
    Tile::new([128, 32], [32, 32], 4, 3),
    Tile::new([128, 16], [32, 16], 8, 2),
    Tile::new([32, 128], [32, 32], 8, 3),
    Tile::new([32, 32], [16, 16], 16, 3),
];

const IN_REGISTERS: [Tile; 4] = [
    Tile::new([128, 128], [64, 32], 4, 2),
    Tile::new([128, 64], [64, 32], 4, 2),
    Tile::new([64, 64], [32, 32], 4, 2),
    Tile::new([64, 32], [32, 32], 4, 2),
];

/// Every plan for a matrix product that the device can run, the likely fastest first.
pub fn products(problem: &Problem, limits: &Limits, tensor_cores: bool) -> Vec<Plan> {
    let tiles = if tensor_cores {
        &ON_TENSOR_CORES[..]
    } else {
        &IN_REGISTERS[..]
    };
    let mut plans = Vec::new();
    for &tile in tiles {
        let scheme = Scheme::new(problem, limits, tile, tensor_cores);
        if !scheme.is_valid(limits) {
            continue;
        }
        let ([rows, columns, depth], products) = sizes(problem, scheme.piece);
        let cubes = products * rows.div_ceil(tile.cube[0]) * columns.div_ceil(tile.cube[1]);
        let slabs = depth.div_ceil(scheme.depth());
        let mut splits = [1, 2, 3, 4]
            .map(|rounds| {
                (rounds * limits.multiprocessors / cubes)
                    .min(slabs / 2)
                    .clamp(1, problem.most_splits())
            })
            .to_vec();
        splits.dedup();
        for splits in splits {
            let rounds = (cubes * splits).div_ceil(limits.multiprocessors);
            let work = tile.cube[0] * tile.cube[1] + 48 * (tile.cube[0] + tile.cube[1]);
            let time = rounds * work * (slabs.div_ceil(splits) * tile.slab + 16);
            plans.push((
                time,
                Plan::Gemm {
                    tile,
                    tensor_cores,
                    splits,
                },
            ));
        }
    }
    plans.sort_by_key(|&(time, _)| time);
    plans.into_iter().map(|(_, plan)| plan).collect()
}

/// The rows, columns and depth of the matrix product, and how many such products there are.
fn sizes(problem: &Problem, piece: usize) -> ([usize; 3], usize) {
    let [source, target] = problem.group_channels();
    let patch = problem.taps(0) * problem.taps(1) * source.next_multiple_of(piece);
    let sizes = match problem.pass {
        Pass::WeightGradient => [target, patch, problem.pixels()],
        _ => [problem.pixels(), target, patch],
    };
    (
        sizes,
        problem.options.groups * problem.phases(0) * problem.phases(1),
    )
}
