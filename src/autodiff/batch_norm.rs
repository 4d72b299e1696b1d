//! burn's `BatchNorm` on a channels-last tensor, as one backward step.
//!
//! The module takes each statistic as `swap_dims(0, 1)`, a reshape to rows, `mean_dim(1)` and a
//! reshape to the channels. It detaches both for its running averages, and then normalises. All of
//! that is recorded, so a program that uses a link in any other way gets it as written.

use std::sync::{Arc, OnceLock};

use burn_autodiff::checkpoint::{base::Checkpointer, strategy::CheckpointStrategy};
use burn_jet_kernels::transform::{Binary, Unary};

use super::{Autodiff, Node, Op, Tensor, steps};
use crate::{
    Family,
    backend::{Inner, Jet, shared::*},
    deferred::{
        JetTensor, Layer, Order,
        broadcasts::is_along_channels,
        chains::{binary, unary},
    },
    route::{
        batch_norm::{Normalise, Sums},
        is_ours,
    },
};

/// The moments of the tensor behind a mean, once something has needed them.
pub(crate) type Moments<B> = Arc<OnceLock<Sums<B>>>;

/// Whether a swap of the first two axes of `tensor` may lead to a statistic.
pub(super) fn may_start<B: Inner, C: CheckpointStrategy>(tensor: &Tensor<B, C>) -> bool {
    if tensor.rank() < 3 {
        return false;
    }
    if deviations(tensor).is_some() {
        return true;
    }
    if tensor.is_recorded() {
        Autodiff::<Jet<B>, C>::flush();
    }
    value(tensor).order().innermost() == Some(1)
        && is_ours::<B>(Family::Layout, "swap_dims", tensor)
        && is_ours::<B>(Family::Reduce, "swap_dims", tensor)
}

/// Whether a reshape of `tensor` may be a link.
pub(super) fn may_reshape<B: Inner, C: CheckpointStrategy>(
    tensor: &Tensor<B, C>,
    shape: &Shape,
) -> bool {
    let is_link = matches!(behind(tensor), Some(Op::Swap(_) | Op::RowMean(..)));
    is_link && shape.num_elements() == tensor.dims().num_elements()
        || is_along_channels(tensor, shape)
}

/// Records a reshape. A variance then waits with all its links, past the running averages.
pub(super) fn reshape<B: Inner, C: CheckpointStrategy>(
    tensor: Tensor<B, C>,
    shape: Shape,
) -> Tensor<B, C> {
    let reshaped = Op::Reshape(tensor).defer_as(shape);
    if variance(&reshaped).is_some() {
        reshaped.absorb();
    }
    reshaped
}

/// The value of `tensor`, outside the graph, if it is a statistic.
pub(super) fn detached<B: Inner, C: CheckpointStrategy>(tensor: &Tensor<B, C>) -> Option<Node<B>> {
    let (place, (input, moments)) = match variance(tensor) {
        Some(found) => (1, found),
        None => (0, mean(tensor)?),
    };
    let moments = moments.get_or_init(|| Sums::moments(&value(&input)));
    // A running average then waits, and one kernel brings it up to date for several steps.
    let statistic = moments.narrow[place].clone().computed_in(Order::Ours);
    let statistic = Jet::<B>::float_reshape(statistic, tensor.shape());
    Some(Node::<B>::new(statistic))
}

/// `tensor` or, if it is `(x - mean) / sqrt(variance + epsilon) * gain + shift`, our step for that.
pub(super) fn complete<B: Inner, C: CheckpointStrategy>(tensor: Tensor<B, C>) -> Tensor<B, C> {
    let Some((operands, moments, epsilon)) = normalisation(&tensor) else {
        return tensor;
    };
    tensor.claim();
    drop(tensor);
    let [input, gain, shift] = operands.map(Tensor::into_ready);
    let moments = moments.get_or_init(|| Sums::moments(&input.primitive));
    let (moments, saved) = (moments.wide.clone(), input.node.id);
    let parameters = [&gain, &shift].map(|parameter| parameter.primitive.clone());
    let normalise = move |input| Normalise {
        input,
        moments,
        parameters,
        epsilon,
    };
    let output = normalise.clone()(input.primitive.clone()).defer();
    let step = move |gradient, wanted, checkpointer: &mut Checkpointer| {
        normalise(checkpointer.retrieve_node_output(saved)).gradients(gradient, wanted)
    };
    let parents = [&input, &gain, &shift];
    Tensor::ready(steps::add::<B, C, 3>(parents, output, Box::new(step)))
}

/// A tensor, and the place for its moments.
type Measured<B, C> = (Tensor<B, C>, Moments<B>);
/// The input, the gain and the shift; the input's moments; and epsilon.
type Normalisation<B, C> = ([Tensor<B, C>; 3], Moments<B>, f32);

fn normalisation<B: Inner, C: CheckpointStrategy>(
    tensor: &Tensor<B, C>,
) -> Option<Normalisation<B, C>> {
    let (scaled, shift) = binary(tensor, Binary::Add)?;
    let (normalised, gain) = binary(&scaled, Binary::Mul)?;
    let (centred, deviation) = binary(&normalised, Binary::Div)?;
    let Op::Scalar(Binary::Add, spread, epsilon) = behind(&unary(&deviation, Unary::Sqrt)?)? else {
        return None;
    };
    let ((input, moments), (measured, _)) = (variance(&spread)?, distances(&centred)?);
    let parameter = |view: Tensor<B, C>| match behind(&view)? {
        Op::Reshape(own) if own.rank() == 1 && view.dims() == spread.dims() => Some(own),
        _ => None,
    };
    let (gain, shift) = (parameter(gain)?, parameter(shift)?);
    measured
        .is(&input)
        .then(|| ([input, gain, shift], moments, epsilon.elem()))
}

/// The tensor of which `tensor` has a row for each channel.
pub(super) fn rows<B: Inner, C: CheckpointStrategy>(tensor: &Tensor<B, C>) -> Option<Tensor<B, C>> {
    let Op::Reshape(swapped) = behind(tensor)? else {
        return None;
    };
    match behind(&swapped)? {
        Op::Swap(x) if tensor.rank() == 2 && tensor.dims()[0] == x.dims()[1] => Some(x),
        _ => None,
    }
}

/// Matches each channel's mean, in a shape that broadcasts along the channels.
fn mean<B: Inner, C: CheckpointStrategy>(tensor: &Tensor<B, C>) -> Option<Measured<B, C>> {
    let Op::Reshape(means) = behind(tensor)? else {
        return None;
    };
    let Op::RowMean(flat, moments) = behind(&means)? else {
        return None;
    };
    let x = rows(&flat)?;
    (tensor.rank() == x.rank() && tensor.dims()[1] == x.dims()[1]).then_some((x, moments))
}

/// Matches `x - mean(x)`.
fn distances<B: Inner, C: CheckpointStrategy>(tensor: &Tensor<B, C>) -> Option<Measured<B, C>> {
    let (x, centre) = binary(tensor, Binary::Sub)?;
    mean(&centre).filter(|(measured, _)| measured.is(&x))
}

/// Matches `(x - mean(x))²`.
fn deviations<B: Inner, C: CheckpointStrategy>(tensor: &Tensor<B, C>) -> Option<Measured<B, C>> {
    let (a, b) = binary(tensor, Binary::Mul)?;
    distances(&a).filter(|_| a.is(&b))
}

/// Matches `mean((x - mean(x))²)`.
fn variance<B: Inner, C: CheckpointStrategy>(tensor: &Tensor<B, C>) -> Option<Measured<B, C>> {
    deviations(&mean(tensor)?.0)
}

fn behind<B: Inner, C: CheckpointStrategy>(tensor: &Tensor<B, C>) -> Option<Op<B, C>> {
    Some(tensor.recorded()?.op)
}

fn value<B: Inner, C: CheckpointStrategy>(tensor: &Tensor<B, C>) -> JetTensor<B> {
    tensor.clone().into_ready().primitive
}
