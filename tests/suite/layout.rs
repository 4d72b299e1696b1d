//! What follows a convolution stays channels-last, and means what it meant.

use burn::{
    backend::{Autodiff, NdArray},
    nn::{BatchNorm, BatchNormConfig, loss::BinaryCrossEntropyLossConfig},
    prelude::*,
    tensor::{
        DType, IndexingUpdateOp,
        activation::{gelu, relu, sigmoid, softmax},
        backend::AutodiffBackend,
        module::{
            adaptive_avg_pool2d, avg_pool2d, conv_transpose2d, conv2d, interpolate, max_pool2d,
        },
        ops::{ConvOptions, ConvTransposeOptions, InterpolateMode, InterpolateOptions},
    },
};
use burn_jet::{Config, Family};

use super::{
    compare::Tolerance,
    gradients::{Balanced, Fused, Split, leaf},
    harness::{IS_GPU, allocated, device, layout_calls, plan, without},
    tensors::{random, read, upload},
};
use crate::{Jet, reference::Array};

trials! {
    what_follows_a_convolution_matches_ndarray,
    its_gradients_match_ndarray,
    a_residual_block_is_one_kernel_between_convolutions,
    a_training_step_copies_no_activation,
    a_running_sum_holds_few_of_its_terms,
}

const F32: DType = DType::F32;
const SHAPE: [usize; 4] = [2, 8, 6, 4];

fn tensor<B: Backend, const D: usize>(shape: [usize; D], seed: u64) -> Tensor<B, D> {
    upload(&random(&shape, -1.0, 1.0, F32, seed), F32)
}

/// `x`, unchanged, as a convolution's result.
pub fn convolved<B: Backend>(x: Tensor<B, 4>) -> Tensor<B, 4> {
    let (channels, dtype) = (x.dims()[1], x.dtype());
    let ones = Tensor::ones([channels, 1, 1, 1], (&x.device(), dtype));
    conv2d(
        x,
        ones,
        None,
        ConvOptions::new([1; 2], [0; 2], [1; 2], channels),
    )
}

fn tour<B: Backend>() -> Vec<Array> {
    let [x, y] = [1, 2].map(|seed| convolved(tensor::<B, 4>(SHAPE, seed)));
    let (x, y, plain) = (|| x.clone(), || y.clone(), || tensor::<B, 4>(SHAPE, 3));
    let channels = || tensor::<B, 1>([8], 4).reshape([1, 8, 1, 1]);
    let held = x() * 3;
    vec![
        read(relu(x() * channels() + y())),
        read(gelu(x()) * sigmoid(y()) - plain()),
        read(plain() / (x().abs() + 1) * tensor([2, 8, 1, 1], 5)),
        read(
            x().clamp(-0.5, 0.25)
                .mask_where(y().greater(plain()).bool_not(), y()),
        ),
        read(x().lower_elem(0)),
        read(x().greater(y()).float() + (channels() * 2).exp()),
        read((channels() * 2).reshape([8])),
        read(held.clone() + 1),
        read(held.clone().flatten::<2>(1, 3)),
        read(held),
        read((x() + 1).flatten::<2>(1, 3)),
        read((x() + 1).flatten::<3>(2, 3).swap_dims(1, 2) * 2),
        read(x().reshape([2, 2, 4, 6, 4]).swap_dims(1, 2).reshape(SHAPE) + y()),
        read(x().swap_dims(2, 3).exp().permute([3, 0, 2, 1])),
        read(x().unsqueeze::<5>().neg()),
        read(x().matmul(y().transpose())),
        read(softmax(x() * 2, 1) + x().square().sum_dim(2) + (x() + y()).max_dim(1)),
        read(Tensor::cat(vec![x(), plain(), relu(y()).slice(s![.., 1..4])], 1) + 1),
        read(Tensor::cat(vec![x(), y()], 2).slice(s![1.., ..4, 1..-1, 1..3])),
        read(Tensor::cat(vec![x(), y(), x(), y()], 0).slice(s![2..6]) * 2),
        read(x().slice(s![.., ..;2, .., 1])),
        read(max_pool2d(relu(x()), [3; 2], [2; 2], [1; 2], [1; 2], false) * 2),
        read(avg_pool2d(x(), [2; 2], [2; 2], [0; 2], true, false) * channels()),
        read(adaptive_avg_pool2d(relu(x()), [1, 1]) * y()),
        // burn's own kernels, on such tensors.
        read(interpolate(
            x(),
            [9, 8],
            InterpolateOptions::new(InterpolateMode::Nearest),
        )),
        read(interpolate(
            x(),
            [9, 8],
            InterpolateOptions::new(InterpolateMode::Bilinear),
        )),
        read(x().gather(1, y().argsort(1)).scatter(
            2,
            y().argmax(2),
            x().sum_dim(2),
            IndexingUpdateOp::Add,
        )),
        read(x().select(1, Tensor::from_ints([5, 0, 5], &Default::default()))),
        read(x().slice_assign(s![.., 4.., 1..3], y().slice(s![.., ..4, ..2]))),
        read(x().flip([1, 3]) + y().cumsum(1) + x().remainder_scalar(0.3)),
        read(x().repeat_dim(1, 2).pad((1, 2, 0, 1), 0.5)),
        read(x().greater_elem(0).bool_and(y().lower_elem(0)).int() + (x() * 9).int()),
        read(x().expand([3, 2, 8, 6, 4]) + 1),
    ]
}

fn compare(actual: &[Array], expected: &[Array], size: f64) {
    assert_eq!(actual.len(), expected.len());
    for (case, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        Tolerance::of_sum(F32, 100, size).check_case(actual, expected, case);
    }
}

fn what_follows_a_convolution_matches_ndarray() {
    let expected = tour::<NdArray>();
    // burn's matmul may round to TF32.
    compare(&tour::<Jet>(), &expected, 200.0);
    // Our pooling would still copy its images to channels-last.
    let config = Config::default().disable(Family::Layout);
    config.disable(Family::Pool).install();
    compare(&without(Family::Layout, tour::<Jet>), &expected, 200.0);
}

fn gradient_tour<B: AutodiffBackend>() -> Vec<Array> {
    let nearest = || InterpolateOptions::new(InterpolateMode::Nearest);
    let layers: [&dyn Fn(Tensor<B, 4>) -> Tensor<B, 4>; 13] = [
        &|x| relu(x.clone()) * x.clamp(-0.5, 0.5),
        &|x| max_pool2d(x, [3; 2], [2; 2], [1; 2], [1; 2], false),
        &|x| avg_pool2d(x, [2; 2], [2; 2], [0; 2], true, false),
        &|x| adaptive_avg_pool2d(x.clone(), [1, 1]) * x,
        &|x| adaptive_avg_pool2d(x, [3, 2]),
        &|x| interpolate(x, [12, 8], nearest()),
        &|x| interpolate(x, [6, 12], nearest()),
        &|x| interpolate(x, [9, 3], nearest()),
        &|x| interpolate(x, [1, 1], nearest()),
        &|x| Tensor::cat(vec![x.clone().exp(), x.slice(s![.., 2..5])], 1),
        &|x| x.clone().flatten::<3>(2, 3).mean_dim(2).unsqueeze_dim(3) * x,
        &|x| x.clone().mean_dim(3).swap_dims(0, 1).reshape([2, 8, 6, 1]) * x,
        &|x| norm(8).forward(x),
    ];
    // The incoming gradient is row-major, and then channels-last.
    let gradient = |layer: &dyn Fn(Tensor<B, 4>) -> Tensor<B, 4>, after: fn(_) -> _| {
        let x = leaf::<B, 4>(&random(&SHAPE, -1.0, 1.0, F32, 1), F32);
        let y: Tensor<B, 4> = after(layer(convolved(x.clone())));
        let loss = (y.clone() * tensor(y.dims(), 2)).sum();
        read(x.grad(&loss.backward()).unwrap())
    };
    let both = |layer| [gradient(layer, |y| y), gradient(layer, convolved)];
    layers.into_iter().flat_map(both).collect()
}

fn its_gradients_match_ndarray() {
    let expected = gradient_tour::<Autodiff<NdArray>>();
    compare(&gradient_tour::<Fused>(), &expected, 2.0);
    compare(&gradient_tour::<Split>(), &expected, 2.0);
}

fn norm<B: Backend>(channels: usize) -> BatchNorm<B> {
    BatchNormConfig::new(channels).init(&Default::default())
}

fn a_residual_block_is_one_kernel_between_convolutions() {
    let [x, y] = [1, 2].map(|seed| convolved(tensor::<Jet, 4>(SHAPE, seed)));
    let block = || convolved(relu(norm(8).forward(x) + norm(8).forward(y)));
    let (_, calls) = layout_calls(block);
    assert_eq!(
        calls,
        [format!(
            "elementwise: jet: {}, 13 operations on load",
            plan("straight")
        )]
    );
}

/// The gradients of a network with a residual block, pooling, and a U-Net's way back up.
fn gradients<B: AutodiffBackend>() -> Vec<Array> {
    let shapes = [
        [8, 3, 3, 3],
        [8, 8, 3, 3],
        [8, 1, 3, 3],
        [8, 8, 2, 2],
        [8, 24, 1, 1],
    ];
    let weights = shapes.map(|shape| leaf::<B, 4>(&random(&shape, -0.5, 0.5, F32, 6), F32));
    let layer = |x: Tensor<B, 4>, place: usize| {
        let [_, depth, kernel, _] = shapes[place];
        let options = ConvOptions::new([1; 2], [kernel / 2; 2], [1; 2], x.dims()[1] / depth);
        norm(8).forward(conv2d(x, weights[place].clone(), None, options))
    };
    let skipped = relu(layer(tensor([2, 3, 8, 8], 7), 0));
    let x = max_pool2d(skipped.clone(), [3; 2], [2; 2], [1; 2], [1; 2], false);
    let x = relu(layer(layer(x.clone(), 1).clamp(0, 1), 2) + x);
    let options = ConvTransposeOptions::new([2; 2], [0; 2], [0; 2], [1; 2], 1);
    let learnt = conv_transpose2d(x.clone(), weights[3].clone(), None, options);
    let repeated = interpolate(
        x.clone(),
        [8, 8],
        InterpolateOptions::new(InterpolateMode::Nearest),
    );
    let logits = layer(Tensor::cat(vec![skipped, learnt, repeated], 1), 4);
    let criterion = BinaryCrossEntropyLossConfig::new().with_logits(true);
    let targets = upload::<B, 4, Float>(&random(&[2, 8, 8, 8], 0.0, 1.99, F32, 8), F32).int();
    let loss = criterion.init(&Default::default()).forward(logits, targets)
        + adaptive_avg_pool2d(x, [1, 1]).square().mean();
    let gradients = loss.backward();
    Vec::from(weights.map(|weight| read(weight.grad(&gradients).unwrap())))
}

fn a_training_step_copies_no_activation() {
    let expected = gradients::<Autodiff<NdArray>>();
    for step in [
        gradients::<Fused>,
        gradients::<Balanced>,
        gradients::<Split>,
    ] {
        let (actual, calls) = layout_calls(step);
        compare(&actual, &expected, 2.0);
        // The gradients of the five weights are channels-last too, and a read takes rows.
        let reads = calls.iter().filter(|call| *call == "copy: jet: for read");
        assert!(reads.count() <= 5, "{calls:?}");
        // The images are row-major, and the first convolution and its weight gradient read them.
        let copies = Vec::from_iter(
            calls
                .iter()
                .filter_map(|call| call.strip_prefix("copy: jet: "))
                .filter(|&copy| copy != "for read")
                // The gradient of a `cat` is a slice, which a GPU has copied already.
                .filter(|copy| IS_GPU || !copy.starts_with("for conv_transpose2d_")),
        );
        let is_of_images =
            |copy: &&str| ["for conv2d", "for conv2d_weight_backward"].contains(copy);
        assert!(
            copies.len() <= 2 && copies.iter().all(is_of_images),
            "{calls:?}"
        );
    }
}

fn a_running_sum_holds_few_of_its_terms() {
    const TERMS: usize = 20;
    let in_use = || {
        // A `sync` would compute the sum.
        read(Tensor::<Jet, 1>::zeros([1], &device()));
        allocated()
    };
    let x = Tensor::<Jet, 4>::full([4, 8, 64, 64], 1, (&device(), F32));
    let mut sum = convolved(x.clone());
    let (before, term_bytes) = (in_use(), 4 * x.shape().num_elements() as u64);
    for _ in 1..TERMS {
        sum = sum + convolved(x.clone());
        assert!(in_use() < before + 5 * term_bytes);
    }
    assert!(read(sum).values.iter().all(|&value| value == TERMS as f64));
}
