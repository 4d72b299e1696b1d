//! burn computes `a % b` as `a - b * floor(a / b)` in f32, for integers too. That is wrong from a
//! quotient or an integer of 2^24 on, and NaN for an infinite `b`.

use burn_jet_kernels::transform::Binary;

use crate::{
    backend::{Inner, shared::*},
    deferred::JetTensor,
    route::layout::arithmetic,
};

pub(crate) fn of_tensors<B: Inner>(a: JetTensor<B>, b: JetTensor<B>) -> JetTensor<B> {
    let by_burn = match a.dtype().is_float() {
        true => B::float_remainder,
        false => B::int_remainder,
    };
    arithmetic::of_stored(Binary::Remainder, [a, b], by_burn)
}

pub(crate) fn by_scalar<B: Inner>(a: JetTensor<B>, b: Scalar) -> JetTensor<B> {
    let b = constant(&a, b);
    of_tensors(a, b)
}

/// `value` as a tensor that broadcasts to `like`. A kernel's own constants are f32.
pub(super) fn constant<B: Inner>(like: &JetTensor<B>, value: Scalar) -> JetTensor<B> {
    let (shape, device, dtype) = (vec![1; like.rank()].into(), like.device(), like.dtype());
    JetTensor::ready(match dtype.is_float() {
        true => B::float_full(shape, value, device, dtype.into()),
        false => B::int_full(shape, value, device, dtype.into()),
    })
}
