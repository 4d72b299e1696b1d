//! Shares the pieces of a kernel between the calling thread and rayon's.
//!
//! The caller holds the lock of the tensor that it computes. In one of rayon's own joins it could take up
//! another job of the program, which needs that lock too. So it only ever runs pieces of its own kernel.

use std::{
    any::Any,
    cell::Cell,
    hint, mem,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use burn_jet_kernels::Error;
use parking_lot::{Mutex, RwLock};

use crate::Result;

/// The elements in a piece of memory-bound work.
pub(crate) const PIECE: usize = 1 << 15;
/// The fewest such pieces that take longer than it does to wake a thread.
const LEAST_SHARED: usize = 4;
/// How long the caller spins for the others' last pieces before it sleeps.
const PATIENCE: Duration = Duration::from_micros(200);
/// How long a helper spins for the caller's next kernel. Waking it takes as long as a pass over a megabyte.
const LINGERING: Duration = Duration::from_micros(100);
/// After so long it goes back to its pool, where the program's own jobs may wait.
const STAY: Duration = Duration::from_millis(2);

/// The items that one thread takes, a piece at a time.
pub(crate) struct Claims<'a> {
    next: &'a AtomicUsize,
    items: usize,
    per_piece: usize,
    own: Range<usize>,
}

impl Iterator for Claims<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        if self.own.is_empty() {
            let first = self.next.fetch_add(self.per_piece, Relaxed);
            self.own = first..self.items.min(first + self.per_piece);
        }
        self.own.next()
    }
}

type Work<'a> = &'a (dyn Fn() -> Result<()> + Sync);

/// What one caller shares with its helpers.
#[derive(Default)]
struct Crew {
    /// Each helper reads it for as long as it works, and the caller takes it away at the end.
    work: RwLock<Option<Work<'static>>>,
    /// How many more helpers that work has pieces for.
    seats: AtomicUsize,
    /// Those that have been called, and have not left.
    helpers: AtomicUsize,
    trouble: Mutex<Option<Trouble>>,
}

enum Trouble {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

thread_local! {
    static CREW: Cell<Option<Arc<Crew>>> = const { Cell::new(None) };
}

impl Crew {
    /// Calls a helper, unless all that are `wanted` are there. That one calls others, while the caller works.
    fn call(self: &Arc<Self>, wanted: usize) {
        let more = |helpers| (helpers < wanted).then_some(helpers + 1);
        if self.helpers.fetch_update(Relaxed, Relaxed, more).is_ok() {
            let crew = self.clone();
            rayon::spawn(move || crew.help(wanted));
        }
    }

    fn help(self: Arc<Self>, wanted: usize) {
        let came = Instant::now();
        if self.seats.load(Relaxed) > 0 {
            (0..2).for_each(|_| self.call(wanted));
        }
        let mut worked = came;
        loop {
            let seat = (self.seats).fetch_update(Relaxed, Relaxed, |seats| seats.checked_sub(1));
            if seat.is_ok() {
                self.take_part();
                worked = Instant::now();
            }
            if worked.elapsed() >= LINGERING || worked > came + STAY {
                break;
            }
            hint::spin_loop();
        }
        self.helpers.fetch_sub(1, Relaxed);
    }

    fn take_part(&self) {
        let work = self.work.read();
        let Some(done) = work.map(|work| panic::catch_unwind(AssertUnwindSafe(work))) else {
            return;
        };
        self.seats.store(0, Relaxed);
        let trouble = match done {
            Ok(Ok(())) => return,
            Ok(Err(error)) => Trouble::Error(error),
            Err(panic) => Trouble::Panic(panic),
        };
        self.trouble.lock().get_or_insert(trouble);
    }
}

/// Has `items` done, each of which takes about as long as a pass over `cost` elements. Each thread that
/// takes part calls `work` once.
pub(crate) fn share(
    items: usize,
    cost: usize,
    work: impl Fn(Claims) -> Result<()> + Sync,
) -> Result<()> {
    let (next, per_piece) = (AtomicUsize::new(0), PIECE.div_ceil(cost.max(1)));
    let work = || {
        work(Claims {
            next: &next,
            items,
            per_piece,
            own: 0..0,
        })
    };
    match items > 1 && is_shared(items.saturating_mul(cost)) {
        true => on_threads(items.div_ceil(per_piece), &work),
        false => work(),
    }
}

/// Whether work of this `cost` is worth other threads.
pub(crate) fn is_shared(cost: usize) -> bool {
    cost >= LEAST_SHARED * PIECE
}

fn on_threads(pieces: usize, work: Work) -> Result<()> {
    let helpers = rayon::current_num_threads().min(pieces) - 1;
    if helpers == 0 {
        return work();
    }
    // SAFETY: the reference is taken away below, when no helper uses it, and nothing unwinds before that.
    let work = unsafe { mem::transmute::<Work, Work<'static>>(work) };
    let crew = CREW.try_with(Cell::take).ok().flatten().unwrap_or_default();
    *crew.work.write() = Some(work);
    crew.seats.store(helpers, Relaxed);
    crew.call(helpers);
    crew.take_part();
    let waiting = Instant::now();
    while crew.work.is_locked() && waiting.elapsed() < PATIENCE {
        hint::spin_loop();
    }
    *crew.work.write() = None;
    let trouble = crew.trouble.lock().take();
    _ = CREW.try_with(|own| own.set(Some(crew)));
    match trouble {
        None => Ok(()),
        Some(Trouble::Error(error)) => Err(error),
        Some(Trouble::Panic(panic)) => panic::resume_unwind(panic),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_item_is_done_once() {
        for (items, cost) in [(0, 1), (1, usize::MAX), (1000, 1), (1000, 999), (7, PIECE)] {
            let counts = Vec::from_iter((0..items).map(|_| AtomicUsize::new(0)));
            let count = |item: usize| _ = counts[item].fetch_add(1, Relaxed);
            share(items, cost, |claims| {
                claims.for_each(count);
                Ok(())
            })
            .unwrap();
            assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
        }
    }

    #[test]
    fn helpers_that_linger_serve_kernels_within_kernels_and_leave() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(5);
        let (pool, total) = (pool.build().unwrap(), AtomicUsize::new(0));
        let inner = |_| {
            share(8, PIECE, |claims| {
                total.fetch_add(claims.sum(), Relaxed);
                Ok(())
            })
        };
        pool.install(|| {
            for _ in 0..200 {
                share(6, PIECE, |mut claims| claims.try_for_each(inner)).unwrap();
            }
        });
        assert_eq!(total.load(Relaxed), 200 * 6 * 28);
        // This needs every thread of the pool.
        assert_eq!(pool.broadcast(|thread| thread.index()), [0, 1, 2, 3, 4]);
    }

    #[test]
    fn an_error_or_a_panic_in_any_piece_reaches_the_caller() {
        let failing = |fail: fn() -> Result<()>| {
            share(64, PIECE, |mut claims| {
                claims.try_for_each(|item| if item == 63 { fail() } else { Ok(()) })
            })
        };
        assert!(failing(|| Err(Error::Plan("none".into()))).is_err());
        assert!(panic::catch_unwind(|| failing(|| panic!("a fault"))).is_err());
    }
}
