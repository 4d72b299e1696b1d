//! The gradients of conv2d, which both `Autodiff`s take from the backend.

use burn::{
    backend::NdArray,
    prelude::*,
    tensor::{DType, TensorPrimitive, backend::AutodiffBackend, module::conv2d, ops::ModuleOps},
};
use burn_jet::{Config, Family};
use proptest::prelude::*;

use super::{F32, Fused, Split, leaf};
use crate::{
    Jet,
    reference::{Array, Convolution},
    suite::{
        compare::Tolerance,
        conv2d::{images, operands, options, padded, shapes},
        harness::{
            FLOATS, IS_GPU, Skippable, assert_panics, device, layout_calls, property, traced,
            without,
        },
        tensors::{random, read, upload},
    },
};

trials! {
    any_shape_is_right_on_either_layout for FLOATS,
    awkward_shapes_are_right_under_burns_autodiff,
    large_shapes_are_right for FLOATS,
    they_match_ndarray_and_a_disabled_family,
    the_incoming_gradient_is_computed_once_and_in_its_own_layout,
    an_input_gradient_adds_a_residual_on_store,
    an_empty_batch_gives_zeros_for_the_weights,
    a_gradient_of_another_shape_panics,
}

fn incoming(sizes: &Convolution, dtype: DType) -> Array {
    random(&sizes.output(), -1.0, 1.0, dtype, 4)
}

/// The gradients of the input, the weights and the bias.
fn gradients<B: AutodiffBackend>(
    sizes: &Convolution,
    dtype: DType,
    channels_last: bool,
) -> [Array; 3] {
    let [input, weight, bias] = operands(sizes, dtype);
    let input = images::<B>(&input, dtype, channels_last).require_grad();
    let (weight, bias) = (leaf::<B, 4>(&weight, dtype), leaf::<B, 1>(&bias, dtype));
    let output = conv2d(
        input.clone(),
        weight.clone(),
        Some(bias.clone()),
        options(sizes),
    );
    let all = (output * images(&incoming(sizes, dtype), dtype, channels_last))
        .sum()
        .backward();
    [
        read(input.grad(&all).unwrap()),
        read(weight.grad(&all).unwrap()),
        read(bias.grad(&all).unwrap()),
    ]
}

/// Checks `actual`, whose products may have had operands rounded like `terms`.
fn check(actual: &[Array; 3], sizes: &Convolution, dtype: DType, terms: DType) {
    let ([input, weight, _], incoming) = (operands(sizes, dtype), incoming(sizes, dtype));
    let sums = incoming.reduce(&[0, 2, 3], |values| values.iter().sum());
    let positions = incoming.values.len() / sizes.filters;
    let expected = [
        (
            sizes.input_gradient(&incoming, &weight, None),
            weight.values.len() / sizes.input[1],
        ),
        (sizes.weight_gradient(&input, &incoming), positions),
        (Array::new(&[sizes.filters], sums.values), positions),
    ];
    for (at, (actual, (expected, depth))) in actual.iter().zip(expected).enumerate() {
        Tolerance::of_rounded_sum(dtype, terms, depth, 1.0).check_case(
            actual,
            &expected,
            (sizes, at),
        );
    }
}

fn by_kernels<B: AutodiffBackend>(
    sizes: &Convolution,
    dtype: DType,
    channels_last: bool,
) -> [Array; 3] {
    Config::default().strict(true).install();
    let (actual, calls) = traced(|| gradients::<B>(sizes, dtype, channels_last));
    for name in ["conv2d", "conv2d_x_backward", "conv2d_weight_backward"] {
        let ours = |call: &String| call.starts_with(&format!("{name}: jet"));
        assert!(calls.iter().any(ours), "{calls:?}");
    }
    actual
}

fn any_shape_is_right_on_either_layout(dtype: DType) {
    property(16, (shapes(), any::<bool>()), |(sizes, channels_last)| {
        check(
            &by_kernels::<Fused>(&sizes, dtype, channels_last),
            &sizes,
            dtype,
            F32,
        );
    });
}

fn awkward_shapes_are_right_under_burns_autodiff() {
    let unused_rows = Convolution {
        stride: [4, 3],
        ..Convolution::plain([2, 3, 9, 12], 4, 2)
    };
    let wide_padding = Convolution {
        padding: [5, 4],
        ..Convolution::plain([1, 2, 3, 3], 3, 2)
    };
    let long_kernel = Convolution {
        kernel: [9, 17],
        groups: 3,
        ..padded([1, 3, 8, 20], 3)
    };
    for sizes in [
        Convolution::plain([2, 2, 10, 10], 5, 3),
        unused_rows,
        wide_padding,
        long_kernel,
    ] {
        let actual = by_kernels::<Split>(&sizes, F32, false);
        check(&actual, &sizes, F32, F32);
    }
    let [input, ..] = by_kernels::<Split>(&unused_rows, F32, false);
    assert!((6..9).all(|row| (0..12).all(|column| input.at(&[1, 2, row, column]) == 0.0)));
}

/// Large enough for the plans of real models.
fn large_shapes_are_right(dtype: DType) {
    let grouped = |groups, stride, input| Convolution {
        groups,
        stride: [stride; 2],
        ..padded(input, 64)
    };
    for sizes in [
        Convolution::plain([1, 104, 14, 14], 208, 1),
        grouped(1, 2, [2, 32, 23, 23]),
        grouped(1, 2, [2, 3, 72, 72]),
        grouped(8, 1, [5, 64, 14, 14]),
        grouped(64, 1, [10, 64, 28, 28]),
    ] {
        let terms = if dtype == F32 { DType::F16 } else { F32 };
        check(
            &by_kernels::<Fused>(&sizes, dtype, true),
            &sizes,
            dtype,
            terms,
        );
    }
}

fn they_match_ndarray_and_a_disabled_family() {
    let sizes = padded([2, 4, 6, 5], 6);
    let ours = gradients::<Fused>(&sizes, F32, false);
    Config::default().disable(Family::Conv2d).install();
    for theirs in [
        gradients::<burn::backend::Autodiff<NdArray>>(&sizes, F32, false),
        without(Family::Conv2d, || gradients::<Fused>(&sizes, F32, false)),
    ] {
        for (ours, theirs) in ours.iter().zip(&theirs) {
            // burn's kernels may round to TF32.
            Tolerance::of_rounded_sum(F32, DType::F16, 60, 1.0).check(ours, theirs);
        }
    }
}

fn weight_gradient(input: Tensor<Jet, 4>, gradient: Tensor<Jet, 4>) -> Array {
    let sizes = Convolution::plain([1, 2, 5, 5], 3, 2);
    let weight = upload(&operands(&sizes, F32)[1], F32);
    let [input, weight, gradient] =
        [input, weight, gradient].map(|tensor| tensor.into_primitive().tensor());
    let result = Jet::conv2d_weight_backward(input, weight, gradient, options(&sizes));
    read(Tensor::<Jet, 4>::from_primitive(TensorPrimitive::Float(
        result,
    )))
}

fn the_incoming_gradient_is_computed_once_and_in_its_own_layout() {
    let sizes = padded([2, 8, 6, 5], 12);
    let run = || gradients::<Fused>(&sizes, F32, true);
    let (actual, calls) = layout_calls(run);
    let kept = |call: &&String| call.starts_with("elementwise: jet");
    assert_eq!(calls.iter().filter(kept).count(), 1, "{calls:?}");
    check(&actual, &sizes, F32, F32);
    Config::default().disable(Family::Layout).install();
    check(&without(Family::Layout, run), &sizes, F32, F32);
}

fn an_input_gradient_adds_a_residual_on_store() -> Skippable {
    IS_GPU
        .then_some(())
        .ok_or("the CPU's convolutions take no epilogue")?;
    let sizes = padded([2, 8, 6, 6], 8);
    let ([x, weight, _], incoming) = (operands(&sizes, F32), incoming(&sizes, F32));
    let input = images::<Fused>(&x, F32, true).require_grad();
    let output = conv2d(input.clone(), leaf(&weight, F32), None, options(&sizes)) + input.clone();
    let loss = (output * images(&incoming, F32, true)).sum();
    let (found, calls) = traced(|| read(input.grad(&loss.backward()).unwrap()));
    let is_fused =
        |call: &String| call.starts_with("conv2d_x_backward") && call.contains("on store");
    assert!(calls.iter().any(is_fused), "{calls:?}");
    let expected = sizes
        .input_gradient(&incoming, &weight, None)
        .zip(&incoming, |a, b| a + b);
    Tolerance::of_sum(F32, 72, 1.0).check(&found, &expected);
    Ok(())
}

fn an_empty_batch_gives_zeros_for_the_weights() {
    let [input, gradient] =
        [[0, 2, 5, 5], [0, 3, 4, 4]].map(|shape| Tensor::empty(shape, &device()));
    assert_eq!(
        weight_gradient(input, gradient),
        Array::new(&[3, 2, 2, 2], [0.0; 24])
    );
}

fn a_gradient_of_another_shape_panics() {
    let [input, gradient] =
        [[1, 2, 5, 5], [1, 3, 5, 4]].map(|shape| Tensor::ones(shape, &device()));
    assert_panics(
        &["conv2d_weight_backward", "[1, 3, 4, 4]", "[1, 3, 5, 4]"],
        || weight_gradient(input, gradient),
    );
}
