//! Turns functions into trials, and watches what a piece of code does.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
};

use burn::{prelude::Backend, tensor::DType};
use burn_jet::{Config, Family, Route};
use burn_jet_kernels::Limits;
use cubecl::{Runtime as _, client::ComputeClient};
use libtest_mimic::{Completion, Trial};
use proptest::{
    strategy::Strategy,
    test_runner::{self, RngSeed, TestRunner},
};

use crate::{Jet, Runtime, Stock};

pub const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

/// Defines the module's `trials`. A test that takes a dtype is listed with its dtypes.
macro_rules! trials {
    ($($test:ident $(for $dtypes:expr)?),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let (_, module) = module_path!().split_once("::suite::").expect("a module of the suite");
            let mut trials = Vec::new();
            $(trials.extend(trials!(@one format!("{module}::{}", stringify!($test)), $test $(, $dtypes)?));)*
            trials
        }
    };
    (@one $name:expr, $test:ident) => {
        [$crate::suite::harness::trial($name, None, $test)]
    };
    (@one $name:expr, $test:ident, $dtypes:expr) => {
        $dtypes.map(|dtype: burn::tensor::DType| {
            $crate::suite::harness::trial(format!("{}::{}", $name, dtype.name()), Some(dtype), move || $test(dtype))
        })
    };
}

/// What a test returns: nothing, or the reason why the device cannot run it.
pub trait Outcome {
    fn completion(self) -> Completion;
}

impl Outcome for () {
    fn completion(self) -> Completion {
        Completion::Completed
    }
}

pub type Skippable = Result<(), &'static str>;

impl Outcome for Skippable {
    fn completion(self) -> Completion {
        self.map_or_else(Completion::ignored_with, |()| Completion::Completed)
    }
}

/// A trial that starts from the default settings, and ends with a sound device.
pub fn trial<T: Outcome>(
    name: String,
    dtype: Option<DType>,
    test: impl FnOnce() -> T + Send + 'static,
) -> Trial {
    Trial::ignorable_test(name, move || {
        if let Some(dtype) = dtype.filter(|&dtype| !Stock::supports_dtype(&device(), dtype)) {
            return Ok(Completion::ignored_with(format!(
                "the device has no {}",
                dtype.name()
            )));
        }
        Config::default().install();
        WIDE_FROM.set(Limits::NARROW_ELEMENTS);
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

thread_local! {
    static WIDE_FROM: Cell<usize> = const { Cell::new(Limits::NARROW_ELEMENTS) };
}

pub fn limits() -> Limits {
    Limits {
        wide_from: WIDE_FROM.get(),
        ..Limits::of(&client())
    }
}

/// Gives the plans that this trial forces the 64-bit indices of huge tensors.
pub fn widen_indices() -> Skippable {
    WIDE_FROM.set(0);
    match limits().wide_addresses {
        true => Ok(()),
        false => Err("the device has no 64-bit indices"),
    }
}

/// Runs `test` on seeded values of `strategy`.
pub fn property<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let config = test_runner::Config {
        cases,
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        // Each try may compile a kernel.
        max_shrink_iters: 24,
        ..Default::default()
    };
    let passes = |value| {
        test(value);
        Ok(())
    };
    if let Err(failure) = TestRunner::new(config).run(&strategy, passes) {
        panic!("{failure}");
    }
}

/// The result of `action`, and its calls in the report but for layout's, each as `operator: route`.
pub fn traced<T>(action: impl FnOnce() -> T) -> (T, Vec<String>) {
    calls_of(|family| family != Family::Layout, action)
}

/// As [`traced`], for the calls that keep or change a layout.
pub fn layout_calls<T>(action: impl FnOnce() -> T) -> (T, Vec<String>) {
    calls_of(|family| family == Family::Layout, action)
}

fn calls_of<T>(counts: fn(Family) -> bool, action: impl FnOnce() -> T) -> (T, Vec<String>) {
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

/// Asserts that `action` panics, with all of `parts` in its message.
#[track_caller]
pub fn assert_panics<T>(parts: &[&str], action: impl FnOnce() -> T) {
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let outcome = panic::catch_unwind(AssertUnwindSafe(action));
    panic::set_hook(hook);
    let Err(payload) = outcome else {
        panic!("expected a panic with {parts:?}");
    };
    let literal = payload.downcast_ref::<&str>().map(ToString::to_string);
    let message = literal.or_else(|| payload.downcast_ref::<String>().cloned());
    let message = message.expect("a message");
    assert!(
        parts.iter().all(|part| message.contains(part)),
        "{parts:?} are not all in: {message}"
    );
}
