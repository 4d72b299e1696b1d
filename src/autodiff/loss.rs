//! The losses, each as one backward step, under either `Autodiff`.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;

use super::{Autodiff, Burn, Node, Tensor, op::is_tracked, steps};
use crate::{
    Config, Family,
    backend::{Inner, Jet},
    deferred::{JetTensor, Layer, chains},
    ops::sealed::Losses,
    route::{
        Fallback,
        bce::{self, Elements},
        cross_entropy::{self, Rows},
        gradient, is_ours,
    },
};

/// `tensor` or, if it completes the elements of burn's binary cross-entropy, our step for those.
pub(super) fn complete<B: Inner, C: CheckpointStrategy>(tensor: Tensor<B, C>) -> Tensor<B, C> {
    let fits = |loss: &Elements<Tensor<B, C>>| {
        loss.input.dims() == tensor.dims()
            && !is_tracked(&loss.target)
            && is_ours::<B>(Family::Loss, loss.name(), &tensor)
    };
    let Some(loss) = chains::loss(&tensor).filter(fits) else {
        return tensor;
    };
    tensor.absorb();
    drop(tensor);
    Autodiff::<Jet<B>, C>::fused_bce(loss).expect("the kernel takes this input")
}

/// Whether one of a loss's `constants` needs a gradient, which only burn's operations give.
fn wants_more<'a, B: Inner>(
    name: &'static str,
    mut constants: impl Iterator<Item = &'a Node<B>>,
) -> bool {
    let wants = constants.any(|constant| constant.is_tracked());
    if wants {
        Fallback::Gradient.record(Family::Loss, name, &Config::current());
    }
    wants
}

fn bce<B: Inner, C: CheckpointStrategy>(loss: Elements<Node<B>>) -> Option<Node<B>> {
    let values = loss.clone().map(|node| node.primitive);
    if bce::falls_back(&values) || wants_more::<B>(loss.name(), loss.operands().into_iter().skip(1))
    {
        return None;
    }
    let output = values.clone().defer();
    let Elements {
        formula,
        target,
        weight,
        ..
    } = values;
    Some(steps::saving_input::<B, C>(
        loss.input,
        output,
        move |input, gradient| {
            gradient::bce(
                Elements {
                    formula,
                    input,
                    target,
                    weight,
                },
                gradient,
            )
        },
    ))
}

pub(super) fn cross_entropy<B: Inner, C: CheckpointStrategy>(
    loss: Rows<Node<B>, JetTensor<B>>,
) -> Option<Node<B>> {
    let values = loss.clone().map(|node| node.primitive);
    if values.falls_back() || wants_more::<B>(cross_entropy::NAME, loss.weights.iter()) {
        return None;
    }
    let (output, totals) = values.clone().forward(loss.logits.is_tracked());
    let Rows {
        axis,
        targets,
        weights,
        smoothing,
        negated,
        ..
    } = values;
    Some(steps::saving_input::<B, C>(
        loss.logits,
        output,
        move |logits, gradient| {
            let loss = Rows {
                logits,
                axis,
                targets,
                weights,
                smoothing,
                negated,
            };
            gradient::cross_entropy(loss, totals, gradient)
        },
    ))
}

impl<B: Inner, C: CheckpointStrategy> Losses for Burn<B, C> {
    fn fused_bce(loss: Elements<Node<B>>) -> Option<Node<B>> {
        bce::<B, C>(loss)
    }

    fn fused_cross_entropy(loss: Rows<Node<B>, JetTensor<B>>) -> Option<Node<B>> {
        cross_entropy::<B, C>(loss)
    }
}

impl<B: Inner, C: CheckpointStrategy> Losses for Autodiff<Jet<B>, C> {
    fn fused_bce(loss: Elements<Tensor<B, C>>) -> Option<Tensor<B, C>> {
        Self::flush();
        bce::<B, C>(loss.map(Tensor::into_ready)).map(Tensor::ready)
    }

    fn fused_cross_entropy(loss: Rows<Tensor<B, C>, JetTensor<B>>) -> Option<Tensor<B, C>> {
        Self::flush();
        cross_entropy::<B, C>(loss.map(Tensor::into_ready)).map(Tensor::ready)
    }
}
