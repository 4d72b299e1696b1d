//! Binary cross-entropy. Its elements are one node, which a sum or a mean computes on load.

pub(super) mod call;
#[cfg(feature = "autodiff")]
pub(crate) mod gradient;

use std::sync::Arc;

use burn_backend::{Backend, TensorMetadata, tensor::FloatTensor};
use burn_jet_kernels::{
    loss::Bce,
    patterns::Graph,
    transform::{Expression, Value},
};

use crate::{
    Family,
    graph::{Elementwise, Fallback, Formula, Inner, Jet, JetTensor, Linked, check},
};

/// A backend with our kernel for this loss.
pub trait Fused: Backend {
    /// The elements, unless burn's operations are to be used.
    fn fused_bce(loss: Elements<FloatTensor<Self>>) -> Option<FloatTensor<Self>>;
}

impl<B: Inner> Fused for Jet<B> {
    fn fused_bce(loss: Elements<JetTensor<B>>) -> Option<JetTensor<B>> {
        (!loss.falls_back()).then(|| loss.record())
    }
}

/// A binary cross-entropy of tensors of type `T`.
#[derive(Debug, Clone)]
pub struct Elements<T> {
    terms: Terms,
    /// The input, the target and perhaps a weight of positives for each position along the last axis.
    operands: Vec<T>,
}

/// The formula, with the weight of positives if that is a number.
#[derive(Debug, Clone, Copy, Default)]
struct Terms {
    formula: Bce,
    weight: Option<f32>,
}

impl Terms {
    fn name(self) -> &'static str {
        match self.formula.logits {
            false => "bce",
            true => "bce_with_logits",
        }
    }

    fn weight(self, expression: &mut Expression, operands: &[Value]) -> Option<Value> {
        let number = self.weight.map(|weight| expression.constant(weight));
        number.or(operands.get(2).copied())
    }
}

impl Formula for Terms {
    fn add_steps(&self, expression: &mut Expression, operands: &[Value]) -> Value {
        let weight = self.weight(expression, operands);
        self.formula
            .forward(expression, operands[0], operands[1], weight)
    }

    fn loss(&self) -> Option<&'static str> {
        Some(self.name())
    }
}

impl<T> Elements<T> {
    fn unweighted(formula: Bce, operands: [T; 2]) -> Self {
        let terms = Terms {
            formula,
            weight: None,
        };
        let operands = operands.into();
        Self { terms, operands }
    }

    /// The same loss of other tensors.
    pub(crate) fn map<U>(self, convert: impl FnMut(T) -> U) -> Elements<U> {
        Elements {
            terms: self.terms,
            operands: self.operands.into_iter().map(convert).collect(),
        }
    }
}

impl<B: Inner> Elements<JetTensor<B>> {
    /// Checks the operands, and tells whether the loss goes to burn, which is then in the report.
    fn falls_back(&self) -> bool {
        let (name, input) = (self.terms.name(), &self.operands[0]);
        for operand in &self.operands {
            check::same_dtype(name, input, operand);
            check::same_device(name, input, operand);
        }
        Fallback::of_floats(Family::Loss, name, input)
    }

    fn record(self) -> JetTensor<B> {
        let kind = (self.operands[0].shape(), self.operands[0].dtype());
        Elementwise::Formula(Arc::new(self.terms)).record(self.operands, kind)
    }
}

/// `tensor` or, if it completes the elements of burn's `BinaryCrossEntropyLoss`, one node for those.
pub(crate) fn complete<B: Inner>(tensor: JetTensor<B>) -> JetTensor<B> {
    let found = Jet::<B>::GRAPH.bce(&tensor);
    let found = found.filter(|(_, [input, _])| input.dims() == tensor.dims());
    let loss =
        found.map(|(formula, operands)| Elements::unweighted(formula, operands.map(|x| x.held())));
    match loss.filter(|loss| !loss.falls_back()) {
        Some(loss) => loss.record(),
        None => tensor,
    }
}
