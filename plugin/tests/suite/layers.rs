//! Convolutions as networks have them: in one dimension, transposed, with norms, joined, and called again.

use burn::tensor::{
    DType,
    DType::*,
    Tensor,
    activation::relu,
    module::{batch_norm, conv_transpose1d, conv_transpose2d, conv1d, conv2d},
    ops::{ConvOptions, ConvTransposeOptions},
};
use burn_jet_plugin::{Config, Family};

use super::{
    compare::Tolerance,
    conv2d::options,
    harness::{FLOATS, Skippable, device, device_limits, ours, routed},
    tensors::{drawn, floats, leaf, random, read},
};
use crate::reference::{Array, Convolution, fold};

trials! {
    a_sequence_has_every_pass for FLOATS,
    a_transposed_one_takes_its_bias_and_activation for FLOATS,
    a_transposed_one_has_its_gradients,
    both_branches_of_a_block_take_their_norms_on_store for FLOATS,
    a_concatenation_follows_a_convolution for FLOATS,
    weights_that_are_used_again_are_reordered_once,
    weights_that_are_updated_in_place_are_read_anew,
    dropped_weights_take_their_copy_with_them,
    hopper_multiplies_by_wgmma for FLOATS,
}

fn padded(input: [usize; 4], filters: usize) -> Convolution {
    Convolution {
        padding: [1, 1],
        ..Convolution::plain(input, filters, 3)
    }
}

fn convolve(sizes: &Convolution, x: Tensor<4>, weights: Tensor<4>) -> Tensor<4> {
    conv2d(x, weights, None, options(sizes))
}

/// Images of a single row, as sequences.
fn line(images: &Array) -> Array {
    let shape = [0, 1, 3].map(|axis| images.shape[axis]);
    Array::new(&shape, images.values.clone())
}

const SEQUENCES: Convolution = Convolution {
    input: [2, 6, 1, 21],
    filters: 4,
    kernel: [1, 3],
    stride: [1, 2],
    padding: [0, 2],
    dilation: [1, 3],
    groups: 2,
};

fn a_sequence_has_every_pass(dtype: DType) {
    ours();
    let sizes = SEQUENCES;
    let [x, w, b, g] = drawn(
        [&sizes.input, &sizes.weight(), &[4], &sizes.output()],
        dtype,
    );
    let [input, weight] = [&x, &w].map(|array| leaf::<3>(&line(array), dtype));
    let bias = leaf::<1>(&b, dtype);
    let options = ConvOptions::new([2], [2], [3], 2);
    let output = routed(&["conv1d: jet"], || {
        conv1d(input.clone(), weight.clone(), Some(bias.clone()), options)
    });
    let calls = [
        "sum: jet",
        "conv1d_weight_backward: jet",
        "conv1d_x_backward: jet",
    ];
    let all = routed(&calls, || {
        (output.clone() * floats(&line(&g), dtype)).backward()
    });

    let tolerance = Tolerance::of_sum(dtype, 30, 2.0);
    tolerance.check(&read(output), &line(&sizes.apply(&x, &w, Some(&b))));
    tolerance.check(
        &read(input.grad(&all).unwrap()),
        &line(&sizes.input_gradient(&g, &w, None)),
    );
    tolerance.check(
        &read(weight.grad(&all).unwrap()),
        &line(&sizes.weight_gradient(&x, &g)),
    );
    let sums = Array::new(&[4], g.reduce(&[0, 2, 3], fold::sum).values);
    tolerance.check(&read(bias.grad(&all).unwrap()), &sums);
}

/// Its input has a row that no window reaches.
const ENLARGING: Convolution = Convolution {
    input: [2, 8, 10, 9],
    filters: 12,
    kernel: [3, 3],
    stride: [2, 2],
    padding: [1, 1],
    dilation: [1, 1],
    groups: 1,
};

fn enlarged(x: Tensor<4>, weights: Tensor<4>, bias: Option<Tensor<1>>) -> Tensor<4> {
    conv_transpose2d(
        x,
        weights,
        bias,
        ConvTransposeOptions::new([2; 2], [1; 2], [1, 0], [1; 2], 1),
    )
}

fn a_transposed_one_takes_its_bias_and_activation(dtype: DType) {
    ours();
    let (sizes, tolerance) = (ENLARGING, Tolerance::of_sum(dtype, 48, 2.0));
    let [x, w, b] = drawn([&sizes.output(), &sizes.weight(), &[8]], dtype);
    let (input, weight, bias) = (floats(&x, dtype), floats(&w, dtype), floats(&b, dtype));
    let found = routed(&["conv_transpose2d: jet: direct, 2 on store"], || {
        read(relu(enlarged(input, weight, Some(bias))))
    });
    tolerance.check(
        &found,
        &sizes.input_gradient(&x, &w, Some(&b)).map(|y| y.max(0.0)),
    );

    let sizes = SEQUENCES;
    let [x, w, other] = drawn([&sizes.output(), &sizes.weight(), &sizes.input], dtype);
    let [input, weight, residual] = [&x, &w, &other].map(|array| floats(&line(array), dtype));
    let options = ConvTransposeOptions::new([2], [2], [0], [3], 2);
    let found = routed(&["conv_transpose1d: jet: direct, 1 on store"], || {
        read(conv_transpose1d(input, weight, None, options) + residual)
    });
    let expected = sizes.input_gradient(&x, &w, None).zip(&other, |y, r| y + r);
    Tolerance::of_rounded_sum(dtype, dtype, 8, 4.0).check(&found, &line(&expected));
}

fn a_transposed_one_has_its_gradients() {
    ours();
    let sizes = ENLARGING;
    let [x, w, g] = drawn([&sizes.output(), &sizes.weight(), &sizes.input], F32);
    let [input, weight] = [&x, &w].map(|array| leaf::<4>(array, F32));
    let all = (enlarged(input.clone(), weight.clone(), None) * floats(&g, F32)).backward();
    let tolerance = Tolerance::of_sum(F32, 72, 2.0);
    tolerance.check(&read(input.grad(&all).unwrap()), &sizes.apply(&g, &w, None));
    tolerance.check(
        &read(weight.grad(&all).unwrap()),
        &sizes.weight_gradient(&g, &x),
    );
}

fn both_branches_of_a_block_take_their_norms_on_store(dtype: DType) {
    ours();
    let sizes = [
        padded([2, 8, 6, 6], 8),
        Convolution::plain([2, 8, 6, 6], 8, 1),
    ];
    let [x, main, shortcut] = drawn(
        [&sizes[0].input, &sizes[0].weight(), &sizes[1].weight()],
        dtype,
    );
    let norms =
        [10, 20].map(|seed| [0, 1, 2, 3].map(|at| random(&[8], 0.5, 2.0, dtype, seed + at)));
    let input = floats::<4>(&x, dtype);
    let weights = [&main, &shortcut].map(|array| floats::<4>(array, dtype));
    let parameters = norms
        .each_ref()
        .map(|norm| norm.each_ref().map(|it| floats::<1>(it, dtype)));
    let branch = |at: usize| {
        let [gain, shift, mean, variance] = parameters[at].clone();
        let y = convolve(&sizes[at], input.clone(), weights[at].clone());
        batch_norm(y, gain, shift, mean, variance, 0.25)
    };
    let calls = [
        "conv2d: jet: direct, 6 on store",
        "conv2d: jet: direct, 9 on store",
    ];
    let found = routed(&calls, || read(relu(branch(0) + branch(1))));

    let branch = |at: usize, weights| {
        let y = sizes[at].apply(&x, weights, None);
        Array::from_fn(&y.shape, |place| {
            let [gain, shift, mean, variance] = norms[at].each_ref().map(|it| it.values[place[1]]);
            (y.at(place) - mean) / (variance + 0.25).sqrt() * gain + shift
        })
    };
    let expected = branch(0, &main).zip(&branch(1, &shortcut), |a, b| (a + b).max(0.0));
    Tolerance::of_rounded_sum(dtype, dtype, 72, 8.0).check(&found, &expected);
}

fn a_concatenation_follows_a_convolution(dtype: DType) {
    ours();
    let sizes = padded([2, 5, 6, 6], 5);
    let [x, w] = drawn([&sizes.input, &sizes.weight()], dtype);
    let y = sizes.apply(&x, &w, None).map(|y| y.max(0.0));
    for axis in 0..4 {
        let (input, weight) = (floats::<4>(&x, dtype), floats(&w, dtype));
        let found = routed(&["conv2d: jet", "cat: jet"], || {
            let result = relu(convolve(&sizes, input.clone(), weight));
            read(Tensor::cat(vec![input.clone(), result, input], axis))
        });
        let (mut shape, len) = (sizes.input, sizes.input[axis]);
        shape[axis] *= 3;
        let expected = Array::from_fn(&shape, |place| {
            let mut within = place.to_vec();
            within[axis] %= len;
            [&x, &y, &x][place[axis] / len].at(&within)
        });
        Tolerance::of_sum(dtype, 45, 2.0).check_case(&found, &expected, axis);
    }
}

const KEPT: &str = "weights: jet: reordered and kept";
const BY_GEMM: &str = "conv2d: jet: implicit GEMM";

/// A layer that is too deep for the direct kernel, its input and its weights.
fn deep() -> (Convolution, [Array; 2]) {
    let sizes = padded([1, 32, 12, 12], 32);
    (sizes, drawn([&sizes.input, &sizes.weight()], F32))
}

fn weights_that_are_used_again_are_reordered_once() {
    ours();
    let (sizes, [x, w]) = deep();
    let (input, weight) = (floats::<4>(&x, F32), floats::<4>(&w, F32));
    let layer = |weight: &Tensor<4>| read(convolve(&sizes, input.clone(), weight.clone()));
    let first = routed(&[BY_GEMM], || layer(&weight));
    Tolerance::of_sum(F32, 288, 2.0).check(&first, &sizes.apply(&x, &w, None));
    for calls in [&[BY_GEMM, KEPT][..], &[BY_GEMM]] {
        assert_eq!(routed(calls, || layer(&weight)).values, first.values);
    }

    // Another view of the same memory has a copy of its own.
    let turned = weight.clone().swap_dims(2, 3);
    let expected = sizes.apply(&x, &w.permute(&[0, 1, 3, 2]), None);
    for _ in 0..2 {
        Tolerance::of_sum(F32, 288, 2.0).check(&layer(&turned), &expected);
    }

    Config::default()
        .tf32(false)
        .disable(Family::Layout)
        .install();
    let other = floats(&w, F32);
    routed(&[BY_GEMM; 2], || [layer(&other), layer(&other)]);
}

fn weights_that_are_updated_in_place_are_read_anew() {
    ours();
    let (sizes, [x, w]) = deep();
    let (input, mut weight) = (floats::<4>(&x, F32), floats::<4>(&w, F32));
    let expected = sizes.apply(&x, &w, None);
    for factor in [1.0, -1.0, 1.0] {
        for _ in 0..2 {
            let found = read(convolve(&sizes, input.clone(), weight.clone()));
            Tolerance::of_sum(F32, 288, 2.0).check(&found, &expected.map(|y| y * factor));
        }
        weight = -weight;
    }
}

fn dropped_weights_take_their_copy_with_them() {
    ours();
    let in_use = || {
        device().sync().unwrap();
        device().memory_pool_usage().unwrap().bytes_in_use
    };
    let (sizes, [x, w]) = deep();
    let input = floats::<4>(&x, F32);
    let weight = floats::<4>(&w, F32);
    let layer = || read(convolve(&sizes, input.clone(), weight.clone()));
    routed(&[BY_GEMM, BY_GEMM, KEPT], || [layer(), layer()]);
    let held = in_use();
    drop(weight);
    assert!(held - in_use() >= 2 * 4 * w.values.len() as u64);
}

fn hopper_multiplies_by_wgmma(dtype: DType) -> Skippable {
    if !device_limits().tma {
        return Err("the device has no wgmma");
    }
    let terms = if dtype == F32 { F16 } else { dtype };
    let sizes = padded([1, 1024, 4, 4], 128);
    let [x, w] = drawn([&sizes.input, &sizes.weight()], dtype);
    let expected = sizes.apply(&x, &w, None).map(|y| y.max(0.0));
    let (input, weight) = (floats::<4>(&x, dtype), floats::<4>(&w, dtype));
    let hosted = "conv2d: jet: implicit GEMM by wgmma, 2 on store";
    for calls in [&[hosted][..], &[hosted, KEPT]] {
        let found = routed(calls, || {
            read(relu(convolve(&sizes, input.clone(), weight.clone())))
        });
        Tolerance::of_rounded_sum(dtype, terms, 9216, 1.0).check(&found, &expected);
    }

    let [a, b] = drawn([&[512, 256], &[256, 256]], dtype);
    let (left, right) = (floats::<2>(&a, dtype), floats(&b, dtype));
    let found = routed(&["matmul: jet: wgmma"], || read(relu(left.matmul(right))));
    Tolerance::of_rounded_sum(dtype, terms, 256, 1.0)
        .check(&found, &a.matmul(&b).map(|y| y.max(0.0)));
    Ok(())
}
