//! burn raises integers to a power through floats, which loses digits past 2^24, and panics for a
//! float exponent that is whole but fits no `i64`, such as infinity.

use burn_backend::Backend;
use burn_jet_kernels::transform::Binary;

use super::remainder::constant;
use crate::{
    backend::{Inner, shared::*},
    deferred::JetTensor,
    route::layout::arithmetic,
};

pub(crate) fn of_ints<B: Inner>(base: JetTensor<B>, exponent: JetTensor<B>) -> JetTensor<B> {
    arithmetic::of_stored(Binary::IntegerPow, [base, exponent], B::int_powi)
}

pub(crate) fn of_ints_by_scalar<B: Inner>(base: JetTensor<B>, exponent: Scalar) -> JetTensor<B> {
    let exponent = constant(&base, exponent);
    of_ints(base, exponent)
}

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
