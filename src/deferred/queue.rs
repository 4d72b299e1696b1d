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

thread_local! {
    static QUEUE: RefCell<Queue> = RefCell::default();
}

/// Runs `action` on the queue, unless the thread is so near its end that the queue is gone.
fn with_queue<T: Default>(action: impl FnOnce(&mut Queue) -> T) -> T {
    QUEUE
        .try_with(|queue| action(&mut queue.borrow_mut()))
        .unwrap_or_default()
}

pub(super) fn push(tensor: Weak<dyn Pending>) {
    let oldest = with_queue(|queue| {
        queue.waiting.push_back(tensor);
        (queue.waiting.len() > WINDOW)
            .then(|| queue.waiting.pop_front())
            .flatten()
    });
    if let Some(oldest) = oldest {
        settle(oldest);
    }
}

/// Computes the waiting tensors that are still held, but for the absorbed ones.
pub(crate) fn flush() {
    while let Some(oldest) = with_queue(|queue| queue.waiting.pop_front()) {
        settle(oldest);
    }
}

/// Computes every deferred tensor that is still held.
pub(crate) fn compute_all() {
    flush();
    let mut absorbed = with_queue(|queue| mem::take(&mut queue.absorbed));
    // The newest first: computing one may release those behind it, which then cost nothing.
    while let Some(tensor) = absorbed.pop() {
        if let Some(tensor) = tensor.upgrade().filter(|tensor| tensor.is_recorded()) {
            tensor.compute();
        }
    }
}

fn settle(weak: Weak<dyn Pending>) {
    let Some(tensor) = weak.upgrade().filter(|tensor| tensor.is_recorded()) else {
        return;
    };
    if !tensor.is_absorbed() {
        return tensor.compute();
    }
    with_queue(|queue| {
        if queue.absorbed.len() == queue.absorbed.capacity() {
            queue.absorbed.retain(|tensor| tensor.strong_count() > 0);
        }
        queue.absorbed.push(weak);
    });
}
