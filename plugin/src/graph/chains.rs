//! Recognises the chains into which burn splits softmax and binary cross-entropy.
//!
//! A match compares every scalar, axis and tensor identity.

use burn_ir::TensorIr;
use burn_jet_kernels::{
    loss::{Bce, LOG_FLOOR},
    softmax::Form,
    transform::{Binary, Unary},
};

use super::{Filled, Kind, Link};
use crate::operator::Operator;

/// `exp(s) / sum(exp(s))` or `s - ln(sum(exp(s)))`, where `s = x - max(x)`.
pub(crate) struct Softmax<'a> {
    pub input: &'a TensorIr,
    pub axis: usize,
    pub form: Form,
    /// The places of the maximum and the sum.
    pub totals: [usize; 2],
    /// The places of the elementwise operations before the last, in order.
    pub parts: Vec<usize>,
}

impl Filled<'_> {
    /// The softmax whose result is `tensor`.
    pub fn softmax(&self, tensor: &TensorIr) -> Option<Softmax<'_>> {
        let (form, numerator, divisor, sum) = match self.link(tensor)? {
            (Link::Binary(Binary::Div), [a, b]) => (Form::Softmax, a, None, b),
            (Link::Binary(Binary::Sub), [a, b]) => {
                (Form::LogSoftmax, a, Some(b), self.unary(b, Unary::Log)?)
            }
            _ => return None,
        };
        let (exponential, axis) = self.reduced(sum, Operator::Sum)?;
        let shifted = self.unary(exponential, Unary::Exp)?;
        let [input, max] = self.binary(shifted, Binary::Sub)?;
        let (searched, max_axis) = self.reduced(max, Operator::Max)?;
        let expected = match form {
            Form::Softmax => exponential,
            Form::LogSoftmax => shifted,
        };
        let parts = [shifted, exponential].into_iter().chain(divisor);
        let chain = Softmax {
            input,
            axis,
            form,
            totals: [self.producer(max)?, self.producer(sum)?],
            parts: parts
                .map(|part| self.producer(part))
                .collect::<Option<_>>()?,
        };
        (numerator.id == expected.id && searched.id == input.id && max_axis == axis)
            .then_some(chain)
    }

    /// The formula, the input and the target, if `tensor` holds the elements of burn's
    /// `BinaryCrossEntropyLoss`.
    pub fn bce(&self, tensor: &TensorIr) -> Option<(Bce, [&TensorIr; 2])> {
        let formula = |logits| Bce {
            logits,
            ..Bce::default()
        };
        let [lhs, rhs] = self.binary(tensor, Binary::Sub)?;
        let [miss, factor] = self.binary(lhs, Binary::Mul)?;
        if let Some(logit) = self.log_sigmoid(rhs) {
            let target = self.negated(self.with_scalar(miss, Binary::Add, 1.0)?)?;
            return (factor.id == logit.id).then_some((formula(true), [logit, target]));
        }
        let [target, log] = self.binary(rhs, Binary::Mul)?;
        let probability = self.unary(self.floored(log, LOG_FLOOR)?, Unary::Log)?;
        let complement = self.unary(self.floored(factor, LOG_FLOOR)?, Unary::Log1p)?;
        let same = self.negated(complement)?.id == probability.id
            && self.with_scalar(miss, Binary::Sub, 1.0)?.id == target.id;
        same.then_some((formula(false), [probability, target]))
    }

    /// `-m - ln(exp(-m) + exp(-x - m))`, where `m = max(-x, 0)`.
    fn log_sigmoid(&self, tensor: &TensorIr) -> Option<&TensorIr> {
        let [lowered, log] = self.binary(tensor, Binary::Sub)?;
        let largest = self.negated(lowered)?;
        let negated = self.floored(largest, 0.0)?;
        let [first, second] = self.binary(self.unary(log, Unary::Log)?, Binary::Add)?;
        let [a, b] = self.binary(self.unary(second, Unary::Exp)?, Binary::Sub)?;
        let found = [self.unary(first, Unary::Exp)?.id, a.id, b.id];
        (found == [lowered.id, negated.id, largest.id]).then(|| self.negated(negated))?
    }

    /// The link that makes `tensor`, and its operands.
    fn link(&self, tensor: &TensorIr) -> Option<(Link, &[TensorIr])> {
        let node = &self.nodes[self.producer(tensor)?];
        match node.kind {
            Kind::Link(link) => Some((link, &node.inputs)),
            _ => None,
        }
    }

    fn unary(&self, tensor: &TensorIr, op: Unary) -> Option<&TensorIr> {
        let (link, operands) = self.link(tensor)?;
        (link == Link::Unary(op)).then(|| &operands[0])
    }

    fn binary(&self, tensor: &TensorIr, op: Binary) -> Option<[&TensorIr; 2]> {
        let (link, operands) = self.link(tensor)?;
        (link == Link::Binary(op)).then(|| [&operands[0], &operands[1]])
    }

    fn with_scalar(&self, tensor: &TensorIr, wanted: Binary, value: f32) -> Option<&TensorIr> {
        let (Link::Scalar(op, scalar), [x]) = self.link(tensor)? else {
            return None;
        };
        (op == wanted && self.scalar(scalar, x.dtype) == value).then_some(x)
    }

    fn negated(&self, tensor: &TensorIr) -> Option<&TensorIr> {
        self.with_scalar(tensor, Binary::Mul, -1.0)
    }

    /// burn's `clamp_min` is a comparison and a fill.
    fn floored(&self, tensor: &TensorIr, floor: f32) -> Option<&TensorIr> {
        let (Link::MaskFill(fill), [x, mask]) = self.link(tensor)? else {
            return None;
        };
        let compared = self.with_scalar(mask, Binary::Lower, floor)?;
        (compared.id == x.id && self.scalar(fill, x.dtype) == floor).then_some(x)
    }

    /// The input and the axis of a reduction along one axis.
    fn reduced(&self, tensor: &TensorIr, wanted: Operator) -> Option<(&TensorIr, usize)> {
        let node = &self.nodes[self.producer(tensor)?];
        match &node.kind {
            Kind::Reduce(operator, Some(axes), _) if *operator == wanted && axes.len() == 1 => {
                Some((&node.inputs[0], axes[0]))
            }
            _ => None,
        }
    }
}
