//! The loop of each elementwise operation.

use burn_jet_kernels::{
    Error,
    transform::{Binary, Bits, Unary},
};

use super::math;
use crate::{
    Result,
    number::{Number, pick},
};

/// A number with the operations that differ between floats and integers.
pub(crate) trait Arithmetic: Number {
    fn unary(op: Unary, x: &[Self], results: &mut [Self]);

    /// Those that [`binary`] leaves to the type.
    fn own_binary(op: Binary, a: &[Self], b: &[Self], results: &mut [Self]);
}

/// Fills `$results` with `$value`, of each element of `$x`, in vectors.
macro_rules! each {
    ($results:ident, $x:ident => $value:expr) => {
        vectorised!(for (result, &$x) in $results.iter_mut().zip($x) {
            *result = $value;
        })
    };
}

/// The same of two operands, of which the second may be a single value.
macro_rules! pairs {
    ($results:ident, $a:ident, $b:ident => $value:expr) => {
        match *$b {
            [$b] => each!($results, $a => $value),
            _ => vectorised!(for ((result, &$a), &$b) in $results.iter_mut().zip($a).zip($b) {
                *result = $value;
            }),
        }
    };
}

/// As `each`, for a function that no vector instruction has.
fn singly<A: Copy>(results: &mut [A], x: &[A], function: fn(A) -> A) {
    (results.iter_mut().zip(x)).for_each(|(result, &x)| *result = function(x));
}

/// As `pairs`, for such a function.
fn singly_pairs<A: Copy>(results: &mut [A], a: &[A], b: &[A], function: impl Fn(A, A) -> A) {
    let operands = a.iter().zip(b.iter().cycle());
    (results.iter_mut().zip(operands)).for_each(|(result, (&a, &b))| *result = function(a, b));
}

pub(super) fn binary<A: Arithmetic>(op: Binary, a: &[A], b: &[A], results: &mut [A]) -> Result<()> {
    if matches!(op, Binary::Div | Binary::Remainder) && !A::DTYPE.is_float() && b.contains(&A::ZERO)
    {
        return Err(Error::Problem("an integer was divided by zero".into()));
    }
    match op {
        Binary::Add => pairs!(results, a, b => a.plus(b)),
        Binary::Sub => pairs!(results, a, b => a.minus(b)),
        Binary::Mul => pairs!(results, a, b => a.times(b)),
        Binary::Equal => pairs!(results, a, b => A::of_truth(a == b)),
        Binary::Greater => pairs!(results, a, b => A::of_truth(a > b)),
        Binary::GreaterEqual => pairs!(results, a, b => A::of_truth(a >= b)),
        Binary::Lower => pairs!(results, a, b => A::of_truth(a < b)),
        Binary::LowerEqual => pairs!(results, a, b => A::of_truth(a <= b)),
        _ => A::own_binary(op, a, b, results),
    }
    Ok(())
}

pub(super) fn select<A: Number>([conditions, thens, others]: [&[A]; 3], results: &mut [A]) {
    let choices = conditions.iter().zip(thens).zip(others);
    vectorised!(
        for (result, ((&condition, &then), &other)) in results.iter_mut().zip(choices) {
            *result = pick(condition == A::ZERO, other, then);
        }
    )
}

/// The remainder with the sign of `divisor`, from the one with the sign of the dividend.
fn floored<A: Number>(rest: A, divisor: A) -> A {
    match rest != A::ZERO && (rest < A::ZERO) != (divisor < A::ZERO) {
        true => rest.plus(divisor),
        false => rest,
    }
}

macro_rules! floats {
    ($($type:ident: $exp:path, $ln:path, $ln_1p:path, $tanh:path, $erf:path;)*) => {$(
        impl Arithmetic for $type {
            fn unary(op: Unary, x: &[Self], results: &mut [Self]) {
                match op {
                    Unary::Abs => each!(results, x => x.abs()),
                    Unary::Ceil => each!(results, x => x.ceil()),
                    Unary::Erf => each!(results, x => $erf(x)),
                    Unary::Exp | Unary::QuickExp => each!(results, x => $exp(x)),
                    Unary::Floor => each!(results, x => x.floor()),
                    Unary::Log | Unary::QuickLog => each!(results, x => $ln(x)),
                    Unary::Log1p => each!(results, x => $ln_1p(x)),
                    Unary::LogSigmoid => {
                        each!(results, x => pick(x > 0.0, 0.0, x) - $ln_1p($exp(-x.abs())))
                    }
                    Unary::NonZero => each!(results, x => Self::of_truth(x != 0.0)),
                    Unary::Recip => each!(results, x => x.recip()),
                    Unary::Round => each!(results, x => x.round_ties_even()),
                    Unary::Sqrt => each!(results, x => x.sqrt()),
                    Unary::Tanh => each!(results, x => $tanh(x)),
                    Unary::Trunc => each!(results, x => x.trunc()),
                    Unary::Acos => singly(results, x, Self::acos),
                    Unary::Acosh => singly(results, x, |x| {
                        // libm's own gives a number for some negative ones.
                        libm::Libm::<Self>::acosh(pick(x < 1.0, Self::NAN, x))
                    }),
                    Unary::Asin => singly(results, x, Self::asin),
                    Unary::Asinh => singly(results, x, libm::Libm::<Self>::asinh),
                    Unary::Atan => singly(results, x, Self::atan),
                    Unary::Atanh => singly(results, x, libm::Libm::<Self>::atanh),
                    Unary::Cos => singly(results, x, Self::cos),
                    Unary::Cosh => singly(results, x, Self::cosh),
                    Unary::Sin => singly(results, x, Self::sin),
                    Unary::Sinh => singly(results, x, Self::sinh),
                    Unary::Tan => singly(results, x, Self::tan),
                }
            }

            fn own_binary(op: Binary, a: &[Self], b: &[Self], results: &mut [Self]) {
                match op {
                    Binary::Div => pairs!(results, a, b => a / b),
                    Binary::Pow => singly_pairs(results, a, b, Self::powf),
                    Binary::Atan2 => singly_pairs(results, a, b, Self::atan2),
                    Binary::Remainder => singly_pairs(results, a, b, |a, b| floored(a % b, b)),
                    _ => unreachable!("floats have no {op:?}"),
                }
            }
        }
    )*};
}

floats! {
    f32: math::exp, math::ln, math::ln_1p, math::tanh, math::erf;
    f64: f64::exp, f64::ln, f64::ln_1p, f64::tanh, libm::erf;
}

/// The wrapping power of integers. A negative exponent gives the truncated reciprocal.
fn power<A: Number>(mut base: A, mut exponent: A) -> A {
    let is_unit = base == A::ONE || base.plus(A::ONE) == A::ZERO;
    let (mut power, two) = (
        A::of_truth(exponent >= A::ZERO || is_unit),
        A::ONE.plus(A::ONE),
    );
    while exponent != A::ZERO {
        let halved = exponent.over(two);
        if halved.times(two) != exponent {
            power = power.times(base);
        }
        (base, exponent) = (base.times(base), halved);
    }
    power
}

macro_rules! integers {
    ($($type:ident),*) => {$(
        impl Arithmetic for $type {
            fn unary(op: Unary, x: &[Self], results: &mut [Self]) {
                match op {
                    Unary::Abs => each!(results, x => x.abs_diff(0) as Self),
                    Unary::NonZero => each!(results, x => Self::of_truth(x != 0)),
                    _ => unreachable!("integers have no {op:?}"),
                }
            }

            fn own_binary(op: Binary, a: &[Self], b: &[Self], results: &mut [Self]) {
                // A shift by a negative count, or by all bits or more, leaves none of them.
                let count = |b: Self| (b as u64).min(Self::BITS.into()) as u32;
                match op {
                    Binary::Bits(Bits::And) => pairs!(results, a, b => a & b),
                    Binary::Bits(Bits::Or) => pairs!(results, a, b => a | b),
                    Binary::Bits(Bits::Xor) => pairs!(results, a, b => a ^ b),
                    Binary::Bits(Bits::ShiftLeft) => {
                        pairs!(results, a, b => a.unbounded_shl(count(b)))
                    }
                    Binary::Bits(Bits::ShiftRight) => {
                        pairs!(results, a, b => a.unbounded_shr(count(b)))
                    }
                    Binary::Div => singly_pairs(results, a, b, Self::wrapping_div),
                    Binary::Remainder => {
                        singly_pairs(results, a, b, |a, b| floored(a.wrapping_rem(b), b))
                    }
                    Binary::IntegerPow => singly_pairs(results, a, b, power),
                    _ => unreachable!("integers have no {op:?}"),
                }
            }
        }
    )*};
}

integers!(i32, i64, u32, u64);
