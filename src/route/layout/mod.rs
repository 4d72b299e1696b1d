//! Operations on tensors whose innermost axis is not their last. burn's kernels write row-major,
//! and read such a tensor one scattered element at a time.

pub(crate) mod arithmetic;
pub(crate) mod parts;
pub(crate) mod views;

use burn_backend::Shape;

use super::Fallback;
use crate::{
    Config, Family,
    backend::Inner,
    deferred::{JetTensor, Order},
};

/// The fewest elements of a permuted view that take our kernels. Below it the host's time should
/// count for more, and burn can fuse the view with its neighbours. It is not tuned.
const LARGE: usize = 1 << 18;

/// Whether our kernel takes `operator` for a result of `shape`, for the sake of `tensor`'s order.
/// If it is a fallback that says no, that is in the report.
fn takes<B: Inner>(operator: &'static str, tensor: &JetTensor<B>, shape: &Shape) -> bool {
    match tensor.order() {
        Order::Plain => false,
        Order::Turned(_) | Order::Shuffled if !is_large(shape) => false,
        _ => is_allowed(operator, tensor, shape),
    }
}

fn is_large(shape: &Shape) -> bool {
    shape.num_elements() >= LARGE || Config::current().strict
}

fn is_allowed<B: Inner>(operator: &'static str, tensor: &JetTensor<B>, shape: &Shape) -> bool {
    !shape.contains(&0) && !Fallback::of_sizes(Family::Layout, operator, tensor, shape)
}
