//! The work that a program has asked for, and that the settings and the report must not overtake.

use burn_cubecl::{CubeBackend, CubeDevice};
use burn_fusion::get_client;
use parking_lot::Mutex;

use crate::{Config, Report, report::so_far};

static DEVICES: Mutex<Vec<CubeDevice>> = Mutex::new(Vec::new());

/// Notes a device on which work may wait.
pub(crate) fn watch(device: &CubeDevice) {
    let mut devices = DEVICES.lock();
    if !devices.contains(device) {
        devices.push(device.clone());
    }
}

/// Has burn launch the operations of this thread that wait to be fused.
fn submit() {
    // burn's thread takes the lock for each new stream.
    let devices = DEVICES.lock().clone();
    for device in devices {
        get_client::<CubeBackend>(&device).sync(|| ());
    }
}

impl Config {
    /// Puts these settings in force for the calls that follow.
    pub fn install(self) {
        submit();
        self.put_in_force();
    }
}

/// For each operator that burn-jet replaces: its calls so far in this process, the kernel taken,
/// and each fallback to burn with its reason.
///
/// It first has burn launch the work that this thread has asked for, so that all of it is counted.
/// The exception is a device on which burn has yet to run anything.
pub fn report() -> Report {
    submit();
    so_far()
}
