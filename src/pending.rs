//! The work that a program has asked for, and that the settings and the report must not overtake.

use crate::{Report, deferred::queue, report::so_far, route::device};

/// Hands on the waiting calls, which then keep the settings that they were made under.
pub(crate) fn submit() {
    queue::flush_all();
}

/// For each operator that burn-jet replaces: its calls so far in this process, the kernel taken,
/// and each fallback to burn with its reason.
///
/// It first waits for the work that this thread has asked for, so that all of it is counted.
///
/// ```
/// use burn::tensor::Tensor;
/// use burn_jet::{Route, report};
///
/// let x = Tensor::<burn_jet::Wgpu, 1>::from_floats([1.0, 2.0], &Default::default());
/// let before = report();
/// assert_eq!(x.sum().into_scalar(), 3.0);
/// let calls = report().since(&before);
/// assert_eq!(calls.rows()[0].operator, "sum");
/// assert!(matches!(calls.rows()[0].route, Route::Kernel(_)));
/// ```
pub fn report() -> Report {
    queue::compute_all();
    device::wait_for_all();
    so_far()
}
