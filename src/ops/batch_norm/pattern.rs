//! burn's `BatchNorm` on a channels-last tensor, as one backward step.
//!
//! The module takes each statistic as `swap_dims(0, 1)`, a reshape to rows, `mean_dim(1)` and a
//! reshape to the channels. It detaches both for its running averages, and then normalises. All of
//! that is recorded, so a program that uses a link in any other way gets it as written.

use std::sync::Arc;

use burn_autodiff::checkpoint::{base::Checkpointer, strategy::CheckpointStrategy};
use burn_backend::{Shape, TensorMetadata};
use burn_jet_kernels::{
    patterns::Graph,
    transform::{Binary, Unary},
};

use super::training::{self, Normalisation};
use crate::{
    Family,
    graph::{Inner, Linked, check, is_ours},
    tape::{Moments, Op, Tape, TapeNode, Tensor, Tracked, leaves, steps},
};

/// Whether a swap of the first two axes of `tensor` may lead to a statistic.
pub(crate) fn may_start<B: Inner, C: CheckpointStrategy>(tensor: &Tensor<B, C>) -> bool {
    tensor.rank() >= 3
        && (deviations(tensor).is_some()
            || tensor.value().primitive.is_channels_last()
                && is_ours(Family::Layout, "swap_dims", tensor)
                && is_ours(Family::Reduce, "swap_dims", tensor))
}

/// Whether a reshape of `tensor` may be a link: a part of a statistic, or a parameter that goes along
/// the channels.
pub(crate) fn may_reshape<B: Inner, C: CheckpointStrategy>(
    tensor: &Tensor<B, C>,
    shape: &Shape,
) -> bool {
    let is_channels = |(axis, &len): (usize, &usize)| (len == 1) != (axis == 1);
    let is_parameter = tensor.rank() == 1
        && shape.len() >= 3
        && shape.iter().enumerate().all(is_channels)
        && check::is_kernel_float(tensor.dtype());
    (is_parameter || matches!(tensor.behind(), Some((Op::Swap | Op::RowMean(_), _))))
        && shape.num_elements() == tensor.dims().num_elements()
}

/// Records a reshape. A variance then waits with all its links, past the running averages.
pub(crate) fn reshape<B: Inner, C: CheckpointStrategy>(
    tensor: Tensor<B, C>,
    shape: Shape,
) -> Tensor<B, C> {
    let reshaped = Op::Reshape.record_as([tensor], shape);
    if variance(&reshaped).is_some() {
        reshaped.let_wait();
    }
    reshaped
}

/// The value of `tensor`, off the tape, if it is a statistic.
pub(crate) fn detached<B: Inner, C: CheckpointStrategy>(
    tensor: &Tensor<B, C>,
) -> Option<Tracked<B>> {
    let (place, (input, moments)) = match variance(tensor) {
        Some(found) => (1, found),
        None => (0, mean(tensor)?),
    };
    let [_, narrow] = moments.get_or_init(|| training::moments(&input.value().primitive));
    narrow[place].mark_as_statistic();
    Some(Tracked::<B>::new(
        narrow[place].clone().reshaped(tensor.shape()),
    ))
}

/// `tensor` or, if it is `(x - mean) / sqrt(variance + epsilon) * gain + shift`, our step for that.
pub(crate) fn complete<B: Inner, C: CheckpointStrategy>(tensor: Tensor<B, C>) -> Tensor<B, C> {
    let Some((operands, moments, epsilon)) = normalisation(&tensor) else {
        return tensor;
    };
    tensor.claim();
    leaves::join(operands.iter());
    let [input, gain, shift] = operands.each_ref().map(|operand| operand.value());
    let [wide, _] = moments.get_or_init(|| training::moments(&input.primitive));
    let parameters = [&gain.primitive, &shift.primitive];
    let normalisation = Normalisation::new(&input.primitive, wide.each_ref(), parameters, epsilon);
    let (output, saved) = (normalisation.record(&input.primitive), input.node.id);
    let step = move |gradient, wanted, checkpointer: &mut Checkpointer| {
        normalisation.gradients(checkpointer.retrieve_node_output(saved), gradient, wanted)
    };
    Tensor::tracked(steps::add::<B, C, 3>(
        [input, gain, shift],
        output,
        Box::new(step),
    ))
}

/// A tensor, and the place for its moments.
type Measured<B, C> = (TapeNode<B, C>, Moments<B>);
/// The input, the gain and the shift; the input's moments; and epsilon.
type Matched<B, C> = ([TapeNode<B, C>; 3], Moments<B>, f32);

fn normalisation<B: Inner, C: CheckpointStrategy>(
    tensor: &TapeNode<B, C>,
) -> Option<Matched<B, C>> {
    let graph = Tape::GRAPH;
    let (scaled, shift) = graph.binary(tensor, Binary::Add)?;
    let (normalised, gain) = graph.binary(&scaled, Binary::Mul)?;
    let (centred, deviation) = graph.binary(&normalised, Binary::Div)?;
    let (Op::Scalar(Binary::Add, epsilon), spread) =
        graph.unary(&deviation, Unary::Sqrt)?.behind()?
    else {
        return None;
    };
    let ((input, moments), (measured, _)) = (variance(&spread)?, distances(&centred)?);
    let parameter = |view: TapeNode<B, C>| match view.behind()? {
        (Op::Reshape, own) if own.dims().len() == 1 && view.dims() == spread.dims() => Some(own),
        _ => None,
    };
    let (gain, shift) = (parameter(gain)?, parameter(shift)?);
    Arc::ptr_eq(&measured, &input).then(|| ([input, gain, shift], moments, epsilon.elem()))
}

/// The tensor of which `tensor` has a row for each channel.
pub(crate) fn rows<B: Inner, C: CheckpointStrategy>(
    tensor: &TapeNode<B, C>,
) -> Option<TapeNode<B, C>> {
    let (Op::Reshape, swapped) = tensor.behind()? else {
        return None;
    };
    match (swapped.behind()?, &tensor.dims()[..]) {
        ((Op::Swap, x), &[rows, _]) if rows == x.dims()[1] => Some(x),
        _ => None,
    }
}

/// Matches each channel's mean, in a shape that broadcasts along the channels.
fn mean<B: Inner, C: CheckpointStrategy>(tensor: &TapeNode<B, C>) -> Option<Measured<B, C>> {
    let (Op::Reshape, means) = tensor.behind()? else {
        return None;
    };
    let (Op::RowMean(moments), flat) = means.behind()? else {
        return None;
    };
    let (x, dims) = (rows(&flat)?, tensor.dims());
    (dims.len() == x.dims().len() && dims[1] == x.dims()[1]).then_some((x, moments))
}

/// Matches `x - mean(x)`.
fn distances<B: Inner, C: CheckpointStrategy>(tensor: &TapeNode<B, C>) -> Option<Measured<B, C>> {
    let (x, centre) = Tape::GRAPH.binary(tensor, Binary::Sub)?;
    mean(&centre).filter(|(measured, _)| Arc::ptr_eq(measured, &x))
}

/// Matches `(x - mean(x))²`.
fn deviations<B: Inner, C: CheckpointStrategy>(tensor: &TapeNode<B, C>) -> Option<Measured<B, C>> {
    let (a, b) = Tape::GRAPH.binary(tensor, Binary::Mul)?;
    distances(&a).filter(|_| Arc::ptr_eq(&a, &b))
}

/// Matches `mean((x - mean(x))²)`.
fn variance<B: Inner, C: CheckpointStrategy>(tensor: &TapeNode<B, C>) -> Option<Measured<B, C>> {
    deviations(&mean(tensor)?.0)
}
