//! Stands before cubecl's server on the device's thread, and tells which operation has failed.
//!
//! cubecl only logs a panic there, and keeps an error for whoever reads next. Here each thread's
//! allocations and launches lie between [`Server::begin`] and [`Server::end`]. After the first one
//! that fails, the rest are skipped, and so are those of any operation on the results.
//!
//! A task runs under the `StreamId` of the thread that sent it, which is how callers are told apart.
//! All of them share one stream of the device, so no buffer needs guarding between streams.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    sync::Arc,
};

use cubecl::{
    CompilationError, Compiler, CubeTask, MemoryUsage,
    backtrace::BackTrace,
    bytes::Bytes,
    device::{DeviceId, DeviceService, ServerUtilitiesHandle},
    device_handle::DeviceHandle,
    future::{DynFut, block_on},
    ir::{ElemType, StorageType},
    prelude::{CubeCount, ExecutionMode, KernelId, KernelMetadata, Runtime},
    profile::ProfileDuration,
    server::*,
    stream_id::StreamId,
};
use cubecl_runtime::{
    kernel::CompiledKernel,
    logging::ServerLogger,
    memory_management::{ManagedMemoryHandle, MemoryAllocationMode},
    storage::{ComputeStorage, ManagedResource},
};

use super::{checked::Below, tuning};
use crate::runtime::failure::{Failure, Outcome, caught};

type Task<R> = Box<dyn CubeTask<<R as Runtime>::Compiler>>;

pub struct Server<R: Runtime> {
    utilities: Arc<ServerUtilities<Self>>,
    below: DeviceHandle<R::Server>,
    stream: StreamId,
    /// The callers whose operation at hand has failed.
    failing: HashMap<StreamId, Cause>,
    /// For each caller, a failure that its next `sync` returns unless a read has.
    pending: HashMap<StreamId, Arc<Failure>>,
    /// The kernels that have run. Asking cubecl for errors is slow, so only a first launch does.
    launched: HashSet<KernelId>,
}

enum Cause {
    Operand(Arc<Failure>),
    Own(String),
}

impl<R: Runtime> Server<R> {
    pub(super) fn new(
        below: DeviceHandle<R::Server>,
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
            utilities: Arc::new(ServerUtilities::new(properties, logger, known(), known())),
            below,
            stream,
            failing: HashMap::new(),
            pending: HashMap::new(),
            launched: HashSet::new(),
        }
    }

    /// Begins the caller's operation on `operands`.
    pub(super) fn begin(&mut self, operands: &[Outcome]) {
        let caller = StreamId::current();
        match operands.iter().find_map(Outcome::failure) {
            Some(failure) => _ = self.failing.insert(caller, Cause::Operand(failure.clone())),
            None if self.failing.is_empty() => {}
            None => _ = self.failing.remove(&caller),
        }
    }

    /// Ends that operation, and gives its failure to `outcome`.
    pub(super) fn end(&mut self, operator: &str, outcome: &Outcome) {
        if self.failing.is_empty() {
            return;
        }
        match self.failing.remove(&StreamId::current()) {
            Some(Cause::Operand(failure)) => outcome.fail(failure),
            Some(Cause::Own(cause)) => outcome.fail(self.keep(Failure::new(operator, cause))),
            None => {}
        }
    }

    /// Fails the caller's operation, unless it has failed already.
    pub(super) fn fail(&mut self, cause: String) {
        let entry = self.failing.entry(StreamId::current());
        entry.or_insert(Cause::Own(cause));
    }

    /// Fails the caller's operation, which went past this server, if one of its `results` has no
    /// memory. With `thorough`, it also takes the errors of its launches.
    pub(super) fn verify(&mut self, results: Vec<Binding>, thorough: bool) {
        for result in results.into_iter().filter(|result| result.size > 0) {
            if self
                .attempt(|below, stream| below.get_resource(result, stream))
                .is_err()
            {
                self.fail("a result could not be allocated".into());
            }
        }
        if (thorough || self.is_failing())
            && let Err(cause) = self.attempt(|below, stream| below.flush(stream))
        {
            self.fail(cause);
        }
    }

    /// Keeps `failure` for the caller's next `sync`.
    pub(super) fn keep(&mut self, failure: Arc<Failure>) -> Arc<Failure> {
        self.pending.retain(|_, failure| !failure.is_reported());
        let entry = self.pending.entry(StreamId::current());
        entry.or_insert_with(|| failure.clone());
        failure
    }

    /// Waits for the device. Also returns a failure of the caller's that no read has returned.
    pub(super) fn finish(&mut self) -> (DynFut<Result<(), ServerError>>, Option<Arc<Failure>>) {
        let pending = self.pending.remove(&StreamId::current());
        let done = self.sync(self.stream);
        (done, pending.filter(|failure| !failure.is_reported()))
    }

    fn is_failing(&self) -> bool {
        !self.failing.is_empty() && self.failing.contains_key(&StreamId::current())
    }

    /// Calls cubecl's server, which lives on this thread too.
    fn call<T: Send>(&self, task: impl FnOnce(&mut R::Server, StreamId) -> T + Send) -> T {
        let stream = self.stream;
        let result = self.below.submit_blocking(move |below| task(below, stream));
        result.expect("cubecl's server has panicked")
    }

    /// As [`call`](Self::call), with the cause of an error or a panic.
    fn attempt<T: Send>(
        &self,
        task: impl FnOnce(&mut R::Server, StreamId) -> Result<T, ServerError> + Send,
    ) -> Result<T, String> {
        self.call(|below, stream| caught(|| task(below, stream))?.map_err(cause_of))
    }

    fn allocate(&self, memory: ManagedMemoryHandle, size: u64) -> Result<(), String> {
        let largest = self.utilities.properties.memory.max_page_size;
        if size > largest {
            return Err(format!(
                "a tensor of {size} bytes is past the device's limit of {largest} for one buffer"
            ));
        }
        let reserve = |memory| {
            self.attempt(|below, stream| {
                below.initialize_memory(memory, size, stream);
                Ok(())
            })
        };
        reserve(memory.clone())
            .or_else(|_| {
                crate::runtime::Spare::release_all();
                self.attempt(|below, stream| {
                    below.memory_cleanup(stream);
                    below.flush(stream)?;
                    block_on(below.sync(stream))
                })?;
                reserve(memory)
            })
            .map_err(|_| format!("the device is out of memory for a tensor of {size} bytes"))
    }

    /// # Safety
    ///
    /// As for [`ComputeServer::launch`].
    unsafe fn try_launch(
        &mut self,
        task: Task<R>,
        count: CubeCount,
        arguments: KernelArguments,
        mode: ExecutionMode,
    ) -> Result<(), String> {
        // wgpu would drop the launches around this one too.
        let most = self.utilities.properties.hardware.max_cube_count;
        if let CubeCount::Static(x, y, z) = count
            && (x > most.0 || y > most.1 || z > most.2)
        {
            let cubes = (x, y, z);
            return Err(format!(
                "{cubes:?} cubes are past the device's limit of {most:?}"
            ));
        }
        let id = caught(|| task.id())?;
        let first = (!self.launched.contains(&id)).then(|| id.clone());
        let is_first = first.is_some();
        if is_first && let Some(cause) = tuning::refusal(task.name()) {
            return Err(cause);
        }
        if is_first && let Err(cause) = self.attempt(|below, stream| below.flush(stream)) {
            self.keep(Failure::new("an earlier launch", cause));
        }
        let task = Box::new(Identified { task, id });
        let launched = self.attempt(|below, stream| {
            // SAFETY: the caller's promise.
            unsafe { below.launch(task, count, arguments, mode, stream) };
            if is_first {
                below.flush(stream)
            } else {
                Ok(())
            }
        });
        launched.map_err(
            |cause| match cause.strip_suffix(" is not a valid WgpuElement") {
                Some(dtype) => format!("the device's shaders do not support {dtype}"),
                None => cause,
            },
        )?;
        self.launched.extend(first);
        Ok(())
    }
}

/// cubecl wraps the errors of launches in one that says the server is unhealthy.
fn cause_of(error: ServerError) -> String {
    match error {
        ServerError::ServerUnhealthy { mut errors, .. } if !errors.is_empty() => {
            cause_of(errors.remove(0))
        }
        error => error.to_string(),
    }
}

fn error(reason: impl Into<String>) -> ServerError {
    ServerError::Generic {
        reason: reason.into(),
        backtrace: BackTrace::default(),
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
        if !self.is_failing()
            && let Err(cause) = self.allocate(memory, size)
        {
            self.fail(cause);
        }
    }

    unsafe fn launch(
        &mut self,
        task: Task<R>,
        count: CubeCount,
        arguments: KernelArguments,
        mode: ExecutionMode,
        _: StreamId,
    ) {
        if !self.is_failing()
            // SAFETY: the caller's promise.
            && let Err(cause) = unsafe { self.try_launch(task, count, arguments, mode) }
        {
            self.fail(cause);
        }
    }

    fn write(&mut self, parts: Vec<(CopyDescriptor, Bytes)>, _: StreamId) {
        let write = |below: &mut R::Server, stream| {
            below.write(parts, stream);
            Ok(())
        };
        if !self.is_failing()
            && let Err(cause) = self.attempt(write)
        {
            self.fail(cause);
        }
    }

    fn read(
        &mut self,
        parts: Vec<CopyDescriptor>,
        _: StreamId,
    ) -> DynFut<Result<Vec<Bytes>, ServerError>> {
        let read = match self.is_failing() {
            true => Err("an operand has failed".into()),
            false => self.attempt(|below, stream| Ok(below.read(parts, stream))),
        };
        read.unwrap_or_else(|cause| Box::pin(async { Err(error(cause)) }))
    }

    fn start_profile(&mut self, _: StreamId) -> Result<ProfilingToken, ServerError> {
        match self.is_failing() {
            true => Err(error("the operation has failed")),
            false => self.call(|below, stream| below.start_profile(stream)),
        }
    }

    fn end_profile(
        &mut self,
        _: StreamId,
        token: ProfilingToken,
    ) -> Result<ProfileDuration, ProfileError> {
        let duration = self.call(|below, stream| below.end_profile(stream, token));
        // burn's autotuner takes another kernel in place of one that fails.
        match self.failing.remove(&StreamId::current()) {
            Some(Cause::Own(cause)) => Err(ProfileError::Server(Box::new(error(cause)))),
            _ => duration,
        }
    }

    fn logger(&self) -> Arc<ServerLogger> {
        self.utilities.logger.clone()
    }

    fn utilities(&self) -> Arc<ServerUtilities<Self>> {
        self.utilities.clone()
    }

    fn staging(&mut self, sizes: &[usize], _: StreamId) -> Result<Vec<Bytes>, ServerError> {
        self.call(|below, stream| below.staging(sizes, stream))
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
        self.call(|below, stream| below.memory_cleanup(stream))
    }

    fn allocation_mode(&mut self, mode: MemoryAllocationMode, _: StreamId) {
        self.call(|below, stream| below.allocation_mode(mode, stream))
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
        self.call(|below, stream| below.send(source, dtype, stream, to))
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

/// A kernel with its id, which cubecl would otherwise build again.
struct Identified<C: Compiler> {
    task: Box<dyn CubeTask<C>>,
    id: KernelId,
}

impl<C: Compiler> KernelMetadata for Identified<C> {
    fn name(&self) -> &'static str {
        self.task.name()
    }

    fn id(&self) -> KernelId {
        self.id.clone()
    }

    fn address_type(&self) -> StorageType {
        self.task.address_type()
    }
}

impl<C: Compiler> CubeTask<C> for Identified<C> {
    fn compile(
        &self,
        compiler: &mut C,
        options: &C::CompilationOptions,
        mode: ExecutionMode,
        address: StorageType,
    ) -> Result<CompiledKernel<C>, CompilationError> {
        self.task.compile(compiler, options, mode, address)
    }
}
