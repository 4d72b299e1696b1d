//! Sends work to the device's thread.

use std::{
    hint,
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    time::{Duration, Instant},
};

use burn_cubecl::CubeRuntime;
use cubecl::{
    prelude::ExecutionMode,
    server::{Binding, ComputeServer, Handle},
};
use smallvec::SmallVec;

use super::{
    Executor, Gpu, Server,
    calls::{Numbers, Prepared},
};
use crate::runtime::Outcome;

/// The calls that the device's thread is given at once while it idles. cubecl waits for 32.
const BATCH: usize = 8;
/// Longer than that thread sleeps at a time.
const SPIN: Duration = Duration::from_micros(250);

impl<R: CubeRuntime> Gpu<R> {
    pub(super) fn submit(&self, step: impl FnOnce(&mut Executor<R>) + Send + 'static) {
        self.send(|server| server.in_order(step));
    }

    fn send(&self, task: impl FnOnce(&mut Server<R>) + Send + 'static) {
        #[cfg(all(feature = "cuda", target_os = "linux"))]
        super::cuda::compiling::outlast();
        self.server.submit(task);
    }

    /// What `question` returns after everything so far. A thread that sleeps takes longer to wake than a
    /// small kernel to run, so this one spins at first.
    pub(super) fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Executor<R>) -> T + Send + 'static,
    ) -> T {
        let (sender, answer) = mpsc::sync_channel(1);
        self.send(move |server| _ = sender.send(question(server.caught_up())));
        self.server.flush_queue();
        let start = Instant::now();
        while start.elapsed() < SPIN {
            match answer.try_recv() {
                Ok(answer) => return answer,
                Err(_) => hint::spin_loop(),
            }
        }
        answer.recv().expect("the thread of an open device runs")
    }

    /// Lets what goes straight to cubecl from now on run after everything so far.
    pub(crate) fn hand_over(&self) {
        self.send(|server| _ = server.caught_up());
    }

    /// See [`Executor::verify`].
    pub(crate) fn verify(&self, results: Vec<Binding>, thorough: bool) {
        self.submit(move |executor| executor.verify(results, thorough));
    }

    /// Sends `call` on `buffers` to the device's thread as one task, and returns its outputs.
    ///
    /// Each further task, and each allocation that the other thread frees, would cost this one more than
    /// it takes to record the call. So the task holds its lists inline.
    pub(super) fn replay(
        &self,
        (call, numbers): (Arc<Prepared<R>>, Numbers),
        mut buffers: Vec<Handle>,
        (operands, outcome): (Vec<Outcome>, Outcome),
    ) -> Vec<Handle> {
        let (recording, mut allocations) = (&call.recording, SmallVec::<[_; 6]>::new());
        let alignment = self.client().properties().memory.alignment;
        for &size in recording.allocations() {
            let padded = (size as u64).next_multiple_of(alignment);
            let mut buffer = call.overwritten(&buffers, padded).unwrap_or_else(|| {
                let new = Handle::new(self.stream, padded);
                allocations.push((new.memory.clone(), padded));
                new
            });
            (buffer.offset_start, buffer.offset_end) = (Some(0), Some(padded - size as u64));
            buffers.push(buffer);
        }
        let outputs = Vec::from_iter(recording.places().map(|place| buffers[place].clone()));
        // The handles outlive the sending, or another thread's update in place could be queued first.
        let buffers = SmallVec::<[_; 16]>::from_iter(buffers.iter().cloned().map(Handle::binding));
        let operands = SmallVec::<[_; 12]>::from_iter(operands);
        let (operator, stream) = (call.signature.operator, self.stream);
        let is_replaying = self.is_replaying;
        self.send(move |server| {
            is_replaying.store(true, Relaxed);
            server.in_order(move |executor| executor.begin(&operands));
            for (memory, size) in allocations {
                server.initialize_memory(memory, size, stream);
            }
            for (task, count, arguments) in call.recording.launches(&buffers, &numbers) {
                // SAFETY: the buffers fit the call.
                unsafe { server.launch(task, count, arguments, ExecutionMode::Unchecked, stream) };
            }
            server.in_order(move |executor| executor.end(operator, &outcome));
            is_replaying.store(false, Relaxed);
        });
        // After a flush, the next task would wait until that thread is free.
        if self.replays.fetch_add(1, Relaxed) % BATCH == BATCH - 1 && !is_replaying.load(Relaxed) {
            self.server.flush_queue();
        }
        outputs
    }
}
