//! Each row's cross-entropy, with class weights and label smoothing, in one reading of the logits.

pub(super) mod call;
#[cfg(feature = "autodiff")]
pub(crate) mod chunked;
#[cfg(feature = "autodiff")]
pub(crate) mod gradient;
pub(crate) mod smoothed;

use burn_backend::{
    Backend, DType,
    tensor::{FloatTensor, IntTensor},
};
use burn_jet_kernels::{index::Form, loss::CrossEntropy};

use super::{index, softmax::Softmax};
use crate::{
    Family,
    graph::{
        Fallback, Inner, Jet, JetTensor, Load, check,
        rows::{Extent, Rows},
    },
    runtime::element,
};

const NAME: &str = "cross_entropy";

/// A backend with our kernel for this loss.
pub trait Fused: Backend {
    /// Each row's loss, unless burn's operations are to be used.
    fn fused_cross_entropy(
        loss: Losses<FloatTensor<Self>, IntTensor<Self>>,
    ) -> Option<FloatTensor<Self>>;
}

impl<B: Inner> Fused for Jet<B> {
    fn fused_cross_entropy(loss: Losses<JetTensor<B>, JetTensor<B>>) -> Option<JetTensor<B>> {
        (!loss.falls_back()).then(|| loss.forward(false).0)
    }
}

/// A cross-entropy of float tensors of type `F`, and an int tensor of type `I`.
#[derive(Debug, Clone)]
pub struct Losses<F, I> {
    logits: F,
    /// The axis of the classes.
    axis: usize,
    /// The shape of the logits, with length 1 along that axis.
    targets: I,
    /// One for each class, whose axis is then the last.
    weights: Option<F>,
    smoothing: f32,
    /// Whether the result is minus the loss, as when it is gathered from a log-softmax.
    negated: bool,
}

/// The elements of `tensor` at `indices` along `axis`. One from each row of a log-softmax that has
/// not run is a cross-entropy, for which the rest of the row is never written.
pub(crate) fn gather<B: Inner>(
    axis: usize,
    tensor: JetTensor<B>,
    indices: JetTensor<B>,
) -> JetTensor<B> {
    if let Some((softmax, operands)) = tensor.anchor::<Softmax>()
        && softmax.axis == axis
        && check::has_one_for_each_row(&indices, &tensor, axis)
        && !Fallback::of_floats(Family::Loss, NAME, &tensor)
    {
        check::same_device("gather", &tensor, &indices);
        let operands = operands.into_iter().map(|operand| operand.held()).collect();
        drop(tensor);
        return softmax.launch(operands, Some((NAME, indices)));
    }
    index::lookup(Form::Elements(axis), [tensor, indices])
}

impl<B: Inner> Losses<JetTensor<B>, JetTensor<B>> {
    /// Checks the operands, and tells whether the loss goes to burn, which is then in the report.
    fn falls_back(&self) -> bool {
        check::same_device(NAME, &self.logits, &self.targets);
        if let Some(weights) = &self.weights {
            check::same_dtype(NAME, &self.logits, weights);
            check::same_device(NAME, &self.logits, weights);
        }
        Fallback::of_floats(Family::Loss, NAME, &self.logits)
    }

    fn formula(&self) -> CrossEntropy {
        CrossEntropy {
            classes: self.logits.dims()[self.axis],
            smoothing: self.smoothing,
        }
    }

    /// Each row's loss and, with `totals`, its maximum and its sum of exponentials in f32.
    fn forward(self, totals: bool) -> (JetTensor<B>, Vec<JetTensor<B>>) {
        let formula = self.formula();
        let mut rows = Rows::like(Family::Loss, NAME, &self.logits, Extent::Picked(self.axis));
        rows.totals = totals.then_some(DType::F32);
        self.logits.claim();
        let mut load = Load::new(rows.dtype);
        load.read(self.logits, 2);
        let picks = load.bind(self.targets);
        load.expression.pick_by(picks);
        let weights = self.weights.map(|weights| load.bind(weights));
        let loss = formula.forward(&mut load.expression, weights, element(rows.dtype));
        if self.negated {
            load.expression.scaled(loss, -1.0);
        }
        let (losses, mut totals) = rows.launch(load);
        totals.truncate(2);
        (losses, totals)
    }
}
