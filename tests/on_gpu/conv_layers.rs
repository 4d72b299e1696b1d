//! In inference, a convolution and what follows it are one launch, on weights that are reordered once.
//! In training, it also takes batch norm's moments.

use burn::{
    backend::NdArray,
    module::{AutodiffModule, Param, RunningState},
    nn::{BatchNorm, BatchNormConfig},
    prelude::*,
    tensor::{
        DType,
        activation::{relu, silu},
        module::{conv_transpose2d, conv1d, conv2d},
        ops::{ConvOptions, ConvTransposeOptions},
    },
};
use burn_jet::{Config, Family};

use crate::{
    Jet,
    reference::{Array, Convolution},
    suite::{
        compare::Tolerance,
        harness::{FLOATS, allocated, calls_of, device, layout_calls, limits},
        tensors::{random, read, upload},
    },
};

trials! {
    a_layer_is_one_launch for FLOATS,
    an_epilogue_changes_no_bit for FLOATS,
    a_convolution_is_rounded_before_a_cast for [DType::F16],
    weights_are_reordered_once_for_each_value,
    kept_weights_go_with_their_tensor_or_at_a_cleanup,
    updated_weights_are_read_where_they_lie,
    a_convolution_takes_the_moments_of_its_result for FLOATS,
    odd_channels_pass_through_large_layers for FLOATS,
    phases_of_one_tap_need_no_tiles,
}

const F32: DType = DType::F32;

/// Values that every float type holds exactly, as `dtype`.
fn tensor<B: Backend, const D: usize>(shape: [usize; D], seed: u64, dtype: DType) -> Tensor<B, D> {
    let values = random(&shape, -1.0, 1.0, F32, seed).map(|value| (value * 16.0).round() / 16.0);
    upload(&values, dtype)
}

fn norm<B: Backend>(channels: usize, dtype: DType) -> BatchNorm<B> {
    let each = |seed| tensor::<B, 1>([channels], seed, dtype);
    let variance = upload(&Array::new(&[channels], vec![4.0; channels]), dtype);
    BatchNorm {
        gamma: Param::from_tensor(each(1)),
        beta: Param::from_tensor(each(2)),
        running_mean: RunningState::new(each(3)),
        running_var: RunningState::new(variance),
        ..BatchNormConfig::new(channels).init(&Default::default())
    }
}

/// Dense, depthwise, transposed and one-dimensional layers. With `apart`, no kernel sees past a convolution.
fn layers<B: Backend>(dtype: DType, apart: bool) -> Vec<Array> {
    fn settled<B: Backend, const D: usize>(x: Tensor<B, D>, apart: bool) -> Tensor<B, D> {
        if apart {
            B::sync(&x.device()).unwrap();
        }
        x
    }
    let padded = |groups| ConvOptions::new([1; 2], [1; 2], [1; 2], groups);
    let bias = || Some(tensor([24], 4, dtype));
    let x = tensor::<B, 4>([2, 24, 5, 6], 5, dtype);
    let dense = conv2d(
        x.clone(),
        tensor([24, 24, 3, 3], 6, dtype),
        bias(),
        padded(1),
    );
    let first = silu(norm(24, dtype).forward(settled(dense, apart)));
    let depthwise = conv2d(
        first.clone(),
        tensor([24, 1, 3, 3], 7, dtype),
        bias(),
        padded(24),
    );
    let second = relu(norm(24, dtype).forward(settled(depthwise, apart)) + first.clone());
    let options = ConvTransposeOptions::new([2; 2], [1; 2], [0, 1], [1; 2], 1);
    let enlarged = conv_transpose2d(x, tensor([24, 24, 3, 3], 8, dtype), bias(), options);
    let third = norm(24, dtype)
        .forward(settled(enlarged, apart))
        .clamp(0, 6);
    let options = ConvOptions::new([1], [0], [1], 1);
    let row = conv1d(
        tensor::<B, 3>([2, 50, 9], 9, dtype),
        tensor([24, 50, 3], 10, dtype),
        None,
        options,
    );
    let fourth = relu(norm(24, dtype).forward(settled(row, apart)));
    // A read would ask for rows.
    let fourth = settled(fourth, true);
    vec![read(fourth), read(first), read(second), read(third)]
}

fn a_layer_is_one_launch(dtype: DType) {
    let (actual, mut calls) = calls_of(|_| true, || layers::<Jet>(dtype, false));
    calls.retain(|call| {
        call.contains(": jet") && !call.starts_with("copy") && !call.starts_with("read")
    });
    let is_fused = |call: &String| call.starts_with("conv") && call.contains("on store");
    assert!(calls.len() == 4 && calls.iter().all(is_fused), "{calls:?}");
    let tolerance = match dtype {
        F32 => Tolerance::of_sum(dtype, 216, 8.0),
        _ => Tolerance::of_rounded_sum(dtype, dtype, 216, 1.0),
    };
    for (case, pair) in actual.iter().zip(layers::<NdArray>(F32, false)).enumerate() {
        tolerance.check_case(pair.0, &pair.1, case);
    }
}

fn an_epilogue_changes_no_bit(dtype: DType) {
    let [fused, apart] = [false, true].map(|apart| layers::<Jet>(dtype, apart));
    for (fused, apart) in fused.iter().zip(&apart) {
        assert_eq!(fused.values, apart.values);
    }
}

/// A convolution of `images` images, and how often it has kept its weights.
fn convolve(weights: &Tensor<Jet, 4>, images: usize, transposed: bool) -> (Vec<f64>, usize) {
    let (x, weights) = (tensor([images, 22, 4, 4], 1, F32), weights.clone());
    let (values, calls) = layout_calls(|| {
        read(match transposed {
            true => conv_transpose2d(
                x,
                weights,
                None,
                ConvTransposeOptions::new([1; 2], [0; 2], [0; 2], [1; 2], 1),
            ),
            false => conv2d(
                x,
                weights,
                None,
                ConvOptions::new([1; 2], [0; 2], [1; 2], 1),
            ),
        })
    });
    let kept = calls.iter().filter(|call| call.starts_with("weights"));
    (values.values, kept.count())
}

fn a_convolution_is_rounded_before_a_cast(dtype: DType) {
    let x = upload::<Jet, 4, Float>(&Array::new(&[1, 2, 1, 2], [2048.0, 4e4, 1.0, 4e4]), dtype);
    let ones = upload(&Array::new(&[1, 2, 1, 1], [1.0; 2]), dtype);
    let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
    let (found, calls) = calls_of(
        |family| family == Family::Conv2d,
        || read(conv2d(x, ones, None, options).cast(F32)),
    );
    assert_eq!(calls, ["conv2d: jet: direct, 1 on store"]);
    assert_eq!(found.values, [2048.0, f64::INFINITY]);
}

fn weights_are_reordered_once_for_each_value() {
    let mut weights = tensor::<Jet, 4>([22, 22, 3, 3], 2, F32);
    for _ in 0..2 {
        for transposed in [false, true] {
            let (expected, kept) = convolve(&weights, 1, transposed);
            assert_eq!(kept, 0);
            assert_eq!(convolve(&weights, 1, transposed), (expected.clone(), 1));
            assert_eq!(convolve(&weights, 1, transposed), (expected, 0));
            assert_eq!(convolve(&weights, 3, transposed).1, 0);
        }
        weights = weights.slice_assign(s![..1], tensor([1, 22, 3, 3], 3, F32));
    }
}

fn kept_weights_go_with_their_tensor_or_at_a_cleanup() {
    let in_use = || {
        Jet::sync(&device()).unwrap();
        allocated()
    };
    Jet::memory_cleanup(&device());
    let before = in_use();
    let weights = tensor::<Jet, 4>([512, 22, 3, 3], 2, F32);
    let (expected, alone) = (convolve(&weights, 1, false).0, in_use());
    assert_eq!(convolve(&weights, 1, false).1, 1);
    assert!(in_use() > alone);
    Jet::memory_cleanup(&device());
    assert_eq!(in_use(), alone);
    assert_eq!(convolve(&weights, 1, false), (expected, 1));
    drop(weights);
    assert_eq!(in_use(), before);
}

fn updated_weights_are_read_where_they_lie() {
    let weights = tensor::<Jet, 4>([24, 24, 3, 3], 2, F32);
    let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
    let convolve = |weights| {
        conv2d(
            tensor([2, 24, 4, 4], 1, F32),
            weights,
            None,
            options.clone(),
        )
    };
    let tracked = Tensor::<burn_jet::Autodiff<Jet>, 4>::from_inner(weights.clone()).require_grad();
    let result = conv2d(
        tensor([2, 24, 4, 4], 1, F32),
        tracked.clone(),
        None,
        options.clone(),
    );
    let updated = weights - tracked.grad(&result.sum().backward()).unwrap();
    let ([first, second], calls) =
        layout_calls(|| [(); 2].map(|()| read(convolve(updated.clone()))));
    assert!(
        !calls.iter().any(|call| call.starts_with("weights")),
        "{calls:?}"
    );
    let expected = read(convolve(upload(&read(updated), F32)));
    assert!(first.values == expected.values && second.values == expected.values);
}

fn a_convolution_takes_the_moments_of_its_result(dtype: DType) {
    type Fused = burn_jet::Autodiff<Jet>;
    // Only Hopper's kernel takes them on store, and only for a large convolution.
    let (images, kernel) = match limits().tma {
        true => (48, "implicit GEMM by wgmma, moments on store"),
        false => (1, ", and then its moments"),
    };
    let step = |apart: bool| {
        let x = tensor::<Fused, 4>([images, 64, 20, 21], 5, dtype);
        let options = ConvOptions::new([1; 2], [1; 2], [1; 2], 1);
        let y = conv2d(
            x,
            tensor([128, 64, 3, 3], 6, dtype),
            Some(tensor([128], 7, dtype)),
            options,
        );
        if apart {
            Fused::sync(&device()).unwrap();
        }
        let norm = norm(128, dtype);
        let y = read(norm.forward(y));
        let trained = norm.valid();
        [
            y,
            read(trained.running_mean.value()),
            read(trained.running_var.value()),
        ]
    };
    let (actual, calls) = calls_of(|family| family == Family::Conv2d, || step(false));
    assert!(calls.len() == 1 && calls[0].ends_with(kernel), "{calls:?}");
    for (case, pair) in actual.iter().zip(step(true)).enumerate() {
        Tolerance::of_sum(dtype, 576, 1.0).check_case(pair.0, &pair.1, case);
    }
}

/// On Hopper, these have padded weights, and results with a pitch. From their second use the weights are kept, and
/// then also serve the kernel of full f32.
fn odd_channels_pass_through_large_layers(dtype: DType) {
    fn layers<B: Backend>(weights: &[Tensor<B, 4>; 2], images: usize) -> Array {
        let x = tensor::<B, 4>([1, 72, 13, 14], 1, weights[0].dtype());
        let x = x.repeat_dim(0, images);
        let options = ConvOptions::new([1; 2], [1; 2], [1; 2], 1);
        let layer =
            |x, weights: &Tensor<B, 4>| conv2d(x, weights.clone(), None, options.clone()) / 16;
        let y = layer(x, &weights[0]);
        read((layer(relu(y.clone()), &weights[1]) + y).flatten::<2>(1, 3))
    }
    let (images, shapes) = (
        if limits().tma { 33 } else { 1 },
        [[75, 72, 3, 3], [75, 75, 3, 3]],
    );
    let one = layers::<NdArray>(&shapes.map(|shape| tensor(shape, 2, F32)), 1);
    let expected = Array::new(&[images, one.values.len()], one.values.repeat(images));
    let weights = shapes.map(|shape| tensor::<Jet, 4>(shape, 2, dtype));
    let terms = if dtype == F32 { DType::F16 } else { dtype };
    for tf32 in [true, true, false] {
        Config::default().tf32(tf32).install();
        let tolerance = Tolerance::of_rounded_sum(dtype, terms, 675, 0.25);
        tolerance.check_case(&layers(&weights, images), &expected, tf32);
    }
}

fn phases_of_one_tap_need_no_tiles() {
    let sizes = Convolution {
        stride: [128; 2],
        ..Convolution::plain([1, 3, 256, 256], 2, 128)
    };
    let [x, weights] =
        [[1, 2, 2, 2], sizes.weight()].map(|shape| random(&shape, -1.0, 1.0, F32, 1));
    let options = ConvTransposeOptions::new([128; 2], [0; 2], [0; 2], [1; 2], 1);
    let enlarge = || {
        read(conv_transpose2d::<Jet>(
            upload(&x, F32),
            upload(&weights, F32),
            None,
            options,
        ))
    };
    let (actual, calls) = calls_of(|family| family == Family::Conv2d, enlarge);
    assert_eq!(calls, ["conv_transpose2d: jet: direct"]);
    Tolerance::of_sum(F32, 2, 1.0).check_case(
        &actual,
        &sizes.input_gradient(&x, &weights, None),
        (),
    );
}
