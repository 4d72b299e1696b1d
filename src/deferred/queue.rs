//! The deferred tensors of this thread, in the order of their calls.
//!
//! They are handed to burn in that order before the next operation that we do not defer, so burn
//! sees the program's own sequence, less what our kernels absorbed. Like burn's streams, the queue
//! belongs to a thread; a tensor that has moved to another is computed there when it is used.

use std::{cell::RefCell, collections::VecDeque, mem, sync::Weak};

/// How many operations wait at most. The longest chain, a smoothed and weighted binary
/// cross-entropy, has 16.
const WINDOW: usize = 32;

/// A deferred tensor of any backend.
pub(super) trait Pending: Send + Sync {
    fn is_recorded(&self) -> bool;
    fn is_absorbed(&self) -> bool;
    fn compute(&self);
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Weak<dyn Pending>>,
    /// Those that a kernel stands in for, but that something may still hold.
    absorbed: Vec<Weak<dyn Pending>>,
}

/// Whose queue it is. Computing a tensor of one level adds to the queue of the level below alone.
#[derive(Clone, Copy)]
pub(crate) enum Level {
    Autodiff,
    Jet,
}

const LEVELS: [Level; 2] = [Level::Autodiff, Level::Jet];

thread_local! {
    static QUEUES: RefCell<[Queue; LEVELS.len()]> = RefCell::default();
}

/// Computes `Jet`'s waiting tensors that are still held, but for the absorbed ones.
pub(crate) fn flush() {
    Level::Jet.flush();
}

/// As [`flush`], at every level.
pub(crate) fn flush_all() {
    LEVELS.into_iter().for_each(Level::flush);
}

/// Computes every deferred tensor that is still held.
pub(crate) fn compute_all() {
    for level in LEVELS {
        level.flush();
        let mut absorbed = level.with_queue(|queue| mem::take(&mut queue.absorbed));
        // The newest first: computing one may release those behind it, which then cost nothing.
        while let Some(tensor) = absorbed.pop() {
            if let Some(tensor) = tensor.upgrade().filter(|tensor| tensor.is_recorded()) {
                tensor.compute();
            }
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

    pub(super) fn push(self, tensor: Weak<dyn Pending>) {
        let oldest = self.with_queue(|queue| {
            queue.waiting.push_back(tensor);
            (queue.waiting.len() > WINDOW)
                .then(|| queue.waiting.pop_front())
                .flatten()
        });
        if let Some(oldest) = oldest {
            self.settle(oldest);
        }
    }

    pub(super) fn flush(self) {
        while let Some(oldest) = self.with_queue(|queue| queue.waiting.pop_front()) {
            self.settle(oldest);
        }
    }

    fn settle(self, weak: Weak<dyn Pending>) {
        let Some(tensor) = weak.upgrade().filter(|tensor| tensor.is_recorded()) else {
            return;
        };
        if !tensor.is_absorbed() {
            return tensor.compute();
        }
        self.with_queue(|queue| {
            if queue.absorbed.len() == queue.absorbed.capacity() {
                queue.absorbed.retain(|tensor| tensor.strong_count() > 0);
            }
            queue.absorbed.push(weak);
        });
    }
}
