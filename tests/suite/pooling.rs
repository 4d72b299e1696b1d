//! Pooling and interpolation through burn's API, at their edges.

use burn::{
    prelude::*,
    tensor::{
        DType,
        module::{
            avg_pool1d, avg_pool2d, conv2d, interpolate, max_pool1d, max_pool1d_with_indices,
            max_pool2d,
        },
        ops::{ConvOptions, InterpolateMode, InterpolateOptions},
    },
};
use burn_jet::{Config, Family};

use super::{
    compare::Tolerance,
    gradients::{Fused, gradient, weighted_gradient},
    harness::{assert_panics, calls_of, layout_calls},
    tensors::{floats, random, read, row, upload, values},
};
use crate::{Jet, reference::Array};

trials! {
    a_maximum_keeps_nan_and_infinity,
    no_window_starts_in_the_padding,
    a_last_window_divides_its_gradient_by_what_it_holds,
    halves_are_averaged_in_f32 for [DType::F16, DType::BF16],
    bilinear_interpolation_has_a_gradient,
    that_gradient_repeats_its_bits_and_copies_nothing,
    a_window_that_does_not_fit_is_named,
    the_report_shows_them_and_they_can_be_handed_back,
}

const F32: DType = DType::F32;
const INF: f64 = f64::INFINITY;

fn sequence(values: &[f64], dtype: DType) -> Tensor<Jet, 3> {
    row(values, dtype).unsqueeze()
}

fn a_maximum_keeps_nan_and_infinity() {
    let x = || sequence(&[f64::NAN, 2.0, 3.0, f64::NAN, -INF, -INF, 1.0, 4.0], F32);
    let expected = Array::new(&[1, 1, 4], [f64::NAN, f64::NAN, -INF, 4.0]);
    let (maxima, places) = max_pool1d_with_indices(x(), 2, 2, 0, 1, false);
    for maxima in [maxima, max_pool1d(x(), 2, 2, 0, 1, false)] {
        Tolerance::EXACT.check(&read(maxima), &expected);
    }
    assert_eq!(values(places), [0.0, 3.0, 4.0, 7.0]);
}

fn no_window_starts_in_the_padding() {
    let x = sequence(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], F32);
    assert_eq!(values(max_pool1d(x, 3, 3, 1, 1, true)), [2.0, 5.0, 8.0]);
}

fn a_last_window_divides_its_gradient_by_what_it_holds() {
    let pooled = |x: Tensor<Fused, 1>| avg_pool1d(x.unsqueeze(), 3, 3, 0, true, true).reshape([3]);
    let slopes = weighted_gradient(&[0.5; 7], &[3.0, 6.0, 9.0], pooled);
    assert_eq!(slopes, [1.0, 1.0, 1.0, 2.0, 2.0, 2.0, 9.0]);
}

fn halves_are_averaged_in_f32(dtype: DType) {
    let x = sequence(&[32768.0; 600], dtype);
    assert_eq!(
        values(avg_pool1d(x, 300, 300, 0, true, false)),
        [32768.0; 2]
    );
}

fn bilinear_interpolation_has_a_gradient() {
    let weights = Vec::from_iter((1..10).map(f64::from));
    let slopes = weighted_gradient(&[0.5; 4], &weights, |x| {
        let options = InterpolateOptions::new(InterpolateMode::Bilinear);
        interpolate(x.reshape([1, 1, 2, 2]), [3, 3], options).reshape([9])
    });
    assert_eq!(slopes, [5.25, 8.25, 14.25, 17.25]);
}

fn that_gradient_repeats_its_bits_and_copies_nothing() {
    let [x, filters] = [&[2, 6, 5, 8], &[8, 8, 1, 1]].map(|shape| random(shape, -1.0, 1.0, F32, 1));
    for mode in [InterpolateMode::Bilinear, InterpolateMode::Bicubic] {
        let loss = |x: Tensor<Fused, 4>| {
            let options = || ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
            let layer = |x| conv2d(x, upload(&filters, F32), None, options());
            let small = layer(x.permute([0, 3, 1, 2]));
            let large = interpolate(small, [13, 10], InterpolateOptions::new(mode.clone()));
            layer(large).square().sum()
        };
        let (first, calls) = layout_calls(|| gradient(&x, F32, loss));
        assert!(
            !calls.iter().any(|call| call.starts_with("copy")),
            "{calls:?}"
        );
        assert_eq!(gradient(&x, F32, loss), first);
    }
}

fn a_window_that_does_not_fit_is_named() {
    let x = || sequence(&[1.0; 4], F32);
    assert_panics(&["spans 7", "[1, 1, 4]"], || {
        max_pool1d(x(), 3, 1, 1, 3, false)
    });
    assert_panics(&["stride: 0"], || avg_pool1d(x(), 2, 0, 0, true, false));
}

fn the_report_shows_them_and_they_can_be_handed_back() {
    let x = floats::<4>(&random(&[2, 4, 8, 8], -1.0, 1.0, F32, 1), F32);
    let run = || {
        let maxima = max_pool2d(x.clone(), [3; 2], [2; 2], [1; 2], [1; 2], false);
        let means = avg_pool2d(maxima, [2; 2], [1; 2], [0; 2], true, false);
        read(interpolate(
            means,
            [5, 7],
            InterpolateOptions::new(InterpolateMode::Bicubic),
        ))
    };
    let routes = |by: &str| {
        let (result, calls) = calls_of(|family| family == Family::Pool, run);
        assert!(
            calls.len() == 3 && calls.iter().all(|call| call.contains(by)),
            "{calls:?}"
        );
        result
    };
    let ours = routes(": jet");
    Config::default().disable(Family::Pool).install();
    Tolerance::of_sum(F32, 16, 1.0).check(&routes(": burn"), &ours);
}
