//! A GPU's `min`, `max` and `clamp` drop a NaN, and burn's `clamp`, `cummin` and `cummax` are built on
//! them. On wgpu, its tests for NaN and infinity have the wrong masks for f64.

use burn_backend::get_device_settings;

use crate::{
    backend::{Inner, Jet, Ready, shared::*},
    deferred::JetTensor,
};

/// `clamp`, by comparisons, which burn fuses as well.
pub(crate) fn clamp<B: Inner>(x: Ready<B>, low: Scalar, high: Scalar) -> Ready<B> {
    B::float_clamp_min(B::float_clamp_max(x, high), low)
}

/// The running extreme that `by_burn` computes along `axis`, but NaN from the first NaN on.
pub(crate) fn running_extreme<B: Inner>(
    x: JetTensor<B>,
    axis: usize,
    by_burn: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
) -> JetTensor<B> {
    let settings = get_device_settings::<B>(x.device());
    let nan = Jet::<B>::float_is_nan(x.clone(), settings.bool_dtype);
    let seen = Jet::<B>::int_cummax(Jet::<B>::bool_into_int(nan, settings.int_dtype), axis);
    let seen = Jet::<B>::int_greater_elem(seen, 0.into(), settings.bool_dtype);
    Jet::<B>::float_mask_fill(by_burn(x), seen, f64::NAN.into())
}

/// Whether each element of an f64 tensor is NaN. Other types go to burn.
pub(crate) fn is_nan<B: Inner>(x: &JetTensor<B>, truth: BoolDType) -> Option<JetTensor<B>> {
    (x.dtype() == DType::F64).then(|| Jet::<B>::float_not_equal(x.clone(), x.clone(), truth))
}

/// The same for infinities.
pub(crate) fn is_inf<B: Inner>(x: &JetTensor<B>, truth: BoolDType) -> Option<JetTensor<B>> {
    (x.dtype() == DType::F64).then(|| {
        Jet::<B>::float_greater_elem(Jet::<B>::float_abs(x.clone()), f64::MAX.into(), truth)
    })
}
