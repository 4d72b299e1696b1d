//! Activations that are one formula in f32, with no rounding on the way.

use std::f32::consts::FRAC_1_SQRT_2;

use crate::transform::{Binary, Expression, Unary, Value};

/// `x` times the standard normal distribution's share below it.
pub fn gelu(expression: &mut Expression, x: Value) -> Value {
    let scaled = expression.scaled(x, FRAC_1_SQRT_2);
    let (erf, one) = (
        expression.unary(Unary::Erf, scaled),
        expression.constant(1.0),
    );
    let twice = expression.binary(Binary::Add, erf, one);
    let half = expression.scaled(x, 0.5);
    expression.binary(Binary::Mul, half, twice)
}
