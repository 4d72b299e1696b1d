//! Views whose strides burn gets wrong.

use crate::{
    backend::{Inner, Ready, shared::*},
    deferred::JetTensor,
    route::layout::views,
};

/// The permutation that swaps two axes, to pass on in the place of `swap_dims`.
///
/// burn fuses a swap but no permutation. It takes the size of a kernel's vectors from the swapped
/// view, and the kernel's other reads and writes then go wrong.
pub(crate) fn swap(rank: usize, a: usize, b: usize) -> Vec<usize> {
    let mut axes = Vec::from_iter(0..rank);
    axes.swap(a, b);
    axes
}

/// `tensor`, safe for burn to reshape to `shape`. Where it splits axes, it would take the strides of
/// all from that of a last axis of length 1, which may be any.
pub(crate) fn trimmed<B: Inner>(
    tensor: Ready<B>,
    shape: &Shape,
    reshape: fn(Ready<B>, Shape) -> Ready<B>,
) -> Ready<B> {
    let dims = &tensor.shape;
    let splits = shape.len() > dims.len() && !shape.ends_with(dims);
    match dims.iter().rposition(|&len| len != 1) {
        Some(last) if splits && last + 1 < dims.len() => {
            let shorter = dims[..=last].to_vec().into();
            reshape(tensor, shorter)
        }
        _ => tensor,
    }
}

/// `tensor` for a kernel of `operator` that ignores some of its strides: copied, unless it is
/// row-major.
pub(crate) fn row_major<B: Inner>(operator: &'static str, tensor: JetTensor<B>) -> JetTensor<B> {
    let shape = tensor.shape();
    JetTensor::ready(views::row_major(operator, tensor, shape))
}

/// The `bias` of one of burn's convolutions, which take it to be compact.
pub(crate) fn bias<B: Inner>(bias: Option<JetTensor<B>>) -> Option<JetTensor<B>> {
    bias.map(|bias| row_major("a bias", bias))
}
