//! Tensors without elements. burn broadcasts a length of 0 to 1, divides by such lengths, and asks
//! CUDA for empty grids and copies, which fail. So it only ever allocates them.

use burn_backend::{
    Shape, Slice, TensorMetadata,
    ops::{
        conv::{calculate_conv_output_size, calculate_conv_transpose_output_size},
        *,
    },
};
use burn_std::SliceOps;

use crate::graph::{Inner, Jet, JetTensor, check};

/// The result of `shape` that an operation makes of `tensor`, if it is empty.
pub(crate) fn result<B: Inner>(tensor: &JetTensor<B>, shape: &[usize]) -> Option<JetTensor<B>> {
    shape.contains(&0).then(|| tensor.zeros_as(shape.to_vec()))
}

/// Zeros of `shape`, if any of the factors of a product is empty.
pub(crate) fn product<B: Inner>(
    factors: &[&JetTensor<B>],
    shape: impl FnOnce() -> Shape,
) -> Option<JetTensor<B>> {
    (factors.iter().any(|factor| factor.is_empty())).then(|| factors[0].zeros_as(shape()))
}

pub(crate) fn matmul<B: Inner>(a: &JetTensor<B>, b: &JetTensor<B>) -> Option<JetTensor<B>> {
    product(&[a, b], || check::multiplied(a, b))
}

pub(crate) fn slice<B: Inner>(tensor: &JetTensor<B>, slices: &[Slice]) -> Option<JetTensor<B>> {
    result(tensor, &tensor.shape().slice(slices).ok()?)
}

/// The tensors that add something to a concatenation, or else its empty result.
pub(crate) fn cat<B: Inner>(tensors: &mut Vec<JetTensor<B>>, axis: usize) -> Option<JetTensor<B>> {
    if !tensors.iter().any(|tensor| tensor.is_empty()) {
        return None;
    }
    let shape = Shape::cat(tensors.iter().map(|tensor| tensor.dims()), axis).ok()?;
    let nothing = result(&tensors[0], &shape);
    tensors.retain(|tensor| !tensor.is_empty());
    nothing
}

pub(crate) fn repeat<B: Inner>(
    tensor: &JetTensor<B>,
    axis: usize,
    times: usize,
) -> Option<JetTensor<B>> {
    result(tensor, &tensor.shape().repeat(axis, times).ok()?)
}

pub(crate) fn unfold<B: Inner>(
    tensor: &JetTensor<B>,
    axis: usize,
    size: usize,
    step: usize,
) -> Option<JetTensor<B>> {
    result(
        tensor,
        &unfold::calculate_unfold_shape(tensor.shape(), axis, size, step),
    )
}

/// A convolution in `N` dimensions, if an operand is empty: its bias alone.
pub(crate) fn convolution<B: Inner, const N: usize>(
    [x, weight]: [&JetTensor<B>; 2],
    bias: &Option<JetTensor<B>>,
    [stride, padding, dilation]: [[usize; N]; 3],
) -> Option<JetTensor<B>> {
    let len = |axis: usize| {
        let [size, input] = [weight, x].map(|tensor| tensor.dims()[2 + axis]);
        calculate_conv_output_size(size, stride[axis], padding[axis], dilation[axis], input)
    };
    biased([x, weight], bias, weight.dims()[0], len)
}

pub(crate) fn conv_transpose3d<B: Inner>(
    [x, weight]: [&JetTensor<B>; 2],
    bias: &Option<JetTensor<B>>,
    options: &ConvTransposeOptions<3>,
) -> Option<JetTensor<B>> {
    let len = |axis: usize| {
        calculate_conv_transpose_output_size(
            weight.dims()[2 + axis],
            options.stride[axis],
            options.padding[axis],
            options.padding_out[axis],
            options.dilation[axis],
            x.dims()[2 + axis],
        )
    };
    biased([x, weight], bias, weight.dims()[1] * options.groups, len)
}

fn biased<B: Inner>(
    [x, weight]: [&JetTensor<B>; 2],
    bias: &Option<JetTensor<B>>,
    filters: usize,
    len: impl Fn(usize) -> usize,
) -> Option<JetTensor<B>> {
    let lens = [x.dims()[0], filters].into_iter();
    let zeros = product(&[x, weight], || {
        Vec::from_iter(lens.chain((0..x.rank() - 2).map(len))).into()
    })?;
    let Some(bias) = bias else {
        return Some(zeros);
    };
    let mut channels = vec![1; x.rank()];
    channels[1] = filters;
    let bias = Jet::<B>::float_reshape(bias.clone(), channels.into());
    Some(Jet::<B>::float_add(zeros, bias))
}

/// The gradients of a deformable convolution whose output is empty.
pub(crate) fn deform_conv2d_backward<B: Inner>(
    [x, offset, weight, gradient]: [&JetTensor<B>; 4],
    [mask, bias]: [&Option<JetTensor<B>>; 2],
) -> Option<DeformConv2dBackward<Jet<B>>> {
    let none = |tensor: &JetTensor<B>| tensor.zeros_as(tensor.shape());
    gradient.is_empty().then(|| {
        let [mask, bias] = [mask, bias].map(|tensor| tensor.as_ref().map(none));
        DeformConv2dBackward::new(none(x), none(offset), none(weight), mask, bias)
    })
}

/// Attention without keys or queries.
pub(crate) fn attention<B: Inner>([query, value]: [&JetTensor<B>; 2]) -> Option<JetTensor<B>> {
    product(&[query, value], || {
        let mut shape = query.shape();
        shape[3] = value.dims()[3];
        shape
    })
}

/// The targets of a CTC loss, with a column that nothing reads if they have none.
pub(crate) fn ctc_targets<B: Inner>(targets: JetTensor<B>) -> JetTensor<B> {
    match targets.dims()[..] {
        [batch, 0] => targets.zeros_as([batch, 1]),
        _ => targets,
    }
}

/// The Fourier transform of no signals, whose `axis` gets the length `len`.
pub(crate) fn transformed<B: Inner>(
    tensor: &JetTensor<B>,
    axis: usize,
    len: usize,
) -> Option<JetTensor<B>> {
    product(&[tensor], || {
        let mut shape = tensor.shape();
        shape[axis] = len;
        shape
    })
}
