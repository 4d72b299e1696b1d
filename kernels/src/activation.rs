//! Activations that are one formula in f32, with no rounding on the way.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, TAU};

use cubecl::ir::ElemType;

use crate::{
    dtype::BF16,
    softmax::exp_for,
    transform::{Binary, Expression, Unary, Value},
};

/// A polynomial in `x` for the base-2 logarithm of the standard normal distribution's share above `x`,
/// the highest power first. A GELU by it errs by under 1.3e-6, and up to 4 by a sixth of bf16's last bit.
const TAIL: [f32; 6] = [
    -4.5560784e-4,
    7.025982e-3,
    -5.1854092e-2,
    -0.45976465,
    -1.1509826,
    -1.0,
];

/// `x` times the standard normal distribution's share below it, for a result of `dtype`.
pub fn gelu(expression: &mut Expression, x: Value, dtype: ElemType) -> Value {
    let share = share(expression, x, dtype);
    expression.binary(Binary::Mul, x, share)
}

/// The gradient in `x`, given the `gradient` in its GELU.
pub fn gelu_backward(e: &mut Expression, [x, gradient]: [Value; 2], dtype: ElemType) -> Value {
    let square = e.binary(Binary::Mul, x, x);
    let exponent = e.scaled(square, -0.5);
    let bell = e.unary(exp_for(dtype), exponent);
    let density = e.scaled(bell, TAU.sqrt().recip());
    let (tail, share) = (e.binary(Binary::Mul, x, density), share(e, x, dtype));
    let slope = e.binary(Binary::Add, share, tail);
    e.binary(Binary::Mul, slope, gradient)
}

fn share(expression: &mut Expression, x: Value, dtype: ElemType) -> Value {
    match dtype {
        // The error function takes twice the instructions, and longer than a shallow product before it.
        BF16 => coarse_share(expression, x),
        _ => {
            let scaled = expression.scaled(x, FRAC_1_SQRT_2);
            let erf = expression.unary(Unary::Erf, scaled);
            let (half, middle) = (expression.scaled(erf, 0.5), expression.constant(0.5));
            expression.binary(Binary::Add, half, middle)
        }
    }
}

fn coarse_share(expression: &mut Expression, x: Value) -> Value {
    let size = expression.unary(Unary::Abs, x);
    let mut logarithm = expression.constant(TAIL[0] * LN_2);
    for term in &TAIL[1..] {
        let raised = expression.binary(Binary::Mul, logarithm, size);
        let term = expression.constant(term * LN_2);
        logarithm = expression.binary(Binary::Add, raised, term);
    }
    let tail = expression.unary(Unary::QuickExp, logarithm);
    let (rest, zero) = (expression.complement(tail), expression.constant(0.0));
    let is_positive = expression.binary(Binary::Greater, x, zero);
    expression.select(is_positive, rest, tail)
}
