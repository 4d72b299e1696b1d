use crate::{
    compat::*,
    transform::{Binary, Expression, Step, Unary, Value, log_of_normal, log1p, unless_nan},
};

/// The floor of each logarithm in binary cross-entropy, as in burn and PyTorch.
pub const LOG_FLOOR: f32 = -100.0;
/// What the gradient of a probability divides by at 0 and 1, as in PyTorch. Between them it keeps
/// burn's exact quotient, which the slope of a saturated sigmoid then cancels.
const VARIANCE_AT_ENDS: f32 = 1e-12;

/// A formula of binary cross-entropy: `-w t ln(p) - (1 - t) ln(1 - p)`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Bce {
    /// Whether the input is a logit, and `p` its sigmoid.
    pub logits: bool,
    /// The least that `p` and `1 - p` count as, in place of [`LOG_FLOOR`]. Not for logits.
    pub epsilon: Option<f32>,
    /// Whether to take the hardware's approximate functions.
    pub fast: bool,
}

impl Bce {
    /// The loss of input `x` and target `t`, with the weight `w` of positives.
    pub fn forward(self, e: &mut Expression, x: Value, t: Value, w: Option<Value>) -> Value {
        if self.logits {
            return self.of_logits(e, x, t, w);
        }
        let floor = self.epsilon.map(|epsilon| e.constant(epsilon.ln()));
        if !self.fast {
            return e.push(Step::Bce(x, t, w, floor));
        }
        let floor = floor.unwrap_or_else(|| e.constant(LOG_FLOOR));
        let term = |e: &mut Expression, share: Value, p: Value| {
            let log = e.unary(Unary::QuickLog, p);
            let log = e.at_least(log, floor);
            e.binary(Binary::Mul, share, log)
        };
        let ([positive, negative], q) = (shares(e, t, w), e.complement(x));
        let (positive, negative) = (term(e, positive, x), term(e, negative, q));
        let sum = e.binary(Binary::Add, positive, negative);
        e.scaled(sum, -1.0)
    }

    /// `(1 - t) x - (w t + 1 - t) ln σ(x)`.
    fn of_logits(self, e: &mut Expression, x: Value, t: Value, w: Option<Value>) -> Value {
        let [positive, negative] = shares(e, t, w);
        let mut log_p = match self.fast {
            false => e.unary(Unary::LogSigmoid, x),
            true => {
                let (tail, one) = (tail(e, x, Unary::QuickExp), e.constant(1.0));
                let sum = e.binary(Binary::Add, one, tail);
                let (log, zero) = (e.unary(Unary::QuickLog, sum), e.constant(0.0));
                let above = e.binary(Binary::Greater, x, zero);
                let below = e.select(above, zero, x);
                e.binary(Binary::Sub, below, log)
            }
        };
        if w.is_some() {
            let both = e.binary(Binary::Add, positive, negative);
            log_p = e.binary(Binary::Mul, both, log_p);
        }
        let linear = e.binary(Binary::Mul, negative, x);
        e.binary(Binary::Sub, linear, log_p)
    }

    /// The gradient of [`forward`](Self::forward) in `x`.
    pub fn gradient(self, e: &mut Expression, x: Value, t: Value, w: Option<Value>) -> Value {
        let [positive, negative] = shares(e, t, w);
        let difference = |e: &mut Expression, up: Value, down: Value| {
            let up = e.binary(Binary::Mul, negative, up);
            let down = e.binary(Binary::Mul, positive, down);
            e.binary(Binary::Sub, up, down)
        };
        if self.logits {
            // Both σ(x) and σ(-x) keep their precision where they are small.
            let (tail, one) = (tail(e, x, Unary::Exp), e.constant(1.0));
            let sum = e.binary(Binary::Add, one, tail);
            let large = e.unary(Unary::Recip, sum);
            let (small, zero) = (e.binary(Binary::Mul, tail, large), e.constant(0.0));
            let above = e.binary(Binary::Greater, x, zero);
            let (p, q) = (e.select(above, large, small), e.select(above, small, large));
            return difference(e, p, q);
        }
        let q = e.complement(x);
        if let Some(epsilon) = self.epsilon {
            let (epsilon, zero) = (e.constant(epsilon), e.constant(0.0));
            let [up, down] = [q, x].map(|p| {
                let (clamped, slope) = (
                    e.binary(Binary::Lower, p, epsilon),
                    e.unary(Unary::Recip, p),
                );
                e.select(clamped, zero, slope)
            });
            return difference(e, up, down);
        }
        let error = match w {
            Some(_) => difference(e, x, q),
            None => e.binary(Binary::Sub, x, t),
        };
        let (variance, least) = (e.binary(Binary::Mul, x, q), e.constant(f32::MIN_POSITIVE));
        let at_end = e.binary(Binary::Lower, variance, least);
        let substitute = e.constant(VARIANCE_AT_ENDS);
        let variance = e.select(at_end, substitute, variance);
        e.binary(Binary::Div, error, variance)
    }
}

/// The factors `w t` and `1 - t`.
fn shares(e: &mut Expression, t: Value, w: Option<Value>) -> [Value; 2] {
    let positive = w.map_or(t, |w| e.binary(Binary::Mul, w, t));
    [positive, e.complement(t)]
}

/// `exp(-|x|)`.
fn tail(e: &mut Expression, x: Value, exp: Unary) -> Value {
    let size = e.unary(Unary::Abs, x);
    let negative = e.scaled(size, -1.0);
    e.unary(exp, negative)
}

/// The exact loss of a probability. Two logarithms take longer than the loads do, so a vector whose
/// targets are all 0 or 1, and whose probabilities lie between them, takes only those that count.
#[cube]
pub(crate) fn bce_of<A: Float, N: Size>(
    p: Vector<A, N>,
    t: Vector<A, N>,
    weight: Vector<A, N>,
    floor: Vector<A, N>,
    #[comptime] raised: bool,
) -> Vector<A, N> {
    let (zero, one) = (Vector::new(A::new(0.0)), Vector::new(A::new(1.0)));
    let (q, miss) = (one - p, one - t);
    let hit = equal::<A, N>(t, one);
    let (right, wrong) = (select_many(hit, p, q), select_many(hit, q, p));
    let soft = t * miss;
    let mut plain = true;
    #[unroll]
    for k in 0..N::value() {
        let normal =
            right.extract(k) >= A::new(f32::MIN_POSITIVE) && wrong.extract(k) >= A::new(0.0);
        plain = plain && normal && soft.extract(k) == A::new(0.0);
    }
    if plain {
        let mut log = log_of_normal::<A, N>(right, zero - wrong);
        // The logarithm of a normal number lies above the usual floor.
        if raised {
            log = floored::<A, N>(log, floor);
        }
        zero - log * select_many(hit, weight, one)
    } else {
        let (log_p, log_q) = (p.ln(), log1p::<A, N>(zero - p));
        zero - miss * floored::<A, N>(log_q, floor) - weight * t * floored::<A, N>(log_p, floor)
    }
}

#[cube]
fn floored<A: Float, N: Size>(log: Vector<A, N>, floor: Vector<A, N>) -> Vector<A, N> {
    let is_below = unless_nan::<A, N>(less_than::<A, N>(log, floor), log, floor);
    select_many(is_below, floor, log)
}
