//! Binary cross-entropy, through burn's own module and through `ops::bce`.

use burn::{
    nn::loss::BinaryCrossEntropyLossConfig,
    prelude::*,
    tensor::{DType, activation::sigmoid, backend::AutodiffBackend},
};
use burn_jet::ops::{self, BceOptions, JetBackend, Sum};

use super::{Balanced, F32, Fused, Split, dot, gradient, tolerance, with_steps};
use crate::{
    reference::{self, Array, fold},
    suite::{
        compare::Tolerance,
        harness::{device, traced},
        ops_bce::Choice,
        tensors::{random, upload},
    },
};

trials! {
    burns_bce_is_one_step_in_every_configuration,
    the_fused_bce_is_one_step_under_either_autodiff,
    targets_that_need_a_gradient_get_one,
    bce_has_a_finite_gradient_at_the_extremes,
    bce_brings_a_saturated_sigmoid_back,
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

fn bce_brings_a_saturated_sigmoid_back() {
    let (logits, ones) = (Array::new(&[2], [-40.0, -70.0]), Array::new(&[2], [1.0; 2]));
    let actual = gradient::<Fused, 1, 1>(&logits, F32, |x| {
        let loss = BinaryCrossEntropyLossConfig::new().init(&device());
        loss.forward(sigmoid(x), upload(&ones, DType::I32))
    });
    tolerance(F32).check(&actual, &ones.map(|_| -0.5));
}
