//! The time of one call and the read of its results, which a batch of calls hides.

use std::{
    thread,
    time::{Duration, Instant},
};

/// Long enough for burn's and cubecl's threads to stop spinning and go to sleep.
const IDLE: Duration = Duration::from_millis(2);
const WARM_UP: usize = 8;
const CALLS: usize = 64;

/// For an op that asks for this time: the op that it calls, and how long the device idles first.
pub fn split(op: &str) -> Option<(&str, Duration)> {
    let busy = op.strip_suffix("_read").map(|op| (op, Duration::ZERO));
    busy.or(op.strip_suffix("_read_idle").map(|op| (op, IDLE)))
}

/// The median time of `call_and_read`, in seconds.
pub fn median_seconds(mut call_and_read: impl FnMut(), pause: Duration) -> f64 {
    let mut once = || {
        thread::sleep(pause);
        let start = Instant::now();
        call_and_read();
        start.elapsed()
    };
    let mut times = Vec::from_iter((0..WARM_UP + CALLS).map(|_| once())).split_off(WARM_UP);
    times.sort();
    times[CALLS / 2].as_secs_f64()
}
