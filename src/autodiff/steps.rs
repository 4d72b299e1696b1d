//! Backward steps of our own in burn's graph.

use std::fmt;

use burn_autodiff::{
    checkpoint::{base::Checkpointer, strategy::CheckpointStrategy},
    grads::Gradients,
    ops::{Backward, Ops, OpsKind},
};

use super::Node;
use crate::{
    backend::{Inner, Jet},
    deferred::JetTensor,
};

/// Takes the gradient in a result, and which parents want theirs, to those gradients.
type Gradient<B, const N: usize> =
    dyn FnOnce(JetTensor<B>, [bool; N], &mut Checkpointer) -> [Option<JetTensor<B>>; N] + Send;

struct Step<B: Inner, const N: usize>(Box<Gradient<B, N>>);

impl<B: Inner, const N: usize> fmt::Debug for Step<B, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("burn_jet::Step")
    }
}

impl<B: Inner, const N: usize> Backward<Jet<B>, N> for Step<B, N> {
    type State = ();

    fn backward(self, ops: Ops<(), N>, grads: &mut Gradients, checkpointer: &mut Checkpointer) {
        let wanted = ops.parents.each_ref().map(Option::is_some);
        let incoming = grads.consume::<Jet<B>>(&ops.node);
        let gradients = (self.0)(incoming, wanted, checkpointer);
        for (parent, gradient) in ops.parents.into_iter().zip(gradients) {
            if let (Some(parent), Some(gradient)) = (parent, gradient) {
                grads.register::<Jet<B>>(parent.id, gradient);
            }
        }
    }
}

/// Adds `output` to the graph, and has the checkpointer keep the first parent's value, or a way to
/// compute it again.
pub(super) fn add<B: Inner, C: CheckpointStrategy, const N: usize>(
    parents: [&Node<B>; N],
    output: JetTensor<B>,
    gradient: Box<Gradient<B, N>>,
) -> Node<B> {
    let nodes = parents.map(|parent| parent.node.clone());
    match Step(gradient)
        .prepare::<C>(nodes)
        .compute_bound()
        .stateful()
    {
        OpsKind::Tracked(mut prepared) => {
            prepared.checkpoint(parents[0]);
            prepared.finish((), output)
        }
        OpsKind::UnTracked(prepared) => prepared.finish(output),
    }
}

/// Computes `forward` of the values of `inputs`. It also gives the function from the gradient in its
/// result, and which inputs want theirs, to those gradients.
pub(crate) fn of<B: Inner, C: CheckpointStrategy, const N: usize, F>(
    inputs: [Node<B>; N],
    forward: impl FnOnce([JetTensor<B>; N]) -> (JetTensor<B>, F),
) -> Node<B>
where
    F: FnOnce(JetTensor<B>, [bool; N]) -> [Option<JetTensor<B>>; N] + Send + 'static,
{
    let nodes = inputs.each_ref().map(|input| input.node.clone());
    let _alive = inputs.each_ref().map(|input| input.rc.clone());
    // The values move on alone, so that a kernel can see that nothing else holds them.
    let (output, backward) = forward(inputs.map(|input| input.primitive));
    let step = Step::<B, N>(Box::new(|gradient, wanted, _| backward(gradient, wanted)));
    step.prepare::<C>(nodes).compute_bound().stateless(output)
}

/// The same for one input.
pub(crate) fn unary<B: Inner, C: CheckpointStrategy, F>(
    input: Node<B>,
    forward: impl FnOnce(JetTensor<B>) -> (JetTensor<B>, F),
) -> Node<B>
where
    F: FnOnce(JetTensor<B>) -> JetTensor<B> + Send + 'static,
{
    of::<B, C, 1, _>([input], |[value]| {
        let (output, backward) = forward(value);
        (output, |gradient, _| [Some(backward(gradient))])
    })
}

/// Adds `output`, whose `backward` takes the value of `input` and then the gradient.
pub(crate) fn saving_input<B: Inner, C: CheckpointStrategy>(
    input: Node<B>,
    output: JetTensor<B>,
    backward: impl FnOnce(JetTensor<B>, JetTensor<B>) -> JetTensor<B> + Send + 'static,
) -> Node<B> {
    let saved = input.node.id;
    let step = move |gradient, _, checkpointer: &mut Checkpointer| {
        let input = checkpointer.retrieve_node_output::<JetTensor<B>>(saved);
        [Some(backward(input, gradient))]
    };
    add::<B, C, 1>([&input], output, Box::new(step))
}
