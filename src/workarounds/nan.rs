//! A GPU's `min` and `max` drop a NaN, and burn's `cummin` and `cummax` are built on them.

use burn_backend::{get_device_settings, ops::*};

use crate::graph::{Inner, Jet, JetTensor};

/// The running extreme that `by_burn` computes along `axis`, but NaN from the first NaN on.
pub(crate) fn running_extreme<B: Inner>(
    x: JetTensor<B>,
    axis: usize,
    by_burn: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
) -> JetTensor<B> {
    let settings = get_device_settings::<B>(&x.device().name);
    let nan = Jet::<B>::float_is_nan(x.clone(), settings.bool_dtype);
    let seen = Jet::<B>::int_cummax(Jet::<B>::bool_into_int(nan, settings.int_dtype), axis);
    let seen = Jet::<B>::int_greater_elem(seen, 0.into(), settings.bool_dtype);
    Jet::<B>::float_mask_fill(by_burn(x), seen, f64::NAN.into())
}
