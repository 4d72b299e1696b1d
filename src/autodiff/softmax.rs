//! Softmax and attention's lead-in, as one backward step.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_jet_kernels::{softmax::Form, transform::Binary};

use super::{Autodiff, Burn, Node, Op, Tensor, loss, op::is_tracked, steps};
use crate::{
    Family,
    backend::{Inner, Jet, shared::*},
    deferred::{Elementwise, JetTensor, Layer},
    route::{
        self, check,
        cross_entropy::Rows,
        gradient::{self, Slope},
        is_ours,
    },
    workarounds::gradients::lookups,
};

/// The most tensors of a lead-in that the backward kernel reads: dropout's, and two masks.
const SLOPE_TENSORS: usize = 3;

/// Softmax as a backend operation. A log-softmax waits to see whether it is part of a cross-entropy.
pub(super) fn call<B: Inner, C: CheckpointStrategy>(
    input: Tensor<B, C>,
    axis: usize,
    form: Form,
) -> Tensor<B, C> {
    let operator = route::softmax::name(form);
    check::has_axis(operator, &input, axis);
    if input.dims().contains(&0) {
        return input;
    }
    if !is_ours::<B>(Family::Softmax, operator, &input) {
        // burn splits it, and `Jet` reports the fallback when it sees the parts.
        Autodiff::<Jet<B>, C>::flush();
        return Tensor::ready(match form {
            Form::Softmax => Burn::<B, C>::softmax(input.into_ready(), axis),
            Form::LogSoftmax => Burn::<B, C>::log_softmax(input.into_ready(), axis),
        });
    }
    input.claim();
    match form {
        Form::Softmax => Tensor::ready(record(input, axis, form)),
        Form::LogSoftmax => Op::LogSoftmax(input, axis).defer(),
    }
}

/// `gather`, which is a cross-entropy if it takes one element of each row of a waiting log-softmax.
pub(super) fn gather<B: Inner, C: CheckpointStrategy>(
    axis: usize,
    tensor: Tensor<B, C>,
    indices: JetTensor<B>,
) -> Tensor<B, C> {
    if let Some(Op::LogSoftmax(logits, own_axis)) = tensor.recorded().map(|recorded| recorded.op)
        && own_axis == axis
        && check::has_one_for_each_row(&indices, &tensor, axis)
        && is_ours::<B>(Family::Loss, "cross_entropy", &tensor)
    {
        tensor.claim();
        drop(tensor);
        let picked = loss::cross_entropy::<B, C>(Rows {
            logits: logits.into_ready(),
            axis,
            targets: indices,
            weights: None,
            smoothing: 0.0,
            negated: true,
        });
        return Tensor::ready(picked.expect("the kernel takes these logits"));
    }
    if tensor.is_recorded() {
        Autodiff::<Jet<B>, C>::flush();
    }
    Tensor::ready(lookups::gather::<B, C>(tensor.into_ready(), axis, indices))
}

/// An operation of a lead-in, less the operand that its gradient flows to.
enum Lead<B: Inner> {
    Scalar(Binary, Scalar),
    Tensor(Binary, JetTensor<B>),
    Mask(JetTensor<B>, Scalar),
}

impl<B: Inner> Lead<B> {
    /// The operation behind `tensor` and its operand, if the gradient reaches that alone, and in
    /// one shape.
    fn behind<C: CheckpointStrategy>(tensor: &Tensor<B, C>) -> Option<(Self, Tensor<B, C>)> {
        let whole = |x: &Tensor<B, C>| x.dims() == tensor.dims();
        let constant = |op, other: Tensor<B, C>| Self::Tensor(op, other.into_ready().primitive);
        match tensor.recorded()?.op {
            Op::Scalar(op, x, scalar) => Some((Self::Scalar(op, scalar), x)),
            Op::MaskFill(x, mask, fill) if whole(&x) => Some((Self::Mask(mask, fill), x)),
            Op::Binary(op, x, other) if whole(&x) && !is_tracked(&other) => {
                Some((constant(op, other), x))
            }
            Op::Binary(op @ (Binary::Add | Binary::Mul), other, x)
                if whole(&x) && !is_tracked(&other) =>
            {
                Some((constant(op, other), x))
            }
            _ => None,
        }
    }

    fn slope(&self) -> Option<Slope<B>> {
        match self {
            Self::Scalar(Binary::Add | Binary::Sub, _)
            | Self::Tensor(Binary::Add | Binary::Sub, _) => None,
            Self::Scalar(op, scalar) => Some(Slope::Scalar(*op, *scalar)),
            Self::Tensor(op, tensor) => Some(Slope::Tensor(*op, tensor.clone())),
            Self::Mask(mask, _) => Some(Slope::Mask(mask.clone())),
        }
    }

    fn apply(self, x: JetTensor<B>) -> JetTensor<B> {
        match self {
            Self::Scalar(op, scalar) => Elementwise::Scalar(op, x, scalar),
            Self::Tensor(op, tensor) => Elementwise::Binary(op, x, tensor),
            Self::Mask(mask, fill) => Elementwise::MaskFill(x, mask, fill),
        }
        .defer()
    }
}

/// Computes a softmax, and records one step for it and its lead-in, which saves the output alone.
pub(super) fn record<B: Inner, C: CheckpointStrategy>(
    mut input: Tensor<B, C>,
    axis: usize,
    form: Form,
) -> Node<B> {
    // Both lists run backwards from the softmax.
    let (mut leads, mut slopes, mut tensors) = (Vec::new(), Vec::new(), 0);
    while let Some((lead, operand)) = Lead::behind(&input) {
        let slope = lead.slope();
        tensors += usize::from(matches!(slope, Some(Slope::Tensor(..) | Slope::Mask(_))));
        if tensors > SLOPE_TENSORS {
            break;
        }
        slopes.extend(slope);
        leads.push(lead);
        input = operand;
    }
    steps::unary::<B, C, _>(input.into_ready(), |x| {
        let x = leads.into_iter().rfold(x, |x, lead| lead.apply(x));
        let output = route::softmax::call(x, axis, form);
        let saved = output.clone();
        (output, move |gradient| {
            gradient::softmax(saved, gradient, axis, form, slopes)
        })
    })
}
