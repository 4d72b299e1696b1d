//! The closed list of elementwise operations. A new one is a variant and an arm here.

use super::{
    exact::{integer_power, remainder},
    math::{log_sigmoid, log1p, quick_exp, quick_log},
    shaders::{acos, acosh, asin, atan, atan2, power, unless_nan},
};
use crate::compat::*;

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
    /// The hardware's approximation.
    QuickExp,
    /// The hardware's approximation.
    QuickLog,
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
    Atan2,
    /// The wrapping power of integers.
    IntegerPow,
    /// With the sign of the divisor.
    Remainder,
    /// An operation on the bits of integers.
    Bits(Bits),
    Equal,
    Greater,
    GreaterEqual,
    Lower,
    LowerEqual,
}

/// The operations on the bits of integers. A shift to the right keeps the sign.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Bits {
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
}

impl Binary {
    /// Whether the result is a truth value.
    pub fn is_comparison(self) -> bool {
        matches!(
            self,
            Self::Equal | Self::Greater | Self::GreaterEqual | Self::Lower | Self::LowerEqual
        )
    }
}

#[cube]
pub(super) fn unary<A: Float, N: Size>(#[comptime] op: Unary, x: Vector<A, N>) -> Vector<A, N> {
    let zero = Vector::new(A::from_int(0));
    match op {
        Unary::Abs => x.abs(),
        Unary::Acos => acos::<A, N>(x),
        Unary::Acosh => acosh::<A, N>(x),
        Unary::Asin => asin::<A, N>(x),
        Unary::Asinh => x.asinh(),
        Unary::Atan => atan::<A, N>(x),
        Unary::Atanh => x.atanh(),
        Unary::Ceil => x.ceil(),
        Unary::Cos => x.cos(),
        Unary::Cosh => x.cosh(),
        Unary::Erf => Vector::erf(x),
        Unary::Exp => x.exp(),
        Unary::Floor => x.floor(),
        Unary::Log => x.ln(),
        Unary::Log1p => log1p(x),
        Unary::LogSigmoid => log_sigmoid(x),
        Unary::NonZero => select_many(equal::<A, N>(x, zero), zero, Vector::new(A::from_int(1))),
        Unary::QuickExp => quick_exp(x),
        Unary::QuickLog => quick_log(x),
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
        Binary::Pow => power::<A, N>(a, b),
        Binary::Atan2 => atan2::<A, N>(a, b),
        Binary::IntegerPow => integer_power::<A, N>(a, b),
        Binary::Remainder => remainder::<A, N>(a, b),
        Binary::Bits(op) => bits::<A, N>(op, a, b),
        Binary::Equal => indicator::<A, N>(unless_nan::<A, N>(equal::<A, N>(a, b), a, b)),
        Binary::Greater => indicator::<A, N>(unless_nan::<A, N>(greater_than::<A, N>(a, b), a, b)),
        Binary::GreaterEqual => {
            indicator::<A, N>(unless_nan::<A, N>(greater_equal::<A, N>(a, b), a, b))
        }
        Binary::Lower => indicator::<A, N>(unless_nan::<A, N>(less_than::<A, N>(a, b), a, b)),
        Binary::LowerEqual => indicator::<A, N>(unless_nan::<A, N>(less_equal::<A, N>(a, b), a, b)),
    }
}

define_scalar!(Integer);
define_size!(IntegerSize);

/// `A` is an integer here, but its bound has no operators for bits.
#[cube]
fn bits<A: Float, N: Size>(#[comptime] op: Bits, a: Vector<A, N>, b: Vector<A, N>) -> Vector<A, N> {
    let dtype = elem_type_of::<A>();
    set_polyfill::<Integer, IntegerSize>(comptime!(dtype.with_vector_size(1)));
    let a = Vector::<Integer, N>::cast_from(a);
    let b = Vector::<Integer, N>::cast_from(b);
    let result = match op {
        Bits::And => a & b,
        Bits::Or => a | b,
        Bits::Xor => a ^ b,
        Bits::ShiftLeft => a << b,
        Bits::ShiftRight => a >> b,
    };
    Vector::cast_from(result)
}

/// A NaN stays, which a device's own `clamp` would drop.
#[cube]
pub(super) fn clamped<A: Float, N: Size>(
    x: Vector<A, N>,
    low: Vector<A, N>,
    high: Vector<A, N>,
) -> Vector<A, N> {
    let is_above = unless_nan::<A, N>(greater_than::<A, N>(x, high), x, high);
    let capped = select_many(is_above, high, x);
    let is_below = unless_nan::<A, N>(less_than::<A, N>(capped, low), x, low);
    select_many(is_below, low, capped)
}

#[cube]
pub(super) fn indicator<A: Float, N: Size>(holds: Vector<bool, N>) -> Vector<A, N> {
    select_many(
        holds,
        Vector::new(A::from_int(1)),
        Vector::new(A::from_int(0)),
    )
}
