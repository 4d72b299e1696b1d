//! The tiles of the implicit matrix product, and which of them suits a convolution.

use super::{Pass, Plan, Problem, gemm::configured};
use crate::{
    Limits, dtype,
    gemm::{Tile, TileConfig, tile::COOPERATIVE},
};

/// On an H100 it saves up to a quarter of the time for 16 to 96 results of a pixel. It loses with more,
/// and for a stem.
const TALL: Tile = Tile::new([256, 32], [64, 32], 4, 3);
const TALL_COLUMNS: usize = 96;
/// Each of its columns of tiles reads all patches, so it takes half as long again for 48 results of a pixel.
const SLIM: Tile = Tile::new([128, 16], [32, 16], 8, 2);

const ON_TENSOR_CORES: [Tile; 14] = [
    // For deep products: the more sums a plane has, the fewer loads each takes.
    Tile::new([128, 128], [64, 64], 8, 3),
    Tile::new([128, 192], [64, 48], 8, 3),
    Tile::new([96, 128], [48, 64], 8, 3),
    Tile::new([256, 64], [64, 64], 4, 3),
    // For the weight gradient of a 7×7 stem, all of whose columns it covers.
    Tile::new([64, 256], [32, 64], 4, 3),
    // For shallow ones, where more cubes at once hide each other's start and end.
    Tile::new([128, 64], [64, 32], 8, 3),
    Tile::new([128, 64], [32, 64], 4, 3),
    Tile::new([64, 128], [32, 64], 8, 3),
    Tile::new([64, 64], [32, 32], 8, 3),
    // For few channels, few filters, and few positions.
    TALL,
    Tile::new([128, 32], [32, 32], 4, 3),
    SLIM,
    Tile::new([32, 128], [32, 32], 8, 3),
    Tile::new([32, 32], [16, 16], 16, 3),
];

/// For a weight gradient in f32, where it does not pay to transpose an operand for `wgmma`.
const WITH_TMA: [Tile; 6] = [
    Tile::new([128, 128], [64, 64], 8, 3).with_tma(),
    Tile::new([96, 128], [48, 64], 8, 3).with_tma(),
    Tile::new([64, 128], [32, 64], 8, 3).with_tma(),
    Tile::new([128, 64], [32, 64], 8, 3).with_tma(),
    Tile::new([64, 64], [32, 32], 8, 3).with_tma(),
    // Its columns are nine times the channels.
    Tile::new([64, 192], [64, 48], 8, 3).with_tma(),
];

/// On an H100, `wgmma` saves a fifth of the time or more. But the host encodes its maps, and a smaller
/// convolution waits for the host in any case.
const WGMMA_PRODUCTS: usize = 1 << 28;
/// The same for a weight gradient in f32, which gains less by the accelerator.
const TMA_PRODUCTS: usize = 1 << 30;
/// Only `wgmma` splits the depth. From so many bytes of it on, the `mma` loop takes longer than its two launches.
const DEEP_BYTES: usize = 16 << 10;
/// Fewer channels would leave part of every panel empty. One side may have a quarter less.
const TMA_CHANNELS: usize = 64;
/// From so many bytes of a pixel on, the `mma` loop finds none in the cache when it comes to the next tap. Half as
/// many are enough in a source that is larger than the second cache.
const UNCACHED_BYTES: usize = 1024;
const LARGE_SOURCE: usize = 64 << 20;
/// The fewest weights of a filter, and filters, that pay for transposing the output's gradient.
const TRANSPOSED: [usize; 2] = [576, 96];

const IN_REGISTERS: [Tile; 4] = [
    Tile::new([128, 128], [64, 64], 4, 3),
    Tile::new([128, 64], [64, 32], 4, 2),
    Tile::new([64, 64], [32, 32], 4, 2),
    Tile::new([64, 32], [32, 32], 4, 2),
];

/// The cost of writing and adding a split's part of a weight.
const FINISH: usize = 1;

/// A strided convolution counts as if it were not, so that a ResNet's shortcuts share the kernels of its other
/// layers: each kernel takes a second to compile.
fn unstrided_products(problem: &Problem) -> usize {
    let strides = problem.options.stride.into_iter();
    strides.fold(problem.products(), usize::saturating_mul)
}

/// Whether a convolution gains by `wgmma`, where the device has that.
pub(super) fn suits_wgmma(problem: &Problem) -> bool {
    let ([source, target], taps) = (
        problem.group_channels(),
        problem.weight[2] * problem.weight[3],
    );
    let is_wide = source.max(target) >= TMA_CHANNELS && 4 * source.min(target) >= 3 * TMA_CHANNELS;
    let gains = match problem.pass {
        Pass::WeightGradient if problem.dtype == dtype::F32 => {
            source * taps >= TRANSPOSED[0] && target >= TRANSPOSED[1] && suits_tma(problem)
        }
        Pass::WeightGradient => is_wide,
        _ => {
            let pixel = source * problem.dtype.size();
            let is_large = pixel.saturating_mul(problem.pixels()) >= LARGE_SOURCE;
            is_wide || taps > 1 && pixel << usize::from(is_large) >= UNCACHED_BYTES
        }
    };
    let is_deep = problem.pass != Pass::WeightGradient
        && problem.depth() * problem.dtype.size() >= DEEP_BYTES;
    let is_long = is_deep || unstrided_products(problem) >= WGMMA_PRODUCTS;
    gains && problem.options.groups == 1 && is_long
}

/// Whether the `mma` loop gains by the tensor memory accelerator.
fn suits_tma(problem: &Problem) -> bool {
    unstrided_products(problem) >= TMA_PRODUCTS
        && (problem.group_channels().iter()).all(|&channels| channels >= TMA_CHANNELS)
}

/// Every plan for a matrix product that the device can run, the likely fastest first.
pub fn products(problem: &Problem, limits: &Limits, tensor_cores: bool) -> Vec<Plan> {
    let tiles = match tensor_cores {
        true if !limits.tensor_cores => COOPERATIVE.to_vec(),
        true => [&WITH_TMA[..], &ON_TENSOR_CORES[..]].concat(),
        false => IN_REGISTERS.to_vec(),
    };
    let [source, target] = problem.group_channels();
    let suits_tall = problem.pass != Pass::WeightGradient && source > 4 && target <= TALL_COLUMNS;
    let suits_slim = problem.pass == Pass::WeightGradient
        || problem.is_pointwise()
        || target <= 2 * SLIM.cube[1];
    let configs = tiles
        .iter()
        .filter(|&&tile| (tile != TALL || suits_tall) && (tile != SLIM || suits_slim))
        .filter_map(|&tile| configured(problem, limits, tile, tensor_cores));
    let tma = suits_tma(problem);
    let mut plans = Vec::new();
    for config in configs {
        let work = Work::new(problem, config);
        // Those that give each multiprocessor a whole number of cubes.
        let even = |each: usize| each * limits.multiprocessors / work.cubes;
        let most = match problem.pass {
            Pass::WeightGradient => problem.most_splits().min(work.slabs / 2).max(1),
            _ => 1,
        };
        let mut splits = Vec::from_iter((1..=4).map(|each| even(each).clamp(1, most)));
        splits.dedup();
        plans.extend(splits.into_iter().map(|splits| {
            let plan = Plan::Gemm {
                tile: config.tile,
                tensor_cores,
                splits,
            };
            ((config.tile.tma != tma, work.cost(splits, limits)), plan)
        }));
    }
    plans.sort_by_key(|&(cost, _)| cost);
    plans.into_iter().map(|(_, plan)| plan).collect()
}

/// A convolution cut into tiles.
struct Work {
    tile: Tile,
    /// The cubes of a split, and the slabs that each would have on average without splits.
    cubes: usize,
    slabs: usize,
    /// The weights whose splits are added.
    weights: usize,
}

impl Work {
    fn new(problem: &Problem, config: TileConfig) -> Self {
        let ([source, target], tile) = (problem.group_channels(), config.tile);
        let (groups, phases) = (
            problem.options.groups,
            problem.phases(0) * problem.phases(1),
        );
        let patch = problem.weight[2] * problem.weight[3] * source.next_multiple_of(config.piece);
        let ([rows, columns, depth], weights) = match problem.pass {
            Pass::WeightGradient => ([target, patch, problem.pixels()], groups * target * patch),
            _ => ([problem.pixels(), target, patch.div_ceil(phases)], 0),
        };
        Self {
            tile,
            cubes: groups * phases * rows.div_ceil(tile.cube[0]) * columns.div_ceil(tile.cube[1]),
            slabs: depth.div_ceil(config.depth()),
            weights,
        }
    }

    /// The time of the busiest multiprocessor.
    fn cost(&self, splits: usize, limits: &Limits) -> usize {
        let cubes = (self.cubes * splits).div_ceil(limits.multiprocessors);
        self.tile.cost(cubes, self.slabs.div_ceil(splits), limits)
            + if splits > 1 {
                FINISH * splits * self.weights
            } else {
                0
            }
    }
}
