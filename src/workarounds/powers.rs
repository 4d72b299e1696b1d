//! burn panics for a float exponent that is whole but fits no `i64`, such as infinity.

use burn_backend::{Backend, Scalar, tensor::FloatTensor};

pub(crate) fn of_floats_by_scalar<B: Backend>(
    base: FloatTensor<B>,
    exponent: Scalar,
) -> FloatTensor<B> {
    let value: f64 = exponent.elem();
    match value.fract() == 0.0 && value.abs() < i64::MAX as f64 {
        true => B::float_powi_scalar(base, Scalar::Int(value as i64)),
        false => B::float_powf_scalar_impl(base, exponent),
    }
}
