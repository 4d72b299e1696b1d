//! Parameters, which wait for their first use before burn's tape learns of them.
//!
//! burn gives each leaf a graph of its own. A step with parents in several graphs keeps one of those at random,
//! and copies the others into it, so a forward pass takes time by the square of its layers. A leaf that
//! starts in its reader's graph needs no such copy.

use std::sync::Arc;

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{Shape, TensorMetadata};

use super::{Notes, Op, TapeNode, Tensor, Tracked, steps};
use crate::graph::{Inner, JetTensor};

/// `tensor` as a leaf that wants its gradient.
pub(crate) fn require_grad<B: Inner, C: CheckpointStrategy>(tensor: Tensor<B, C>) -> Tensor<B, C> {
    if is_waiting(&tensor) {
        return tensor;
    }
    let (kind, device) = ((tensor.shape(), tensor.dtype()), tensor.device());
    let value = tensor.into_value();
    // A waiting leaf gets another id, and any other copy would look for the gradient under this one.
    if value.is_tracked() || Arc::strong_count(&value.rc) > 1 {
        return Tensor::tracked(value.require_grad());
    }
    Tensor::on_demand(Op::Leaf(value.primitive), kind, device, Notes::new(true))
}

/// Whether `tensor` is a leaf that burn has yet to see.
pub(crate) fn is_waiting<B: Inner, C: CheckpointStrategy>(tensor: &TapeNode<B, C>) -> bool {
    tensor.peek(|op, _| matches!(op, Op::Leaf(_))) == Some(true)
}

/// Whether `tensor` is such a leaf of one axis, whose reshape to `shape` may wait with it. The norms give
/// their parameters the rank of their input.
pub(crate) fn may_reshape<B: Inner, C: CheckpointStrategy>(
    tensor: &TapeNode<B, C>,
    shape: &Shape,
) -> bool {
    tensor.dims()[..] == [shape.num_elements()] && is_waiting(tensor)
}

/// Has the waiting leaves among `operands`, or behind their reshapes, start in the graph of the first other one that
/// is tracked. The caller must add a step for them all next.
pub(crate) fn join<'a, B: Inner, C: CheckpointStrategy>(
    operands: impl Iterator<Item = &'a TapeNode<B, C>> + Clone,
) {
    let tracked = || operands.clone().filter(|operand| operand.is_tracked());
    if tracked().any(|operand| behind(operand).is_some())
        && let Some(sibling) = tracked().find(|operand| behind(operand).is_none())
    {
        // Computing it may hand some of those to burn.
        let sibling = sibling.value();
        for (leaf, value) in tracked().filter_map(behind) {
            leaf.supply(Tensor::tracked(beside::<B, C>(value, sibling)));
        }
    }
}

/// The values of `operands`, for one step.
pub(crate) fn values<B: Inner, C: CheckpointStrategy>(
    operands: Vec<Tensor<B, C>>,
) -> Vec<Tracked<B>> {
    join(operands.iter().map(|operand| &**operand));
    operands.into_iter().map(Tensor::into_value).collect()
}

/// The waiting leaf that `tensor` is or reshapes, and its value.
fn behind<B: Inner, C: CheckpointStrategy>(
    tensor: &TapeNode<B, C>,
) -> Option<(TapeNode<B, C>, JetTensor<B>)> {
    tensor.peek(|op, operands| match op {
        Op::Leaf(value) => Some((tensor.clone(), value.clone())),
        Op::Reshape => behind(&operands[0]),
        _ => None,
    })?
}

/// A leaf in the graph of `sibling`. burn files a step under its parents' graph, and a leaf under the one that its id
/// already has. So the leaf takes the id of a step, and its place.
fn beside<B: Inner, C: CheckpointStrategy>(
    value: JetTensor<B>,
    sibling: &Tracked<B>,
) -> Tracked<B> {
    let step = steps::saving::<B, C, 1>([sibling], [false], value, Box::new(|_, _, _| [None]));
    let mut leaf = Tracked::<B>::new(step.primitive);
    Arc::get_mut(&mut leaf.node).expect("it is new").id = step.node.id;
    leaf.rc = step.rc;
    leaf.require_grad()
}
