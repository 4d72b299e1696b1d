//! Keeps a buffer that another thread uses from being written or reused too soon.
//!
//! cubecl runs a stream's kernels after those that made their inputs. But nothing makes a later
//! kernel wait for them, which may overwrite such an input in place, or get its memory once it is
//! freed. So we hold a buffer that was lent to a stream until it has no other holder, views
//! included, and that stream has done its work.

use std::{
    collections::HashMap,
    mem,
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
    thread::{self, Thread},
    time::Duration,
};

use burn_backend::StreamId;
use cubecl::{Runtime, client::ComputeClient, future::block_on, server::Handle};

use super::failure;

/// Loans come in bursts, such as of a model's parameters, and one pass should take many.
const PAUSE: Duration = Duration::from_millis(5);

/// The loans of one device.
pub(crate) struct Loans<R: Runtime> {
    client: ComputeClient<R>,
    open: Mutex<Vec<Loan>>,
    /// Held during a pass, which has the loans to itself.
    pass: Mutex<()>,
    /// Makes a pass after each new loan, so that no borrower waits for the device.
    collector: OnceLock<Thread>,
}

struct Loan {
    buffer: Handle,
    borrowers: Vec<StreamId>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<R: Runtime> Loans<R> {
    pub fn new(client: ComputeClient<R>) -> Self {
        Self {
            client,
            open: Mutex::default(),
            pass: Mutex::default(),
            collector: OnceLock::new(),
        }
    }

    /// Notes that this thread's stream uses `buffer`.
    pub fn borrow(&'static self, buffer: Handle) {
        let borrowers = vec![StreamId::current()];
        locked(&self.open).push(Loan { buffer, borrowers });
        let collect = || loop {
            thread::park();
            self.collect();
            thread::sleep(PAUSE);
        };
        let start = || thread::spawn(collect).thread().clone();
        self.collector.get_or_init(start).unpark();
    }

    /// Lets go of the buffers that only we hold, after waiting for their borrowers.
    pub fn collect(&self) {
        let _pass = locked(&self.pass);
        let loans = mem::take(&mut *locked(&self.open));
        if loans.is_empty() {
            return;
        }
        // On the device's thread, every buffer has been allocated, and none moves.
        let sorted = self
            .client
            .exclusive(|| merged(loans).partition::<Vec<_>, _>(|loan| loan.buffer.can_mut()));
        let (ended, open) = sorted.expect("the thread of an open device runs");
        locked(&self.open).extend(open);

        let mut borrowers = Vec::new();
        ended.iter().for_each(|loan| loan.add_to(&mut borrowers));
        for borrower in borrowers {
            // This takes the stream's errors, which its own thread is yet to be told.
            if let Err(error) = block_on(borrower.executes(|| self.client.sync())) {
                failure::keep(error.to_string());
            }
        }
    }
}

impl Loan {
    fn add_to(&self, borrowers: &mut Vec<StreamId>) {
        for borrower in &self.borrowers {
            if !borrowers.contains(borrower) {
                borrowers.push(*borrower);
            }
        }
    }
}

/// One loan for each buffer.
fn merged(loans: Vec<Loan>) -> impl Iterator<Item = Loan> {
    let mut by_buffer = HashMap::<String, Loan>::new();
    for loan in loans {
        // cubecl shows a buffer's identity in no other way.
        by_buffer
            .entry(format!("{:?}", loan.buffer.memory))
            .and_modify(|first| loan.add_to(&mut first.borrowers))
            .or_insert(loan);
    }
    by_buffer.into_values()
}
