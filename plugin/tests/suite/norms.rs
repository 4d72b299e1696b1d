//! Layer, RMS and group norms, variances, and other arithmetic around a mean.

use burn::{
    nn::{BatchNormConfig, GroupNormConfig, RmsNormConfig},
    tensor::{DType, DType::*, Tensor, module::layer_norm},
};
use burn_jet_plugin::{Config, Family, report};

use super::{
    compare::Tolerance,
    harness::{FLOATS, device, routed},
    tensors::{floats, leaf, random, read},
};
use crate::reference::{Array, fold};

trials! {
    a_channels_last_batch_norm_trains_without_a_copy,
    the_rows_of_channels_serve_any_operator,
    a_layer_norm_is_one_kernel for FLOATS,
    rms_and_group_norms_are_one_kernel,
    any_axis_of_a_view_is_centred,
    a_large_mean_does_not_swallow_the_variance,
    nan_stays_in_its_row,
    a_mean_that_the_program_keeps_is_stored,
    no_run_ends_within_a_norm,
    a_disabled_norm_goes_to_burn,
    training_gets_the_gradient,
    a_variance_is_one_kernel for FLOATS,
    a_deviation_is_taken_along_any_axis_of_a_view,
    a_variance_has_pytorchs_edges,
    a_variance_stores_what_the_program_keeps,
    a_variance_trains,
}

const EPSILON: f64 = 1e-5;
const NORM: &str = "norm: jet";
const VARIANCE: &str = "variance: jet";

fn scaled(x: &Array, axis: usize) -> Array {
    let squares = x.map(|x| x * x).reduce(&[axis], fold::mean);
    x.zip(&squares, |x, mean| x / (mean + EPSILON).sqrt())
}

fn variance(x: &Array, axis: usize) -> Array {
    let squares = x.centred(axis).map(|x| x * x).reduce(&[axis], fold::sum);
    squares.map(|sum| sum / (x.shape[axis] - 1) as f64)
}

fn normalised(x: &Array) -> Array {
    x.normalised(1, EPSILON)
}

fn normalise(x: Tensor<2>) -> Tensor<2> {
    let ones = Tensor::ones([x.dims()[1]], &x.device());
    layer_norm(x, ones, None, EPSILON)
}

fn near() -> Tolerance {
    Tolerance::of(F32).or_within(1e-5)
}

fn a_layer_norm_is_one_kernel(dtype: DType) {
    for shape @ [_, width] in [[5, 64], [3, 1001], [2, 40_000]] {
        let x = random(&shape, -2.0, 2.0, dtype, 1);
        let [scale, shift] = [2, 3].map(|seed| random(&[1, width], -1.0, 1.0, dtype, seed));
        let flat = |row: &Array| floats::<1>(&Array::new(&[width], row.values.clone()), dtype);
        let (input, gamma, beta) = (floats::<2>(&x, dtype), flat(&scale), flat(&shift));
        let found = routed(&[NORM], || {
            read(layer_norm(input, gamma, Some(beta), EPSILON))
        });
        let expected = normalised(&x)
            .zip(&scale, |x, a| x * a)
            .zip(&shift, |x, b| x + b);
        Tolerance::of_rounded_sum(dtype, dtype, 9, 2.0).check_case(&found, &expected, shape);
    }
}

fn rms_and_group_norms_are_one_kernel() {
    let x = random(&[2, 6, 20], -2.0, 2.0, F32, 4);
    let rms = RmsNormConfig::new(20).with_epsilon(EPSILON).init(&device());
    let found = routed(&[NORM], || read(rms.forward(floats::<3>(&x, F32))));
    near().check(&found, &scaled(&x, 2));

    let group = GroupNormConfig::new(3, 6)
        .with_epsilon(EPSILON)
        .init(&device());
    let found = routed(&[NORM], || read(group.forward(floats::<3>(&x, F32))));
    let expected = normalised(&Array::new(&[6, 40], x.values.clone()));
    near().check(&found, &Array::new(&x.shape, expected.values));
}

fn any_axis_of_a_view_is_centred() {
    let stored = random(&[7, 4, 12], -2.0, 2.0, F32, 5);
    for axis in 0..3 {
        let x = floats::<3>(&stored, F32).permute([2, 0, 1]);
        let found = routed(&[NORM], || read(x.clone() - x.mean_dim(axis)));
        near().check_case(&found, &stored.permute(&[2, 0, 1]).centred(axis), axis);
    }
}

fn a_large_mean_does_not_swallow_the_variance() {
    let x = random(&[3, 256], 1000.0, 1002.0, F32, 6);
    let found = routed(&[NORM], || read(normalise(floats(&x, F32))));
    near().or_within(1e-3).check(&found, &normalised(&x));
}

fn nan_stays_in_its_row() {
    let mut x = random(&[3, 8], -2.0, 2.0, F32, 7);
    x.values[10] = f64::NAN;
    let found = routed(&[NORM], || read(normalise(floats(&x, F32))));
    near().check(&found, &normalised(&x));
}

fn a_mean_that_the_program_keeps_is_stored() {
    let a = random(&[4, 24], -2.0, 2.0, F32, 8);
    let x = floats::<2>(&a, F32);
    let (found, mean) = routed(&["mean: jet"], || {
        let mean = x.clone().mean_dim(1);
        (read(x - mean.clone()), read(mean))
    });
    near().check(&found, &a.centred(1));
    near().check(&mean, &a.reduce(&[1], fold::mean));
}

fn no_run_ends_within_a_norm() {
    let a = random(&[4, 24], -2.0, 2.0, F32, 9);
    let (x, scale) = (floats::<2>(&a, F32), Tensor::ones([24], &device()));
    let norm = |_| layer_norm(x.clone(), scale.clone(), None, EPSILON);
    for found in routed(&[NORM; 40], || Vec::from_iter((0..40).map(norm))) {
        near().check(&read(found), &normalised(&a));
    }
}

fn a_disabled_norm_goes_to_burn() {
    Config::default().disable(Family::Reduce).install();
    let x = random(&[4, 24], -2.0, 2.0, F32, 10);
    let calls = ["mean: burn: the family is disabled"; 2];
    let found = routed(&calls, || read(normalise(floats(&x, F32))));
    near().check(&found, &normalised(&x));
}

fn training_gets_the_gradient() {
    let [x, w] = [11, 12].map(|seed| random(&[3, 12], -2.0, 2.0, F32, seed));
    let input = leaf::<2>(&x, F32);
    let output = normalise(input.clone());
    let gradients = (output.clone() * leaf::<2>(&w, F32)).sum().backward();
    near().check(&read(output), &normalised(&x));
    let expected = x.slopes(|x| fold::sum(&normalised(x).zip(&w, |y, w| y * w).values));
    near().check(
        &read(input.grad(&gradients).expect("a gradient")),
        &expected,
    );
}

fn a_variance_is_one_kernel(dtype: DType) {
    for shape in [[5, 64], [3, 1001], [2, 40_000]] {
        let a = random(&shape, -1.0, 2.0, dtype, 13);
        let found = routed(&[VARIANCE], || read(floats::<2>(&a, dtype).var(1)));
        Tolerance::of_rounded_sum(dtype, dtype, 4, 1.0).check_case(&found, &variance(&a, 1), shape);
    }
}

fn a_deviation_is_taken_along_any_axis_of_a_view() {
    let stored = random(&[7, 4, 12], -2.0, 2.0, F32, 14);
    for axis in 0..3 {
        let x = floats::<3>(&stored, F32).permute([2, 0, 1]);
        let found = routed(&[VARIANCE], || read(x.var(axis).sqrt()));
        let expected = variance(&stored.permute(&[2, 0, 1]), axis).map(f64::sqrt);
        near().check_case(&found, &expected, axis);
    }
}

fn a_variance_has_pytorchs_edges() {
    let mut a = random(&[3, 256], 1000.0, 1002.0, F32, 15);
    a.values[300] = f64::NAN;
    let found = routed(&[VARIANCE], || read(floats::<2>(&a, F32).var(1)));
    near().check(&found, &variance(&a, 1));

    let alone = read(floats::<2>(&Array::new(&[2, 1], [1.0, 2.0]), F32).var(1));
    Tolerance::EXACT.check(&alone, &Array::new(&[2, 1], [f64::NAN; 2]));
}

fn a_variance_stores_what_the_program_keeps() {
    let a = random(&[4, 24], -2.0, 2.0, F32, 16);
    let (found, mean) = routed(&["mean: jet", "sum: jet"], || {
        let (found, mean) = floats::<2>(&a, F32).var_mean(1);
        (read(found), read(mean))
    });
    near().check(&found, &variance(&a, 1));
    near().check(&mean, &a.reduce(&[1], fold::mean));
}

fn a_variance_trains() {
    let a = random(&[3, 12], -2.0, 2.0, F32, 17);
    let input = leaf::<2>(&a, F32);
    let output = routed(&[NORM, "sum: jet"], || input.clone().var(1));
    let gradients = output.clone().sum().backward();
    near().check(&read(output), &variance(&a, 1));
    near().check(
        &read(input.grad(&gradients).expect("a gradient")),
        &a.slopes(|a| fold::sum(&variance(a, 1).values)),
    );
}

fn a_channels_last_batch_norm_trains_without_a_copy() {
    let [x, slopes] = [1, 2].map(|seed| random(&[3, 5, 2, 4], -1.0, 1.0, F32, seed));
    let reference = |x: &Array| {
        let centred = x.zip(&x.reduce(&[0, 2, 3], fold::mean), |x, mean| x - mean);
        let variance = centred.map(|x| x * x).reduce(&[0, 2, 3], fold::mean);
        centred.zip(&variance, |x, variance| x / (variance + 1e-5).sqrt())
    };
    let turned = |x: Tensor<4>| x.permute([0, 3, 1, 2]);
    let [input, factors] = [&x, &slopes].map(|array| array.permute(&[0, 2, 3, 1]));
    let (input, factors) = (leaf::<4>(&input, F32), turned(floats(&factors, F32)));
    let norm = BatchNormConfig::new(5).init(&device().autodiff());

    let before = report();
    let output = norm.forward(turned(input.clone()));
    let gradient = input.grad(&(output.clone() * factors).backward()).unwrap();
    let [output, gradient] = [output, turned(gradient)].map(read);
    let calls = report().since(&before);
    let reshapes = calls.rows().iter().filter(|row| row.operator == "reshape");
    let reshapes = Vec::from_iter(reshapes.map(|row| (row.route.to_string(), row.calls)));
    assert_eq!(reshapes, [("jet: a view".into(), 4)], "{calls}");
    Tolerance::of_sum(F32, 24, 2.0).check(&output, &reference(&x));
    let expected = x.slopes(|x| fold::sum(&reference(x).zip(&slopes, |a, b| a * b).values));
    Tolerance::of_slope().check(&gradient, &expected);
}

fn the_rows_of_channels_serve_any_operator() {
    let x = random(&[3, 5, 4], -1.0, 1.0, F32, 3);
    let expected = Array::new(&[5, 12], x.permute(&[1, 0, 2]).values);
    for (order, route) in [
        ([0, 1, 2], "reshape: jet: a copy"),
        ([0, 2, 1], "reshape: jet: a view"),
    ] {
        let kept = floats::<3>(&x.permute(&order), F32).permute(order);
        let rows = || kept.clone().swap_dims(0, 1).reshape([5, 12]);
        Tolerance::EXACT.check(&routed(&[route], || read(rows())), &expected);
        Tolerance::of(F32).check(&read(rows() + 1.0), &expected.map(|x| x + 1.0));
        Tolerance::EXACT.check(&read(kept), &x);
    }
}
