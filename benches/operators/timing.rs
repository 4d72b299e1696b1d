//! The timing loop: wall clock around batches of calls whose outputs stay alive until a sync.

use std::time::{Duration, Instant};

use anyhow::Result;

/// A batch must be far longer than it takes to start and to sync, which is over a millisecond through wgpu.
pub const BATCH_MS: u64 = if crate::IS_CUDA { 10 } else { 30 };
/// With fewer, the host would not work on one call while the device runs the last.
const MIN_CALLS: usize = 3;
const MAX_CALLS: usize = 512;
/// Batches are timed until there are so many, and they have had the time of as many.
const MIN_BATCHES: u32 = 3;
/// Calls of so many operations bring a GPU to its power limit, which lowers its clock within this time.
const HEAVY_FLOPS: f64 = 2e10;
const HEATING: Duration = Duration::from_millis(60);

/// The median time of one call, in seconds. `outputs_that_fit` bounds the size of a batch.
pub fn median_seconds<T>(
    mut call: impl FnMut() -> T,
    sync: impl Fn() -> Result<()>,
    outputs_that_fit: usize,
    flops: Option<f64>,
    batch_ms: u64,
) -> Result<f64> {
    let batch_time = Duration::from_millis(batch_ms);
    let mut batch = |calls: usize| -> Result<Duration> {
        let start = Instant::now();
        let outputs: Vec<T> = (0..calls).map(|_| call()).collect();
        sync()?;
        let elapsed = start.elapsed();
        // burn queues the release of a tensor; the next batch must not pay for it.
        drop(outputs);
        sync()?;
        Ok(elapsed / calls as u32)
    };

    // Two calls in a row can fuse into a kernel that one alone does not compile, so the first pair
    // says nothing about the time.
    batch(2)?;
    let estimate = batch(2)?;
    let calls = batch_time.div_duration_f64(estimate).ceil() as usize;
    let calls = calls
        .clamp(MIN_CALLS, MAX_CALLS)
        .min(outputs_that_fit)
        .max(1);
    // The warm-up grows the memory pool to a whole batch.
    let start = Instant::now();
    batch(calls)?;
    while flops >= Some(HEAVY_FLOPS) && start.elapsed() < HEATING {
        batch(calls)?;
    }

    let start = Instant::now();
    let mut times = Vec::new();
    while times.len() < MIN_BATCHES as usize || start.elapsed() < MIN_BATCHES * batch_time {
        times.push(batch(calls)?);
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64())
}
