//! Binary cross-entropy through burn's own module.

use burn::{
    backend::{Autodiff, NdArray},
    nn::loss::BinaryCrossEntropyLossConfig,
    prelude::*,
    tensor::{DType, activation::log_sigmoid},
};
use burn_jet::Family;

use super::{
    compare::Tolerance,
    harness::{FLOATS, assert_panics, by_kernels, device, without},
    tensors::{floats, ints, random, read, row, upload},
};
use crate::{
    Jet,
    reference::{self, Array, fold},
};

trials! {
    every_configuration_is_one_call,
    autodiff_reaches_the_kernel_and_gives_the_gradient,
    the_loss_is_one_call_when_the_gradient_is_read_first,
    half_precision_is_computed_in_f32 for FLOATS,
    each_log_is_clamped,
    a_probability_out_of_range_gives_nan,
    confident_predictions_keep_their_small_loss,
    near_misses_run_as_written,
    mismatched_inputs_panic,
}

fn name(logits: bool) -> &'static str {
    if logits { "bce_with_logits" } else { "bce" }
}

fn reference(logits: bool) -> fn(f64, f64) -> f64 {
    if logits {
        reference::bce_with_logits
    } else {
        reference::bce
    }
}

fn inputs(shape: &[usize], logits: bool, dtype: DType) -> (Array, Array) {
    let (low, high) = if logits { (-9.0, 9.0) } else { (0.01, 0.99) };
    (
        random(shape, low, high, dtype, 1),
        random(shape, 0.0, 2.0, DType::I32, 2),
    )
}

fn module_loss<B: Backend, const D: usize>(
    config: &BinaryCrossEntropyLossConfig,
    x: &Array,
    t: &Array,
) -> Array {
    let module = config.init::<B>(&Default::default());
    read(module.forward::<D>(upload(x, DType::F32), upload(t, DType::I32)))
}

fn every_configuration_is_one_call() {
    let extras = [
        (None, None),
        (Some(0.1), None),
        (Some(0.2), Some(vec![0.5, 3.0])),
    ];
    for logits in [false, true] {
        for (smoothing, weights) in extras.clone() {
            let config = BinaryCrossEntropyLossConfig::new()
                .with_logits(logits)
                .with_smoothing(smoothing)
                .with_weights(weights);
            let (x, t) = inputs(&[50, 2], logits, DType::F32);
            let actual = by_kernels(&[name(logits)], || module_loss::<Jet, 2>(&config, &x, &t));
            Tolerance::of(DType::F32).check_case(
                &actual,
                &module_loss::<NdArray, 2>(&config, &x, &t),
                &config,
            );
            let (x, t) = inputs(&[77], logits, DType::F32);
            let actual = by_kernels(&[name(logits)], || module_loss::<Jet, 1>(&config, &x, &t));
            Tolerance::of(DType::F32).check_case(
                &actual,
                &module_loss::<NdArray, 1>(&config, &x, &t),
                &config,
            );
        }
    }
}

fn autodiff_reaches_the_kernel_and_gives_the_gradient() {
    for logits in [false, true] {
        let (x, t) = inputs(&[400, 250], logits, DType::F32);
        let module = BinaryCrossEntropyLossConfig::new()
            .with_logits(logits)
            .init::<Autodiff<Jet>>(&device());
        let leaf = upload::<Autodiff<Jet>, 2, Float>(&x, DType::F32).require_grad();
        let loss = || module.forward(leaf.clone(), upload(&t, DType::I32));
        let actual = by_kernels(&[name(logits)], || read(loss()));
        Tolerance::of(DType::F32).check(
            &actual,
            &x.zip(&t, reference(logits)).reduce_all(fold::mean),
        );

        let expected = x.zip(&t, |x, t| match logits {
            true => 1.0 / (1.0 + (-x).exp()) - t,
            false => (x - t) / (x * (1.0 - x)),
        });
        let gradient = read(leaf.grad(&loss().backward()).unwrap()).map(|share| share * 1e5);
        Tolerance::of_sum(DType::F32, 1, 1.0).check(&gradient, &expected);
    }
}

fn the_loss_is_one_call_when_the_gradient_is_read_first() {
    let (x, t) = inputs(&[6, 4], false, DType::F32);
    let leaf = upload::<Autodiff<Jet>, 2, Float>(&x, DType::F32).require_grad();
    let module = BinaryCrossEntropyLossConfig::new().init(&device());
    let actual = by_kernels(&["bce"], || {
        let loss = module.forward(
            leaf.clone().reshape([24]),
            upload::<_, 2, Int>(&t, DType::I32).reshape([24]),
        );
        read(leaf.grad(&loss.backward()).unwrap());
        read(loss)
    });
    Tolerance::of(DType::F32).check(&actual, &x.zip(&t, reference::bce).reduce_all(fold::mean));
}

/// burn's module makes its targets in the process's one default dtype, so this is its formula.
fn formula(x: Tensor<Jet, 2>, t: Tensor<Jet, 2>, logits: bool) -> Tensor<Jet, 2> {
    match logits {
        true => (t.neg() + 1.0) * x.clone() - log_sigmoid(x),
        false => {
            (t.clone() - 1) * x.clone().neg().log1p().clamp_min(-100.0)
                - t * x.log().clamp_min(-100.0)
        }
    }
}

fn half_precision_is_computed_in_f32(dtype: DType) {
    for logits in [false, true] {
        let (x, t) = inputs(&[300, 333], logits, dtype);
        let targets = || ints::<2>(&t, DType::I32).cast(burn::tensor::FloatDType::from(dtype));
        let actual = by_kernels(&[name(logits)], || {
            read(formula(floats(&x, dtype), targets(), logits).mean())
        });
        Tolerance::of(dtype).check(
            &actual,
            &x.zip(&t, reference(logits)).reduce_all(fold::mean),
        );
    }
}

fn loss_of(x: &[f64], t: &[f64], logits: bool) -> Array {
    let [x, t] = [x, t].map(|values| Array::new(&[values.len()], values.iter().copied()));
    module_loss::<Jet, 1>(
        &BinaryCrossEntropyLossConfig::new().with_logits(logits),
        &x,
        &t,
    )
}

fn each_log_is_clamped() {
    assert_eq!(
        loss_of(&[1.0, 0.0, 1.0, 0.0], &[1.0, 0.0, 0.0, 1.0], false).values,
        [50.0]
    );
    let logits = loss_of(&[100.0, -100.0, 0.0, 0.0], &[0.0, 1.0, 0.0, 1.0], true);
    Tolerance::of(DType::F32).check(&logits, &Array::new(&[1], [50.0 + 0.5 * 2f64.ln()]));
}

fn a_probability_out_of_range_gives_nan() {
    for (p, t) in [(1.5, 1.0), (-0.5, 0.0), (f64::NAN, 1.0)] {
        assert!(
            loss_of(&[0.5, p], &[1.0, t], false).values[0].is_nan(),
            "{p} for {t}"
        );
    }
}

fn confident_predictions_keep_their_small_loss() {
    let check = |actual: Array, expected: f64| {
        Tolerance::of(DType::F32).check(&actual, &Array::new(&[1], [expected]))
    };
    check(loss_of(&[1e-9; 2], &[0.0; 2], false), 1e-9);
    check(loss_of(&[20.0; 2], &[1.0; 2], true), (-20f64).exp());
}

fn resemblances<B: Backend>() -> Vec<Array> {
    let [p, q, t, u] = [3, 4, 5, 6].map(|seed| {
        upload::<B, 1, Float>(&random(&[40], 0.01, 0.99, DType::F32, seed), DType::F32)
    });
    let (p, q, t, u) = (|| p.clone(), || q.clone(), || t.clone(), || u.clone());
    let log_q = |p: Tensor<B, 1>, floor: f64| p.neg().log1p().clamp_min(floor);
    let log_p = |p: Tensor<B, 1>, floor: f64| p.log().clamp_min(floor);
    vec![
        read(((t() - 1) * log_q(p(), -1.0) - t() * log_p(p(), -100.0)).mean()),
        read(((t() - 1) * log_q(p(), -100.0) - t() * log_p(p(), -1.0)).mean()),
        read(((t() - 2) * log_q(p(), -100.0) - t() * log_p(p(), -100.0)).mean()),
        read(((t() - 1) * log_q(q(), -100.0) - t() * log_p(p(), -100.0)).mean()),
        read(((u() - 1) * log_q(p(), -100.0) - t() * log_p(p(), -100.0)).mean()),
        read((t() * log_p(p(), -100.0) - (t() - 1) * log_q(p(), -100.0)).mean()),
        read(((t().neg() + 1) * q() - log_sigmoid(p())).mean()),
        read(((t() * -2 + 1) * p() - log_sigmoid(p())).mean()),
    ]
}

fn near_misses_run_as_written() {
    let ours = without(Family::Loss, resemblances::<Jet>);
    for (case, (actual, expected)) in ours.iter().zip(resemblances::<NdArray>()).enumerate() {
        Tolerance::of(DType::F32).check_case(actual, &expected, case);
    }
}

fn mismatched_inputs_panic() {
    let module = BinaryCrossEntropyLossConfig::new().init::<Jet>(&device());
    let targets = || ints::<1>(&Array::new(&[2], [0.0, 1.0]), DType::I32);
    assert_panics(&["[2]", "[3]"], || {
        module.forward(row(&[0.5; 3], DType::F32), targets())
    });
    assert_panics(&["f32 and f16"], || {
        module.forward(row(&[0.5; 2], DType::F16), targets())
    });
}
