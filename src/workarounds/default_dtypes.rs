//! burn keeps one default float and int type for each device, and the first backend to ask sets
//! them. `Wgpu<f32>` after `Wgpu<f16>` would silently make f16 tensors.
//!
//! burn converts the values before a backend sees them, so such a call can only be refused.

use burn_backend::{DType, Element, get_device_settings};

use crate::{graph::Inner, runtime::Device};

/// Panics if a new tensor has `dtype` only because another of our backends came first. A default
/// that a program has set itself is no such case.
pub(crate) fn check<B: Inner>(device: &Device<B::Engine>, dtype: DType) {
    let own = match dtype {
        DType::Bool(_) | DType::QFloat(_) => return,
        _ if dtype.is_float() => B::FloatElem::dtype(),
        _ => B::IntElem::dtype(),
    };
    let (mut users, device) = (device.elements.lock(), &device.name);
    for element in [B::FloatElem::dtype(), B::IntElem::dtype()] {
        if !users.contains(&element) {
            users.push(element);
        }
    }
    if dtype == own || !users.contains(&dtype) {
        return;
    }
    drop(users);
    // Asking for the defaults sets them, so it waits until two backends have met.
    let settings = get_device_settings::<B>(device);
    let defaults: [DType; 2] = [settings.float_dtype.into(), settings.int_dtype.into()];
    assert!(
        !defaults.contains(&dtype),
        "burn-jet: a backend of {own} would make a tensor of {default}, since a backend of \
         {default} has used {device:?} first and burn keeps one default for each device. Use one \
         of them in a process, or give tensors the dtype {own} explicitly",
        own = own.name(),
        default = dtype.name(),
    );
}
