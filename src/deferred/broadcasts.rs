//! Views of tensors that exist only to be broadcast: a channel's parameter, and the gradient of a
//! sum. Such a view is recorded too, so that a kernel can still read the small tensor behind it.

use burn_backend::{Shape, TensorMetadata, ops::FloatTensorOps};
use burn_jet_kernels::transform::Binary;

use super::{Elementwise, JetTensor, Op, rounded};
use crate::{
    backend::{Inner, Jet},
    route::check,
};

/// Whether `shape` puts `tensor` along the channels of a batch of images or sequences.
pub(crate) fn is_along_channels(tensor: &impl TensorMetadata, shape: &[usize]) -> bool {
    let is_channels = |(axis, &len): (usize, &usize)| (len == 1) != (axis == 1);
    tensor.rank() == 1
        && shape.len() >= 3
        && shape.iter().enumerate().all(is_channels)
        && tensor.shape()[0] == shape[1]
        && check::is_kernel_float(tensor.dtype())
}

/// `tensor` under another `shape`, if that needs nothing written.
pub(crate) fn reshaped<B: Inner>(tensor: &JetTensor<B>, shape: &Shape) -> Option<JetTensor<B>> {
    if is_along_channels(tensor, shape) {
        let view = Op::Channels(tensor.clone());
        return Some(JetTensor::defer(view, shape.clone(), tensor.dtype()));
    }
    let op = tensor.recorded()?;
    // `BatchNorm` takes its scaled statistics back to one axis, for its running averages.
    if let Op::Elementwise(Elementwise::Scalar(op, view, scalar)) = &op
        && let Some(Op::Channels(channels)) = view.recorded()
        && channels.dims() == shape
    {
        return Some(Elementwise::Scalar(*op, channels, *scalar).defer_as(tensor.dtype()));
    }

    // The leading axes along which the value differs must stay as they are.
    let (value, factor) = as_spread(op, tensor.dims())?;
    let own = value.dims().iter().rposition(|&len| len > 1);
    let own = &value.dims()[..own.map_or(0, |axis| axis + 1)];
    if !tensor.dims().starts_with(own) || !shape.starts_with(own) {
        return None;
    }
    let mut small = own.to_vec();
    small.resize(shape.num_dims(), 1);
    let value = match value.dims()[..] {
        [1] => value,
        _ => Jet::<B>::float_reshape(value, small.into()),
    };
    Some(Elementwise::spread(value, factor, shape.clone()))
}

/// The view whose axis `i` is axis `source(i)` of `tensor`, if that needs nothing written.
pub(crate) fn permuted<B: Inner>(
    tensor: &JetTensor<B>,
    source: &dyn Fn(usize) -> usize,
    permute: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
) -> Option<JetTensor<B>> {
    let dims = tensor.dims();
    let (value, factor) = as_spread(tensor.recorded()?, dims)?;
    let value = match value.dims().num_elements() {
        1 => value,
        _ => permute(value),
    };
    let shape = Vec::from_iter((0..tensor.rank()).map(|axis| dims[source(axis)]));
    Some(Elementwise::spread(value, factor, shape.into()))
}

/// The smaller tensor that `op` repeats to `shape`, and its factor. burn's `Autodiff` writes that
/// as a product with ones.
fn as_spread<B: Inner>(op: Op<B>, shape: &Shape) -> Option<(JetTensor<B>, f64)> {
    let is_ones = |tensor: &JetTensor<B>| matches!(tensor.recorded(), Some(Op::Ones(_)));
    match op {
        Op::Elementwise(Elementwise::Spread(value, factor)) => Some((value, factor)),
        Op::Elementwise(Elementwise::Binary(Binary::Mul, ones, value)) if value.dims() != shape => {
            match ones.recorded()? {
                Op::Ones(_) => Some((value, 1.0)),
                Op::Elementwise(Elementwise::Scalar(Binary::Mul, ones, factor))
                    if is_ones(&ones) =>
                {
                    Some((value, rounded(factor, ones.dtype()).into()))
                }
                _ => None,
            }
        }
        _ => None,
    }
}
