//! Losses, as expressions that a reduction computes while it loads: one pass over memory.

use cubecl::prelude::*;

use crate::transform::{Binary, Expression, Step, Unary, Value, log_with_offset, log1p};

/// The floor of each logarithm in binary cross-entropy, as in burn and PyTorch.
pub const LOG_FLOOR: f32 = -100.0;

/// The binary cross-entropy of a probability: `(t - 1) ln(1 - p) - t ln(p)`.
pub fn bce(expression: &mut Expression, probability: Value, target: Value) -> Value {
    expression.push(Step::Bce(probability, target))
}

/// The arithmetic of [`bce`]. Two logarithms take longer than the loads do, so a vector whose
/// targets are all 0 or 1, and whose probabilities are valid, takes only those that count.
#[cube]
pub(crate) fn bce_of<A: Float, N: Size>(p: Vector<A, N>, t: Vector<A, N>) -> Vector<A, N> {
    let (zero, one) = (Vector::new(A::new(0.0)), Vector::new(A::new(1.0)));
    let (q, miss) = (one - p, one - t);
    let (valid, soft) = (p * q, t * miss);
    let mut plain = true;
    #[unroll]
    for k in 0..N::value() {
        plain = plain && valid[k] >= A::new(0.0) && soft[k] == A::new(0.0);
    }
    if plain {
        let hit = t.equal(one);
        zero - floored::<A, N>(log_with_offset::<A, N>(
            select_many(hit, p, q),
            zero - select_many(hit, q, p),
        ))
    } else {
        zero - miss * floored::<A, N>(log1p::<A, N>(zero - p)) - t * floored::<A, N>(p.ln())
    }
}

#[cube]
fn floored<A: Float, N: Size>(log: Vector<A, N>) -> Vector<A, N> {
    let floor = Vector::new(A::new(LOG_FLOOR));
    select_many(log.less_than(floor), floor, log)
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
