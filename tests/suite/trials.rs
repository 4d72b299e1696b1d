//! Turns functions into trials. The plugin's suite builds this file too.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
};

use burn::tensor::DType;
use burn_jet_kernels::Limits;
use libtest_mimic::Completion;
use proptest::{
    strategy::Strategy,
    test_runner::{self, RngSeed, TestRunner},
};

use super::harness::device_limits;

pub const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

/// Defines the module's `trials`. A test that takes a dtype is listed with its dtypes.
macro_rules! trials {
    ($($test:ident $(for $dtypes:expr)?),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().splitn(3, "::").nth(2).expect("a module of the suite");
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

thread_local! {
    static WIDE_FROM: Cell<usize> = const { Cell::new(Limits::NARROW_ELEMENTS) };
}

pub fn limits() -> Limits {
    Limits {
        wide_from: WIDE_FROM.get(),
        ..device_limits()
    }
}

/// Undoes [`widen_indices`].
pub fn narrow_indices() {
    WIDE_FROM.set(Limits::NARROW_ELEMENTS);
}

/// Gives the plans that this trial forces the 64-bit indices of huge tensors.
#[allow(dead_code, reason = "the CPU has no plans")]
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
