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
        let vector = dividing(target, widest);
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
    // On an H100 in f16, for [64, 144, 56, 56] depthwise: with a stride of 2, the output takes 38 µs
    // in runs of 2 and 41 in runs of 7; the input gradient 39 in runs of 4 and 43 in runs of 7.
    let full = outputs == 8 && problem.is_depthwise();
    let pixels = match (problem.pass, problem.options.stride[1]) {
        (Pass::Output, 2..) => 2,
        (Pass::InputGradient, 2..) | (Pass::WeightGradient, 1) if full => 4,
        _ if !tiny && problem.positions(1).is_multiple_of(7) => 7,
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
    // As many cubes as the registers let run at once.
    let sums =
        outputs * block.taps[0] * block.taps[1] * if problem.is_depthwise() { 1 } else { inputs };
    let cubes = limits.multiprocessors * if sums > SUMS / 2 { 2 } else { 4 };
    let wanted = cubes / teams.div_ceil(TEAMS);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conv2d::Options;

    const PASSES: [Pass; 3] = [Pass::Output, Pass::InputGradient, Pass::WeightGradient];

    fn problem(input: [usize; 4], weight: [usize; 4], pass: Pass) -> Problem {
        let options = Options {
            stride: [1, 1],
            padding: [1, 1],
            dilation: [1, 1],
            groups: input[1] / weight[1],
        };
        Problem::new(dtype::F32, input, weight, options)
            .unwrap()
            .with_pass(pass)
    }

    fn names(input: [usize; 4], weight: [usize; 4], tf32: bool) -> [String; 3] {
        PASSES.map(|pass| plan(&problem(input, weight, pass), &Limits::H100, tf32).to_string())
    }

    #[test]
    fn dense_convolutions_stems_and_wide_groups_take_tensor_cores() {
        for (channels, weight) in [
            (64, [24, 64, 3, 3]),
            (3, [64, 3, 7, 7]),
            (1, [32, 1, 3, 3]),
            (64, [64, 16, 3, 3]),
        ] {
            assert_eq!(
                names([64, channels, 28, 28], weight, true),
                ["implicit GEMM"; 3]
            );
        }
    }

    #[test]
    fn tiny_narrow_and_full_precision_convolutions_do_not() {
        assert_eq!(names([2, 2, 10, 10], [5, 2, 3, 3], true), ["direct"; 3]);
        assert_eq!(names([64, 64, 14, 14], [64, 8, 3, 3], true), ["direct"; 3]);
        let plain = ["implicit GEMM in f32 registers"; 3];
        assert_eq!(names([1, 512, 1, 1], [64, 512, 1, 1], true), plain);
        assert_eq!(names([64, 64, 14, 14], [64, 64, 3, 3], false), plain);
    }

    #[test]
    fn every_plan_fits_its_device_and_keeps_its_splits_within_the_tensors() {
        let small = Limits {
            shared_bytes: 16 << 10,
            units: 256,
            vector: 4,
            tensor_cores: false,
            asynchronous_copies: false,
            ..Limits::H100
        };
        let weights = [
            [512, 512, 3, 3],
            [512, 1, 15, 15],
            [1024, 1, 3, 3],
            [48, 32, 1, 9],
            [7, 512, 1, 1],
        ];
        for (weight, size) in weights
            .into_iter()
            .flat_map(|weight| [(weight, 13), (weight, 112)])
        {
            for (pass, limits) in PASSES
                .into_iter()
                .flat_map(|pass| [(pass, small), (pass, Limits::H100)])
            {
                let problem = problem([2, 512, size, size], weight, pass);
                let plan = plan(&problem, &limits, true);
                plan.check(&problem, &limits).unwrap();
                let (Plan::Direct { splits, .. } | Plan::Gemm { splits, .. }) = plan;
                let [input, output, weights] = [problem.input, problem.output, weight]
                    .map(|shape| shape.iter().product::<usize>());
                assert!(splits * weights <= input + output + weights, "{plan:?}");
            }
        }
    }
}
