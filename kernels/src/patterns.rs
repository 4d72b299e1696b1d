//! The chains of operations into which burn splits softmax, binary cross-entropy and the norms, for any
//! graph that can tell what made a tensor.
//!
//! A match compares every scalar, axis and tensor identity. A chain has one dtype throughout, but for
//! the variance of a norm.

use crate::{
    loss::{Bce, LOG_FLOOR},
    softmax::Form,
    transform::{Binary, Unary},
};

/// An operation on floats as a chain sees it, with its operands.
pub enum Link<T> {
    Unary(Unary, T),
    Binary(Binary, T, T),
    Scalar(Binary, T, f64),
    /// The tensor, raised to a floor.
    Floored(T, f64),
    /// The tensor, the mask, and the value where the mask holds.
    MaskFill(T, T, f64),
    /// The sums along one axis.
    Sum(T, usize),
    /// The means along one axis.
    Mean(T, usize),
    /// The maxima along one axis.
    Max(T, usize),
    /// A cast of floats to f32, and one from f32.
    Widened(T),
    Narrowed(T),
}

/// `exp(s) / sum(exp(s))` or `s - ln(sum(exp(s)))`, where `s = x - max(x)`.
pub struct Softmax<T> {
    pub input: T,
    pub axis: usize,
    pub form: Form,
    /// The maximum and the sum.
    pub totals: [T; 2],
    /// The elementwise results before the last, in order.
    pub parts: Vec<T>,
}

/// `c / sqrt(mean(c²) + epsilon)`, where `c` is the input or `x - mean(x)`.
pub struct Norm<T> {
    pub input: T,
    pub axis: usize,
    pub is_centred: bool,
    pub epsilon: f64,
    /// The divisor.
    pub deviation: T,
}

/// The operations that have yet to run. The provided methods give the operands of what they match.
pub trait Graph {
    type Tensor: Clone;

    /// The operation that makes `tensor`, if it has yet to run and a chain can have it.
    fn link(&self, tensor: &Self::Tensor) -> Option<Link<Self::Tensor>>;

    /// Whether both are the same tensor, rather than equal ones.
    fn is_same(&self, a: &Self::Tensor, b: &Self::Tensor) -> bool;

    /// The softmax whose result is `tensor`.
    fn softmax(&self, tensor: &Self::Tensor) -> Option<Softmax<Self::Tensor>> {
        let (form, numerator, log, sum) = match self.link(tensor)? {
            Link::Binary(Binary::Div, a, b) => (Form::Softmax, a, None, b),
            Link::Binary(Binary::Sub, a, b) => {
                let sum = self.unary(&b, Unary::Log)?;
                (Form::LogSoftmax, a, Some(b), sum)
            }
            _ => return None,
        };
        let Link::Sum(exponential, axis) = self.link(&sum)? else {
            return None;
        };
        let shifted = self.unary(&exponential, Unary::Exp)?;
        let (input, max) = self.binary(&shifted, Binary::Sub)?;
        let Link::Max(searched, max_axis) = self.link(&max)? else {
            return None;
        };
        let expected = match form {
            Form::Softmax => &exponential,
            Form::LogSoftmax => &shifted,
        };
        let matches = self.is_same(&numerator, expected)
            && self.is_same(&searched, &input)
            && max_axis == axis;
        matches.then(|| Softmax {
            input,
            axis,
            form,
            totals: [max, sum],
            parts: [shifted, exponential].into_iter().chain(log).collect(),
        })
    }

    /// The formula, the input and the target, if `tensor` holds the elements of burn's
    /// `BinaryCrossEntropyLoss`.
    fn bce(&self, tensor: &Self::Tensor) -> Option<(Bce, [Self::Tensor; 2])> {
        let formula = |logits| Bce {
            logits,
            ..Bce::default()
        };
        let (lhs, rhs) = self.binary(tensor, Binary::Sub)?;
        let (miss, factor) = self.binary(&lhs, Binary::Mul)?;

        // (-t + 1) * x - log_sigmoid(x)
        if let Some(logit) = self.log_sigmoid(&rhs) {
            let target = self.negated(&self.with_scalar(&miss, Binary::Add, 1.0)?)?;
            let matches = self.is_same(&factor, &logit);
            return matches.then(|| (formula(true), [logit, target]));
        }

        // (t - 1) * floored(log1p(-p)) - t * floored(log(p))
        let floor = f64::from(LOG_FLOOR);
        let (target, log) = self.binary(&rhs, Binary::Mul)?;
        let probability = self.unary(&self.floored(&log, floor)?, Unary::Log)?;
        let complement = self.unary(&self.floored(&factor, floor)?, Unary::Log1p)?;
        let matches = self.is_same(&self.negated(&complement)?, &probability)
            && self.is_same(&self.with_scalar(&miss, Binary::Sub, 1.0)?, &target);
        matches.then(|| (formula(false), [probability, target]))
    }

    /// The three tensors in their order, if `tensor` is `g * (-a / (b * b))`: burn's gradient in a divisor.
    fn divisor_slope(&self, tensor: &Self::Tensor) -> Option<[Self::Tensor; 3]> {
        let (g, quotient) = self.binary(tensor, Binary::Mul)?;
        let (negated, square) = self.binary(&quotient, Binary::Div)?;
        let (b, again) = self.binary(&square, Binary::Mul)?;
        let a = self.negated(&negated)?;
        self.is_same(&b, &again).then_some([g, a, b])
    }

    /// The five tensors in their order and epsilon, if `tensor` is
    /// `(x - mean) / sqrt(variance + epsilon) * gain + shift`.
    fn batch_norm(&self, tensor: &Self::Tensor) -> Option<([Self::Tensor; 5], f64)> {
        let (scaled, shift) = self.binary(tensor, Binary::Add)?;
        let (normalised, gain) = self.binary(&scaled, Binary::Mul)?;
        let (centred, deviation) = self.binary(&normalised, Binary::Div)?;
        let (x, mean) = self.binary(&centred, Binary::Sub)?;
        let (variance, epsilon) = self.deviation(&deviation)?;
        Some(([x, mean, variance, gain, shift], epsilon))
    }

    /// The norm whose result is `tensor`, given the `len` of its rows.
    fn norm(&self, tensor: &Self::Tensor, len: usize) -> Option<Norm<Self::Tensor>> {
        let (scaled, deviation) = self.binary(tensor, Binary::Div)?;
        let (variance, epsilon) = match self.link(&deviation)? {
            Link::Narrowed(wide) => self.deviation(&wide)?,
            _ => self.deviation(&deviation)?,
        };
        let (square, axis) = self.mean(&variance, len)?;
        let (a, b) = self.binary(&square, Binary::Mul)?;
        let measured = match self.link(&a) {
            Some(Link::Widened(narrow)) if !self.is_same(&a, &scaled) => narrow,
            _ => a.clone(),
        };
        let uncentred = self.centred(&scaled, axis, len).map(|[x, _]| x);
        (self.is_same(&a, &b) && self.is_same(&measured, &scaled)).then(|| Norm {
            is_centred: uncentred.is_some(),
            input: uncentred.unwrap_or(scaled),
            axis,
            epsilon,
            deviation,
        })
    }

    /// `x`, its mean and their difference, if `tensor` is `(x - mean(x))²` along `axis`, of length `len`.
    fn squared_deviation(
        &self,
        tensor: &Self::Tensor,
        axis: usize,
        len: usize,
    ) -> Option<[Self::Tensor; 3]> {
        let (a, b) = self.binary(tensor, Binary::Mul)?;
        let [x, mean] = self
            .is_same(&a, &b)
            .then(|| self.centred(&a, axis, len))??;
        Some([x, mean, a])
    }

    /// Matches `x - mean(x)`, and gives both.
    fn centred(&self, tensor: &Self::Tensor, axis: usize, len: usize) -> Option<[Self::Tensor; 2]> {
        let (x, mean) = self.binary(tensor, Binary::Sub)?;
        let (averaged, own) = self.mean(&mean, len)?;
        (own == axis && self.is_same(&averaged, &x)).then_some([x, mean])
    }

    /// Matches the means along an axis, or its sums over `len`.
    fn mean(&self, tensor: &Self::Tensor, len: usize) -> Option<(Self::Tensor, usize)> {
        match self.link(tensor)? {
            Link::Mean(x, axis) => Some((x, axis)),
            Link::Scalar(Binary::Div, sum, count) if count == len as f64 => {
                match self.link(&sum)? {
                    Link::Sum(x, axis) => Some((x, axis)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// Matches `sqrt(variance + epsilon)`.
    fn deviation(&self, tensor: &Self::Tensor) -> Option<(Self::Tensor, f64)> {
        match self.link(&self.unary(tensor, Unary::Sqrt)?)? {
            Link::Scalar(Binary::Add, variance, epsilon) => Some((variance, epsilon)),
            _ => None,
        }
    }

    /// One link, or `-m - ln(exp(-m) + exp(-x - m))`, where `m = max(-x, 0)`.
    fn log_sigmoid(&self, tensor: &Self::Tensor) -> Option<Self::Tensor> {
        let (lowered, log) = match self.link(tensor)? {
            Link::Unary(Unary::LogSigmoid, x) => return Some(x),
            Link::Binary(Binary::Sub, a, b) => (a, b),
            _ => return None,
        };
        let largest = self.negated(&lowered)?;
        let negated = self.floored(&largest, 0.0)?;
        let (first, second) = self.binary(&self.unary(&log, Unary::Log)?, Binary::Add)?;
        let (a, b) = self.binary(&self.unary(&second, Unary::Exp)?, Binary::Sub)?;
        let matches = self.is_same(&self.unary(&first, Unary::Exp)?, &lowered)
            && self.is_same(&a, &negated)
            && self.is_same(&b, &largest);
        matches.then(|| self.negated(&negated))?
    }

    fn unary(&self, tensor: &Self::Tensor, wanted: Unary) -> Option<Self::Tensor> {
        match self.link(tensor)? {
            Link::Unary(op, x) if op == wanted => Some(x),
            _ => None,
        }
    }

    fn binary(
        &self,
        tensor: &Self::Tensor,
        wanted: Binary,
    ) -> Option<(Self::Tensor, Self::Tensor)> {
        match self.link(tensor)? {
            Link::Binary(op, a, b) if op == wanted => Some((a, b)),
            _ => None,
        }
    }

    fn with_scalar(
        &self,
        tensor: &Self::Tensor,
        wanted: Binary,
        value: f64,
    ) -> Option<Self::Tensor> {
        match self.link(tensor)? {
            Link::Scalar(op, x, scalar) if op == wanted && scalar == value => Some(x),
            _ => None,
        }
    }

    /// burn's `neg` is a product with -1.
    fn negated(&self, tensor: &Self::Tensor) -> Option<Self::Tensor> {
        self.with_scalar(tensor, Binary::Mul, -1.0)
    }

    /// One link, or the comparison and the fill that burn's `clamp_min` is.
    fn floored(&self, tensor: &Self::Tensor, floor: f64) -> Option<Self::Tensor> {
        match self.link(tensor)? {
            Link::Floored(x, own) if own == floor => Some(x),
            Link::MaskFill(x, mask, fill) if fill == floor => {
                let compared = self.with_scalar(&mask, Binary::Lower, floor)?;
                self.is_same(&compared, &x).then_some(x)
            }
            _ => None,
        }
    }
}
