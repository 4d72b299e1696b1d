//! Runs a trial on this device, and watches what a piece of code does.

use burn::{prelude::Backend, tensor::DType};
use burn_jet::{Config, Family, Route};
use burn_jet_kernels::{
    Error, Limits, View,
    replay::{Recorder, Taped},
};
use cubecl::{Runtime as _, client::ComputeClient, ir::ElemType};
use libtest_mimic::{Completion, Trial};

pub use super::trials::*;
use crate::{Jet, Runtime, Stock};

/// A trial that starts from the default settings, and ends with a sound device.
pub fn trial<T: Outcome>(
    name: String,
    dtype: Option<DType>,
    test: impl FnOnce() -> T + Send + 'static,
) -> Trial {
    Trial::ignorable_test(name, move || {
        // The device opens here, with the kernel cache that the environment names.
        Jet::name(&device());
        if let Some(dtype) = dtype.filter(|&dtype| !Stock::supports_dtype(&device(), dtype)) {
            return Ok(Completion::ignored_with(format!(
                "the device has no {}",
                dtype.name()
            )));
        }
        Config::default().install();
        narrow_indices();
        let completion = test().completion();
        Jet::sync(&device()).expect("the test leaves no error behind");
        Ok(completion)
    })
}

pub fn device() -> burn::tensor::Device<Jet> {
    Default::default()
}

pub fn client() -> ComputeClient<Runtime> {
    Runtime::client(&device())
}

/// The outputs of `launch` on `inputs`. As in the backend, it is recorded and then replayed.
pub fn launched(
    inputs: &[View],
    launch: impl FnOnce(&ComputeClient<Taped<Runtime>>, Vec<View>) -> Result<Vec<View>, Error>,
) -> Vec<View> {
    let recorder = Recorder::<Runtime>::new(&device());
    let (recording, client) = (recorder.record(inputs, launch).unwrap(), client());
    let buffers = inputs.iter().map(|view| view.handle.clone()).collect();
    // SAFETY: these are the recorded buffers, and each is a whole allocation.
    let handles = unsafe { recording.replay(&client, buffers) };
    let outputs = handles.zip(recording.layouts().cloned());
    Vec::from_iter(outputs.map(|(handle, layout)| View { handle, layout }))
}

pub fn device_limits() -> Limits {
    Limits::of(&client())
}

pub fn element(dtype: DType) -> ElemType {
    dtype.into()
}

/// The result of `action`, and its reductions, softmaxes, losses and convolutions, each as `operator: route`.
pub fn traced<T>(action: impl FnOnce() -> T) -> (T, Vec<String>) {
    use Family::*;
    calls_of(
        |family| matches!(family, Reduce | Softmax | Loss | Conv2d),
        action,
    )
}

/// As [`traced`], for the calls that keep or change a layout.
pub fn layout_calls<T>(action: impl FnOnce() -> T) -> (T, Vec<String>) {
    calls_of(|family| family == Family::Layout, action)
}

pub fn calls_of<T>(counts: fn(Family) -> bool, action: impl FnOnce() -> T) -> (T, Vec<String>) {
    let before = burn_jet::report();
    let result = action();
    let report = burn_jet::report().since(&before);
    let calls = report
        .rows()
        .iter()
        .filter(|row| counts(row.family))
        .flat_map(|row| vec![format!("{}: {}", row.operator, row.route); row.calls as usize]);
    (result, calls.collect())
}

/// The result of `action`, which must make exactly these calls of our kernels, and no fallback.
#[track_caller]
pub fn by_kernels<T>(operators: &[&str], action: impl FnOnce() -> T) -> T {
    let (result, calls) = traced(action);
    let ours = calls
        .iter()
        .map(|call| call.split_once(": jet").map_or(&call[..], |(name, _)| name));
    assert_eq!(
        ours.collect::<Vec<_>>(),
        operators,
        "the calls were {calls:?}"
    );
    result
}

/// The result of `action`, which must not call a kernel of `family`.
#[track_caller]
pub fn without<T>(family: Family, action: impl FnOnce() -> T) -> T {
    let before = burn_jet::report();
    let result = action();
    let report = burn_jet::report().since(&before);
    let ours = |row: &burn_jet::Row| row.family == family && matches!(row.route, Route::Kernel(_));
    assert!(!report.rows().iter().any(ours), "{report}");
    result
}
