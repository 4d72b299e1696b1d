//! Operands that are repeated. burn's gradient of `repeat_dim` sums neighbours in place of copies,
//! and those of `mask_fill` and `cross` keep the shape that an operand was broadcast to.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;

use crate::{
    autodiff::{Burn, Node, steps},
    backend::{Inner, Jet, shared::*},
};

pub(crate) fn repeat_dim<B: Inner, C: CheckpointStrategy>(
    input: Node<B>,
    axis: usize,
    times: usize,
) -> Node<B> {
    let shape = input.shape();
    if shape[axis] == 1 {
        return Burn::<B, C>::float_repeat_dim(input, axis, times);
    }
    let backward = move |gradient| {
        let mut copies = shape.clone();
        copies.insert(axis, times);
        let sums = Jet::<B>::float_sum_dim(Jet::<B>::float_reshape(gradient, copies), axis);
        Jet::<B>::float_reshape(sums, shape)
    };
    steps::unary::<B, C, _>(input, |x| {
        (Jet::<B>::float_repeat_dim(x, axis, times), backward)
    })
}

/// `input` expanded to the `shape` of a result, by a step whose gradient sums the copies.
pub(crate) fn whole<B: Inner, C: CheckpointStrategy>(input: Node<B>, shape: &Shape) -> Node<B> {
    match input.primitive.dims() == shape {
        true => input,
        false => Burn::<B, C>::float_expand(input, shape.clone()),
    }
}
