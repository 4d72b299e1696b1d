//! What we keep of each device that a program has used.

use std::{any::Any, ops::Deref};

use burn_backend::{DType, DeviceId};
use cubecl::device::Device as _;
use parking_lot::{Mutex, RwLock};

use super::Engine;

/// An open device. It stays open until the process ends.
pub struct Device<E: Engine> {
    /// The device as burn names it.
    pub(crate) name: E::Name,
    /// The element types of the backends that have made tensors on it.
    pub(crate) elements: Mutex<Vec<DType>>,
    id: DeviceId,
    engine: E,
}

/// A device of any kind.
trait Open: Any + Send + Sync {
    fn wait_for(&self);
}

static DEVICES: RwLock<Vec<&'static dyn Open>> = RwLock::new(Vec::new());

impl<E: Engine> Device<E> {
    /// Opens the device unless that is done, and panics with the cause if it cannot.
    pub(crate) fn of(name: &E::Name) -> &'static Self {
        static OPENING: Mutex<()> = Mutex::new(());
        let id = name.to_id();
        let find = || {
            let devices = DEVICES.read();
            let mut ours = devices
                .iter()
                .filter_map(|&open| (open as &dyn Any).downcast_ref());
            ours.find(|device: &&Self| device.id == id)
        };
        find().unwrap_or_else(|| {
            let _alone = OPENING.lock();
            find().unwrap_or_else(|| {
                let device = Box::leak(Box::new(Self {
                    name: name.clone(),
                    elements: Mutex::default(),
                    id,
                    engine: E::open(name),
                }));
                DEVICES.write().push(device);
                device
            })
        })
    }
}

impl<E: Engine> Deref for Device<E> {
    type Target = E;

    fn deref(&self) -> &E {
        &self.engine
    }
}

impl<E: Engine> Open for Device<E> {
    fn wait_for(&self) {
        self.engine.wait();
    }
}

/// Waits for every open device. An error is kept for the next `sync`.
pub(crate) fn wait_for_all() {
    let devices = DEVICES.read().clone();
    devices.iter().for_each(|device| device.wait_for());
}
