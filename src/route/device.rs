//! What we keep of each device that a program has used.

use std::{
    any::{Any, TypeId},
    sync::{Mutex, MutexGuard, PoisonError},
};

use burn_jet_kernels::Limits;
use cubecl::{
    Runtime,
    device::{Device, DeviceId},
};

use super::{failure, job::Calls, loans::Loans};
use crate::{backend::Inner, workarounds::default_dtypes::Users};

/// A device that we have met.
struct Known {
    key: (TypeId, DeviceId),
    limits: Limits,
    runs_shaders: bool,
    users: Users,
    /// The [`State`] for its runtime.
    state: Box<dyn Any + Send + Sync>,
    wait: Box<dyn Fn() + Send + Sync>,
}

type State<B> = (Calls<<B as Inner>::Runtime>, Loans<<B as Inner>::Runtime>);

static DEVICES: Mutex<Vec<&'static Known>> = Mutex::new(Vec::new());

fn devices() -> MutexGuard<'static, Vec<&'static Known>> {
    DEVICES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Opens `device` unless we have met it, and panics with the cause if that fails.
pub(crate) fn open<B: Inner>(device: &B::Device) {
    known::<B>(device);
}

/// The limits of `device`, which the report waits for from now on.
pub(crate) fn limits<B: Inner>(device: &B::Device) -> Limits {
    known::<B>(device).limits
}

/// Whether `device` runs shaders, which have fewer functions than CUDA and looser ones.
pub(crate) fn runs_shaders<B: Inner>(device: &B::Device) -> bool {
    known::<B>(device).runs_shaders
}

/// The backends that have made tensors on `device`.
pub(crate) fn users<B: Inner>(device: &B::Device) -> &'static Users {
    &known::<B>(device).users
}

/// The calls that `device` has had.
pub(super) fn calls<B: Inner>(device: &B::Device) -> &'static Calls<B::Runtime> {
    &state::<B>(device).0
}

/// The buffers of `device` that threads have lent each other.
pub(crate) fn loans<B: Inner>(device: &B::Device) -> &'static Loans<B::Runtime> {
    &state::<B>(device).1
}

fn state<B: Inner>(device: &B::Device) -> &'static State<B> {
    let state = known::<B>(device).state.downcast_ref();
    state.expect("devices are known by their runtime")
}

fn known<B: Inner>(device: &B::Device) -> &'static Known {
    let key = (TypeId::of::<B::Runtime>(), device.to_id());
    let mut devices = devices();
    if let Some(known) = devices.iter().find(|known| known.key == key) {
        return known;
    }
    let client = failure::open::<B::Runtime>(device);
    let (limits, device) = (Limits::of(&client), device.clone());
    let runs_shaders = B::Runtime::name(&client).starts_with("wgpu");
    let state = Box::<State<B>>::new((Calls::new(&device, limits), Loans::new(client)));
    let wait = Box::new(move || {
        // The report has no way to return an error, so it is kept for the next read.
        if let Err(error) = B::sync(&device) {
            failure::keep(error.to_string());
        }
    });
    let known = Box::leak(Box::new(Known {
        key,
        limits,
        runs_shaders,
        users: Users::default(),
        state,
        wait,
    }));
    devices.push(known);
    known
}

/// Waits for this thread's work on every device that we have met.
pub(crate) fn wait_for_all() {
    let known = devices().clone();
    known.iter().for_each(|known| (known.wait)());
}
