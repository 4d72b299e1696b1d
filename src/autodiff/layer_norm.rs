//! Layer normalisation as one step of the graph.

use burn_autodiff::checkpoint::{base::Checkpointer, strategy::CheckpointStrategy};
use burn_backend::ops::ModuleOps;

use super::{Burn, Node, steps};
use crate::{
    backend::Inner,
    deferred::JetTensor,
    route::{gradient, layer_norm},
};

pub(super) fn call<B: Inner, C: CheckpointStrategy>(
    input: Node<B>,
    gain: Node<B>,
    shift: Option<Node<B>>,
    epsilon: f64,
) -> Node<B> {
    let shift_value = shift.as_ref().map(|shift| shift.primitive.clone());
    if !layer_norm::is_fused(&input.primitive, &gain.primitive, shift_value.as_ref()) {
        return Burn::<B, C>::layer_norm(input, gain, shift, epsilon);
    }
    // A missing shift stands as a parent that wants no gradient.
    let shift = shift.unwrap_or_else(|| Node::<B>::new(gain.primitive.clone()));
    let parents = [&input, &gain, &shift];
    let tracked = parents.iter().any(|parent| parent.is_tracked());
    let (saved, gain) = (input.node.id, gain.primitive.clone());
    let (output, totals) = layer_norm::forward(
        input.primitive.clone(),
        gain.clone(),
        shift_value,
        epsilon,
        tracked,
    );
    let step = move |gradient, wanted, checkpointer: &mut Checkpointer| {
        let saved = gradient::LayerNorm {
            input: checkpointer.retrieve_node_output::<JetTensor<B>>(saved),
            gain,
            totals,
            epsilon,
        };
        saved.gradients(gradient, wanted)
    };
    steps::add::<B, C, 3>(parents, output, Box::new(step))
}
