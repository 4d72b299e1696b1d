//! Functions that shaders leave undefined at zeros, negative values, infinities or NaN, or compute to
//! four digits only. These follow C's definitions. CUDA's own do too, and it keeps them.

use std::f32::consts::{FRAC_PI_2, LN_2, LOG2_E, PI};

use super::math::log_of_normal;
use crate::{
    compat::*,
    device::{is_nan, may_use_fast_math},
};

#[cube]
fn constant<A: Float, N: Size>(#[comptime] value: f32) -> Vector<A, N> {
    Vector::new(A::new(value))
}

#[cube]
fn bits_of<A: Float, N: Size>(x: Vector<A, N>) -> Vector<u32, N> {
    Vector::<u32, N>::reinterpret(Vector::<f32, N>::cast_from(x))
}

/// `x`, or `special` where `holds`. WGSL has no literal for a value that is not finite.
#[cube]
fn or_special<A: Float, N: Size>(
    x: Vector<A, N>,
    holds: Vector<bool, N>,
    #[comptime] special: u32,
) -> Vector<A, N> {
    let bits = select_many(holds, Vector::<u32, N>::new(special), Vector::new(0));
    select_many(
        holds,
        Vector::cast_from(Vector::<f32, N>::reinterpret(bits)),
        x,
    )
}

const NAN: u32 = f32::NAN.to_bits();
const INFINITY: u32 = f32::INFINITY.to_bits();

/// Whether the sign bit is set, as it is for -0.
#[cube]
fn is_signed<A: Float, N: Size>(x: Vector<A, N>) -> Vector<bool, N> {
    greater_than::<u32, N>(bits_of::<A, N>(x), Vector::new(comptime!(u32::MAX >> 1)))
}

#[cube]
fn is_infinite<A: Float, N: Size>(x: Vector<A, N>) -> Vector<bool, N> {
    equal::<u32, N>(bits_of::<A, N>(x.abs()), Vector::new(INFINITY))
}

/// WGSL's `&&` and `||` take no vectors.
#[cube]
fn both<N: Size>(a: Vector<bool, N>, b: Vector<bool, N>) -> Vector<bool, N> {
    select_many(a, b, a)
}

#[cube]
fn either<N: Size>(a: Vector<bool, N>, b: Vector<bool, N>) -> Vector<bool, N> {
    select_many(a, a, b)
}

/// The comparison `holds` of `a` and `b`, false where either is NaN. NVIDIA's shader compiler turns a
/// plain comparison and a choice into `min` or `max`, which drop a NaN.
#[cube]
pub(crate) fn unless_nan<A: Float, N: Size>(
    holds: Vector<bool, N>,
    a: Vector<A, N>,
    b: Vector<A, N>,
) -> Vector<bool, N> {
    if may_use_fast_math().comptime() {
        let has_nan = either::<N>(is_nan::<A, N>(a), is_nan::<A, N>(b));
        select_many(has_nan, Vector::new(false), holds)
    } else {
        holds
    }
}

#[cube]
pub(super) fn atan2<A: Float, N: Size>(y: Vector<A, N>, x: Vector<A, N>) -> Vector<A, N> {
    if may_use_fast_math().comptime() {
        let (zero, one) = (constant::<A, N>(0.0f32), constant::<A, N>(1.0f32));
        let is_steep = greater_than::<A, N>(y.abs(), x.abs());
        let small = select_many(is_steep, x.abs(), y.abs());
        let large = select_many(is_steep, y.abs(), x.abs());
        let ratio = select_many(is_infinite::<A, N>(small), one, small / large);
        let angle = select_many(equal::<A, N>(large, zero), zero, ratio).atan();
        let angle = select_many(is_steep, constant::<A, N>(FRAC_PI_2) - angle, angle);
        let angle = select_many(is_signed::<A, N>(x), constant::<A, N>(PI) - angle, angle);
        let angle = select_many(is_signed::<A, N>(y), zero - angle, angle);
        or_special::<A, N>(
            angle,
            either::<N>(is_nan::<A, N>(x), is_nan::<A, N>(y)),
            NAN,
        )
    } else {
        Vector::<A, N>::atan2(y, x)
    }
}

#[cube]
pub(super) fn atan<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    if may_use_fast_math().comptime() {
        or_special::<A, N>(x.atan(), is_nan::<A, N>(x), NAN)
    } else {
        x.atan()
    }
}

/// The other leg of a right triangle whose hypotenuse is 1; NaN if there is none.
#[cube]
fn other_leg<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    let one = constant::<A, N>(1.0f32);
    let leg = ((one - x) * (one + x)).sqrt();
    or_special::<A, N>(leg, greater_than::<A, N>(x.abs(), one), NAN)
}

#[cube]
pub(super) fn asin<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    if may_use_fast_math().comptime() {
        atan2::<A, N>(x, other_leg::<A, N>(x))
    } else {
        x.asin()
    }
}

#[cube]
pub(super) fn acos<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    if may_use_fast_math().comptime() {
        atan2::<A, N>(other_leg::<A, N>(x), x)
    } else {
        x.acos()
    }
}

#[cube]
pub(super) fn acosh<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    if may_use_fast_math().comptime() {
        or_special::<A, N>(
            x.acosh(),
            less_than::<A, N>(x, constant::<A, N>(1.0f32)),
            NAN,
        )
    } else {
        x.acosh()
    }
}

/// `x^y` for a positive, finite `x`. A shader's `pow` multiplies its logarithm's error by `y`. Here
/// the power of two in `x` is multiplied exactly, and the rest has an accurate logarithm.
#[cube]
fn positive_power<N: Size>(x: Vector<f32, N>, y: Vector<f32, N>) -> Vector<f32, N> {
    let bits = Vector::<i32, N>::reinterpret(x);
    let lowest = Vector::new(comptime!((2.0f32 / 3.0).to_bits() as i32));
    let scale = (bits - lowest) & Vector::new(comptime!(-1i32 << 23));
    let near_one = Vector::<f32, N>::reinterpret(bits - scale);
    let exponent = Vector::<f32, N>::cast_from(scale) * Vector::new(comptime!(0.5f32.powi(23)));
    let log = log_of_normal::<f32, N>(near_one, near_one - Vector::new(1.0));

    let leading = Vector::<i32, N>::reinterpret(y) & Vector::new(comptime!(-1i32 << 12));
    let leading = Vector::<f32, N>::reinterpret(leading);
    let exact = leading * exponent;
    let rest = (y - leading) * exponent + y * log * Vector::new(LOG2_E);
    let whole = (exact + rest).round();
    let is_normal = both::<N>(
        less_than::<f32, N>(whole.abs(), Vector::new(126.0)),
        greater_than::<f32, N>(x, Vector::new(comptime!(f32::MIN_POSITIVE))),
    );
    let biased = Vector::<i32, N>::cast_from(whole) + Vector::new(127);
    let two_to_whole = Vector::<f32, N>::reinterpret(biased * Vector::new(comptime!(1i32 << 23)));
    let power = (((exact - whole) + rest) * Vector::new(LN_2)).exp() * two_to_whole;
    select_many(is_normal, power, x.powf(y))
}

#[cube]
pub(super) fn power<A: Float, N: Size>(x: Vector<A, N>, y: Vector<A, N>) -> Vector<A, N> {
    if may_use_fast_math().comptime() {
        let (zero, one) = (constant::<A, N>(0.0f32), constant::<A, N>(1.0f32));
        let size = x.abs();
        let is_bound = either::<N>(equal::<A, N>(x, zero), is_infinite::<A, N>(x));
        let is_limit = either::<N>(is_bound, is_infinite::<A, N>(y));
        let grows = select_many(
            greater_than::<A, N>(size, one),
            greater_than::<A, N>(y, zero),
            less_than::<A, N>(y, zero),
        );
        let power = select_many(
            is_limit,
            or_special::<A, N>(zero, grows, INFINITY),
            Vector::cast_from(positive_power::<N>(
                Vector::cast_from(size),
                Vector::cast_from(y),
            )),
        );
        let power = select_many(equal::<A, N>(size, one), one, power);

        let half = y * constant::<A, N>(0.5f32);
        let is_odd = equal::<A, N>(half - half.floor(), constant::<A, N>(0.5f32));
        let power = select_many(both::<N>(is_signed::<A, N>(x), is_odd), zero - power, power);
        let is_complex = both::<N>(less_than::<A, N>(x, zero), less_than::<A, N>(y.floor(), y));
        let is_complex = select_many(is_bound, Vector::new(false), is_complex);
        let has_nan = either::<N>(is_nan::<A, N>(x), is_nan::<A, N>(y));
        let power = or_special::<A, N>(power, either::<N>(is_complex, has_nan), NAN);
        select_many(
            either::<N>(equal::<A, N>(y, zero), equal::<A, N>(x, one)),
            one,
            power,
        )
    } else {
        x.powf(y)
    }
}
