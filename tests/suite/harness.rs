//! Runs a trial on this device, and watches what a piece of code does.

use burn::{prelude::Backend, tensor::DType};
use burn_jet::{Config, Family, Route};
use libtest_mimic::{Completion, Trial};

pub use super::trials::*;
pub use crate::own::device::*;
use crate::{Jet, Stock};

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

/// The report's name for a plan of a GPU's, or for what the CPU does in its place.
pub fn plan(on_gpu: &'static str) -> &'static str {
    if IS_GPU { on_gpu } else { "in tiles" }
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
    let ours = |row: &burn_jet::Row| {
        // The CPU's convolutions reorder any image that is not channels-last.
        row.family == family
            && matches!(row.route, Route::Kernel(_))
            && (IS_GPU || row.operator != "copy")
    };
    assert!(!report.rows().iter().any(ours), "{report}");
    result
}
