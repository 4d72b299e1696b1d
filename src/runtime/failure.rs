//! A failure belongs to the results of the operation that met it.

#[cfg(feature = "gpu")]
use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
};
use std::{
    fmt::Display,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use burn_backend::ExecutionError;

/// Why an operation has no results.
#[derive(Debug)]
pub struct Failure {
    message: String,
    /// Whether a read or a `sync` has returned this failure.
    reported: AtomicBool,
}

impl Failure {
    pub fn new(operator: &str, cause: impl Display) -> Arc<Self> {
        let message = format!("burn-jet: {operator} failed: {cause}");
        tracing::error!(target: "burn_jet", "{message}");
        Arc::new(Self {
            message,
            reported: AtomicBool::new(false),
        })
    }

    pub fn is_reported(&self) -> bool {
        self.reported.load(Ordering::Relaxed)
    }

    /// The error for a read or a `sync` to return.
    pub fn report(&self) -> ExecutionError {
        self.reported.store(true, Ordering::Relaxed);
        ExecutionError::WithContext {
            reason: self.message.clone(),
        }
    }
}

/// The failure of an operation, if it has one. The device's thread sets it when it gets there.
#[derive(Debug, Clone, Default)]
pub struct Outcome(Arc<OnceLock<Arc<Failure>>>);

impl Outcome {
    pub fn fail(&self, failure: Arc<Failure>) {
        self.0.get_or_init(|| failure);
    }

    pub fn failure(&self) -> Option<&Arc<Failure>> {
        self.0.get()
    }

    /// The error for a read of a result, if there is one.
    pub fn check(&self) -> Result<(), ExecutionError> {
        self.failure()
            .map_or(Ok(()), |failure| Err(failure.report()))
    }
}

/// The result of `action`, or the message of its panic.
#[cfg(feature = "gpu")]
pub(super) fn caught<T>(action: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(action)).map_err(|panic| message_of(&*panic).into())
}

#[cfg(feature = "gpu")]
fn message_of(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("a panic")
}
