//! The operations that this thread has recorded and not yet *settled*.
//!
//! To settle a node is to compute it, unless it is dropped, an operation uses it, or its layer lets it
//! wait. A node comes back here when its last user goes, or something that it watches changes. A tensor
//! that has moved to another thread is computed there when it is used.

use std::{
    cell::RefCell,
    collections::{HashSet, VecDeque},
    mem,
    sync::{Arc, Weak},
};

/// How many operations wait at most.
const WINDOW: usize = 32;
/// The same while they keep more than [`MOST_BYTES`] alive. The longest chain, a smoothed and weighted
/// binary cross-entropy, has so many.
const SHORT_WINDOW: usize = 16;
const MOST_BYTES: u64 = 256 << 20;

/// A node of any layer.
pub trait Waiting: Send + Sync {
    /// Whether it is recorded and held, and no operation uses it.
    fn is_last(&self) -> bool;
    fn may_wait(self: Arc<Self>) -> bool;
    fn compute(&self);
}

#[derive(Default)]
struct Queue {
    /// The oldest first, each with the bytes that it alone kept alive when it was recorded.
    unsettled: VecDeque<(Weak<dyn Waiting>, u64)>,
    bytes: u64,
    /// Those that were left to wait.
    left: Vec<Weak<dyn Waiting>>,
    /// Whether this thread is computing a node, whose lock the others might need.
    is_computing: bool,
}

/// Whose queue it is. Computing a tensor of one level adds to the queue of the level below alone.
#[derive(Clone, Copy)]
pub enum Level {
    Autodiff,
    Jet,
}

const LEVELS: [Level; 2] = [Level::Autodiff, Level::Jet];

thread_local! {
    static QUEUES: RefCell<[Queue; LEVELS.len()]> = RefCell::default();
}

/// Settles `Jet`'s waiting operations. Every launch that is not elementwise does so first.
pub(crate) fn flush() {
    Level::Jet.flush();
}

/// As [`flush`], at every level.
pub(crate) fn flush_all() {
    LEVELS.into_iter().for_each(Level::flush);
}

/// Computes every tensor of this thread that is still held.
pub(crate) fn compute_all() {
    for level in LEVELS {
        level.flush();
        // The newest first: computing one may release those behind it, which then cost nothing.
        while let Some(node) = level.with_queue(|queue| queue.left.pop()) {
            if let Some(node) = node.upgrade().filter(|node| node.is_last()) {
                node.compute();
            }
            level.flush();
        }
    }
}

impl Level {
    /// Runs `action` on the queue, unless the thread is so near its end that the queue is gone.
    fn with_queue<T: Default>(self, action: impl FnOnce(&mut Queue) -> T) -> T {
        QUEUES
            .try_with(|queues| action(&mut queues.borrow_mut()[self as usize]))
            .unwrap_or_default()
    }

    pub(super) fn push(self, node: Weak<dyn Waiting>, bytes: u64) {
        self.with_queue(|queue| {
            queue.unsettled.push_back((node, bytes));
            queue.bytes += bytes;
        });
        self.settle_while(|queue| match queue.bytes > MOST_BYTES {
            true => queue.unsettled.len() > SHORT_WINDOW,
            false => queue.unsettled.len() > WINDOW,
        });
    }

    /// Takes back a node that was settled before, as the oldest.
    pub(super) fn recall(self, node: Weak<dyn Waiting>) {
        if node.strong_count() > 0 {
            self.with_queue(|queue| queue.unsettled.push_front((node, 0)));
        }
    }

    pub(crate) fn flush(self) {
        self.settle_while(|_| true);
    }

    /// Runs `compute`, and settles nothing meanwhile.
    pub(super) fn undisturbed<T>(self, compute: impl FnOnce() -> T) -> T {
        struct Restore(Level, bool);

        impl Drop for Restore {
            fn drop(&mut self) {
                self.0.with_queue(|queue| queue.is_computing = self.1);
            }
        }

        let was = self.with_queue(|queue| mem::replace(&mut queue.is_computing, true));
        let _restore = Restore(self, was);
        compute()
    }

    fn settle_while(self, is_due: impl Fn(&Queue) -> bool) {
        let oldest = |queue: &mut Queue| {
            if queue.is_computing || !is_due(queue) {
                return None;
            }
            let (node, bytes) = queue.unsettled.pop_front()?;
            queue.bytes -= bytes;
            Some(node)
        };
        while let Some(weak) = self.with_queue(oldest) {
            match weak.upgrade().filter(|node| node.is_last()) {
                Some(node) if node.clone().may_wait() => self.with_queue(|queue| queue.leave(weak)),
                Some(node) => node.compute(),
                None => {}
            }
        }
    }
}

impl Queue {
    fn leave(&mut self, node: Weak<dyn Waiting>) {
        if self.left.len() == self.left.capacity() {
            let mut seen = HashSet::new();
            let is_new = |node: &Weak<dyn Waiting>| {
                node.strong_count() > 0 && seen.insert(node.as_ptr().addr())
            };
            self.left.retain(is_new);
            self.left.reserve(self.left.len());
        }
        self.left.push(node);
    }
}
