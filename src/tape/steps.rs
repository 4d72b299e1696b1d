//! Backward steps of our own on burn's tape.

use std::{array, fmt};

use burn_autodiff::{
    checkpoint::{base::Checkpointer, strategy::CheckpointStrategy},
    grads::Gradients,
    ops::{Backward, Ops, OpsKind},
};
use burn_backend::{Shape, TensorMetadata, ops::FloatTensorOps};

use super::{Burn, Tracked};
use crate::{
    Config, Family,
    graph::{Fallback, Inner, Jet, JetTensor},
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

/// Adds `output` to the tape, and has the checkpointer keep the first parent's value, or a way to
/// compute it again.
pub(crate) fn add<B: Inner, C: CheckpointStrategy, const N: usize>(
    parents: [&Tracked<B>; N],
    output: JetTensor<B>,
    gradient: Box<Gradient<B, N>>,
) -> Tracked<B> {
    saving::<B, C, N>(parents, array::from_fn(|at| at == 0), output, gradient)
}

/// The same, where it keeps the parents that `saves` marks.
pub(crate) fn saving<B: Inner, C: CheckpointStrategy, const N: usize>(
    parents: [&Tracked<B>; N],
    saves: [bool; N],
    output: JetTensor<B>,
    gradient: Box<Gradient<B, N>>,
) -> Tracked<B> {
    let nodes = parents.map(|parent| parent.node.clone());
    match Step(gradient)
        .prepare::<C>(nodes)
        .compute_bound()
        .stateful()
    {
        OpsKind::Tracked(mut prepared) => {
            for (parent, _) in parents.into_iter().zip(saves).filter(|saved| saved.1) {
                prepared.checkpoint(parent);
            }
            prepared.finish((), output)
        }
        OpsKind::UnTracked(prepared) => prepared.finish(output),
    }
}

/// Computes `forward` of the values of `inputs`. It also gives the function from the gradient in its
/// result, and which inputs want theirs, to those gradients.
pub(crate) fn of<B: Inner, C: CheckpointStrategy, const N: usize, F>(
    inputs: [Tracked<B>; N],
    forward: impl FnOnce([JetTensor<B>; N]) -> (JetTensor<B>, F),
) -> Tracked<B>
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
    input: Tracked<B>,
    forward: impl FnOnce(JetTensor<B>) -> (JetTensor<B>, F),
) -> Tracked<B>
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
    input: Tracked<B>,
    output: JetTensor<B>,
    backward: impl FnOnce(JetTensor<B>, JetTensor<B>) -> JetTensor<B> + Send + 'static,
) -> Tracked<B> {
    let saved = input.node.id;
    let step = move |gradient, _, checkpointer: &mut Checkpointer| {
        let input = checkpointer.retrieve_node_output::<JetTensor<B>>(saved);
        [Some(backward(input, gradient))]
    };
    add::<B, C, 1>([&input], output, Box::new(step))
}

/// The step of a sum times `factor`, which `forward` computes.
pub(crate) fn sum<B: Inner, C: CheckpointStrategy>(
    input: Tracked<B>,
    factor: f64,
    forward: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
) -> Tracked<B> {
    let shape = input.shape();
    let backward = move |gradient: JetTensor<B>| gradient.spread(factor, shape);
    unary::<B, C, _>(input, |x| (forward(x), backward))
}

/// `input` expanded to the `shape` of a result, by a step whose gradient sums the copies. burn's steps
/// for `mask_fill` and `cross` would keep the shape that an operand was broadcast to.
pub(crate) fn whole<B: Inner, C: CheckpointStrategy>(
    input: Tracked<B>,
    shape: &Shape,
) -> Tracked<B> {
    match input.primitive.dims() == shape {
        true => input,
        false => Burn::<B, C>::float_expand(input, shape.clone()),
    }
}

/// Whether one of a loss's `constants` needs a gradient, which only burn's operations give. That is
/// then in the report.
pub(crate) fn wants_more<B: Inner>(loss: &'static str, constants: &[Tracked<B>]) -> bool {
    let wants = constants.iter().any(|constant| constant.is_tracked());
    if wants {
        Fallback::Gradient.record(Family::Loss, loss, &Config::current());
    }
    wants
}
