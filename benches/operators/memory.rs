//! The most memory that a call has in use. cubecl records no peak, but burn-jet can trace each allocation.

use std::{
    fmt,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

use anyhow::{Result, ensure};
use burn_cubecl::CubeRuntime;
use burn_jet::Checked;
use cubecl::Runtime;
use tracing::{
    Event, Metadata, Subscriber,
    field::{Field, Visit},
    subscriber::Interest,
};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

/// Tracing slows every allocation, so it is on for one call alone.
static IS_ON: AtomicBool = AtomicBool::new(false);
static PEAK: AtomicU64 = AtomicU64::new(0);

struct Peak;

impl<S: Subscriber> Layer<S> for Peak {
    fn register_callsite(&self, site: &'static Metadata<'static>) -> Interest {
        match site.target() {
            "burn_jet" => Interest::sometimes(),
            _ => Interest::never(),
        }
    }

    fn enabled(&self, _: &Metadata, _: Context<S>) -> bool {
        IS_ON.load(SeqCst)
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        event.record(&mut Peak);
    }
}

impl Visit for Peak {
    fn record_u64(&mut self, field: &Field, value: u64) {
        if field.name() == "in_use" {
            PEAK.fetch_max(value, SeqCst);
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}

pub fn listen() {
    tracing_subscriber::registry().with(Peak).init();
}

/// The most bytes that one call has in use beyond those before it, its outputs included. The call
/// is borrowed, since its inputs must outlive it: else a result could take their place.
pub fn peak_beyond_inputs<R: CubeRuntime, T>(
    call: &mut impl FnMut() -> T,
    sync: impl Fn() -> Result<()>,
) -> Result<u64> {
    sync()?;
    let client = Checked::<R>::client(&Default::default());
    let before = client.memory_usage()?;
    PEAK.store(0, SeqCst);
    IS_ON.store(true, SeqCst);
    let _outputs = call();
    // What a custom operation allocates is not traced, but shows in the next trace.
    let synced = sync().and_then(|()| {
        let _byte = client.empty(1);
        sync()
    });
    IS_ON.store(false, SeqCst);
    synced?;
    ensure!(PEAK.load(SeqCst) > 0, "no allocation was traced");
    Ok(PEAK.load(SeqCst).saturating_sub(before.bytes_in_use))
}
