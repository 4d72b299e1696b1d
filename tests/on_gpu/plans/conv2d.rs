use burn::tensor::DType;
use burn_jet_kernels::{
    Limits,
    conv2d::{After, Block, Options, Pass, Plan, Problem, launch, plan, products, reorder},
    gemm::Fused,
    transform::Binary,
};
use libtest_mimic::Trial;

use super::{handles, layout, read, upload};
use crate::{
    reference::Convolution,
    suite::{
        compare::Tolerance,
        harness::{FLOATS, Skippable, element, launched, limits, trial, widen_indices},
        tensors::random,
    },
};

trials! {
    direct_blocks_give_every_pass for FLOATS,
    depthwise_blocks_give_every_pass for FLOATS,
    long_and_large_depthwise_blocks_give_every_pass for FLOATS,
    tiles_in_registers_give_every_pass for FLOATS,
    every_kernel_applies_an_epilogue for FLOATS,
    a_folded_grid_gives_every_pass,
    an_infinity_reaches_only_the_results_that_meet_it,
    wide_indices_give_the_same_without_tensor_cores,
}

pub const PASSES: [Pass; 3] = [Pass::Output, Pass::InputGradient, Pass::WeightGradient];

/// Convolutions whose sizes divide no tile: pointwise, padded, a stem, and one with every option.
fn wide() -> [Convolution; 4] {
    [
        Convolution::plain([1, 104, 14, 14], 208, 1),
        Convolution {
            padding: [1, 1],
            ..Convolution::plain([3, 24, 8, 7], 40, 3)
        },
        Convolution {
            stride: [2, 2],
            padding: [3, 3],
            ..Convolution::plain([3, 3, 17, 15], 7, 7)
        },
        Convolution {
            kernel: [2, 5],
            stride: [3, 4],
            padding: [4, 1],
            dilation: [2, 2],
            groups: 2,
            ..Convolution::plain([2, 26, 9, 17], 34, 1)
        },
    ]
}

/// Convolutions that the tensor memory accelerator can copy: pointwise with and without a stride,
/// padded, and one with every option but groups.
pub fn in_whole_panels() -> [Convolution; 5] {
    [
        Convolution::plain([1, 96, 14, 14], 160, 1),
        Convolution {
            stride: [2, 2],
            ..Convolution::plain([3, 32, 7, 8], 96, 1)
        },
        Convolution {
            padding: [1, 1],
            ..Convolution::plain([5, 64, 8, 7], 64, 3)
        },
        Convolution {
            stride: [2, 2],
            padding: [1, 1],
            ..Convolution::plain([2, 64, 9, 10], 64, 3)
        },
        Convolution {
            kernel: [2, 5],
            stride: [3, 4],
            padding: [4, 1],
            dilation: [2, 2],
            ..Convolution::plain([2, 64, 9, 17], 64, 1)
        },
    ]
}

fn problem(sizes: &Convolution, dtype: DType, pass: Pass) -> Problem {
    let options = Options {
        stride: sizes.stride,
        padding: sizes.padding,
        dilation: sizes.dilation,
        groups: sizes.groups,
    };
    let problem = Problem::new(element(dtype), sizes.input, sizes.weight(), options);
    problem.unwrap().with_pass(pass)
}

/// One pass of a convolution, on which plans are forced.
pub struct Case {
    sizes: Convolution,
    dtype: DType,
    pass: Pass,
    pub limits: Limits,
    pub has_bias: bool,
    /// Whether the weights are reordered beforehand, and a scale for each channel and a residual follow.
    pub is_fused: bool,
    /// Where the first operand has an infinity, if it has one.
    infinity: Option<usize>,
}

impl Case {
    pub fn new(sizes: Convolution, dtype: DType, pass: Pass) -> Self {
        Self {
            sizes,
            dtype,
            pass,
            limits: limits(),
            has_bias: true,
            is_fused: false,
            infinity: None,
        }
    }

    pub fn problem(&self) -> Problem {
        problem(&self.sizes, self.dtype, self.pass)
    }

    /// Runs the plans that suit the case, on planar and on channels-last tensors. Each is also split, if it can be.
    pub fn check(&self, plans: impl IntoIterator<Item = Plan>) {
        let (sizes, dtype, problem) = (self.sizes, self.dtype, self.problem());
        let [mut first, second] =
            [0, 1].map(|at| random(&problem.operands()[at], -1.0, 1.0, dtype, 7 + at as u64));
        self.infinity
            .inspect(|&at| first.values[at] = f64::INFINITY);
        let bias = random(&problem.result()[1..2], -1.0, 1.0, dtype, 9);
        let bias = (self.has_bias && self.pass != Pass::WeightGradient).then_some(bias);
        let mut expected = match self.pass {
            Pass::Output => sizes.apply(&first, &second, bias.as_ref()),
            Pass::InputGradient => sizes.input_gradient(&first, &second, bias.as_ref()),
            Pass::WeightGradient => sizes.weight_gradient(&first, &second),
        };
        let bias = bias.map(|bias| upload(&bias, dtype, layout(dtype, &bias.shape, &[0], 0)));
        let (mut fused, mut tensors) = (Fused::nothing(element(dtype)), Vec::new());
        if self.is_fused {
            let shapes = [[1, problem.result()[1], 1, 1], problem.result()];
            let [scale, residual] = shapes.map(|shape| random(&shape, -1.0, 1.0, dtype, 10));
            expected = expected
                .zip(&scale, |a, b| a * b)
                .zip(&residual, |a, b| a + b);
            for (array, op) in [(scale, Binary::Mul), (residual, Binary::Add)] {
                let lies = layout(dtype, &array.shape, &[0, 2, 3, 1], 0);
                tensors.push(upload(&array, dtype, lies.clone()));
                fused.tensors.push(lies);
                let (before, input) = (
                    fused.expression.result(),
                    fused.expression.input(tensors.len()),
                );
                fused.outputs[0].0 = fused.expression.binary(op, before, input);
            }
        }
        let mut suited = Vec::new();
        for mut plan in plans {
            for count in [1, 3, 40] {
                *plan.splits_mut() = count;
                if plan.check(&problem, &self.limits).is_ok() && !suited.contains(&plan) {
                    suited.push(plan);
                }
            }
        }
        assert!(!suited.is_empty());

        for (order, gap) in [([0, 1, 2, 3], 1), ([0, 2, 3, 1], 0), ([0, 2, 3, 1], 8)] {
            let operands = [&first, &second]
                .map(|array| upload(array, dtype, layout(dtype, &array.shape, &order, gap)));
            let inputs = Vec::from_iter(
                operands
                    .into_iter()
                    .chain(bias.clone())
                    .chain(tensors.clone()),
            );
            for plan in &suited {
                let mut results = launched(&inputs, |client, mut views| {
                    let tensors = &handles(&views.split_off(views.len() - tensors.len()));
                    if self.is_fused {
                        views[1] = reorder(client, &self.limits, &problem, &views[1])?;
                    }
                    let after = After {
                        bias: views.get(2),
                        fused: &fused,
                        tensors,
                        measures: false,
                    };
                    let operands = [&views[0], &views[1]];
                    Ok(launch(client, &self.limits, &problem, plan, operands, after)?.values)
                });
                // A sum of products grows as it goes, and so do its rounding errors.
                let depth = problem.depth();
                let tolerance = match dtype == DType::F32 && plan.uses_tensor_cores() {
                    true => Tolerance::of_rounded_sum(dtype, DType::F16, depth, 1.0),
                    // The sums are rounded before the residual cancels them.
                    false if self.is_fused && dtype != DType::F32 => {
                        Tolerance::of_rounded_sum(dtype, dtype, depth, 1.0)
                    }
                    false => Tolerance::of_sum(dtype, depth, 2.0),
                };
                tolerance.check_case(
                    &read(results.remove(0), dtype),
                    &expected,
                    (sizes, self.pass, plan, order),
                );
            }
        }
    }

    fn check_tiles(&self, tensor_cores: bool, tma: bool) {
        let mut plans = products(&self.problem(), &self.limits, tensor_cores);
        plans.retain(|plan| matches!(plan, Plan::Gemm { tile, .. } if tile.tma == tma));
        self.check(plans);
    }
}

fn direct(
    [outputs, inputs]: [usize; 2],
    pixels: [usize; 2],
    taps: [usize; 2],
    teams: usize,
) -> Plan {
    let block = Block {
        outputs,
        inputs,
        pixels,
        taps,
    };
    Plan::Direct {
        block,
        teams,
        splits: 1,
    }
}

fn narrow(channels: usize, filters: usize, groups: usize) -> [Convolution; 2] {
    let padded = Convolution {
        groups,
        padding: [1, 1],
        ..Convolution::plain([2, channels, 6, 7], filters, 3)
    };
    let spread = Convolution {
        input: [2, channels, 9, 14],
        kernel: [2, 5],
        stride: [3, 2],
        padding: [4, 2],
        dilation: [2, 3],
        ..padded
    };
    [padded, spread]
}

fn direct_blocks_give_every_pass(dtype: DType) {
    let plans = [
        direct([1, 1], [1, 4], [1, 3], 5),
        // So many teams' weights do not fit in shared memory.
        direct([4, 4], [1, 7], [2, 3], 32),
        direct([4, 2], [2, 2], [1, 2], 1),
        direct([8, 8], [1, 2], [1, 2], 2),
    ];
    for sizes in [narrow(16, 24, 2), narrow(4, 12, 4)].concat() {
        for pass in PASSES {
            Case::new(sizes, dtype, pass).check(plans);
        }
    }
}

fn depthwise_blocks_give_every_pass(dtype: DType) {
    let plans = [
        direct([1, 1], [4, 4], [3, 3], 32),
        direct([4, 4], [1, 7], [3, 3], 3),
        direct([8, 8], [2, 2], [1, 2], 1),
    ];
    for sizes in narrow(40, 40, 40) {
        for pass in PASSES {
            Case::new(sizes, dtype, pass).check(plans);
        }
    }
}

/// Hopper has blocks of its own for these, which any device can run.
fn long_and_large_depthwise_blocks_give_every_pass(dtype: DType) {
    let large = Convolution {
        groups: 16,
        padding: [3, 3],
        ..Convolution::plain([8, 16, 25, 28], 16, 7)
    };
    let long = Convolution {
        input: [8, 16, 130, 112],
        kernel: [3, 3],
        stride: [2, 2],
        padding: [1, 1],
        ..large
    };
    for (sizes, passes) in [(large, &PASSES[..]), (long, &PASSES[2..])] {
        for &pass in passes {
            let case = Case::new(sizes, dtype, pass);
            let hopper = Limits {
                tma: true,
                ..case.limits
            };
            case.check([plan(&case.problem(), &hopper, true)]);
        }
    }
}

fn tiles_in_registers_give_every_pass(dtype: DType) {
    // Other types differ from f32 only in their loads and stores.
    let all = wide();
    for sizes in if dtype == DType::F32 {
        &all[..]
    } else {
        &all[3..]
    } {
        for pass in PASSES {
            Case::new(*sizes, dtype, pass).check_tiles(false, false);
        }
    }
}

/// A trial for each kind of copy, shape, pass and dtype: each compiles a kernel for every tile.
pub fn tensor_core_trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (name, tma, shapes) in [
        ("tensor_cores", false, &wide()[..]),
        ("tma", true, &in_whole_panels()[..]),
    ] {
        for (at, &sizes) in shapes.iter().enumerate() {
            for (pass, dtype) in PASSES
                .into_iter()
                .flat_map(|pass| FLOATS.map(|dtype| (pass, dtype)))
            {
                if tma && (pass, dtype) != (Pass::WeightGradient, DType::F32) {
                    continue;
                }
                let name = format!(
                    "plans::conv2d::{name}::shape_{at}::{pass:?}::{}",
                    dtype.name()
                );
                let test = move || on_tensor_cores(Case::new(sizes, dtype, pass), tma);
                trials.push(trial(name, Some(dtype), test));
            }
        }
    }
    for (at, sizes) in wide().into_iter().enumerate() {
        trials.extend(PASSES.map(|pass| {
            let name = format!("plans::conv2d::cmma::shape_{at}::{pass:?}");
            trial(name, Some(DType::F16), move || {
                cooperatively(Case::new(sizes, DType::F16, pass))
            })
        }));
    }
    let ([_, padded, stem, _], [.., every_option]) = (wide(), in_whole_panels());
    let mut cases = vec![("tma", every_option, DType::F32, Pass::WeightGradient)];
    for (name, sizes) in [("padded", padded), ("stem", stem)] {
        for dtype in [DType::F32, DType::F16] {
            cases.extend(PASSES.map(|pass| (name, sizes, dtype, pass)));
        }
    }
    for (kind, sizes, dtype, pass) in cases {
        let name = format!(
            "plans::conv2d::wide_indices_on_tensor_cores::{kind}::{pass:?}::{}",
            dtype.name()
        );
        trials.push(trial(name, Some(dtype), move || {
            widen_indices()?;
            on_tensor_cores(Case::new(sizes, dtype, pass), kind == "tma")
        }));
    }
    trials
}

fn on_tensor_cores(case: Case, tma: bool) -> Skippable {
    if !case.limits.tensor_cores {
        return Err("the device has no tensor cores");
    }
    if tma && !case.limits.tma {
        return Err("the device has no tensor memory accelerator");
    }
    case.check_tiles(true, tma);
    Ok(())
}

fn cooperatively(mut case: Case) -> Skippable {
    if !case.limits.cooperative_matrices {
        return Err("the device has no cooperative matrices");
    }
    case.limits.tensor_cores = false;
    case.is_fused = case.pass == Pass::Output;
    case.check_tiles(true, false);
    Ok(())
}

/// Checks the chosen plan and a direct one for every pass, after `change`.
fn check_chosen(sizes: Convolution, change: impl Fn(&mut Case)) {
    for pass in PASSES {
        let mut case = Case::new(sizes, DType::F32, pass);
        change(&mut case);
        let tile = products(&case.problem(), &case.limits, case.limits.tensor_cores)[0];
        case.check([
            plan(&case.problem(), &case.limits, true),
            tile,
            direct([1, 1], [2, 4], [1, 3], 32),
        ]);
    }
}

fn every_kernel_applies_an_epilogue(dtype: DType) {
    let [.., stem, every_option] = wide();
    for sizes in [stem, every_option, narrow(40, 40, 40)[0]] {
        for &pass in &PASSES[..2] {
            let mut case = Case::new(sizes, dtype, pass);
            case.is_fused = true;
            let tile = products(&case.problem(), &case.limits, case.limits.tensor_cores)[0];
            let inputs = if case.problem().is_depthwise() { 4 } else { 1 };
            case.check([tile, direct([4, inputs], [1, 4], [1, 3], 4)]);
        }
    }
}

fn a_folded_grid_gives_every_pass() {
    check_chosen(wide()[3], |case| case.limits.grid_width = 7);
}

fn an_infinity_reaches_only_the_results_that_meet_it() {
    // No padding, whose zeros would make NaN of it. The last column is under the overhang of a run.
    let sizes = Convolution {
        groups: 2,
        ..Convolution::plain([1, 6, 5, 7], 10, 3)
    };
    check_chosen(sizes, |case| {
        let width = case.problem().operands()[0][3];
        case.infinity = Some(3 * width - 1);
    });
}

fn wide_indices_give_the_same_without_tensor_cores() -> Skippable {
    widen_indices()?;
    direct_blocks_give_every_pass(DType::F32);
    depthwise_blocks_give_every_pass(DType::F16);
    tiles_in_registers_give_every_pass(DType::F16);
    Ok(())
}
