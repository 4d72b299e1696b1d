//! conv2d through burn's API.

use burn::{
    backend::NdArray,
    prelude::*,
    tensor::{DType, module::conv2d, ops::ConvOptions},
};
use burn_jet::{Config, Family};
use proptest::{prelude::*, sample::select};

use super::{
    compare::Tolerance,
    gradients::{Fused, gradient},
    harness::{
        FLOATS, IS_GPU, Skippable, assert_panics, by_kernels, calls_of, device, limits, property,
        traced,
    },
    tensors::{floats, random, read, upload},
};
use crate::{
    Jet,
    reference::{Array, Convolution, fold},
};

trials! {
    any_shape_is_right_on_either_layout for FLOATS,
    any_shape_matches_ndarray,
    a_tiny_convolution_keeps_full_precision,
    a_deep_layer_on_one_pixel_is_a_product_in_full_precision,
    the_examples_shapes_are_ours,
    tf32_can_be_turned_off,
    tf32_rounds_without_bias,
    tma_takes_views_and_another_threads_tensors,
    an_image_gives_the_same_alone_and_in_a_batch,
    a_deep_convolution_sums_halves_in_f32 for [DType::F16, DType::BF16],
    an_empty_batch_gives_an_empty_result,
    bad_shapes_panic,
}

pub fn operands(sizes: &Convolution, dtype: DType) -> [Array; 3] {
    [
        (&sizes.input[..], 1),
        (&sizes.weight(), 2),
        (&[sizes.filters], 3),
    ]
    .map(|(shape, seed)| random(shape, -1.0, 1.0, dtype, seed))
}

pub fn options(sizes: &Convolution) -> ConvOptions<2> {
    ConvOptions::new(sizes.stride, sizes.padding, sizes.dilation, sizes.groups)
}

pub fn images<B: Backend>(array: &Array, dtype: DType, channels_last: bool) -> Tensor<B, 4> {
    match channels_last {
        true => upload::<B, 4, Float>(&array.permute(&[0, 2, 3, 1]), dtype).permute([0, 3, 1, 2]),
        false => upload(array, dtype),
    }
}

fn convolve<B: Backend>(sizes: &Convolution, dtype: DType, channels_last: bool) -> Array {
    let [input, weight, bias] = operands(sizes, dtype);
    read(conv2d(
        images::<B>(&input, dtype, channels_last),
        upload(&weight, dtype),
        Some(upload(&bias, dtype)),
        options(sizes),
    ))
}

fn expected(sizes: &Convolution, dtype: DType) -> Array {
    let [input, weight, bias] = operands(sizes, dtype);
    sizes.apply(&input, &weight, Some(&bias))
}

fn depth(sizes: &Convolution) -> usize {
    sizes.weight()[1..].iter().product()
}

/// The tolerance where f32 operands may have been rounded to TF32.
fn tf32(sizes: &Convolution) -> Tolerance {
    Tolerance::of_rounded_sum(DType::F32, DType::F16, depth(sizes), 1.0)
}

pub fn shapes() -> impl Strategy<Value = Convolution> {
    let pair = |range: std::ops::Range<usize>| [range.clone(), range];
    let channels = (
        select(vec![1, 1, 2, 4]),
        select(vec![1, 2, 3, 8, 19, 40]),
        select(vec![1, 2, 5, 8, 18]),
    );
    let motion = (pair(1..4), pair(1..5), pair(0..5), pair(1..3));
    (1..3usize, pair(5..12), channels, motion).prop_map(
        |(
            images,
            [height, width],
            (groups, channels, filters),
            (kernel, stride, padding, dilation),
        )| Convolution {
            input: [images, groups * channels, height, width],
            filters: groups * filters,
            kernel,
            stride,
            padding,
            dilation,
            groups,
        },
    )
}

fn any_shape_is_right_on_either_layout(dtype: DType) {
    Config::default().strict(true).install();
    property(24, (shapes(), any::<bool>()), |(sizes, channels_last)| {
        let actual = by_kernels(&["conv2d"], || {
            convolve::<Jet>(&sizes, dtype, channels_last)
        });
        Tolerance::of_sum(dtype, depth(&sizes), 1.0).check(&actual, &expected(&sizes, dtype));
    });
}

fn any_shape_matches_ndarray() {
    property(12, shapes(), |sizes| {
        let expected = convolve::<NdArray>(&sizes, DType::F32, false);
        Tolerance::of_sum(DType::F32, depth(&sizes), 1.0)
            .check(&convolve::<Jet>(&sizes, DType::F32, false), &expected);
    });
}

fn a_tiny_convolution_keeps_full_precision() {
    let unused_rows = Convolution {
        stride: [4, 3],
        ..Convolution::plain([2, 3, 9, 12], 4, 2)
    };
    for sizes in [Convolution::plain([2, 2, 10, 10], 5, 3), unused_rows] {
        let actual = by_kernels(&["conv2d"], || convolve::<Jet>(&sizes, DType::F32, false));
        Tolerance::EXACT
            .or_within(1e-5)
            .check(&actual, &expected(&sizes, DType::F32));
    }
}

pub fn padded(input: [usize; 4], filters: usize) -> Convolution {
    Convolution {
        padding: [1, 1],
        ..Convolution::plain(input, filters, 3)
    }
}

fn a_deep_layer_on_one_pixel_is_a_product_in_full_precision() {
    for (images, channels, filters) in [(1, 1512, 300), (16, 576, 257)] {
        let sizes = Convolution::plain([images, channels, 1, 1], filters, 1);
        let tolerance = Tolerance::of_sum(DType::F32, channels, 1.0);
        let (actual, products) = calls_of(
            |family| family == Family::Matmul,
            || convolve::<Jet>(&sizes, DType::F32, false),
        );
        assert_eq!(products.len(), usize::from(IS_GPU));
        tolerance.check(&actual, &expected(&sizes, DType::F32));

        let [input, weight, _] = operands(&sizes, DType::F32);
        let slopes = random(&sizes.output(), -1.0, 1.0, DType::F32, 4);
        let actual = gradient::<Fused, 4, 4>(&input, DType::F32, |x| {
            conv2d(x, upload(&weight, DType::F32), None, options(&sizes))
                * upload(&slopes, DType::F32)
        });
        tolerance.check(&actual, &sizes.input_gradient(&slopes, &weight, None));

        // Its one window lies in the padding.
        let padded = Convolution {
            padding: [1, 1],
            stride: [3, 3],
            ..sizes
        };
        let actual = by_kernels(&["conv2d"], || convolve::<Jet>(&padded, DType::F32, false));
        tolerance.check(&actual, &expected(&padded, DType::F32));
    }
}

fn the_examples_shapes_are_ours() {
    for sizes in [padded([2, 1, 28, 28], 32), padded([2, 32, 14, 14], 64)] {
        let actual = by_kernels(&["conv2d"], || convolve::<Jet>(&sizes, DType::F32, false));
        tf32(&sizes).check(&actual, &expected(&sizes, DType::F32));
    }
}

fn tf32_can_be_turned_off() -> Skippable {
    if !limits().tensor_cores {
        return Err("the device has no tensor cores");
    }
    let sizes = padded([2, 48, 14, 14], 64);
    let run = || traced(|| convolve::<Jet>(&sizes, DType::F32, true));
    let (fast, calls) = run();
    assert_eq!(calls, ["conv2d: jet: implicit GEMM"]);
    Config::default().tf32(false).install();
    let (precise, calls) = run();
    assert_eq!(calls, ["conv2d: jet: implicit GEMM in f32 registers"]);
    let expected = expected(&sizes, DType::F32);
    tf32(&sizes).check(&fast, &expected);
    Tolerance::of_sum(DType::F32, depth(&sizes), 1.0).check(&precise, &expected);
    Ok(())
}

fn tf32_rounds_without_bias() -> Skippable {
    if !limits().tensor_cores {
        return Err("the device has no tensor cores");
    }
    // Cutting both operands off would lose 7 parts in 10000. The larger batch is copied by TMA.
    for images in [2, 64] {
        let input = random(&[1, 256, 28, 28], 0.5, 1.0, DType::F32, 1);
        let weight = random(&[256, 256, 1, 1], 0.5, 1.0, DType::F32, 2);
        let sums = |array: &Array, axes: &[usize]| array.reduce(axes, fold::sum).values;
        let channels = sums(&input, &[2, 3]).into_iter().zip(sums(&weight, &[0]));
        let expected = channels.map(|(x, w)| x * w).sum::<f64>() * images as f64;
        let input = floats::<4>(&input, DType::F32).repeat_dim(0, images);
        let options = options(&Convolution::plain([images, 256, 28, 28], 256, 1));
        let output = conv2d(input, floats(&weight, DType::F32), None, options);
        let error = read(output.sum()).values[0] / expected - 1.0;
        assert!(error.abs() < 5e-5, "{error} for {images} images");
    }
    Ok(())
}

fn tma_takes_views_and_another_threads_tensors() -> Skippable {
    if !limits().tma {
        return Err("the device has no tensor memory accelerator");
    }
    let sizes = padded([1, 64, 28, 28], 64);
    let [input, weight, bias] = operands(&sizes, DType::F32);
    let (expected, input) = (
        expected(&sizes, DType::F32),
        images::<Jet>(&input, DType::F32, true),
    );
    let made = move || {
        (
            floats::<4>(&weight, DType::F32),
            floats::<1>(&bias, DType::F32),
        )
    };
    let (weight, bias) = std::thread::spawn(made).join().unwrap();
    // A map cannot repeat an image, so the second batch is copied first.
    for batch in [
        Tensor::cat(vec![input.clone(); 48], 0),
        input.expand([48, 64, 28, 28]),
    ] {
        let output = conv2d(batch, weight.clone(), Some(bias.clone()), options(&sizes));
        for image in [0, 47] {
            tf32(&sizes).check(&read(output.clone().narrow(0, image, 1)), &expected);
        }
    }
    Ok(())
}

fn an_image_gives_the_same_alone_and_in_a_batch() {
    let sizes = padded([8, 16, 14, 14], 32);
    let [input, weight, _] = operands(&sizes, DType::F32);
    let (input, weight) = (
        floats::<4>(&input, DType::F32),
        floats::<4>(&weight, DType::F32),
    );
    let batch = conv2d(input.clone(), weight.clone(), None, options(&sizes));
    let alone = conv2d(input.narrow(0, 5, 1), weight, None, options(&sizes));
    tf32(&sizes).check(&read(batch.narrow(0, 5, 1)), &read(alone));
}

fn a_deep_convolution_sums_halves_in_f32(dtype: DType) {
    let ones = || Tensor::<Jet, 4>::ones([1, 1024, 2, 2], (&device(), dtype));
    let sum = by_kernels(&["conv2d"], || {
        read(conv2d(ones(), ones(), None, in_groups(1)))
    });
    assert_eq!(sum.values, [4096.0]);
}

fn zeros(shape: [usize; 4]) -> Tensor<Jet, 4> {
    Tensor::zeros(shape, &device())
}

fn in_groups(groups: usize) -> ConvOptions<2> {
    ConvOptions::new([1, 1], [0, 0], [1, 1], groups)
}

fn an_empty_batch_gives_an_empty_result() {
    assert_eq!(
        conv2d(
            Tensor::empty([0, 2, 5, 5], &device()),
            zeros([3, 2, 2, 2]),
            None,
            in_groups(1)
        )
        .dims(),
        [0, 3, 4, 4]
    );
}

fn bad_shapes_panic() {
    let input = || zeros([1, 4, 3, 3]);
    let large = ["[2, 4, 5, 5]", "larger than", "[1, 4, 3, 3]"];
    assert_panics(&large, || {
        conv2d(input(), zeros([2, 4, 5, 5]), None, in_groups(1))
    });
    let groups = ["2 groups do not divide", "[3, 2, 1, 1]"];
    assert_panics(&groups, || {
        conv2d(input(), zeros([3, 2, 1, 1]), None, in_groups(2))
    });
    let bias = Some(Tensor::zeros([5], &device()));
    assert_panics(&["[2, 4, 1, 1]", "[5]"], || {
        conv2d(input(), zeros([2, 4, 1, 1]), bias, in_groups(1))
    });
    let half = zeros([2, 4, 1, 1]).cast(DType::F16);
    assert_panics(&["f32 and f16"], || {
        conv2d(input(), half, None, in_groups(1))
    });
}
