//! Stands before cubecl's server on the device's thread, and keeps the [`Executor`]'s work in order.
//!
//! While a launch waits for its kernel, it and all later steps go into a backlog. So the program runs
//! on, and its further kernels compile side by side. Whatever has a result works off the backlog first.

use std::{collections::VecDeque, fmt, sync::Arc};

use cubecl::{
    MemoryUsage,
    bytes::Bytes,
    device::{DeviceId, DeviceService, ServerUtilitiesHandle},
    device_handle::DeviceHandle,
    future::DynFut,
    ir::ElemType,
    prelude::{CubeCount, ExecutionMode, Runtime},
    profile::ProfileDuration,
    server::*,
    stream_id::StreamId,
};
use cubecl_runtime::{
    logging::ServerLogger,
    memory_management::{ManagedMemoryHandle, MemoryAllocationMode},
    storage::{ComputeStorage, ManagedResource},
};

use super::{
    checked::Below,
    driver::{Driver, Task},
    executor::{Executor, Launch},
};

/// The most steps in the backlog, and the most bytes that one of them uploads.
const MOST_STEPS: usize = 1 << 14;
const MOST_UPLOADED: usize = 16 << 10;

pub struct Server<R: Runtime> {
    utilities: Arc<ServerUtilities<Self>>,
    executor: Executor<R>,
    /// The oldest first, each with its caller.
    backlog: VecDeque<(StreamId, Step<R>)>,
}

type Action<R> = Box<dyn FnOnce(&mut Executor<R>) + Send>;

enum Step<R: Runtime> {
    Launch(Box<Launch<R>>),
    Other(Action<R>),
}

impl<R: Runtime> Server<R> {
    pub(super) fn new(
        below: DeviceHandle<R::Server>,
        driver: Option<Box<dyn Driver<R>>>,
        name: &'static str,
        stream: StreamId,
    ) -> Self {
        let utilities = below.utilities().downcast::<ServerUtilities<R::Server>>();
        let utilities = utilities.expect("a server's own utilities");
        let (properties, logger) = (utilities.properties.clone(), utilities.logger.clone());
        let known = || Below {
            name,
            utilities: utilities.clone(),
        };
        Self {
            executor: Executor::new(below, driver, stream, &properties),
            utilities: Arc::new(ServerUtilities::new(properties, logger, known(), known())),
            backlog: VecDeque::new(),
        }
    }

    /// Runs `step` after all earlier ones.
    pub(super) fn in_order(&mut self, step: impl FnOnce(&mut Executor<R>) + Send + 'static) {
        match self.backlog.is_empty() {
            true => step(&mut self.executor),
            false => self.defer(Step::Other(Box::new(step))),
        }
    }

    /// The executor, once it has run all earlier steps.
    pub(super) fn caught_up(&mut self) -> &mut Executor<R> {
        self.work_off(0);
        self.executor.release();
        &mut self.executor
    }

    fn defer(&mut self, step: Step<R>) {
        self.backlog.push_back((StreamId::current(), step));
        self.work_off(MOST_STEPS);
    }

    /// Runs the steps that are ready, and waits for others until at most so many are `left`.
    fn work_off(&mut self, left: usize) {
        while let Some((caller, step)) = self.backlog.pop_front() {
            match step {
                Step::Launch(ref launch)
                    if self.backlog.len() < left && !self.executor.is_ready(launch) =>
                {
                    return self.backlog.push_front((caller, step));
                }
                // SAFETY: the promise of the caller of `launch`.
                Step::Launch(launch) => {
                    caller.executes(|| unsafe { self.executor.launch(*launch) })
                }
                Step::Other(step) => caller.executes(|| step(&mut self.executor)),
            }
        }
    }

    fn call<T: Send>(&mut self, task: impl FnOnce(&mut R::Server, StreamId) -> T + Send) -> T {
        self.caught_up().call(task)
    }
}

impl<R: Runtime> fmt::Debug for Server<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("burn_jet::Server")
    }
}

impl<R: Runtime> DeviceService for Server<R> {
    fn init(_: DeviceId) -> Self {
        unreachable!("the device brings its server")
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        self.utilities.clone()
    }
}

type Resource<S> = ManagedResource<<S as ComputeStorage>::Resource>;

impl<R: Runtime> ComputeServer for Server<R> {
    type Kernel = Task<R>;
    type Info = Below<R>;
    type MemoryLayoutPolicy = Below<R>;
    type Storage = <R::Server as ComputeServer>::Storage;

    fn initialize_memory(&mut self, memory: ManagedMemoryHandle, size: u64, _: StreamId) {
        self.in_order(move |executor| executor.allocate(memory, size));
    }

    unsafe fn launch(
        &mut self,
        task: Task<R>,
        count: CubeCount,
        arguments: KernelArguments,
        mode: ExecutionMode,
        _: StreamId,
    ) {
        let launch = self.executor.prepare(task, count, arguments, mode);
        match self.backlog.is_empty() && self.executor.is_ready(&launch) {
            // SAFETY: the caller's promise.
            true => unsafe { self.executor.launch(launch) },
            false => self.defer(Step::Launch(Box::new(launch))),
        }
    }

    fn write(&mut self, parts: Vec<(CopyDescriptor, Bytes)>, _: StreamId) {
        if parts.iter().map(|part| part.1.len()).sum::<usize>() > MOST_UPLOADED {
            self.caught_up();
        }
        self.in_order(|executor| executor.write(parts));
    }

    fn read(
        &mut self,
        parts: Vec<CopyDescriptor>,
        _: StreamId,
    ) -> DynFut<Result<Vec<Bytes>, ServerError>> {
        self.caught_up().read(parts)
    }

    fn start_profile(&mut self, _: StreamId) -> Result<ProfilingToken, ServerError> {
        self.caught_up().start_profile()
    }

    fn end_profile(
        &mut self,
        _: StreamId,
        token: ProfilingToken,
    ) -> Result<ProfileDuration, ProfileError> {
        self.caught_up().end_profile(token)
    }

    fn logger(&self) -> Arc<ServerLogger> {
        self.utilities.logger.clone()
    }

    fn utilities(&self) -> Arc<ServerUtilities<Self>> {
        self.utilities.clone()
    }

    fn staging(&mut self, sizes: &[usize], _: StreamId) -> Result<Vec<Bytes>, ServerError> {
        (self.executor).call(|below, stream| below.staging(sizes, stream))
    }

    fn sync(&mut self, _: StreamId) -> DynFut<Result<(), ServerError>> {
        self.call(|below, stream| below.sync(stream))
    }

    fn flush(&mut self, _: StreamId) -> Result<(), ServerError> {
        self.call(|below, stream| below.flush(stream))
    }

    fn get_resource(
        &mut self,
        binding: Binding,
        _: StreamId,
    ) -> Result<Resource<Self::Storage>, ServerError> {
        self.call(|below, stream| below.get_resource(binding, stream))
    }

    fn memory_usage(&mut self, _: StreamId) -> Result<MemoryUsage, ServerError> {
        self.call(|below, stream| below.memory_usage(stream))
    }

    fn memory_cleanup(&mut self, _: StreamId) {
        self.caught_up().clean_up()
    }

    fn allocation_mode(&mut self, mode: MemoryAllocationMode, _: StreamId) {
        self.in_order(move |executor| executor.set_mode(mode))
    }
}

// Other devices wait for a collective, so none is skipped.
impl<R: Runtime> ServerCommunication for Server<R> {
    const SERVER_COMM_ENABLED: bool = R::Server::SERVER_COMM_ENABLED;

    fn comm_init(&mut self, devices: Vec<DeviceId>) -> Result<(), ServerError> {
        self.call(|below, _| below.comm_init(devices))
    }

    fn sync_collective(&mut self, _: StreamId) -> Result<(), ServerError> {
        self.call(|below, stream| below.sync_collective(stream))
    }

    fn all_reduce(
        &mut self,
        source: Binding,
        target: Binding,
        dtype: ElemType,
        _: StreamId,
        op: ReduceOperation,
        devices: Vec<DeviceId>,
    ) -> Result<(), ServerError> {
        self.call(|below, stream| below.all_reduce(source, target, dtype, stream, op, devices))
    }

    fn send(
        &mut self,
        source: CopyDescriptor,
        dtype: ElemType,
        _: StreamId,
        to: DeviceId,
    ) -> Result<(), ServerError> {
        // It reads on another stream, and the next kernel may write over the source.
        self.call(|below, stream| {
            below.send(source, dtype, stream, to)?;
            below.sync_collective(stream)
        })
    }

    fn recv(
        &mut self,
        target: Handle,
        dtype: ElemType,
        _: StreamId,
        from: DeviceId,
    ) -> Result<(), ServerError> {
        self.call(|below, stream| below.recv(target, dtype, stream, from))
    }
}

#[cfg(all(test, feature = "wgpu"))]
mod tests;
