//! Losses, as expressions that a reduction computes while it loads: one pass over memory.

use crate::transform::{Binary, Expression, Unary, Value};

/// The floor of each logarithm in binary cross-entropy, as in burn and PyTorch.
pub const LOG_FLOOR: f32 = -100.0;

/// The binary cross-entropy of a probability: `(t - 1) ln(1 - p) - t ln(p)`.
pub fn bce(expression: &mut Expression, probability: Value, target: Value) -> Value {
    let e = expression;
    let (zero, one, floor) = (e.constant(0.0), e.constant(1.0), e.constant(LOG_FLOOR));
    let minus_p = e.binary(Binary::Sub, zero, probability);
    let mut floored = |log, x| {
        let value = e.unary(log, x);
        let below = e.binary(Binary::Lower, value, floor);
        e.select(below, floor, value)
    };
    let (log_q, log_p) = (
        floored(Unary::Log1p, minus_p),
        floored(Unary::Log, probability),
    );
    let miss = e.binary(Binary::Sub, target, one);
    let negative = e.binary(Binary::Mul, miss, log_q);
    let positive = e.binary(Binary::Mul, target, log_p);
    e.binary(Binary::Sub, negative, positive)
}

/// The binary cross-entropy of a logit: `(1 - t) x - ln σ(x)`.
pub fn bce_with_logits(expression: &mut Expression, logit: Value, target: Value) -> Value {
    let e = expression;
    let one = e.constant(1.0);
    let miss = e.binary(Binary::Sub, one, target);
    let negative = e.binary(Binary::Mul, miss, logit);
    let log_p = e.unary(Unary::LogSigmoid, logit);
    e.binary(Binary::Sub, negative, log_p)
}
