//! Functions of f32 without branches or tables, so that loops over them vectorise.
//!
//! They give the same bits with every set of instructions. The polynomials
//! are Chebyshev fits, with the constant term first.

use std::f32::consts::{LN_2, LOG2_E};

use crate::number::pick;

/// `ln 2` in two parts, of which the first has an exact product with any exponent.
const LN_2_HIGH: f32 = f32::from_bits(LN_2.to_bits() & !0xfff);
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for place in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[place]);
    }
    sum
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) as u32) << 23)
}

#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    /// A sum with this has its nearest integer in its lowest bits.
    const ROUNDING: f32 = (3 << 22) as f32;
    const NEAR: [f32; 7] = [
        1.0,
        1.0,
        0.5,
        0.16666576,
        0.041666556,
        0.008363178,
        0.0013926182,
    ];
    // Some CPUs are slow to underflow, and masked scores all would.
    let vanishes = x < -104.0;
    let x = pick(vanishes, 0.0, pick(x > 89.0, 89.0, x));
    let rounded = x.mul_add(LOG2_E, ROUNDING);
    let exponent = rounded.to_bits().wrapping_sub(ROUNDING.to_bits()) as i32;
    let whole = rounded - ROUNDING;
    let rest = whole.mul_add(-LN_2_LOW, whole.mul_add(-LN_2_HIGH, x));
    let near_one = polynomial(rest, NEAR);
    // In two factors, the power reaches subnormal and infinite results.
    let half = exponent >> 1;
    let result = near_one * power_of_two(half) * power_of_two(exponent - half);
    pick(vanishes, 0.0, result)
}

/// `ln(value)`, given `value - 1` unrounded.
#[inline(always)]
fn logarithm(value: f32, offset: f32) -> f32 {
    const SERIES: [f32; 5] = [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0];
    let is_subnormal = value < f32::MIN_POSITIVE;
    let bits = pick(is_subnormal, value * power_of_two(24), value).to_bits() as i32;
    // The value is a power of two times a number from 2/3 to 4/3.
    let exponent = bits.wrapping_sub((2.0f32 / 3.0).to_bits() as i32) >> 23;
    let near_one = f32::from_bits(bits.wrapping_sub(exponent << 23) as u32);
    let rest = pick(exponent == 0, offset, near_one - 1.0);
    let ratio = rest / (rest + 2.0);
    let square = ratio * ratio;
    let small = ratio.mul_add(square.mul_add(polynomial(square, SERIES), -rest), rest);
    let whole = (exponent - pick(is_subnormal, 24, 0)) as f32;
    let result = whole.mul_add(LN_2_HIGH, whole.mul_add(LN_2_LOW, small));
    let at_ends = pick(
        value == 0.0,
        f32::NEG_INFINITY,
        pick(value < 0.0, f32::NAN, value),
    );
    pick((value > 0.0) & (value < f32::INFINITY), result, at_ends)
}

#[inline(always)]
pub(super) fn ln(x: f32) -> f32 {
    logarithm(x, x - 1.0)
}

#[inline(always)]
pub(super) fn ln_1p(x: f32) -> f32 {
    logarithm(x + 1.0, x)
}

#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    const NEAR: [f32; 5] = [
        -0.33333328,
        0.1333277,
        -0.053850908,
        0.02099718,
        -0.006096714,
    ];
    let (size, square) = (x.abs(), x * x);
    let near = (size * square).mul_add(polynomial(square, NEAR), size);
    let far = 1.0 - 2.0 / (exp(size + size) + 1.0);
    pick(size < 0.625, near, far).copysign(x)
}

#[inline(always)]
pub(super) fn erf(x: f32) -> f32 {
    /// Of `erf(x) / x - 1`, in `x²`.
    #[rustfmt::skip]
    const NEAR: [f32; 7] = [
        0.12837917, -0.37612626, 0.11283594, -0.026854211, 0.005189087, -0.00080168643, 7.875875e-5,
    ];
    /// Of `ln(1 - erf(x))`, in `x - 1`.
    #[rustfmt::skip]
    const FAR: [f32; 9] = [
        -1.8496056, -2.6389678, -0.8431047, -0.04157574, 0.010077808, -0.002054301, 0.00032023957,
        -3.296083e-5, 1.6371514e-6,
    ];
    let size = pick(x.abs() > 4.0, 4.0, x.abs());
    let near = size.mul_add(polynomial(size * size, NEAR), size);
    let far = 1.0 - exp(polynomial(size - 1.0, FAR));
    pick(size < 1.0, near, far).copysign(x)
}

#[cfg(test)]
mod tests {
    use super::*;

    type Pair = (&'static str, fn(f32) -> f32, fn(f64) -> f64);

    const FUNCTIONS: [Pair; 5] = [
        ("exp", exp, f64::exp),
        ("ln", ln, f64::ln),
        ("ln_1p", ln_1p, f64::ln_1p),
        ("tanh", tanh, f64::tanh),
        ("erf", erf, libm::erf),
    ];

    #[test]
    fn each_function_is_within_three_units_in_the_last_place() {
        let edges = [
            0.0,
            -0.0,
            1.0,
            -1.0,
            f32::INFINITY,
            f32::NEG_INFINITY,
            f32::MAX,
        ];
        let all = (0..u32::MAX).step_by(1021).map(f32::from_bits).chain(edges);
        for (name, ours, exact) in FUNCTIONS {
            for x in all.clone() {
                let (got, exact) = (ours(x), exact(x.into()));
                let nearest = exact as f32;
                let unit = f64::from(nearest.abs().next_up() - nearest.abs());
                let is_near = (f64::from(got) - exact).abs() <= 3.0 * unit;
                let agrees = is_near || got == nearest || got.is_nan() && exact.is_nan();
                assert!(agrees, "{name}({x:e}) is {exact:e}, not {got:e}");
            }
        }
    }
}
