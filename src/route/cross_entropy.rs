//! Each row's cross-entropy, with class weights and label smoothing, in one reading of the logits.

use burn_backend::{DType, TensorMetadata};
use burn_jet_kernels::loss::CrossEntropy;

use super::{
    Fallback, check,
    rows::{Call, Extent},
    stream::element,
};
use crate::{
    Config, Family,
    backend::Inner,
    deferred::{JetTensor, Load},
};

pub(crate) const NAME: &str = "cross_entropy";

/// A cross-entropy of float tensors of type `F`, and an int tensor of type `I`.
#[derive(Debug, Clone)]
pub struct Rows<F, I> {
    pub(crate) logits: F,
    /// The axis of the classes.
    pub(crate) axis: usize,
    /// The shape of the logits, with length 1 along that axis.
    pub(crate) targets: I,
    /// One for each class, whose axis is then the last.
    pub(crate) weights: Option<F>,
    pub(crate) smoothing: f32,
    /// Whether the result is minus the loss, as when it is gathered from a log-softmax.
    pub(crate) negated: bool,
}

#[cfg(feature = "autodiff")]
impl<F, I> Rows<F, I> {
    /// The same loss of other float tensors.
    pub(crate) fn map<G>(self, convert: impl Fn(F) -> G) -> Rows<G, I> {
        Rows {
            logits: convert(self.logits),
            axis: self.axis,
            targets: self.targets,
            weights: self.weights.map(convert),
            smoothing: self.smoothing,
            negated: self.negated,
        }
    }
}

impl<B: Inner> Rows<JetTensor<B>, JetTensor<B>> {
    /// Checks the operands, and tells whether the loss goes to burn, which is then in the report.
    pub(crate) fn falls_back(&self) -> bool {
        check::same_device(NAME, &self.logits, &self.targets);
        if let Some(weights) = &self.weights {
            check::same_dtype(NAME, &self.logits, weights);
            check::same_device(NAME, &self.logits, weights);
        }
        Fallback::of_floats(Family::Loss, NAME, &self.logits)
    }

    pub(super) fn formula(&self) -> CrossEntropy {
        CrossEntropy {
            classes: self.logits.dims()[self.axis],
            smoothing: self.smoothing,
        }
    }

    /// Each row's loss and, with `totals`, its maximum and its sum of exponentials in f32.
    pub(crate) fn forward(self, totals: bool) -> (JetTensor<B>, Vec<JetTensor<B>>) {
        self.logits.claim();
        let dtype = self.logits.dtype();
        let mut load = Load::new(&Config::current());
        load.read(&self.logits, 2);
        let picks = load.bind(&self.targets);
        load.expression.pick_by(picks);
        let weights = self.weights.as_ref().map(|weights| load.bind(weights));
        let loss = self
            .formula()
            .forward(&mut load.expression, weights, element(dtype));
        if self.negated {
            load.expression.scaled(loss, -1.0);
        }
        let call = Call {
            family: Family::Loss,
            operator: NAME,
            shape: self.logits.shape(),
            dtype,
            extent: Extent::Picked(self.axis),
            totals: totals.then_some(DType::F32),
        };
        drop(self);
        let (losses, totals) = call.launch(load);
        (
            JetTensor::ready(losses),
            totals.into_iter().take(2).map(JetTensor::ready).collect(),
        )
    }
}
