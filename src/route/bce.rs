//! The elements of a binary cross-entropy. They wait for a sum or a mean to compute them on load.

use burn_backend::{DType, Shape, TensorMetadata};
use burn_jet_kernels::{loss::Bce, transform::Value};

use super::{
    Fallback, check,
    rows::{Call, Extent},
};
use crate::{
    Config, Family,
    backend::{Inner, Ready},
    deferred::{JetTensor, Load, Op},
};

/// A binary cross-entropy of tensors of type `T`.
#[derive(Debug, Clone)]
pub struct Elements<T> {
    pub(crate) formula: Bce,
    pub(crate) input: T,
    pub(crate) target: T,
    pub(crate) weight: Weight<T>,
}

/// The weight of positives.
#[derive(Debug, Clone)]
pub(crate) enum Weight<T> {
    One,
    Number(f32),
    /// One for each position along the last axis.
    Classes(T),
}

impl<T> Elements<T> {
    pub(crate) fn name(&self) -> &'static str {
        match self.formula.logits {
            false => "bce",
            true => "bce_with_logits",
        }
    }

    /// The same loss of other tensors.
    pub(crate) fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Elements<U> {
        Elements {
            formula: self.formula,
            input: convert(self.input),
            target: convert(self.target),
            weight: match self.weight {
                Weight::One => Weight::One,
                Weight::Number(weight) => Weight::Number(weight),
                Weight::Classes(weights) => Weight::Classes(convert(weights)),
            },
        }
    }

    pub(crate) fn operands(&self) -> Vec<&T> {
        match &self.weight {
            Weight::Classes(weights) => vec![&self.input, &self.target, weights],
            _ => vec![&self.input, &self.target],
        }
    }
}

/// Checks the operands, and tells whether the loss goes to burn, which is then in the report.
pub(crate) fn falls_back<B: Inner>(loss: &Elements<JetTensor<B>>) -> bool {
    for operand in loss.operands() {
        check::same_dtype(loss.name(), &loss.input, operand);
        check::same_device(loss.name(), &loss.input, operand);
    }
    Fallback::of_floats(Family::Loss, loss.name(), &loss.input)
}

impl<B: Inner> Elements<JetTensor<B>> {
    pub(crate) fn defer(self) -> JetTensor<B> {
        let (shape, dtype) = (self.input.shape(), self.input.dtype());
        JetTensor::defer(Op::Bce(self), shape, dtype)
    }

    /// The input, the target and the weight in `load`, which `read` adds a tensor to.
    pub(crate) fn values(
        &self,
        load: &mut Load<B>,
        mut read: impl FnMut(&mut Load<B>, &JetTensor<B>) -> Value,
    ) -> ([Value; 2], Option<Value>) {
        let pair = [&self.input, &self.target].map(|tensor| read(load, tensor));
        let weight = match &self.weight {
            Weight::One => None,
            Weight::Number(weight) => Some(load.expression.constant(*weight)),
            Weight::Classes(weights) => Some(read(load, weights)),
        };
        (pair, weight)
    }

    /// Registers the kernel that stores every element.
    pub(crate) fn compute(self, shape: &Shape, dtype: DType) -> Ready<B> {
        let mut load = Load::new(&Config::current());
        let ([input, target], weight) = self.values(&mut load, |load, tensor| load.read(tensor, 2));
        self.formula
            .forward(&mut load.expression, input, target, weight);
        let call = Call {
            family: Family::Loss,
            operator: self.name(),
            shape: shape.clone(),
            dtype,
            extent: Extent::Elementwise,
            totals: None,
        };
        drop(self);
        call.launch(load).0
    }
}
