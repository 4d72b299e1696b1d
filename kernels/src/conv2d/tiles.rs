//! The tiles of the implicit matrix product, and which of them suits a convolution.

use super::{Pass, Plan, Problem, Tile, gemm::TileConfig};
use crate::Limits;

const ON_TENSOR_CORES: [Tile; 13] = [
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
    Tile::new([128, 32], [32, 32], 4, 3),
    Tile::new([128, 16], [32, 16], 8, 2),
    Tile::new([32, 128], [32, 32], 8, 3),
    Tile::new([32, 32], [16, 16], 16, 3),
];

const WITH_TMA: [Tile; 6] = [
    Tile::new([128, 128], [64, 64], 8, 3).with_tma(),
    Tile::new([96, 128], [48, 64], 8, 3).with_tma(),
    Tile::new([64, 128], [32, 64], 8, 3).with_tma(),
    Tile::new([128, 64], [32, 64], 8, 3).with_tma(),
    Tile::new([64, 64], [32, 32], 8, 3).with_tma(),
    // For weight gradients, whose columns are nine times the channels.
    Tile::new([64, 192], [64, 48], 8, 3).with_tma(),
];

/// On an H100, TMA saves a fifth of the time. But the host encodes its maps at each
/// launch, and a smaller convolution waits for the host in any case. A strided one counts as if it
/// were not, so that a ResNet's shortcuts share the kernels of its other layers: each kernel takes
/// a second to compile.
const TMA_PRODUCTS: usize = 1 << 30;
/// Fewer channels would leave part of every panel empty.
const TMA_CHANNELS: usize = 64;

const IN_REGISTERS: [Tile; 4] = [
    Tile::new([128, 128], [64, 64], 4, 3),
    Tile::new([128, 64], [64, 32], 4, 2),
    Tile::new([64, 64], [32, 32], 4, 2),
    Tile::new([64, 32], [32, 32], 4, 2),
];

// Costs, in the time that one sum takes for one chunk of depth. They are fitted to the layers of
// ResNet-50 and MobileNetV2 on an H100's tensor cores, where the tile that they choose is within 3%
// of the fastest in the geometric mean.
/// To copy a chunk.
const COPY: usize = 37;
/// For a plane to find its operands.
const START: usize = 4_000;
/// To write and add a split's part of a weight.
const FINISH: usize = 1;

/// The costs of a cube's start and end.
struct Overheads {
    /// To clear and store a sum.
    store: usize,
    /// For the cubes that share a multiprocessor to wait for their first slab.
    wait: usize,
    /// A multiprocessor works as if it had this many more planes, which only wait.
    idle_planes: usize,
}

const USUAL: Overheads = Overheads {
    store: 60,
    wait: 2_700_000,
    idle_planes: 2,
};
/// For an output or an input gradient with TMA.
const QUICK_START: Overheads = Overheads {
    store: 120,
    wait: 500_000,
    idle_planes: 1,
};

/// The registers of a multiprocessor.
const REGISTERS: usize = 1 << 16;

/// Every plan for a matrix product that the device can run, the likely fastest first.
pub fn products(problem: &Problem, limits: &Limits, tensor_cores: bool) -> Vec<Plan> {
    let tiles = match tensor_cores {
        true => [&WITH_TMA[..], &ON_TENSOR_CORES[..]].concat(),
        false => IN_REGISTERS.to_vec(),
    };
    let schemes = tiles
        .iter()
        .map(|&tile| TileConfig::new(problem, limits, tile, tensor_cores));
    let is_wide = |channels: usize| channels >= TMA_CHANNELS;
    let strides = problem.options.stride.into_iter();
    let tma = strides.fold(problem.products(), usize::saturating_mul) >= TMA_PRODUCTS
        && problem.group_channels().into_iter().all(is_wide);
    let mut plans = Vec::new();
    for config in schemes.filter(|config| config.is_valid(problem, limits)) {
        let work = Work::new(problem, config);
        // Those that give each multiprocessor a whole number of cubes.
        let even = |each: usize| each * limits.multiprocessors / work.cubes;
        let most = problem.most_splits().min(work.slabs / 2).max(1);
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
        let tile @ Tile { cube, plane, .. } = self.tile;
        let (sums, planes) = (cube[0] * cube[1], tile.planes());
        let costs = if tile.tma && self.weights == 0 {
            QUICK_START
        } else {
            USUAL
        };
        let depth = self.slabs.div_ceil(splits) * tile.slab;
        let each =
            depth * (sums + COPY * (cube[0] + cube[1])) + costs.store * sums + START * planes;

        let registers = tile.units() * (64 + plane[0] * plane[1] / 20).min(255);
        let at_once = (limits.shared_bytes / tile.shared_bytes()).min(REGISTERS / registers);
        let cubes = (self.cubes * splits).div_ceil(limits.multiprocessors);
        let rounds = cubes.div_ceil(at_once.max(1));
        each * cubes
            + rounds * (each * costs.idle_planes / planes + costs.wait)
            + FINISH * splits * self.weights
    }
}
