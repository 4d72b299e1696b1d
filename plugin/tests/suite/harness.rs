//! Runs a trial on this device, and watches the report.

use burn::tensor::{DType, Device, Tensor};
use burn_jet_kernels::{Error, Limits, View};
use burn_jet_plugin::{Config, report};
use cubecl::client::Client;
use libtest_mimic::{Completion, Trial};

pub use burn_backend::cubecl::dtype_to_elem_type as element;

pub use super::trials::*;

/// A trial that starts from the default settings, and ends with a sound device.
pub fn trial<T: Outcome>(
    name: String,
    dtype: Option<DType>,
    test: impl FnOnce() -> T + Send + 'static,
) -> Trial {
    let missing = move || dtype.filter(|&dtype| !device().supports_dtype(dtype));
    Trial::ignorable_test(name, move || {
        // The plugin learns of a device when burn first runs something there.
        (Tensor::<1>::zeros([1], &device()) + 1.0).into_data();
        Config::default().install();
        narrow_indices();
        let completion = match missing() {
            Some(dtype) => Completion::ignored_with(format!("the device has no {}", dtype.name())),
            None => test().completion(),
        };
        device().sync()?;
        Ok(completion)
    })
}

/// Has products take our kernels on any device, in full precision.
pub fn ours() {
    Config::default().strict(true).tf32(false).install();
}

pub fn device() -> Device {
    Device::default()
}

/// The kernels take a reference to it as their client.
pub fn client() -> &'static Client {
    static CLIENT: std::sync::OnceLock<Client> = std::sync::OnceLock::new();
    CLIENT.get_or_init(|| cubecl::Device::default().client())
}

/// The outputs of `launch` on `inputs`. As in the plugin, it goes straight to the device.
pub fn launched(
    inputs: &[View],
    launch: impl FnOnce(&&'static Client, Vec<View>) -> Result<Vec<View>, Error>,
) -> Vec<View> {
    launch(&client(), inputs.to_vec()).unwrap()
}

pub fn device_limits() -> Limits {
    Limits::of(&client())
}

/// Whether the device has tensor cores that only burn's kernels can use.
pub fn has_foreign_tensor_cores() -> bool {
    let limits = device_limits();
    limits.any_tensor_cores && !limits.tensor_cores
}

/// The result of `action`, whose calls must be these in the report's order. Each is given by the
/// start of `operator: route`.
#[track_caller]
pub fn routed<T>(expected: &[&str], action: impl FnOnce() -> T) -> T {
    let before = report();
    let result = action();
    let mut calls = Vec::new();
    for row in report().since(&before).rows() {
        calls.extend((0..row.calls).map(|_| format!("{}: {}", row.operator, row.route)));
    }
    let agree = calls
        .iter()
        .zip(expected)
        .all(|(call, start)| call.starts_with(start));
    assert!(
        agree && calls.len() == expected.len(),
        "the calls were {calls:?}, not {expected:?}"
    );
    result
}
