//! burn's operator traits for `Autodiff`: first what we override, then what we pass on.
//!
//! Floats go to burn's `Autodiff`. Ints and bools have no gradient, and go straight to `Jet`.

mod activation;
mod discrete;
mod float;
mod module;

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;

use super::{Autodiff, Node, Tensor};
use crate::{
    backend::{Inner, Jet},
    deferred::Layer,
};

/// Has `record` add a step for `operands`, after the deferred operations that came before.
fn step<B: Inner, C: CheckpointStrategy, const N: usize>(
    operands: [Tensor<B, C>; N],
    record: impl FnOnce([Node<B>; N]) -> Node<B>,
) -> Tensor<B, C> {
    Autodiff::<Jet<B>, C>::flush();
    Tensor::ready(record(operands.map(Tensor::into_ready)))
}
