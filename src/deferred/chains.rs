//! Recognises the chains of operations into which burn splits softmax and binary cross-entropy.
//!
//! A match compares every scalar, axis and tensor identity. No link is a cast, so a chain has one
//! dtype throughout.

use burn_backend::Scalar;
use burn_jet_kernels::{
    loss::{Bce, LOG_FLOOR},
    softmax::Form,
    transform::{Binary, Unary},
};

use super::{Deferred, Elementwise, JetTensor, Layer, Op};
use crate::{
    backend::{Inner, Jet},
    route::{
        bce::{Elements, Weight},
        reduce::Operator,
        softmax::Softmax,
    },
};

/// An operation as a chain sees it, on tensors of type `T`.
pub(crate) enum Link<T> {
    Unary(Unary, T),
    Binary(Binary, T, T),
    Scalar(Binary, T, Scalar),
    /// The tensor, raised to a floor.
    Floored(T, Scalar),
}

/// A wrapper whose deferred operations can be matched.
pub(crate) trait Chained: Layer {
    fn link(op: Self::Op) -> Option<Link<Deferred<Self>>>;
}

impl<B: Inner> Chained for Jet<B> {
    fn link(op: Op<B>) -> Option<Link<JetTensor<B>>> {
        let Op::Elementwise(op) = op else {
            return None;
        };
        match op {
            Elementwise::Unary(op, x, _) => Some(Link::Unary(op, x)),
            Elementwise::Binary(op, a, b) => Some(Link::Binary(op, a, b)),
            Elementwise::Scalar(op, x, scalar) => Some(Link::Scalar(op, x, scalar)),
            // burn's `clamp_min` is a comparison and a fill.
            Elementwise::MaskFill(x, mask, floor) => {
                let compared = with_scalar(&mask, Binary::Lower, floor.elem())?;
                compared.is(&x).then_some(Link::Floored(x, floor))
            }
            _ => None,
        }
    }
}

/// Matches `op(lhs, rhs)` as the last step of `exp(s) / sum(exp(s))` or `s - ln(sum(exp(s)))`,
/// where `s = x - max(x)`.
pub(crate) fn softmax<B: Inner>(
    op: Binary,
    lhs: &JetTensor<B>,
    rhs: &JetTensor<B>,
) -> Option<Softmax<B>> {
    let (form, sum) = match op {
        Binary::Div => (Form::Softmax, rhs.clone()),
        Binary::Sub => (Form::LogSoftmax, unary(rhs, Unary::Log)?),
        _ => return None,
    };
    let (exponential, axis) = reduced(&sum, Operator::Sum)?;
    let shifted = unary(&exponential, Unary::Exp)?;
    let (input, max) = binary(&shifted, Binary::Sub)?;
    let (searched, max_axis) = reduced(&max, Operator::Max)?;
    let numerator = match form {
        Form::Softmax => &exponential,
        Form::LogSoftmax => &shifted,
    };
    (lhs.is(numerator) && searched.is(&input) && max_axis == axis).then(|| Softmax {
        input,
        axis,
        form,
        statistics: vec![max.downgrade(), sum.downgrade()],
    })
}

/// Matches the elements of burn's `BinaryCrossEntropyLoss`.
pub(crate) fn loss<L: Chained>(tensor: &Deferred<L>) -> Option<Elements<Deferred<L>>> {
    let elements = |logits, input, target| Elements {
        formula: Bce {
            logits,
            ..Bce::default()
        },
        input,
        target,
        weight: Weight::One,
    };
    let (lhs, rhs) = binary(tensor, Binary::Sub)?;
    let (miss, factor) = binary(&lhs, Binary::Mul)?;

    // (-t + 1) * x - log_sigmoid(x)
    if let Some(logit) = unary(&rhs, Unary::LogSigmoid) {
        let target = negated(&with_scalar(&miss, Binary::Add, 1.0)?)?;
        return factor.is(&logit).then(|| elements(true, logit, target));
    }

    // (t - 1) * floored(log1p(-p)) - t * floored(log(p))
    let (target, log_p) = binary(&rhs, Binary::Mul)?;
    let probability = unary(&floored(&log_p)?, Unary::Log)?;
    let complement = negated(&unary(&floored(&factor)?, Unary::Log1p)?)?;
    let same = complement.is(&probability) && with_scalar(&miss, Binary::Sub, 1.0)?.is(&target);
    same.then(|| elements(false, probability, target))
}

pub(crate) fn unary<L: Chained>(tensor: &Deferred<L>, wanted: Unary) -> Option<Deferred<L>> {
    match L::link(tensor.recorded()?)? {
        Link::Unary(op, x) if op == wanted => Some(x),
        _ => None,
    }
}

pub(crate) fn binary<L: Chained>(
    tensor: &Deferred<L>,
    wanted: Binary,
) -> Option<(Deferred<L>, Deferred<L>)> {
    match L::link(tensor.recorded()?)? {
        Link::Binary(op, a, b) if op == wanted => Some((a, b)),
        _ => None,
    }
}

fn with_scalar<L: Chained>(
    tensor: &Deferred<L>,
    wanted: Binary,
    value: f64,
) -> Option<Deferred<L>> {
    match L::link(tensor.recorded()?)? {
        Link::Scalar(op, x, scalar) if op == wanted && scalar.elem::<f64>() == value => Some(x),
        _ => None,
    }
}

/// burn's `neg` is a product with -1.
fn negated<L: Chained>(tensor: &Deferred<L>) -> Option<Deferred<L>> {
    with_scalar(tensor, Binary::Mul, -1.0)
}

fn floored<L: Chained>(tensor: &Deferred<L>) -> Option<Deferred<L>> {
    match L::link(tensor.recorded()?)? {
        Link::Floored(x, floor) if floor.elem::<f64>() == f64::from(LOG_FLOOR) => Some(x),
        _ => None,
    }
}

/// The input and the axis of a reduction along one axis.
fn reduced<B: Inner>(tensor: &JetTensor<B>, wanted: Operator) -> Option<(JetTensor<B>, usize)> {
    match tensor.recorded()? {
        Op::Reduce(op) if op.operator == wanted => Some((op.input, op.axis?)),
        _ => None,
    }
}
