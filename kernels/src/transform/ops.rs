//! The closed list of elementwise operations. A new one is a variant and an arm here.

use cubecl::prelude::*;

/// A function of one value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unary {
    Abs,
    Acos,
    Acosh,
    Asin,
    Asinh,
    Atan,
    Atanh,
    Ceil,
    Cos,
    Cosh,
    Erf,
    Exp,
    Floor,
    Log,
    Log1p,
    LogSigmoid,
    /// 0 for zero, and 1 for anything else, NaN too.
    NonZero,
    Recip,
    Round,
    Sin,
    Sinh,
    Sqrt,
    Tan,
    Tanh,
    Trunc,
}

/// A function of two values. Comparisons give 1 or 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Equal,
    Greater,
    GreaterEqual,
    Lower,
    LowerEqual,
}

impl Binary {
    /// Whether the result is a truth value.
    pub fn is_comparison(self) -> bool {
        !matches!(
            self,
            Self::Add | Self::Sub | Self::Mul | Self::Div | Self::Pow
        )
    }
}

#[cube]
pub(super) fn unary<A: Float, N: Size>(#[comptime] op: Unary, x: Vector<A, N>) -> Vector<A, N> {
    let zero = Vector::new(A::from_int(0));
    match op {
        Unary::Abs => x.abs(),
        Unary::Acos => x.acos(),
        Unary::Acosh => x.acosh(),
        Unary::Asin => x.asin(),
        Unary::Asinh => x.asinh(),
        Unary::Atan => x.atan(),
        Unary::Atanh => x.atanh(),
        Unary::Ceil => x.ceil(),
        Unary::Cos => x.cos(),
        Unary::Cosh => x.cosh(),
        Unary::Erf => Vector::erf(x),
        Unary::Exp => x.exp(),
        Unary::Floor => x.floor(),
        Unary::Log => x.ln(),
        Unary::Log1p => log1p(x),
        Unary::LogSigmoid => {
            select_many(x.greater_than(zero), zero, x) - log1p((zero - x.abs()).exp())
        }
        Unary::NonZero => select_many(x.equal(zero), zero, Vector::new(A::from_int(1))),
        Unary::Recip => Vector::new(A::from_int(1)) / x,
        Unary::Round => x.round(),
        Unary::Sin => x.sin(),
        Unary::Sinh => x.sinh(),
        Unary::Sqrt => x.sqrt(),
        Unary::Tan => x.tan(),
        Unary::Tanh => x.tanh(),
        Unary::Trunc => x.trunc(),
    }
}

#[cube]
pub(super) fn binary<A: Float, N: Size>(
    #[comptime] op: Binary,
    a: Vector<A, N>,
    b: Vector<A, N>,
) -> Vector<A, N> {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Pow => a.powf(b),
        Binary::Equal => indicator::<A, N>(a.equal(b)),
        Binary::Greater => indicator::<A, N>(a.greater_than(b)),
        Binary::GreaterEqual => indicator::<A, N>(a.greater_equal(b)),
        Binary::Lower => indicator::<A, N>(a.less_than(b)),
        Binary::LowerEqual => indicator::<A, N>(a.less_equal(b)),
    }
}

#[cube]
fn indicator<A: Float, N: Size>(holds: Vector<bool, N>) -> Vector<A, N> {
    select_many(
        holds,
        Vector::new(A::from_int(1)),
        Vector::new(A::from_int(0)),
    )
}

#[cube]
pub(crate) fn log1p<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    log_with_offset::<A, N>(x + Vector::new(A::new(1.0)), x)
}

/// `ln(value)` to the precision of f32 on every device, given `offset = value - 1` unrounded.
///
/// WGSL's `log1p` is `log(x + 1)`, which loses a small `x`, and Vulkan lets `log` err by 2^-21 near
/// 1. Within 1/8 of 1 we sum the Taylor series instead, whose first omitted term is below 2^-24 of
/// the result. Outside, a rounded `value` costs at most 2^-21 of it.
#[cube]
pub(crate) fn log_with_offset<A: Float, N: Size>(
    value: Vector<A, N>,
    offset: Vector<A, N>,
) -> Vector<A, N> {
    let mut series = Vector::new(A::new(-1.0 / 8.0));
    #[unroll]
    for step in 0..7u32 {
        let coefficient = comptime!((-1.0f32).powi(step as i32) / (7 - step) as f32);
        series = series * offset + Vector::new(A::new(coefficient));
    }
    let near = offset.abs().less_than(Vector::new(A::new(0.125)));
    select_many(near, series * offset, value.ln())
}
