//! Chooses the kernel for a convolution.

use std::fmt;

use super::{
    Block, Pass, Problem, Tile,
    direct::{TEAMS, UNITS},
    gemm::Scheme,
    tiles,
};
use crate::{Error, Limits, dtype, error::ensure};

/// How a convolution is computed. Only a weight gradient has more than one of `splits`, which are
/// the cubes that share its positions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Plan {
    /// Plain loops in f32.
    Direct { block: Block, splits: usize },
    /// An implicit matrix product. Tensor cores round f32 operands to TF32.
    Gemm {
        tile: Tile,
        tensor_cores: bool,
        splits: usize,
    },
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Direct { .. } => "direct",
            Self::Gemm {
                tensor_cores: true, ..
            } => "implicit GEMM",
            Self::Gemm { .. } => "implicit GEMM in f32 registers",
        })
    }
}

/// Below this many products a convolution costs a launch whatever runs it, so it keeps full f32.
const TINY_PRODUCTS: usize = 1 << 22;
/// The most products that a unit makes one after another for an element of a tiny convolution.
const TINY_DEPTH: usize = 128;
/// Groups with fewer channels would leave most of a tile empty.
const WIDE_GROUP: usize = 16;
/// The most columns of taps that a unit holds.
const TAPS: usize = 7;
/// The most sums that a unit of a direct weight gradient holds.
const SUMS: usize = 96;
/// How many cubes for each multiprocessor the splits of a direct weight gradient should come to.
const CUBES_PER_MULTIPROCESSOR: usize = 4;

/// The plan for `problem` on a device with `limits`. Without `tf32`, f32 stays in full f32.
pub fn plan(problem: &Problem, limits: &Limits, tf32: bool) -> Plan {
    let tiny = problem.products() < TINY_PRODUCTS;
    let [source, target] = problem.group_channels();
    let narrow = problem.options.groups > 1 && source.min(target) < WIDE_GROUP;
    if narrow || tiny && problem.weight[1..].iter().product::<usize>() <= TINY_DEPTH {
        return direct(problem, limits, tiny);
    }
    let tensor_cores = limits.tensor_cores && (problem.dtype != dtype::F32 || tf32 && !tiny);
    let fastest = tiles::products(problem, limits, tensor_cores)
        .into_iter()
        .next();
    fastest.unwrap_or_else(|| direct(problem, limits, tiny))
}

/// The direct plan. A `tiny` convolution reads its tensors as they lie, to save launches.
fn direct(problem: &Problem, limits: &Limits, tiny: bool) -> Plan {
    let (_, [source, target]) = Block::groups(problem);
    let of_weights = problem.pass == Pass::WeightGradient;
    let widest = if tiny {
        1
    } else {
        limits.widest_vector(problem.dtype)
    };
    let dividing = |channels: usize, most: usize| (1 << channels.trailing_zeros()).min(most);
    let spans = |axis: usize| {
        problem
            .taps(axis)
            .div_ceil(problem.taps(axis).div_ceil(TAPS))
    };
    let (outputs, inputs, rows) = if problem.is_depthwise() {
        let vector = dividing(target, if of_weights { widest.min(4) } else { widest });
        (vector, vector, (SUMS / (vector * spans(1))).min(spans(0)))
    } else {
        let outputs = target.next_power_of_two().min(widest);
        let room = if of_weights {
            SUMS / (outputs * spans(1))
        } else {
            widest
        };
        (outputs, dividing(source, widest.min(1 << room.ilog2())), 1)
    };
    let sevens = !tiny && problem.positions(1).is_multiple_of(7);
    let pixels = match (of_weights, problem.distances(1)[0]) {
        (true, _) if sevens => 7,
        (false, 2..) => 2,
        (false, _) if sevens && outputs <= 4 => 7,
        _ => 4,
    };
    let block = Block {
        outputs,
        inputs,
        pixels,
        taps: [if of_weights { rows } else { 1 }, spans(1)],
        packs_weights: !tiny && !of_weights,
    };
    let teams: usize = block.counts(problem).iter().product();
    let wanted = limits.multiprocessors * CUBES_PER_MULTIPROCESSOR / teams.div_ceil(TEAMS);
    let splits = wanted.min(block.runs(problem) * teams.min(TEAMS) / UNITS);
    Plan::Direct {
        block,
        splits: splits.clamp(1, problem.most_splits()),
    }
}

impl Problem {
    /// The most splits whose sums in f32 take no more memory than the convolution's tensors.
    pub fn most_splits(&self) -> usize {
        let [input, output, weights] =
            [self.input, self.output, self.weight].map(|shape| shape.iter().product::<usize>());
        match self.pass {
            Pass::WeightGradient => {
                ((input + output + weights) * self.dtype.size() / (4 * weights)).max(1)
            }
            _ => 1,
        }
    }
}

impl Plan {
    /// Checks that the plan can run `problem` on a device with `limits`.
    pub fn check(&self, problem: &Problem, limits: &Limits) -> Result<(), Error> {
        let (Self::Direct { splits, .. } | Self::Gemm { splits, .. }) = *self;
        ensure!(
            splits == 1 || splits > 1 && problem.pass == Pass::WeightGradient,
            Plan,
            "this pass cannot have {splits} splits"
        );
        match *self {
            Self::Direct { block, .. } => {
                let (_, [source, target]) = Block::groups(problem);
                let loads = |vector: usize| {
                    vector.is_power_of_two() && vector <= limits.widest_vector(problem.dtype)
                };
                let whole = match problem.is_depthwise() {
                    true => block.inputs == block.outputs && target.is_multiple_of(block.outputs),
                    false => source.is_multiple_of(block.inputs),
                };
                let holds = block.pixels > 0 && !block.taps.contains(&0);
                ensure!(
                    loads(block.inputs) && loads(block.outputs) && whole && holds,
                    Plan,
                    "a unit cannot own {block:?}"
                );
            }
            Self::Gemm {
                tile, tensor_cores, ..
            } => ensure!(
                Scheme::new(problem, limits, tile, tensor_cores).is_valid(limits),
                Plan,
                "the device cannot run {self:?}"
            ),
        }
        Ok(())
    }
}
