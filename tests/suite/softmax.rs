//! Softmax through burn's API: called, split by `Autodiff`, and written by hand.

use std::thread;

use burn::{
    backend::{Autodiff, NdArray},
    prelude::*,
    tensor::{
        DType,
        activation::{log_softmax, softmax, softmin},
    },
};
use burn_jet::Family;
use proptest::{prelude::*, sample::select};

use super::{
    compare::Tolerance,
    harness::{FLOATS, by_kernels, property, without},
    tensors::{floats, random, read, row, upload, values},
};
use crate::{
    Jet,
    reference::{Array, fold},
};

trials! {
    any_axis_of_any_view_is_one_call for FLOATS,
    autodiff_reaches_the_kernel_and_gives_the_gradient,
    a_scale_and_a_mask_are_applied_on_load,
    softmax_written_by_hand_is_one_call_and_keeps_its_middle_values,
    near_misses_run_as_written,
    infinities_and_nan_stay_in_their_rows for FLOATS,
    the_maximum_is_subtracted_before_the_log,
    the_denominator_stays_in_f32 for [DType::F16],
}

fn any_axis_of_any_view_is_one_call(dtype: DType) {
    let len = || select(vec![1, 3, 8, 21, 64]);
    let orders = select(vec![[0, 1, 2], [0, 1, 2], [2, 0, 1], [0, 2, 1]]);
    property(
        16,
        ([len(), len(), len()], orders, 0..3usize, any::<bool>()),
        |(shape, order, axis, log)| {
            let input = random(&shape, -5.0, 5.0, dtype, 1);
            let (x, input) = (
                floats::<3>(&input, dtype).permute(order),
                input.permute(&order),
            );
            if log {
                let actual = by_kernels(&["log_softmax"], || read(log_softmax(x, axis)));
                Tolerance::of_sum(dtype, 1, 1.0).check(&actual, &input.log_softmax(axis));
            } else {
                let actual = by_kernels(&["softmax"], || read(softmax(x, axis)));
                Tolerance::of(dtype).check(&actual, &input.softmax(axis));
            }
        },
    );
}

fn autodiff_reaches_the_kernel_and_gives_the_gradient() {
    let input = random(&[7, 33], -3.0, 3.0, DType::F32, 2);
    let weights = random(&[7, 33], -1.0, 1.0, DType::F32, 3);
    let p = input.softmax(1);
    let softmax_gradient = input.softmax_gradient(1, &weights);
    let pulled = p.zip(&weights.reduce(&[1], fold::sum), |p, total| p * total);
    let log_gradient = weights.zip(&pulled, |w, pulled| w - pulled);

    type Function = fn(Tensor<Autodiff<Jet>, 2>, usize) -> Tensor<Autodiff<Jet>, 2>;
    let cases: [(&str, Function, Array, Array); 2] = [
        ("softmax", softmax, p, softmax_gradient),
        (
            "log_softmax",
            log_softmax,
            input.log_softmax(1),
            log_gradient,
        ),
    ];
    for (name, function, expected, gradient) in cases {
        // On a leaf, burn asks for the maximum's indices too, and holds them for the backward pass.
        for is_leaf in [true, false] {
            let leaf = upload::<Autodiff<Jet>, 2, Float>(&input, DType::F32).require_grad();
            let x = || {
                if is_leaf {
                    leaf.clone()
                } else {
                    leaf.clone().flip([0]).flip([0])
                }
            };
            let calls = if is_leaf {
                vec!["argmax", name]
            } else {
                vec![name]
            };
            let actual = by_kernels(&calls, || read(function(x(), 1)));
            Tolerance::of(DType::F32).check(&actual, &expected);
            let gradients = (function(x(), 1) * upload(&weights, DType::F32))
                .sum()
                .backward();
            let actual = read(leaf.grad(&gradients).unwrap());
            Tolerance::of_sum(DType::F32, 33, 1.0).check_case(&actual, &gradient, (name, is_leaf));
        }
    }
}

fn attention_weights<B: Backend>() -> [Array; 2] {
    let x = upload::<B, 3, Float>(&random(&[2, 4, 12], -9.0, 9.0, DType::F32, 4), DType::F32);
    let mask = upload::<B, 3, Int>(&random(&[2, 1, 12], 0.0, 3.0, DType::I32, 5), DType::I32)
        .equal_elem(0);
    [
        read(softmax(x.clone().div_scalar(8).mask_fill(mask, -1e4), 2)),
        read(softmin(x, 2)),
    ]
}

fn a_scale_and_a_mask_are_applied_on_load() {
    let ours = by_kernels(&["softmax", "softmax"], attention_weights::<Jet>);
    for (actual, expected) in ours.iter().zip(attention_weights::<NdArray>()) {
        Tolerance::of(DType::F32).check(actual, &expected);
    }
}

fn softmax_written_by_hand_is_one_call_and_keeps_its_middle_values() {
    let input = random(&[5, 9], -3.0, 3.0, DType::F32, 6);
    let actual = by_kernels(&["softmax"], || {
        let x = floats::<2>(&input, DType::F32);
        let max = x.clone().max_dim(1);
        let exponential = (x - max.clone()).exp();
        let sum = exponential.clone().sum_dim(1);
        // The last step comes from another thread.
        let parts = (exponential.clone(), sum.clone());
        let result = thread::spawn(|| read(parts.0 / parts.1)).join().unwrap();
        [result, read(max), read(exponential), read(sum)]
    });
    let max = input.reduce(&[1], fold::max);
    let exponential = input.zip(&max, |x, max| (x - max).exp());
    let sum = exponential.reduce(&[1], fold::sum);
    for (actual, expected) in actual.iter().zip([input.softmax(1), max, exponential, sum]) {
        Tolerance::of(DType::F32).check(actual, &expected);
    }
}

fn resemblances<B: Backend>() -> Vec<Array> {
    let [x, y] = [7, 8].map(|seed| {
        upload::<B, 2, Float>(&random(&[6, 6], -2.0, 2.0, DType::F32, seed), DType::F32)
    });
    let (x, y) = (|| x.clone(), || y.clone());
    let normalised = |e: Tensor<B, 2>| e.clone() / e.sum_dim(1);
    let shifted = || x() - x().max_dim(1);
    let shared = |finish: fn(Tensor<B, 2>, Tensor<B, 2>) -> Tensor<B, 2>| {
        let shifted = shifted();
        read(finish(shifted.clone(), shifted.exp()))
    };
    vec![
        read(normalised((x() - x().max_dim(0)).exp())),
        read(normalised((x() - y().max_dim(1)).exp())),
        read(normalised((x() - x().min_dim(1)).exp())),
        read(normalised((x().max_dim(1) - x()).exp())),
        read(normalised((shifted() * 2).exp())),
        read(y().exp() / shifted().exp().sum_dim(1)),
        shared(|_, e| e.clone() / e.mean_dim(1)),
        shared(|_, e| e.clone().sum_dim(1) / e),
        shared(|s, e| s / e.sum_dim(1)),
        shared(|s, e| s - e.sum_dim(1).log1p()),
        shared(|_, e| e.clone() - e.sum_dim(1).log()),
    ]
}

fn near_misses_run_as_written() {
    let ours = without(Family::Softmax, resemblances::<Jet>);
    for (case, (actual, expected)) in ours.iter().zip(resemblances::<NdArray>()).enumerate() {
        Tolerance::of_sum(DType::F32, 6, 1.0).check_case(actual, &expected, case);
    }
}

fn infinities_and_nan_stay_in_their_rows(dtype: DType) {
    let (low, nan) = (f64::NEG_INFINITY, f64::NAN);
    let input = Array::new(
        &[4, 3],
        [low, low, 0.0, low, low, low, 1.0, nan, 2.0, 5.0, low, 5.0],
    );
    let expected = Array::new(
        &[4, 3],
        [0.0, 0.0, 1.0, nan, nan, nan, nan, nan, nan, 0.5, 0.0, 0.5],
    );
    Tolerance::of(dtype).check(&read(softmax(floats::<2>(&input, dtype), 1)), &expected);
    let logs = read(log_softmax(floats::<2>(&input, dtype), 1));
    Tolerance::of_sum(dtype, 1, 1.0).check(&logs, &expected.map(f64::ln));
}

fn the_maximum_is_subtracted_before_the_log() {
    let actual = read(log_softmax(row(&[-1e7; 3], DType::F32), 0));
    Tolerance::of(DType::F32).check(&actual, &Array::new(&[3], [-1.098_612_3; 3]));
}

fn the_denominator_stays_in_f32(dtype: DType) {
    assert_eq!(
        values(softmax(row(&vec![0.0; 131_072], dtype), 0)),
        vec![1.0 / 131_072.0; 131_072]
    );
}
