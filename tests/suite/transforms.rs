//! Elementwise operations that a reduction applies as it loads, and as it stores.

use burn::{
    backend::NdArray,
    nn::{
        GroupNormConfig, LayerNormConfig, RmsNormConfig,
        loss::{MseLoss, Reduction},
    },
    prelude::*,
    tensor::{DType, activation},
};

use super::{
    compare::{Tolerance, stored},
    harness::{FLOATS, plan, traced},
    tensors::{floats, random, read, row, upload, values},
};
use crate::{
    Jet,
    reference::{Array, fold},
};

trials! {
    each_operation_is_applied_on_load,
    two_tensors_are_combined_on_load for FLOATS,
    ones_are_not_read for FLOATS,
    each_step_rounds_as_written for [DType::F16],
    functions_of_a_result_are_applied_on_store for FLOATS,
    a_division_by_a_scalar_is_exact_at_the_ends_of_the_range,
    a_result_that_is_held_is_stored_as_it_is,
    a_maximum_is_one_of_the_elements for FLOATS,
    a_chain_too_large_for_one_kernel_is_still_right,
    variance_and_norms_match_ndarray,
}

/// The result of `action`, which must be one kernel with a transform.
#[track_caller]
fn on_load(action: impl FnOnce() -> Array) -> Array {
    let (result, calls) = traced(action);
    assert!(
        calls.len() == 1 && calls[0].ends_with(" on load"),
        "{calls:?}"
    );
    result
}

fn each_operation_is_applied_on_load() {
    type Case = (fn(Tensor<Jet, 2>) -> Tensor<Jet, 2>, fn(f64) -> f64);
    let cases: [Case; 24] = [
        (|x| x.tan(), f64::tan),
        (|x| x.clone().cosh() + x.sinh(), f64::exp),
        (
            |x| (x.clone() + 2).acosh() + x.asinh(),
            |x| (x + 2.0).acosh() + x.asinh(),
        ),
        (|x| x.atanh(), f64::atanh),
        (
            |x| x.clone().floor() * 2 + x.ceil(),
            |x| x.floor() * 2.0 + x.ceil(),
        ),
        (
            |x| (x.clone() * 2).trunc() + x.round(),
            |x| (x * 2.0).trunc() + x.round(),
        ),
        (|x| x.clamp(-0.25, 0.5), |x| x.clamp(-0.25, 0.5)),
        (|x| x.clone().sin() + x.cos(), |x| x.sin() + x.cos()),
        (|x| x.abs().powf_scalar(1.5), |x| x.abs().powf(1.5)),
        (|x| x.powi_scalar(3), |x| x.powi(3)),
        (|x| x.abs(), f64::abs),
        (|x| x.square(), |x| x * x),
        (|x| (x * 3 + 1) / 2 - 4, |x| (x * 3.0 + 1.0) / 2.0 - 4.0),
        (|x| x.exp(), f64::exp),
        (|x| (x + 2).log(), |x| (x + 2.0).ln()),
        (|x| x.log1p(), f64::ln_1p),
        (|x| (x / 1e6).log1p() * 1e6, |x| (x / 1e6).ln_1p() * 1e6),
        (|x| (x + 2).sqrt().recip(), |x| (x + 2.0).sqrt().recip()),
        (|x| x.tanh(), f64::tanh),
        (activation::relu, |x| x.max(0.0)),
        (activation::sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        (activation::log_sigmoid, |x| -(-x).exp().ln_1p()),
        (
            |x| x.greater_equal_elem(0.5).bool_not().float(),
            |x| f64::from(x < 0.5),
        ),
        (
            |x| x.clone().mask_where(x.clone().greater_elem(0), x * 2),
            |x| x.max(2.0 * x),
        ),
    ];
    let input = random(&[6, 37], -0.9, 0.9, DType::F32, 1);
    let x = floats::<2>(&input, DType::F32);
    for (case, (transform, reference)) in cases.into_iter().enumerate() {
        let actual = on_load(|| read(transform(x.clone()).sum_dim(1)));
        let expected = input.map(reference).reduce(&[1], fold::sum);
        Tolerance::of_sum(DType::F32, 37, 4.0).check_case(&actual, &expected, case);
    }
    // Vulkan's inverse functions are coarse, so burn's own are the measure.
    for inverse in [Tensor::<Jet, 2>::acos, Tensor::asin, Tensor::atan] {
        let actual = on_load(|| read(inverse(x.clone()).sum_dim(1)));
        let expected = read(inverse(x.clone())).reduce(&[1], fold::sum);
        Tolerance::of_sum(DType::F32, 37, 4.0).check(&actual, &expected);
    }
    let erf = on_load(|| read(row(&[0.5, -2.0], DType::F32).erf().sum()));
    Tolerance::of(DType::F32).check(&erf, &Array::new(&[1], [0.520_499_878 - 0.995_322_265]));
    let any = on_load(|| read(x.greater_elem(0.85).any_dim(1)));
    assert_eq!(
        any,
        input.map(|x| f64::from(x > 0.85)).reduce(&[1], fold::any)
    );
}

fn two_tensors_are_combined_on_load(dtype: DType) {
    let a = random(&[12, 40], -1.0, 1.0, dtype, 2);
    for shape in [[12, 40], [1, 40], [12, 1], [1, 1]] {
        let b = random(&shape, -1.0, 1.0, dtype, 3);
        let products = a.zip(&b, |a, b| stored(a * b, dtype));
        let direct = || floats::<2>(&b, dtype);
        let transposed = || floats::<2>(&b.permute(&[1, 0]), dtype).transpose();
        for (b, axis) in [(direct(), 0), (direct(), 1), (transposed(), 1)] {
            let actual = on_load(|| read((b * floats::<2>(&a, dtype)).sum_dim(axis)));
            Tolerance::of_sum(dtype, 40, 1.0).check_case(
                &actual,
                &products.reduce(&[axis], fold::sum),
                shape,
            );
        }
    }
    let b = random(&[12, 40], -1.0, 1.0, dtype, 4);
    let mse = on_load(|| {
        read(MseLoss::new().forward(floats::<2>(&a, dtype), floats(&b, dtype), Reduction::Mean))
    });
    let squares = a.zip(&b, |a, b| stored(stored(a - b, dtype).powi(2), dtype));
    Tolerance::of(dtype).check(&mse, &squares.reduce_all(fold::mean));
}

fn ones_are_not_read(dtype: DType) {
    let ones = || Tensor::<Jet, 2>::ones([3, 40], (&Default::default(), dtype));
    let column = floats::<2>(&Array::new(&[3, 1], [0.5, -1.0, 2.0]), dtype);
    let (sums, calls) = traced(|| values((ones() * column.clone()).sum_dim(1)));
    assert_eq!(sums, [20.0, -40.0, 80.0]);
    assert!(calls[0].ends_with("2 operations on load"), "{calls:?}");
    let even = read(activation::softmax(ones() * column, 1));
    Tolerance::of(dtype).check(&even, &Array::new(&[3, 40], [0.025; 120]));
    // With no tensor beside them, they are written.
    assert_eq!(values((ones() * 2).sum()), [240.0]);
    assert_eq!(values(ones().max_dim(1)), [1.0; 3]);
    assert_eq!(values(ones()), [1.0; 120]);
}

fn each_step_rounds_as_written(dtype: DType) {
    let x = || row(&[0.25, 0.375], dtype);
    assert_eq!(on_load(|| read((x() + 1024 - 1024).sum())).values, [0.0]);
    assert_eq!(on_load(|| read((x() + 1024).argmax(0))).values, [0.0]);
    let wide = row(&[2049.0, 1e5], DType::F32);
    assert_eq!(
        on_load(|| read(wide.cast(dtype).cast(DType::F32).min())).values,
        [2048.0]
    );
    assert_eq!(
        on_load(|| read(row(&[6e4, 6e4], dtype).cast(DType::F32).sum())).values,
        [12e4]
    );
}

fn functions_of_a_result_are_applied_on_store(dtype: DType) {
    // The second is split, and must apply them once only.
    for shape in [[6, 10], [2, 70_000]] {
        let input = random(&shape, 0.0, 1.0, dtype, 6);
        let x = floats::<2>(&input, dtype);
        let (actual, calls) = traced(|| read(((x.mean_dim(1) + 2).sqrt() * 3).clamp(0, 9)));
        assert!(
            calls.len() == 1 && calls[0].ends_with("transform on store"),
            "{calls:?}"
        );
        let means = input.reduce(&[1], fold::mean);
        let expected =
            means.map(|mean| stored(stored(stored(mean, dtype) + 2.0, dtype).sqrt(), dtype) * 3.0);
        Tolerance::of(dtype).check(&actual, &expected);
    }
    let lost = if dtype == DType::F32 { 0.25 } else { 0.0 };
    assert_eq!(values(row(&[1024.0, 0.25], dtype).sum() - 1024), [lost]);
}

/// A power of two becomes a product with its reciprocal.
fn a_division_by_a_scalar_is_exact_at_the_ends_of_the_range() {
    for (value, divisor) in [
        (3.0, 8.0),
        (3.0, -0.25),
        (-6.0, 2f64.powi(-125)),
        (3e38, 2f64.powi(126)),
    ] {
        let x = Array::new(&[2], [value, 0.0]);
        let quotient = on_load(|| read((floats::<1>(&x, DType::F32) / divisor).sum()));
        assert_eq!(quotient.values, [f64::from(value as f32) / divisor]);
    }
}

fn a_result_that_is_held_is_stored_as_it_is() {
    let (results, calls) = traced(|| {
        let sum = row(&[1.0, 3.0], DType::F32).sum();
        let half = sum.clone() / 2;
        [values(half.clone() + 1), values(half), values(sum)]
    });
    assert_eq!(
        (results, calls),
        (
            [3.0, 2.0, 4.0].map(|x| vec![x]),
            vec![format!("sum: jet: {}", plan("rows"))]
        )
    );
}

fn a_maximum_is_one_of_the_elements(dtype: DType) {
    let functions: [fn(Tensor<Jet, 2>) -> Tensor<Jet, 2>; 4] = [
        Tensor::log1p,
        activation::log_sigmoid,
        Tensor::exp,
        Tensor::tanh,
    ];
    let x = floats::<2>(&random(&[64, 3], 0.0, 0.1, dtype, 7), dtype);
    for (case, function) in functions.into_iter().enumerate() {
        let largest = read(function(x.clone()).max_dim(1));
        assert_eq!(
            largest,
            read(function(x.clone())).reduce(&[1], fold::max),
            "function {case}"
        );
    }
}

fn a_chain_too_large_for_one_kernel_is_still_right() {
    let term = |n: u32| row(&[f64::from(n), 1.0], DType::F32);
    let many_tensors = (1..=9).map(term).reduce(|sum, term| sum + term).unwrap();
    assert_eq!(values(many_tensors.sum()), [54.0]);
    let many_steps = (0..20).fold(term(1), |x, _| x.clone() * 3 - x * 2 + 1);
    assert_eq!(values(many_steps.sum()), [42.0]);
}

fn norms<B: Backend>(input: &Array) -> [Array; 5] {
    let (x, device) = (upload::<B, 3, Float>(input, DType::F32), Default::default());
    [
        read(x.clone().var(2)),
        read(x.clone().square().sum_dim(1).sqrt()),
        read(LayerNormConfig::new(50).init(&device).forward(x.clone())),
        read(RmsNormConfig::new(50).init(&device).forward(x.clone())),
        read(GroupNormConfig::new(2, 6).init(&device).forward(x)),
    ]
}

fn variance_and_norms_match_ndarray() {
    let input = random(&[3, 6, 50], 1.0, 3.0, DType::F32, 5);
    let (ours, calls) = traced(|| norms::<Jet>(&input));
    let transformed = calls.iter().filter(|call| call.contains(" on load"));
    assert_eq!(transformed.count(), 1, "{calls:?}");
    assert!(
        calls.contains(&format!("layer_norm: jet: {}", plan("rows in registers"))),
        "{calls:?}"
    );
    for (case, (actual, expected)) in ours.iter().zip(norms::<NdArray>(&input)).enumerate() {
        Tolerance::of_sum(DType::F32, 50, 1.0).check_case(actual, &expected, case);
    }
}
