//! Cross-entropy as one backward step, under either `Autodiff`.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{
    FloatDType, Shape, TensorMetadata,
    ops::{FloatTensorOps, IntTensorOps},
};
use burn_jet_kernels::transform::Binary;

use super::{
    Fused, Losses, NAME, chunked,
    smoothed::{Chains, Smoothed},
};
use crate::{
    Family,
    graph::{
        Inner, Jet, JetNode, JetTensor, Load, Node, check, is_ours,
        rows::{Extent, Rows},
    },
    ops::index,
    runtime::element,
    tape::{self, Burn, Op, Tape, TapeNode, Tensor, Tracked, steps},
};

impl<F, I> Losses<F, I> {
    /// The same loss of other float tensors.
    pub(crate) fn map<G>(self, convert: impl Fn(F) -> G) -> Losses<G, I> {
        Losses {
            logits: convert(self.logits),
            axis: self.axis,
            targets: self.targets,
            weights: self.weights.map(convert),
            smoothing: self.smoothing,
            negated: self.negated,
        }
    }
}

/// `gather`, which is a cross-entropy if it takes one element of each row of a waiting log-softmax.
pub(crate) fn gather<B: Inner, C: CheckpointStrategy>(
    axis: usize,
    tensor: Tensor<B, C>,
    indices: JetTensor<B>,
) -> Tensor<B, C> {
    if let Some((Op::LogSoftmax(own_axis, _), logits)) = tensor.behind()
        && own_axis == axis
        && check::has_one_for_each_row(&indices, &tensor, axis)
        && is_ours(Family::Loss, NAME, &tensor)
    {
        tensor.claim();
        check::same_device(NAME, &tensor, &indices);
        let logits = logits.held();
        drop(tensor);
        return of_rows(Losses {
            logits,
            axis,
            targets: indices,
            weights: None,
            smoothing: 0.0,
            negated: true,
        });
    }
    Tensor::tracked(index::gradient::gather::<B, C>(
        tensor.into_value(),
        axis,
        indices,
    ))
}

/// Each row's `loss`, which our kernel takes.
fn of_rows<B: Inner, C: CheckpointStrategy>(
    loss: Losses<Tensor<B, C>, JetTensor<B>>,
) -> Tensor<B, C> {
    Tensor::tracked(chunked::losses(&loss).unwrap_or_else(|| {
        let loss = loss.map(Tensor::into_value);
        tape::flush();
        Burn::<B, C>::fused_cross_entropy(loss).expect("the kernel takes these logits")
    }))
}

impl<B: Inner, C: CheckpointStrategy> Chains<B> for Tape<B, C> {
    fn logits(node: &Node<Self>) -> Option<TapeNode<B, C>> {
        match node.behind()? {
            (Op::LogSoftmax(1, _), logits) => Some(logits),
            _ => None,
        }
    }

    fn constant(node: &TapeNode<B, C>) -> Option<JetNode<B>> {
        (!node.is_tracked()).then(|| JetNode::clone(&node.value().primitive))
    }

    fn masked(node: &TapeNode<B, C>) -> Option<(TapeNode<B, C>, JetNode<B>, f64)> {
        match node.behind()? {
            (Op::MaskFill(mask, fill), x) => Some((x, mask.release(), fill.elem())),
            _ => None,
        }
    }

    fn launch(loss: Smoothed<Self, B>, padding: Option<JetTensor<B>>) -> Tensor<B, C> {
        let rows =
            of_rows(loss.losses(|x| x, |weights| Tensor::tracked(Tracked::<B>::new(weights))));
        (padding.into_iter()).fold(rows, |x, mask| Op::MaskFill(mask, 0.into()).record([x]))
    }
}

impl<B: Inner, C: CheckpointStrategy> Fused for Burn<B, C> {
    fn fused_cross_entropy(loss: Losses<Tracked<B>, JetTensor<B>>) -> Option<Tracked<B>> {
        let values = loss.clone().map(|operand| operand.primitive);
        if values.falls_back() || steps::wants_more::<B>(NAME, loss.weights.as_slice()) {
            return None;
        }
        let (output, totals) = values.clone().forward(loss.logits.is_tracked());
        let Losses {
            axis,
            targets,
            weights,
            smoothing,
            negated,
            ..
        } = values;
        let backward = move |logits, gradient| {
            let loss = Losses {
                logits,
                axis,
                targets,
                weights,
                smoothing,
                negated,
            };
            backward(loss, totals, gradient)
        };
        Some(steps::saving_input::<B, C>(loss.logits, output, backward))
    }
}

/// The gradient in the logits, from them, their `totals` and the `gradient` of each row's loss.
pub(super) fn backward<B: Inner>(
    loss: Losses<JetTensor<B>, JetTensor<B>>,
    totals: Vec<JetTensor<B>>,
    gradient: JetTensor<B>,
) -> JetTensor<B> {
    let (formula, extent) = (loss.formula(), Extent::Along(loss.axis));
    let rows = Rows::like(Family::Loss, "cross_entropy_backward", &loss.logits, extent);
    let weights = loss
        .weights
        .clone()
        .map(|weights| [weights.clone(), row_weights(&loss, weights)]);
    gradient.claim();
    let mut load = Load::new(rows.dtype);
    let logit = load.read(loss.logits, 4);
    let picks = load.bind(loss.targets);
    load.expression.pick_by(picks);
    let totals = [0, 1].map(|total| load.read_stored(totals[total].clone()));
    let weights = weights.map(|pair| pair.map(|tensor| load.read_stored(tensor)));
    let mut scale = load.read(gradient, 0);
    if loss.negated {
        scale = load.expression.scaled(scale, -1.0);
    }
    let class = load.expression.input(picks);
    let scale = formula.checked(&mut load.expression, class, scale);
    let slope = formula.gradient(
        &mut load.expression,
        logit,
        totals,
        weights,
        element(rows.dtype),
    );
    load.expression.binary(Binary::Mul, slope, scale);
    rows.launch(load).0
}

/// Each row's sum of its smoothed targets times their `weights`, in f32.
fn row_weights<B: Inner>(
    loss: &Losses<JetTensor<B>, JetTensor<B>>,
    weights: JetTensor<B>,
) -> JetTensor<B> {
    let (rows, weights) = (
        loss.targets.shape(),
        Jet::<B>::float_cast(weights, FloatDType::F32),
    );
    let targets = Jet::<B>::int_reshape(loss.targets.clone(), Shape::new([rows.num_elements()]));
    let own = Jet::<B>::float_gather(0, weights.clone(), targets);
    let own = Jet::<B>::float_mul_scalar(own, (1.0 - loss.smoothing).into());
    let spread = Jet::<B>::float_mul_scalar(Jet::<B>::float_mean(weights), loss.smoothing.into());
    Jet::<B>::float_reshape(Jet::<B>::float_add(own, spread), rows)
}
