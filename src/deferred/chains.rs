//! Recognises the chains of operations into which burn splits softmax and binary cross-entropy.
//!
//! A match compares every scalar, axis and tensor identity. No link is a cast, so a chain has one
//! dtype throughout.

use burn_jet_kernels::{
    loss::{Bce, LOG_FLOOR},
    softmax::Form,
    transform::{Binary, Unary},
};

use super::{Elementwise, JetTensor, Op};
use crate::{
    backend::Inner,
    route::{
        bce::{Elements, Weight},
        reduce::Operator,
        softmax::Softmax,
    },
};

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
pub(super) fn loss<B: Inner>(tensor: &JetTensor<B>) -> Option<Elements<JetTensor<B>>> {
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

fn elementwise<B: Inner>(tensor: &JetTensor<B>) -> Option<Elementwise<B>> {
    match tensor.recorded()? {
        Op::Elementwise(op) => Some(op),
        _ => None,
    }
}

fn unary<B: Inner>(tensor: &JetTensor<B>, wanted: Unary) -> Option<JetTensor<B>> {
    match elementwise(tensor)? {
        Elementwise::Unary(op, x, _) if op == wanted => Some(x),
        _ => None,
    }
}

fn binary<B: Inner>(tensor: &JetTensor<B>, wanted: Binary) -> Option<(JetTensor<B>, JetTensor<B>)> {
    match elementwise(tensor)? {
        Elementwise::Binary(op, a, b) if op == wanted => Some((a, b)),
        _ => None,
    }
}

fn with_scalar<B: Inner>(
    tensor: &JetTensor<B>,
    wanted: Binary,
    value: f64,
) -> Option<JetTensor<B>> {
    match elementwise(tensor)? {
        Elementwise::Scalar(op, x, scalar) if op == wanted && scalar.elem::<f64>() == value => {
            Some(x)
        }
        _ => None,
    }
}

/// burn's `neg` is a product with -1.
fn negated<B: Inner>(tensor: &JetTensor<B>) -> Option<JetTensor<B>> {
    with_scalar(tensor, Binary::Mul, -1.0)
}

/// burn's `clamp_min` is a comparison and a fill.
fn floored<B: Inner>(tensor: &JetTensor<B>) -> Option<JetTensor<B>> {
    let floor = f64::from(LOG_FLOOR);
    let Elementwise::MaskFill(x, mask, fill) = elementwise(tensor)? else {
        return None;
    };
    (fill.elem::<f64>() == floor && with_scalar(&mask, Binary::Lower, floor)?.is(&x)).then_some(x)
}

/// The input and the axis of a reduction along one axis.
fn reduced<B: Inner>(tensor: &JetTensor<B>, wanted: Operator) -> Option<(JetTensor<B>, usize)> {
    match tensor.recorded()? {
        Op::Reduce(op) if op.operator == wanted => Some((op.input, op.axis?)),
        _ => None,
    }
}
