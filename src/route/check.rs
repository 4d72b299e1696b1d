//! Checks that panic with both sides of a mismatch, before anything is launched.

use burn_backend::{DType, TensorMetadata};
use cubecl::device::Device;

use crate::{backend::Inner, deferred::JetTensor};

/// Whether softmax, conv2d and the transforms on load take floats of this type.
pub(crate) fn is_kernel_float(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

pub(crate) fn same_dtype<B: Inner>(what: &str, a: &JetTensor<B>, b: &JetTensor<B>) {
    let (a, b) = (a.dtype(), b.dtype());
    assert!(
        a == b,
        "burn-jet: {what} needs tensors of one dtype, but got {} and {}",
        a.name(),
        b.name()
    );
}

pub(crate) fn same_device<B: Inner>(what: &str, a: &JetTensor<B>, b: &JetTensor<B>) {
    let (a, b) = (a.device(), b.device());
    assert!(
        a.to_id() == b.to_id(),
        "burn-jet: {what} needs tensors on one device, but got {a:?} and {b:?}"
    );
}

pub(crate) fn has_axis<B: Inner>(what: &str, tensor: &JetTensor<B>, axis: usize) {
    let shape = &tensor.dims()[..];
    assert!(
        axis < shape.len(),
        "burn-jet: {what} along axis {axis}, which shape {shape:?} does not have"
    );
}

/// Whether `indices` have the shape of `tensor`, but for length 1 along `axis`.
pub(crate) fn has_one_for_each_row<B: Inner>(
    indices: &JetTensor<B>,
    tensor: &JetTensor<B>,
    axis: usize,
) -> bool {
    let mut per_row = tensor.shape();
    per_row[axis] = 1;
    *indices.dims() == per_row
}
