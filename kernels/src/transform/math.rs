//! Logarithms and exponentials that are more accurate, or quicker, than a device's own.

use crate::compat::*;

/// The hardware's exponential. On CUDA it errs by `2 + 1.2 |x|` units in the last place.
#[cube]
pub(crate) fn quick_exp<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    if has_intrinsics().comptime() {
        intrinsic_exp::<A, N>(x)
    } else {
        x.exp()
    }
}

/// The hardware's logarithm: within 2^-21 from 0.5 to 2, and 3 units in the last place elsewhere.
#[cube]
pub(crate) fn quick_log<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    if has_intrinsics().comptime() {
        intrinsic_log::<A, N>(x)
    } else {
        x.ln()
    }
}

/// Whether this is CUDA, which alone counts its multiprocessors. There the flags below only select
/// intrinsics, which handle infinities and NaN. In SPIR-V they would make those undefined.
#[cube]
fn has_intrinsics() -> comptime_type!(bool) {
    let hardware = comptime::hardware_properties().comptime();
    comptime!(hardware.num_streaming_multiprocessors.is_some())
}

#[cube(fast_math = FastMath::ReducedPrecision | FastMath::NotNaN | FastMath::NotInf)]
fn intrinsic_exp<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    x.exp()
}

#[cube(fast_math = FastMath::ReducedPrecision | FastMath::NotNaN | FastMath::NotInf)]
fn intrinsic_log<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    x.ln()
}

/// The hardware's division, within 2 units in the last place for divisors near 1.
#[cube(fast_math = FastMath::AllowReciprocal | FastMath::ReducedPrecision | FastMath::UnsignedZero | FastMath::NotInf)]
fn quick_quotient<N: Size>(a: Vector<f32, N>, b: Vector<f32, N>) -> Vector<f32, N> {
    a / b
}

/// `ln(1 + x)` as `2 atanh(x / (2 + x))`, by `terms` terms of its series. For the precision of f32,
/// 5 serve within 1/3 of 0, and 7 from there to 1.
#[cube]
fn log1p_by_series<N: Size>(x: Vector<f32, N>, #[comptime] terms: u32) -> Vector<f32, N> {
    let ratio = quick_quotient::<N>(x, x + Vector::new(2.0));
    let square = ratio * ratio;
    let mut series = Vector::<f32, N>::new(comptime!(2.0 / (2 * terms - 1) as f32));
    #[unroll]
    for step in 1..terms {
        series = series * square + Vector::new(comptime!(2.0 / (2 * (terms - step) - 1) as f32));
    }
    series * ratio
}

/// `ln(value)` for a positive, normal and finite value, given `offset = value - 1` unrounded.
///
/// It has the precision of f32 on every device. WGSL's `log1p` is `log(x + 1)`, which loses a small
/// `x`, and Vulkan lets `log` err by 2^-21 near 1.
#[cube]
pub(crate) fn log_of_normal<A: Float, N: Size>(
    value: Vector<A, N>,
    offset: Vector<A, N>,
) -> Vector<A, N> {
    // The value is a power of two times a number from 2/3 to 4/3.
    let bits = Vector::<i32, N>::reinterpret(Vector::<f32, N>::cast_from(value));
    let lowest = Vector::new(comptime!((2.0f32 / 3.0).to_bits() as i32));
    let power = (bits - lowest) & Vector::new(comptime!(-1i32 << 23));
    let near_one = Vector::<f32, N>::reinterpret(bits - power);
    let rest = select_many(
        equal::<i32, N>(power, Vector::new(0)),
        Vector::<f32, N>::cast_from(offset),
        near_one - Vector::new(1.0),
    );
    let unit = Vector::new(comptime!(std::f32::consts::LN_2 / (1 << 23) as f32));
    Vector::cast_from(Vector::<f32, N>::cast_from(power) * unit + log1p_by_series::<N>(rest, 5u32))
}

/// `ln(1 + x)`, to the precision of f32 on every device.
#[cube]
pub(crate) fn log1p<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    let near = less_than::<A, N>(x.abs(), Vector::new(A::new(1.0 / 3.0)));
    let series = log1p_by_series::<N>(Vector::cast_from(x), 5u32);
    select_many(
        near,
        Vector::cast_from(series),
        (x + Vector::new(A::new(1.0))).ln(),
    )
}

/// `ln(1 / (1 + exp(-x)))`, to the precision of f32.
#[cube]
pub(crate) fn log_sigmoid<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    let zero = Vector::new(A::from_int(0));
    let tail = Vector::<f32, N>::cast_from((zero - x.abs()).exp());
    select_many(greater_than::<A, N>(x, zero), zero, x)
        - Vector::cast_from(log1p_by_series::<N>(tail, 7u32))
}
