//! Brings failures on cubecl's threads back to the caller.
//!
//! Those threads only log a panic and drop the work, after which a read would give whatever the
//! buffer held. Our own launches report theirs here. For the others a panic hook is the only source.

use std::{
    any::Any,
    cell::Cell,
    fmt,
    panic::{self, AssertUnwindSafe},
    sync::{Mutex, MutexGuard, Once, PoisonError},
    thread,
};

use burn_backend::ExecutionError;
use cubecl::{Runtime, client::ComputeClient};

struct Failures {
    /// The first failure that no caller has been told of. Its outputs are NaN.
    untold: Option<String>,
    /// Why work was dropped. Nothing marks its outputs, so this holds until it is forgiven.
    dropped: Option<String>,
    /// Whether a caller has been told of that.
    told: bool,
    /// The first panic of any thread since a device began to open.
    first_panic: Option<String>,
}

static FAILURES: Mutex<Failures> = Mutex::new(Failures {
    untold: None,
    dropped: None,
    told: false,
    first_panic: None,
});

fn failures() -> MutexGuard<'static, Failures> {
    FAILURES.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    /// On a device's thread, the size of its largest buffer.
    static LARGEST_BUFFER: Cell<Option<u64>> = const { Cell::new(None) };
    /// Whether this thread's last panic is the one in [`Failures::dropped`].
    static JUST_DROPPED: Cell<bool> = const { Cell::new(false) };
}

/// Keeps `message` for the next read or `sync`.
pub(super) fn keep(message: String) {
    tracing::error!(target: "burn_jet", "{message}");
    failures().untold.get_or_insert(message);
}

/// `result`, unless something has failed on a device.
pub(crate) fn checked<T>(result: Result<T, ExecutionError>) -> Result<T, ExecutionError> {
    // Every read and `sync` ends here, and has waited for its kernels to compile.
    #[cfg(all(feature = "cuda", target_os = "linux"))]
    crate::cache::save();
    let mut failures = failures();
    let untold = failures.untold.take();
    failures.told = failures.dropped.is_some();
    match failures.dropped.clone().or(untold) {
        Some(reason) => Err(ExecutionError::WithContext { reason }),
        None => result,
    }
}

/// Whether reads fail because work was dropped, and a caller knows.
pub(crate) fn is_told() -> bool {
    failures().told
}

/// Lets reads succeed again.
pub(crate) fn forgive() {
    let mut failures = failures();
    (failures.dropped, failures.told) = (None, false);
}

/// The client of `device`, whose thread is watched from now on. Panics with the cause if there is
/// no such device.
pub(super) fn open<R: Runtime>(device: &R::Device) -> ComputeClient<R> {
    static HOOK: Once = Once::new();
    if !thread::panicking() {
        HOOK.call_once(|| {
            let earlier = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                notice(message_of(info.payload()));
                earlier(info);
            }));
        });
    }

    failures().first_panic = None;
    let open = || {
        #[cfg(all(feature = "cuda", target_os = "linux"))]
        crate::cache::open::<R>(device);
        R::client(device)
    };
    let Ok(client) = panic::catch_unwind(AssertUnwindSafe(open)) else {
        let cause = failures().first_panic.take().unwrap_or_default();
        panic!("burn-jet: cannot open {device:?}, for lack of that GPU or of its driver: {cause}")
    };
    let largest = client.properties().memory.max_page_size;
    let marked = client.exclusive(move || LARGEST_BUFFER.set(Some(largest)));
    marked.expect("the thread of an open device runs");
    client
}

fn notice(message: &str) {
    let mut failures = failures();
    failures.first_panic.get_or_insert_with(|| message.into());
    let Some(largest) = LARGEST_BUFFER.get() else {
        return;
    };
    // cubecl has passed the last panic on, as to burn's autotuner, which then takes another kernel.
    if JUST_DROPPED.replace(false) && message.starts_with("Can't have an error when submitting") {
        (failures.dropped, failures.told) = (None, false);
    } else if let (None, Some(cause)) = (&failures.dropped, Cause::of(message, largest)) {
        JUST_DROPPED.set(true);
        failures.dropped = Some(format!(
            "burn-jet: {cause}. Work was dropped, so reads fail until `Backend::memory_cleanup`; \
             tensors made since the last good read are not valid"
        ));
    }
}

/// Why a device's thread has dropped work.
enum Cause<'a> {
    TooLarge { bytes: u64, largest: u64 },
    Memory(&'a str),
    Dtype(&'a str),
}

impl<'a> Cause<'a> {
    /// The cause that a panic's `message` names, on a device whose buffers take `largest` bytes.
    fn of(message: &'a str, largest: u64) -> Option<Self> {
        if let Some((_, rest)) = message.split_once("can't allocate buffer of size: ") {
            let bytes = rest.split_whitespace().next()?.parse().ok()?;
            return Some(match bytes > largest {
                true => Self::TooLarge { bytes, largest },
                false => Self::Memory("a buffer could not be allocated"),
            });
        }
        if message.starts_with("wgpu error: Out of Memory") {
            return Some(Self::Memory("wgpu could not allocate a buffer"));
        }
        let dtype = message.strip_suffix(" is not a valid WgpuElement");
        dtype.map(Self::Dtype)
    }
}

impl fmt::Display for Cause<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge { bytes, largest } => write!(
                f,
                "a tensor of {bytes} bytes is past the device's limit of {largest} for one buffer"
            ),
            Self::Memory(what) => write!(f, "the device is out of memory: {what}"),
            Self::Dtype(dtype) => write!(f, "the device's shaders do not support {dtype}"),
        }
    }
}

pub(super) fn message_of(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("a panic")
}
