//! Checks that panic with both sides of a mismatch, before anything is launched.

use burn_backend::{DType, Shape};
use burn_std::calculate_matmul_output;
use cubecl::device::Device;

use super::{Deferred, Layer, Node};

pub(crate) const ELEMENTWISE: &str = "an elementwise operation";

/// Whether softmax, the losses and conv2d take floats of this type.
pub(crate) fn is_kernel_float(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

pub(crate) fn same_dtype<L: Layer>(what: &str, a: &Node<L>, b: &Node<L>) {
    let (a, b) = (a.dtype(), b.dtype());
    assert!(
        a == b,
        "burn-jet: {what} needs tensors of one dtype, but got {} and {}",
        a.name(),
        b.name()
    );
}

/// The same for `first` and each of the `others` that is given.
pub(crate) fn one_dtype<'a, L: Layer>(
    what: &str,
    first: &Node<L>,
    others: impl IntoIterator<Item = Option<&'a Deferred<L>>>,
) {
    (others.into_iter().flatten()).for_each(|other| same_dtype(what, first, other));
}

pub(crate) fn same_device<L: Layer, M: Layer>(what: &str, a: &Node<L>, b: &Node<M>) {
    let (a, b) = (&a.device().name, &b.device().name);
    assert!(
        a.to_id() == b.to_id(),
        "burn-jet: {what} needs tensors on one device, but got {a:?} and {b:?}"
    );
}

pub(crate) fn has_axis<L: Layer>(what: &str, tensor: &Node<L>, axis: usize) {
    let shape = &tensor.dims()[..];
    assert!(
        axis < shape.len(),
        "burn-jet: {what} along axis {axis}, which shape {shape:?} does not have"
    );
}

/// Whether `indices` have the shape of `tensor`, but for length 1 along `axis`.
pub(crate) fn has_one_for_each_row<L: Layer, M: Layer>(
    indices: &Node<M>,
    tensor: &Node<L>,
    axis: usize,
) -> bool {
    let mut per_row = tensor.dims().clone();
    per_row[axis] = 1;
    *indices.dims() == per_row
}

/// The shape of the matrix product of `a` and `b`.
pub(crate) fn multiplied<L: Layer>(a: &Node<L>, b: &Node<L>) -> Shape {
    calculate_matmul_output(a.dims(), b.dims()).unwrap_or_else(|_| {
        let (a, b) = (&a.dims()[..], &b.dims()[..]);
        panic!("burn-jet: matmul cannot multiply shapes {a:?} and {b:?}")
    })
}

/// What `shape` and `operand` broadcast to, in an elementwise operation that `first` is part of.
pub(crate) fn broadcast<L: Layer, M: Layer>(
    first: &Node<L>,
    shape: &Shape,
    operand: &Node<M>,
) -> Shape {
    same_device(ELEMENTWISE, first, operand);
    shape.broadcast(operand.dims()).unwrap_or_else(|_| {
        let (a, b) = (&shape[..], &operand.dims()[..]);
        panic!("burn-jet: {ELEMENTWISE} cannot broadcast shapes {a:?} and {b:?}")
    })
}
