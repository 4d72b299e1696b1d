//! Keeps a thread from ending while kernels compile, since its end may be the process's. NVRTC would
//! then crash on its own destroyed statics, and no `atexit` is sure to run before those go.

use parking_lot::{Condvar, Mutex};

static COUNT: Mutex<usize> = Mutex::new(0);
static NONE_LEFT: Condvar = Condvar::new();

/// Stands for a kernel, until that has compiled.
pub(super) struct Compiling(());

impl Compiling {
    pub fn start() -> Self {
        *COUNT.lock() += 1;
        Self(())
    }
}

impl Drop for Compiling {
    fn drop(&mut self) {
        *COUNT.lock() -= 1;
        NONE_LEFT.notify_all();
    }
}

struct Waiting;

impl Drop for Waiting {
    fn drop(&mut self) {
        NONE_LEFT.wait_while(&mut COUNT.lock(), |count| *count > 0);
    }
}

/// Has this thread wait at its end.
pub fn outlast() {
    thread_local!(static WAITING: Waiting = const { Waiting });
    _ = WAITING.try_with(|_| ());
}
