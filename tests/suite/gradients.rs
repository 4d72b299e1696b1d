//! The backward steps of `burn_jet::Autodiff`, against finite differences of the f64 loops.

use burn::{
    backend::autodiff::checkpoint::strategy::BalancedCheckpointing,
    nn::loss::{BinaryCrossEntropyLossConfig, CrossEntropyLossConfig},
    prelude::*,
    tensor::{
        DType, TensorPrimitive,
        activation::{log_softmax, softmax, softmin},
        backend::AutodiffBackend,
    },
};
use burn_jet::{
    Config, Family,
    ops::{self, BceOptions, JetBackend, Sum},
};

use super::{
    attention::mask,
    compare::Tolerance,
    cross_entropy::{configurations, mean_loss, options},
    harness::{FLOATS, by_kernels, device, traced},
    ops_bce::Choice,
    tensors::{random, read, upload},
};
use crate::{
    Jet,
    reference::{self, Array, fold},
};

trials! {
    softmax_on_any_axis_is_one_step for FLOATS,
    attentions_lead_in_is_part_of_the_step,
    a_learned_bias_in_the_lead_in_gets_its_gradient,
    cross_entropy_is_one_step_in_every_configuration,
    the_fused_cross_entropy_is_one_step_under_either_autodiff,
    burns_bce_is_one_step_in_every_configuration,
    the_fused_bce_is_one_step_under_either_autodiff,
    targets_that_need_a_gradient_get_one,
    bce_has_a_finite_gradient_at_the_extremes,
    layer_norm_has_all_three_gradients for FLOATS,
    an_extreme_sends_its_gradient_to_the_lowest_index,
    a_product_is_right_with_zeros_and_negatives,
    any_and_all_reach_the_kernels,
    the_gradient_of_a_mean_is_applied_on_load,
    a_disabled_family_gives_the_same_gradients,
}

pub type Fused = burn_jet::Autodiff<Jet>;
pub type Balanced = burn_jet::Autodiff<Jet, BalancedCheckpointing>;
type Split = burn::backend::Autodiff<Jet>;

const F32: DType = DType::F32;

pub fn leaf<B: AutodiffBackend, const D: usize>(array: &Array, dtype: DType) -> Tensor<B, D> {
    upload::<B, D, Float>(array, dtype).require_grad()
}

/// The gradient of `loss` at `x`.
pub fn gradient<B: AutodiffBackend, const D: usize, const R: usize>(
    x: &Array,
    dtype: DType,
    loss: impl FnOnce(Tensor<B, D>) -> Tensor<B, R>,
) -> Array {
    let x = leaf::<B, D>(x, dtype);
    read(
        x.grad(&loss(x.clone()).backward())
            .expect("the loss depends on the leaf"),
    )
}

/// The backend's operation, which burn's module calls.
pub fn layer_norm<B: Backend, const D: usize>(
    x: Tensor<B, D>,
    gain: Tensor<B, 1>,
    shift: Option<Tensor<B, 1>>,
    epsilon: f64,
) -> Tensor<B, D> {
    let (x, gain) = (x.into_primitive().tensor(), gain.into_primitive().tensor());
    let shift = shift.map(|shift| shift.into_primitive().tensor());
    Tensor::from_primitive(TensorPrimitive::Float(B::layer_norm(
        x, gain, shift, epsilon,
    )))
}

fn dot(a: &Array, b: &Array) -> f64 {
    fold::sum(&a.zip(b, |a, b| a * b).values)
}

/// For a gradient of about 1 whose inputs were rounded to `dtype`.
fn tolerance(dtype: DType) -> Tolerance {
    Tolerance::of_rounded_sum(dtype, dtype, 4, 1.0)
}

/// The result of `action`, whose calls but for sums and means must be these, by our kernels.
#[track_caller]
fn with_steps<T>(operators: &[&str], action: impl FnOnce() -> T) -> T {
    let (result, calls) = traced(action);
    let ours = calls
        .iter()
        .map(|call| call.split_once(": jet").map_or(&call[..], |(name, _)| name));
    let steps = Vec::from_iter(ours.filter(|name| !["sum", "mean"].contains(name)));
    assert_eq!(steps, operators, "the calls were {calls:?}");
    result
}

fn softmax_on_any_axis_is_one_step(dtype: DType) {
    type Case = (
        &'static str,
        fn(Tensor<Fused, 3>, usize) -> Tensor<Fused, 3>,
        fn(&Array, usize) -> Array,
    );
    let cases: [Case; 3] = [
        ("softmax", softmax, Array::softmax),
        ("log_softmax", log_softmax, Array::log_softmax),
        ("softmax", softmin, |x, axis| x.map(|x| -x).softmax(axis)),
    ];
    let (x, w) = (
        random(&[3, 4, 9], -2.0, 2.0, dtype, 1),
        random(&[3, 4, 9], -1.0, 1.0, dtype, 2),
    );
    for (name, function, reference) in cases {
        for axis in 0..3 {
            let loss = |x| (function(x, axis) * upload(&w, dtype)).sum();
            let actual = with_steps(&[name, &format!("{name}_backward")], || {
                gradient(&x, dtype, loss)
            });
            tolerance(dtype).check_case(
                &actual,
                &x.slopes(|x| dot(&reference(x, axis), &w)),
                (name, axis),
            );
        }
    }
}

fn attentions_lead_in_is_part_of_the_step() {
    let shape = [2, 2, 3, 7];
    let [x, w, bias] = [3, 4, 5].map(|seed| random(&shape, -4.0, 4.0, F32, seed));
    let kept = random(&shape, 0.0, 2.0, DType::I32, 6);
    let ((padding, padded), (future, hidden)) = (mask([2, 1, 1, 7], 7), mask([1, 1, 3, 7], 8));
    let (actual, calls) = traced(|| {
        gradient::<Fused, 4, 1>(&x, F32, |x| {
            let x = upload::<Fused, 4, Float>(&kept, F32) * (x / 4) * 2 + upload(&bias, F32);
            let x = x.mask_fill(padding, -1e4).mask_fill(future, -1e4);
            (softmax(x, 3) * upload(&w, F32)).sum()
        })
    });
    let softmaxes = Vec::from_iter(calls.iter().filter(|call| call.starts_with("softmax")));
    let expected = [
        "softmax: jet: rows in registers, 6 operations on load",
        "softmax_backward: jet: rows in registers, 2 operations on load, 5 on store",
    ];
    assert_eq!(softmaxes, expected);
    let expected = x.slopes(|x| {
        let x = x
            .zip(&kept, |x, kept| x * kept / 2.0)
            .zip(&bias, |x, bias| x + bias);
        let masked = |x: f64, mask: f64| if mask == 1.0 { -1e4 } else { x };
        dot(&x.zip(&padded, masked).zip(&hidden, masked).softmax(3), &w)
    });
    tolerance(F32).check(&actual, &expected);
}

fn a_learned_bias_in_the_lead_in_gets_its_gradient() {
    let (x, w) = (
        random(&[4, 6], -2.0, 2.0, F32, 9),
        random(&[4, 6], -1.0, 1.0, F32, 10),
    );
    let bias = random(&[1, 6], -1.0, 1.0, F32, 11);
    let leaves = [&x, &bias].map(|array| leaf::<Fused, 2>(array, F32));
    let scores = (leaves[0].clone() / 2 + leaves[1].clone()) * 3;
    let gradients = (softmax(scores, 1) * upload(&w, F32)).sum().backward();
    let loss = |x: &Array, bias: &Array| {
        dot(
            &x.zip(bias, |x, bias| (x / 2.0 + bias) * 3.0).softmax(1),
            &w,
        )
    };
    let expected = [
        x.slopes(|x| loss(x, &bias)),
        bias.slopes(|bias| loss(&x, bias)),
    ];
    for (leaf, expected) in leaves.iter().zip(expected) {
        tolerance(F32).check(&read(leaf.grad(&gradients).unwrap()), &expected);
    }
}

const CROSS_ENTROPY: [&str; 2] = ["cross_entropy", "cross_entropy_backward"];

fn classified() -> (Array, Array) {
    (
        random(&[12, 7], -4.0, 4.0, F32, 12),
        random(&[12], 0.0, 7.0, DType::I32, 13),
    )
}

fn cross_entropy_is_one_step_in_every_configuration() {
    fn of<B: AutodiffBackend>(config: &CrossEntropyLossConfig, x: &Array, t: &Array) -> Array {
        gradient::<B, 2, 1>(x, F32, |x| {
            config
                .init(&Default::default())
                .forward(x * 1, upload(t, DType::I32))
        })
    }
    let (x, t) = classified();
    for config in configurations(None) {
        let expected = x.slopes(|x| mean_loss(&config, x, &t));
        for of in [of::<Fused>, of::<Balanced>] {
            let actual = with_steps(&CROSS_ENTROPY, || of(&config, &x, &t));
            tolerance(F32).check_case(&actual, &expected, &config);
        }
    }
    for config in configurations(Some(0.2)) {
        let actual = with_steps(&["log_softmax", "log_softmax_backward"], || {
            of::<Fused>(&config, &x, &t)
        });
        tolerance(F32).check_case(&actual, &x.slopes(|x| mean_loss(&config, x, &t)), &config);
    }
}

fn the_fused_cross_entropy_is_one_step_under_either_autodiff() {
    fn of<B: AutodiffBackend + JetBackend>(
        config: &CrossEntropyLossConfig,
        x: &Array,
        t: &Array,
    ) -> Array {
        gradient::<B, 2, 1>(x, F32, |x| {
            ops::cross_entropy(x, upload(t, DType::I32), options(config))
        })
    }
    let (x, mut t) = classified();
    t.values[5] = 1e9;
    for config in [configurations(None), configurations(Some(0.2))].concat() {
        let config = config.with_pad_tokens(Some(vec![1, 1_000_000_000]));
        let expected = x.slopes(|x| mean_loss(&config, x, &t));
        for of in [of::<Fused>, of::<Split>] {
            let actual = with_steps(&CROSS_ENTROPY, || of(&config, &x, &t));
            tolerance(F32).check_case(&actual, &expected, &config);
        }
    }
}

fn module_gradient<B: AutodiffBackend, const D: usize>(
    config: &BinaryCrossEntropyLossConfig,
    x: &Array,
    t: &Array,
) -> Array {
    gradient::<B, D, 1>(x, F32, |x| {
        config
            .init(&Default::default())
            .forward(x, upload(t, DType::I32))
    })
}

fn burns_bce_is_one_step_in_every_configuration() {
    let extras = [(None, None), (Some(0.2), Some(vec![0.5, 3.0]))];
    for (name, logits) in [("bce", false), ("bce_with_logits", true)] {
        for (smoothing, weights) in extras.clone() {
            let config = BinaryCrossEntropyLossConfig::new()
                .with_logits(logits)
                .with_smoothing(smoothing)
                .with_weights(weights);
            let element = if logits {
                reference::bce_with_logits
            } else {
                reference::bce
            };
            for shape in [&[10, 2][..], &[21]] {
                let (x, t) = (
                    random(shape, 0.05, 0.95, F32, 14),
                    random(shape, 0.0, 2.0, DType::I32, 15),
                );
                let smoothing = smoothing.map_or(0.0, f64::from);
                let smoothed = t.map(|t| t * (1.0 - smoothing) + smoothing / 2.0);
                let class = |at: &[usize]| at.get(1).map_or(t.at(at) as usize, |&class| class);
                let weight = |at: &[usize]| {
                    config
                        .weights
                        .as_ref()
                        .map_or(1.0, |weights| weights[class(at)])
                };
                let shares =
                    Array::from_fn(shape, |at| f64::from(weight(at)) / t.values.len() as f64);
                let actual =
                    with_steps(&[name, &format!("{name}_backward")], || match shape.len() {
                        1 => module_gradient::<Balanced, 1>(&config, &x, &t),
                        _ => module_gradient::<Fused, 2>(&config, &x, &t),
                    });
                let expected = x.slopes(|x| dot(&x.zip(&smoothed, element), &shares));
                tolerance(F32).check_case(&actual, &expected, &config);
            }
        }
    }
}

fn the_fused_bce_is_one_step_under_either_autodiff() {
    fn of<B: AutodiffBackend + JetBackend>(choice: &Choice, x: &Array, t: &Array) -> Array {
        gradient::<B, 2, 1>(x, F32, |x| {
            ops::bce(x, upload(t, F32), choice.options(F32).reduction(Sum))
        })
    }
    for choice in Choice::all() {
        let (x, t) = choice.inputs(12, F32);
        let expected = x.slopes(|x| fold::sum(&choice.elements(x, &t).values));
        for of in [of::<Fused>, of::<Split>] {
            let steps = [choice.name(), &format!("{}_backward", choice.name())];
            tolerance(F32).check_case(
                &with_steps(&steps, || of(&choice, &x, &t)),
                &expected,
                &choice,
            );
        }
    }
}

fn targets_that_need_a_gradient_get_one() {
    let (p, t) = (
        random(&[9], 0.1, 0.9, F32, 16),
        random(&[9], 0.0, 1.0, F32, 17),
    );
    let expected = t.slopes(|t| fold::mean(&p.zip(t, reference::bce).values));
    let p = || upload::<Fused, 1, Float>(&p, F32);
    let (actual, calls) = traced(|| gradient(&t, F32, |t| ops::bce(p(), t, BceOptions::default())));
    assert!(
        calls
            .iter()
            .any(|call| call.starts_with("bce: burn: no kernel for the gradient")),
        "{calls:?}"
    );
    tolerance(F32).check(&actual, &expected);
    let written = gradient::<Fused, 1, 1>(&t, F32, |t| {
        let p = p();
        ((t.clone() - 1) * p.clone().neg().log1p().clamp_min(-100.0)
            - t * p.log().clamp_min(-100.0))
        .mean()
    });
    tolerance(F32).check(&written, &expected);
}

fn bce_has_a_finite_gradient_at_the_extremes() {
    let row = |values: [f64; 4]| Array::new(&[4], values);
    let config = BinaryCrossEntropyLossConfig::new();
    let actual = module_gradient::<Fused, 1>(
        &config,
        &row([1.0, 0.0, 1.0, 0.0]),
        &row([1.0, 0.0, 0.0, 1.0]),
    );
    Tolerance::of(F32).check(&actual, &row([0.0, 0.0, 0.25e12, -0.25e12]));
    let config = config.with_logits(true);
    let actual = module_gradient::<Fused, 1>(
        &config,
        &row([100.0, -100.0, 0.0, 0.0]),
        &row([0.0, 1.0, 0.0, 1.0]),
    );
    Tolerance::of(F32).check(&actual, &row([0.25, -0.25, 0.125, -0.125]));
}

fn layer_norm_has_all_three_gradients(dtype: DType) {
    let (x, w) = (
        random(&[2, 3, 21], 1.0, 5.0, dtype, 18),
        random(&[2, 3, 21], -1.0, 1.0, dtype, 19),
    );
    let [gain, shift] = [20, 21].map(|seed| random(&[21], 0.5, 1.5, dtype, seed));
    let output = |x: &Array, gain: &Array, shift: &Array| {
        let [gain, shift] = [gain, shift].map(|row| Array::new(&[1, 1, 21], row.values.clone()));
        x.normalised(2, 1e-3)
            .zip(&gain, |x, gain| x * gain)
            .zip(&shift, |x, shift| x + shift)
    };
    let inferred = by_kernels(&["layer_norm"], || {
        read(layer_norm::<Jet, 3>(
            upload(&x, dtype),
            upload(&gain, dtype),
            Some(upload(&shift, dtype)),
            1e-3,
        ))
    });
    Tolerance::of_sum(dtype, 21, 1.0).check(&inferred, &output(&x, &gain, &shift));

    let input = leaf::<Balanced, 3>(&x, dtype);
    let parameters = [&gain, &shift].map(|row| leaf::<Balanced, 1>(row, dtype));
    let gradients = with_steps(&["layer_norm", "layer_norm_backward"], || {
        let y = layer_norm(
            input.clone() * 1,
            parameters[0].clone(),
            Some(parameters[1].clone()),
            1e-3,
        );
        (y * upload(&w, dtype)).sum().backward()
    });
    let expected = x.slopes(|x| dot(&output(x, &gain, &shift), &w));
    tolerance(dtype).check(&read(input.grad(&gradients).unwrap()), &expected);
    let expected = [
        gain.slopes(|gain| dot(&output(&x, gain, &shift), &w)),
        shift.slopes(|shift| dot(&output(&x, &gain, shift), &w)),
    ];
    for (parameter, expected) in parameters.iter().zip(&expected) {
        tolerance(dtype).check(&read(parameter.grad(&gradients).unwrap()), expected);
    }
    let of_gain_alone = gradient::<Fused, 1, 1>(&gain, dtype, |gain| {
        (layer_norm::<Fused, 3>(upload(&x, dtype), gain, None, 1e-3) * upload(&w, dtype)).sum()
    });
    tolerance(dtype).check(&of_gain_alone, &expected[0]);
}

fn an_extreme_sends_its_gradient_to_the_lowest_index() {
    type Case = (fn(Tensor<Fused, 2>) -> Tensor<Fused, 1>, [f64; 6]);
    let cases: [Case; 6] = [
        (|x| x.max_dim(1).sum() * 2, [0.0, 2.0, 0.0, 2.0, 0.0, 0.0]),
        (
            |x| x.min_dim(0).square().sum(),
            [2.0, 0.0, 0.0, 0.0, -14.0, 4.0],
        ),
        (
            |x| x.transpose().max_dim_with_indices(0).0.mean(),
            [0.0, 0.5, 0.0, 0.5, 0.0, 0.0],
        ),
        (|x| x.max(), [0.0, 1.0, 0.0, 0.0, 0.0, 0.0]),
        (|x| x.min(), [0.0, 0.0, 0.0, 0.0, 1.0, 0.0]),
        (|x| x.max_abs(), [0.0, 0.0, 0.0, 0.0, -1.0, 0.0]),
    ];
    let x = Array::new(&[2, 3], [1.0, 5.0, 5.0, 2.0, -7.0, 2.0]);
    for (case, (loss, expected)) in cases.into_iter().enumerate() {
        let (actual, calls) = traced(|| gradient(&x, F32, loss));
        assert!(
            calls
                .iter()
                .any(|call| call.starts_with("extreme_backward: jet")),
            "{calls:?}"
        );
        assert_eq!(actual.values, expected, "case {case}");
    }
}

fn a_product_is_right_with_zeros_and_negatives() {
    let x = leaf::<Fused, 1>(&Array::new(&[2], [-2.0, 3.0]), F32);
    let product = x.clone().prod();
    assert_eq!(
        read(x.grad(&product.backward()).unwrap()).values,
        [3.0, -2.0]
    );
    assert_eq!(read(product).values, [-6.0]);

    let x = Array::new(&[3, 3], [-2.0, 3.0, 0.5, 4.0, 0.0, -1.0, 0.0, 2.0, 0.0]);
    for axis in [0, 1] {
        let actual = gradient::<Fused, 2, 1>(&x, F32, |x| (x.prod_dim(axis) + 1).square().sum());
        let loss = |x: &Array| {
            fold::sum(
                &x.reduce(&[axis], fold::prod)
                    .map(|p| (p + 1.0).powi(2))
                    .values,
            )
        };
        tolerance(F32).check_case(&actual, &x.slopes(loss), axis);
    }
    let x = Array::new(&[2, 2], [-2.0, 0.0, 4.0, 0.5]);
    assert_eq!(
        gradient::<Fused, 2, 1>(&x, F32, Tensor::prod).values,
        [0.0, -4.0, 0.0, 0.0]
    );
}

fn any_and_all_reach_the_kernels() {
    let x = leaf::<Fused, 2>(&Array::new(&[2, 2], [0.0, 3.0, 0.0, 0.0]), F32);
    let results = by_kernels(&["all", "all", "any", "any"], || {
        let (any, all) = (read(x.clone().any_dim(1)), read(x.clone().int().all()));
        [
            any,
            all,
            read(x.clone().greater_elem(1).any()),
            read(x.clone().equal_elem(0).all_dim(0)),
        ]
    });
    assert_eq!(
        results.map(|result| result.values),
        [vec![1.0, 0.0], vec![0.0], vec![1.0], vec![1.0, 0.0]]
    );
}

fn the_gradient_of_a_mean_is_applied_on_load() {
    let (x, scale) = (
        random(&[4, 3, 5], -1.0, 1.0, F32, 22),
        Array::new(&[1, 3, 1], [1.0; 3]),
    );
    let (actual, calls) =
        traced(|| gradient::<Fused, 3, 1>(&scale, F32, |scale| (scale * upload(&x, F32)).mean()));
    let sums = Vec::from_iter(calls.iter().filter(|call| call.starts_with("sum")));
    assert_eq!(sums, ["sum: jet: rows, 2 operations on load"]);
    tolerance(F32).check(&actual, &x.reduce(&[0, 2], fold::sum).map(|sum| sum / 60.0));

    // burn's operators get its values when they need them.
    let through_burn = gradient::<Fused, 3, 1>(&x, F32, |x| {
        let product = x.clone().matmul(Tensor::ones([4, 5, 2], &device()));
        product.sum_dim(1).mean() + x.reshape([60]).sum()
    });
    tolerance(F32).check(&through_burn, &x.map(|_| 1.25));
}

fn a_disabled_family_gives_the_same_gradients() {
    let (x, t) = classified();
    let labels = random(&x.shape, 0.0, 2.0, DType::I32, 23);
    let all = || {
        gradient::<Fused, 2, 1>(&x, F32, |x| {
            let x = layer_norm(x, Tensor::ones([7], &device()), None, 1e-5);
            let binary = BinaryCrossEntropyLossConfig::new().init(&device());
            CrossEntropyLossConfig::new()
                .init(&device())
                .forward(x.clone(), upload(&t, DType::I32))
                + binary.forward(softmax(x.clone(), 1), upload(&labels, DType::I32))
                + x.max_dim(1).mean()
        })
    };
    let expected = all();
    for family in [Family::Reduce, Family::Softmax, Family::Loss] {
        Config::default().disable(family).install();
        let actual = super::harness::without(family, all);
        tolerance(F32).check_case(&actual, &expected, family);
    }
}
