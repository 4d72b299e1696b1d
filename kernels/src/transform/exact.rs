//! Operations that cubecl computes through a rounded quotient or through floats.

use crate::{compat::*, device::is_nan};

/// The remainder with the sign of `b`, as in Python.
#[cube]
pub(super) fn remainder<A: Float, N: Size>(a: Vector<A, N>, b: Vector<A, N>) -> Vector<A, N> {
    let (dtype, zero) = (elem_type_of::<A>(), Vector::new(A::from_int(0)));
    let mut rest = Vector::<A, N>::empty();
    if comptime!(dtype.is_float()) {
        #[unroll]
        for k in 0..N::value() {
            rest.insert(k, truncated_remainder::<A>(a.extract(k), b.extract(k)));
        }
    } else {
        rest = a - a / b * b;
    }
    let is_opposed = select_many(
        less_than::<A, N>(b, zero),
        greater_than::<A, N>(rest, zero),
        less_than::<A, N>(rest, zero),
    );
    select_many(is_opposed, rest + b, rest)
}

/// C's `fmod`. It takes off `b` times falling powers of two, and each such difference is exact.
#[cube]
fn truncated_remainder<A: Float>(a: A, b: A) -> A {
    let (zero, half, divisor) = (A::from_int(0), A::new(0.5), b.abs());
    let mut rest = a.abs();
    let is_finite = rest * half < rest || rest == zero;
    if !is_finite || divisor == zero || is_nan::<A, Const<1>>(Vector::new(b)).extract(0usize) {
        // The quotient is infinite or NaN.
        rest = A::cast_from(f32::reinterpret(
            u32::reinterpret(f32::cast_from(a / b)) | 0x7fc0_0000u32,
        ));
    } else if rest >= divisor {
        let mut multiple = divisor;
        while multiple <= rest * half {
            multiple += multiple;
        }
        while multiple >= divisor {
            if rest >= multiple {
                rest -= multiple;
            }
            multiple *= half;
        }
    }
    select(a < zero, zero - rest, rest)
}

/// The wrapping power of integers. A negative exponent gives the truncated reciprocal.
#[cube]
pub(super) fn integer_power<A: Float, N: Size>(a: Vector<A, N>, b: Vector<A, N>) -> Vector<A, N> {
    let (zero, one, two) = (A::from_int(0), A::from_int(1), A::from_int(2));
    let mut powers = Vector::<A, N>::empty();
    #[unroll]
    for k in 0..N::value() {
        let mut base = a.extract(k);
        let mut exponent = b.extract(k);
        let mut power = select(
            exponent < zero && base != one && base + one != zero,
            zero,
            one,
        );
        while exponent != zero {
            let halved = exponent / two;
            if halved * two != exponent {
                power *= base;
            }
            base *= base;
            exponent = halved;
        }
        powers.insert(k, power);
    }
    powers
}
