//! The work that a program has asked for, and that the settings and the report must not overtake.

use crate::{Config, Report, graph::queue, report::so_far, runtime};

impl Config {
    /// Puts these settings in force for the calls that follow.
    pub fn install(self) {
        queue::flush_all();
        self.put_in_force();
    }
}

/// For each operator: its calls so far in this process, and the kernel taken or the reason why
/// burn computed it.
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
    runtime::wait_for_all();
    so_far()
}
