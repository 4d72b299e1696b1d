//! Chooses the kernel for a convolution.

use std::fmt;

use super::{Block, Pass, Problem, blocks::direct, direct::TEAMS, gemm::configured, tiles};
use crate::gemm::Tile;
use crate::{Error, Limits, dtype, error::ensure};

/// How a convolution is computed. `splits` are the most cubes that share the positions, or on
/// `wgmma` the depth. Any other matrix product has several for a weight gradient only.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Plan {
    /// Plain loops in f32, with at most `teams` blocks side by side in a cube.
    Direct {
        block: Block,
        teams: usize,
        splits: usize,
    },
    /// An implicit matrix product. Tensor cores round f32 operands to TF32.
    Gemm {
        tile: Tile,
        tensor_cores: bool,
        splits: usize,
    },
    /// The same on Hopper. The tile is a cube's rows and columns, which are the other way round if `turned`.
    Wgmma {
        tile: [usize; 2],
        turned: bool,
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
            Self::Wgmma { .. } => "implicit GEMM by wgmma",
        })
    }
}

/// Below this many products a convolution costs a launch whatever runs it, so it keeps full f32.
const TINY_PRODUCTS: usize = 1 << 22;
/// The most products that a unit makes one after another for an element of a tiny convolution.
const TINY_DEPTH: usize = 128;
/// From this depth on, a tile in f32 registers takes longer than a launch: on an H100, 10 µs at 216 and 60 at 1512.
const DEEP_PIXEL: usize = 256;
/// Groups with fewer channels would leave most of a tile empty.
const WIDE_GROUP: usize = 16;
/// With so few results for a pixel, as in a stem's input gradient, a tile in f32 registers is seven eighths empty.
const THIN: usize = 4;
/// With one channel and so few taps, the products take less time than the two launches that would
/// pad the operands for tensor cores.
const GRAY_TAPS: usize = 9;

/// With so many phases, the direct kernel has work for a whole GPU however small each is.
const MANY_PHASES: usize = 64;
/// A phase with fewer positions, or fewer weights for each tap, would leave most of a tile empty.
const SPARSE_PIXELS: usize = 32;
const SPARSE_WEIGHTS: usize = 64;

fn is_tiny(problem: &Problem) -> bool {
    problem.products() < TINY_PRODUCTS
}

/// Whether a matrix product would waste most of its work, or its launches.
pub(super) fn is_direct(problem: &Problem) -> bool {
    let [source, target] = problem.group_channels();
    let narrow = problem.options.groups > 1 && source.min(target) < WIDE_GROUP;
    let gray = problem.pass == Pass::Output && source == 1 && problem.depth() <= GRAY_TAPS;
    let sparse = problem.phases(0) * problem.phases(1) >= MANY_PHASES
        && (problem.pixels() < SPARSE_PIXELS || source * target < SPARSE_WEIGHTS);
    let shallow = match problem.pass {
        Pass::WeightGradient => problem.with_pass(Pass::Output).depth() <= TINY_DEPTH,
        _ => problem.depth() <= TINY_DEPTH,
    };
    narrow || gray || sparse || shallow && is_tiny(problem)
}

/// The plan for `problem` on a device with `limits`. Without `tf32`, f32 stays in full f32.
pub fn plan(problem: &Problem, limits: &Limits, tf32: bool) -> Plan {
    let tiny = is_tiny(problem);
    if is_direct(problem) {
        return direct(problem, limits, tiny);
    }
    let tensor_cores = limits.multiplies_on_tensor_cores(problem.dtype)
        && (problem.dtype != dtype::F32 || tf32 && !tiny);
    let is_thin = problem.pass != Pass::WeightGradient && problem.group_channels()[1] <= THIN;
    if is_thin && !tensor_cores && !tiny {
        return direct(problem, limits, tiny);
    }
    if tensor_cores
        && tiles::suits_wgmma(problem)
        && let Some(&plan) = super::wgmma_plans(problem, limits).first()
    {
        return plan;
    }
    let fastest = tiles::products(problem, limits, tensor_cores)
        .into_iter()
        .next();
    fastest.unwrap_or_else(|| direct(problem, limits, tiny))
}

impl Problem {
    /// Whether it is a plain product of matrices that matmul's kernels take faster in full f32, since they
    /// share its depth: a tiny but deep layer on images of one pixel, as in squeeze-and-excitation.
    pub fn suits_matmul(&self) -> bool {
        [self.input, self.weight, self.output]
            .iter()
            .all(|shape| shape[2..] == [1, 1])
            && self.options.padding == [0, 0]
            && self.options.groups == 1
            && self.pass != Pass::WeightGradient
            && self.dtype == dtype::F32
            && self.depth() >= DEEP_PIXEL
            && is_tiny(self)
    }

    /// The most splits whose sums in f32 take no more memory than the convolution's tensors.
    pub fn most_splits(&self) -> usize {
        let [input, output, weights] =
            [self.input, self.output, self.weight].map(|shape| shape.iter().product::<usize>());
        let sums = self.result().iter().product::<usize>();
        ((input + output + weights) * self.dtype.size() / (4 * sums)).max(1)
    }
}

impl Plan {
    /// Whether it rounds f32 operands to TF32.
    pub fn uses_tensor_cores(&self) -> bool {
        !matches!(
            self,
            Self::Direct { .. }
                | Self::Gemm {
                    tensor_cores: false,
                    ..
                }
        )
    }

    /// Its number of splits.
    pub fn splits_mut(&mut self) -> &mut usize {
        match self {
            Self::Direct { splits, .. } | Self::Gemm { splits, .. } => splits,
            Self::Wgmma { splits, .. } => splits,
        }
    }

    /// Checks that the plan can run `problem` on a device with `limits`.
    pub fn check(&self, problem: &Problem, limits: &Limits) -> Result<(), Error> {
        // Any plan may have to copy its operands first, in cubes of this size.
        limits.check_units(Limits::PORTABLE_UNITS)?;
        let splits = *self.clone().splits_mut();
        let is_split = problem.pass == Pass::WeightGradient || !matches!(self, Self::Gemm { .. });
        ensure!(
            splits == 1 || splits > 1 && is_split,
            Plan,
            "this pass cannot have {splits} splits"
        );
        match *self {
            Self::Direct { block, teams, .. } => {
                let (_, [source, target]) = Block::groups(problem);
                let loads = |vector: usize| {
                    vector.is_power_of_two() && vector <= limits.widest_vector(problem.dtype)
                };
                let whole = match problem.is_depthwise() {
                    true => block.inputs == block.outputs && target.is_multiple_of(block.outputs),
                    false => source.is_multiple_of(block.inputs),
                };
                let holds = !block.pixels.contains(&0) && !block.taps.contains(&0);
                ensure!(
                    (1..=TEAMS).contains(&teams),
                    Plan,
                    "a cube cannot have {teams} teams"
                );
                ensure!(
                    loads(block.inputs) && loads(block.outputs) && whole && holds,
                    Plan,
                    "a unit cannot own {block:?}"
                );
            }
            Self::Gemm {
                tile, tensor_cores, ..
            } => ensure!(
                configured(problem, limits, tile, tensor_cores).is_some(),
                Plan,
                "the device cannot run {self:?}"
            ),
            Self::Wgmma { tile, turned, .. } => ensure!(
                super::gemm::hopper::configured(problem, limits, tile, turned, splits).is_some(),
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
            (1, [32, 1, 5, 5]),
            (64, [64, 16, 3, 3]),
        ] {
            assert_eq!(
                names([64, channels, 28, 28], weight, true),
                ["implicit GEMM"; 3]
            );
        }
    }

    #[test]
    fn only_large_and_wide_convolutions_are_copied_by_tma() {
        for (images, channels, expected) in [(64, 64, true), (1, 64, false), (64, 40, false)] {
            for pass in PASSES {
                let problem = problem([images, channels, 28, 28], [channels, channels, 3, 3], pass);
                let plan = plan(&problem, &Limits::H100, true);
                let by_tma = match plan {
                    Plan::Gemm { tile, .. } => tile.tma,
                    other => matches!(other, Plan::Wgmma { .. }),
                };
                assert_eq!(by_tma, expected, "{plan:?}");
            }
        }
    }

    #[test]
    fn tiny_narrow_and_full_precision_convolutions_do_not() {
        assert_eq!(names([2, 2, 10, 10], [5, 2, 3, 3], true), ["direct"; 3]);
        assert_eq!(names([64, 64, 14, 14], [64, 8, 3, 3], true), ["direct"; 3]);
        assert_eq!(names([64, 1, 28, 28], [32, 1, 3, 3], true)[0], "direct");
        let plain = ["implicit GEMM in f32 registers"; 3];
        assert_eq!(names([1, 512, 1, 1], [256, 512, 1, 1], true), plain);
        // Only its input gradient is deep.
        let widening = names([8, 54, 1, 1], [576, 54, 1, 1], true);
        assert_eq!(widening, ["direct", plain[0], "direct"]);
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
            tma: false,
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
                let splits = *plan.clone().splits_mut();
                let [input, output, weights] = [problem.input, problem.output, weight]
                    .map(|shape| shape.iter().product::<usize>());
                let sums = if pass == Pass::WeightGradient {
                    splits * weights
                } else {
                    0
                };
                assert!(sums <= input + output + weights, "{plan:?}");
            }
        }
    }

    #[test]
    fn a_small_cube_is_refused() {
        for weight in [[64, 64, 3, 3], [64, 1, 3, 3]] {
            for problem in PASSES.map(|pass| problem([8, 64, 28, 28], weight, pass)) {
                for limits in Limits::with_any_units() {
                    let checked = plan(&problem, &limits, true).check(&problem, &limits);
                    assert_eq!(checked.is_ok(), limits.units >= 256, "{checked:?}");
                }
            }
        }
    }
}
