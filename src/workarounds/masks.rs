//! `mask_fill` and `mask_where` size their launch, and may size their result, by their first operand.
//! Where that is broadcast, only the start of the result is written.

use crate::{
    backend::{Inner, Ready, shared::*},
    deferred::JetTensor,
    route::check,
};

/// burn's `tensor`, expanded to the `shape` of the result.
pub(crate) fn whole<B: Inner>(tensor: Ready<B>, shape: &Shape) -> Ready<B> {
    match tensor.dtype {
        _ if tensor.shape == *shape => tensor,
        DType::Bool(_) => B::bool_expand(tensor, shape.clone()),
        dtype if dtype.is_float() => B::float_expand(tensor, shape.clone()),
        _ => B::int_expand(tensor, shape.clone()),
    }
}

/// `tensor`, expanded to what it and the `others` broadcast to.
pub(crate) fn beside<B: Inner>(tensor: JetTensor<B>, others: &[&JetTensor<B>]) -> JetTensor<B> {
    let broadcast = |shape, other: &&JetTensor<B>| check::broadcast(&tensor, &shape, other);
    let shape = others.iter().fold(tensor.shape(), broadcast);
    match shape == *tensor.dims() {
        true => tensor,
        false => JetTensor::ready(whole::<B>(tensor.into_ready(), &shape)),
    }
}
