//! Allocates and launches on the device's thread, and tells which operation has failed.
//!
//! cubecl only logs a panic there, and keeps an error for whoever reads next. Here each thread's
//! allocations and launches lie between [`Executor::begin`] and [`Executor::end`]. After the first one
//! that fails, the rest are skipped, and so are those of any operation on the results.
//!
//! A task runs under the `StreamId` of the thread that sent it, which is how callers are told apart.
//! All of them share one stream of the device, so no buffer needs guarding between streams.

use std::sync::Arc;

use cubecl::{
    CompilationError, Compiler, CubeTask,
    backtrace::BackTrace,
    bytes::Bytes,
    device_handle::DeviceHandle,
    future::{DynFut, block_on},
    ir::{DeviceProperties, StorageType},
    prelude::{CubeCount, ExecutionMode, KernelId, KernelMetadata, Runtime},
    profile::ProfileDuration,
    server::*,
    stream_id::StreamId,
};
use cubecl_runtime::{
    kernel::CompiledKernel,
    memory_management::{ManagedMemoryHandle, MemoryAllocationMode},
};
use hashbrown::{HashMap, HashSet};

use super::{
    driver::{Driver, Task},
    tuning,
};
use crate::runtime::{
    Spare,
    failure::{Failure, Outcome, caught},
};

pub(super) struct Executor<R: Runtime> {
    below: DeviceHandle<R::Server>,
    driver: Option<Box<dyn Driver<R>>>,
    stream: StreamId,
    largest_buffer: u64,
    most_cubes: (u32, u32, u32),
    mode: MemoryAllocationMode,
    /// The callers whose operation at hand has failed.
    failing: HashMap<StreamId, Cause>,
    /// For each caller, a failure that its next `sync` returns unless a read has.
    pending: HashMap<StreamId, Arc<Failure>>,
    /// The kernels that cubecl has run. Asking it for errors is slow, so only a first launch does.
    launched: HashSet<KernelId>,
}

enum Cause {
    Operand(Arc<Failure>),
    Own(String),
}

/// A launch, by what is to make it.
pub(super) enum Launch<R: Runtime> {
    Driver(usize, (u32, u32, u32), KernelArguments),
    Cubecl(
        Identified<R::Compiler>,
        CubeCount,
        KernelArguments,
        ExecutionMode,
    ),
    Refused(String),
}

impl<R: Runtime> Executor<R> {
    pub fn new(
        below: DeviceHandle<R::Server>,
        driver: Option<Box<dyn Driver<R>>>,
        stream: StreamId,
        properties: &DeviceProperties,
    ) -> Self {
        Self {
            below,
            driver,
            stream,
            largest_buffer: properties.memory.max_page_size,
            most_cubes: properties.hardware.max_cube_count,
            mode: MemoryAllocationMode::Auto,
            failing: HashMap::default(),
            pending: HashMap::default(),
            launched: HashSet::default(),
        }
    }

    /// Begins the caller's operation on `operands`.
    pub fn begin(&mut self, operands: &[Outcome]) {
        match operands.iter().find_map(Outcome::failure) {
            Some(failure) => {
                let cause = Cause::Operand(failure.clone());
                self.failing.insert(StreamId::current(), cause);
            }
            None => _ = self.take_cause(),
        }
    }

    /// Ends that operation, and gives its failure to `outcome`.
    pub fn end(&mut self, operator: &str, outcome: &Outcome) {
        match self.take_cause() {
            Some(Cause::Operand(failure)) => outcome.fail(failure),
            Some(Cause::Own(cause)) => outcome.fail(self.keep(Failure::new(operator, cause))),
            None => {}
        }
    }

    /// Fails the caller's operation, unless it has failed already.
    pub fn fail(&mut self, cause: String) {
        let entry = self.failing.entry(StreamId::current());
        entry.or_insert(Cause::Own(cause));
    }

    /// Fails the caller's operation, which went straight to cubecl, if one of its `results` has no
    /// memory. With `thorough`, it also takes the errors of its launches.
    pub fn verify(&mut self, results: Vec<Binding>, thorough: bool) {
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
    pub fn keep(&mut self, failure: Arc<Failure>) -> Arc<Failure> {
        self.pending.retain(|_, failure| !failure.is_reported());
        let entry = self.pending.entry(StreamId::current());
        entry.or_insert_with(|| failure.clone());
        failure
    }

    /// Waits for the device. Also returns a failure of the caller's that no read has returned.
    pub fn finish(&mut self) -> (DynFut<Result<(), ServerError>>, Option<Arc<Failure>>) {
        let pending = self.pending.remove(&StreamId::current());
        let done = self.call(|below, stream| below.sync(stream));
        (done, pending.filter(|failure| !failure.is_reported()))
    }

    /// Has the driver launch what it has held back. Each kernel's first launch is made at once, so only a lost device fails here.
    pub fn release(&mut self) {
        if let Err(cause) = self.try_release() {
            self.keep(Failure::new("an earlier launch", cause));
        }
    }

    fn try_release(&mut self) -> Result<(), String> {
        self.driver.as_mut().map_or(Ok(()), |it| it.release())
    }

    /// Calls cubecl's server, which lives on this thread too, after every launch so far.
    pub fn call<T: Send>(&mut self, task: impl FnOnce(&mut R::Server, StreamId) -> T + Send) -> T {
        self.release();
        self.call_early(task)
    }

    fn call_early<T: Send>(&self, task: impl FnOnce(&mut R::Server, StreamId) -> T + Send) -> T {
        let stream = self.stream;
        let result = self.below.submit_blocking(move |below| task(below, stream));
        result.expect("cubecl's server has panicked")
    }

    pub fn allocate(&mut self, memory: ManagedMemoryHandle, size: u64) {
        self.unless_failing(|this| {
            let largest = this.largest_buffer;
            if size > largest {
                return Err(format!(
                    "a tensor of {size} bytes is past the device's limit of {largest} for one buffer"
                ));
            }
            let again = |this: &mut Self, memory| {
                Spare::release_all();
                caught(|| this.clean_up())?;
                this.attempt(|below, stream| {
                    below.flush(stream)?;
                    block_on(below.sync(stream))
                })?;
                this.reserve(memory, size)
            };
            (this.reserve(memory.clone(), size))
                .or_else(|_| again(this, memory))
                .map_err(|_| format!("the device is out of memory for a tensor of {size} bytes"))
        });
        if tracing::enabled!(target: "burn_jet", tracing::Level::TRACE)
            && let Ok(usage) = self.call_early(|below, stream| below.memory_usage(stream))
        {
            tracing::trace!(target: "burn_jet", size, in_use = usage.bytes_in_use, "allocated");
        }
    }

    pub fn clean_up(&mut self) {
        self.driver.iter_mut().for_each(|it| it.cleaned_up());
        self.call(|below, stream| below.memory_cleanup(stream))
    }

    pub fn set_mode(&mut self, mode: MemoryAllocationMode) {
        self.mode = mode;
        self.call(|below, stream| below.allocation_mode(mode, stream))
    }

    pub fn write(&mut self, parts: Vec<(CopyDescriptor, Bytes)>) {
        self.unless_failing(|this| {
            let flushes = (this.driver.as_mut()).is_some_and(|it| it.is_flush_due(&parts));
            this.attempt(|below, stream| {
                below.write(parts, stream);
                if flushes { below.flush(stream) } else { Ok(()) }
            })
        });
    }

    pub fn read(&mut self, parts: Vec<CopyDescriptor>) -> DynFut<Result<Vec<Bytes>, ServerError>> {
        let read = match self.take_cause() {
            Some(Cause::Own(cause)) => Err(cause),
            Some(Cause::Operand(_)) => Err("an operand has failed".into()),
            None => (self.try_release())
                .and_then(|()| self.attempt(|below, stream| Ok(below.read(parts, stream)))),
        };
        read.unwrap_or_else(|cause| Box::pin(async { Err(error(cause)) }))
    }

    /// Readies a launch, whose kernel may start to compile meanwhile.
    pub fn prepare(
        &mut self,
        task: Task<R>,
        count: CubeCount,
        arguments: KernelArguments,
        mode: ExecutionMode,
    ) -> Launch<R> {
        // wgpu would drop the launches around this one too.
        let most = self.most_cubes;
        if let CubeCount::Static(x, y, z) = count
            && (x > most.0 || y > most.1 || z > most.2)
        {
            let cubes = (x, y, z);
            let cause = format!("{cubes:?} cubes are past the device's limit of {most:?}");
            return Launch::Refused(cause);
        }
        let mut id = match caught(|| task.id()) {
            Ok(id) => id,
            Err(cause) => return Launch::Refused(cause),
        };
        id.mode(mode);
        let (Some(driver), &CubeCount::Static(x, y, z)) = (
            self.driver.as_mut().filter(|it| it.takes(&arguments)),
            &count,
        ) else {
            return Launch::Cubecl(Identified { task, id }, count, arguments, mode);
        };
        let kernel = match driver.find(&id, (x, y, z)) {
            Some(kernel) => kernel,
            None => match tuning::refusal(task.name()) {
                Some(cause) => return Launch::Refused(cause),
                None => driver.compile(id, task, mode, ((x, y, z), &arguments)),
            },
        };
        Launch::Driver(kernel, (x, y, z), arguments)
    }

    /// Whether `launch` would not wait for another thread.
    pub fn is_ready(&self, launch: &Launch<R>) -> bool {
        match (launch, &self.driver) {
            (Launch::Driver(kernel, ..), Some(driver)) => driver.is_ready(*kernel),
            _ => true,
        }
    }

    /// # Safety
    ///
    /// As for [`ComputeServer::launch`].
    pub unsafe fn launch(&mut self, launch: Launch<R>) {
        self.unless_failing(|this| match launch {
            Launch::Refused(cause) => Err(cause),
            Launch::Driver(kernel, cubes, arguments) => {
                let driver = this.driver.as_mut().expect("it has prepared the launch");
                // SAFETY: the caller's promise.
                let launch = |below: &mut R::Server| {
                    caught(|| unsafe { driver.launch(below, kernel, cubes, arguments) })?
                };
                (this.below.submit_blocking(launch)).expect("a panic is caught")
            }
            // SAFETY: the caller's promise.
            Launch::Cubecl(task, count, arguments, mode) => unsafe {
                this.launch_by_cubecl(task, count, arguments, mode)
            },
        });
    }

    pub fn start_profile(&mut self) -> Result<ProfilingToken, ServerError> {
        match self.is_failing() {
            true => Err(error("the operation has failed")),
            false => self.call(|below, stream| below.start_profile(stream)),
        }
    }

    pub fn end_profile(&mut self, token: ProfilingToken) -> Result<ProfileDuration, ProfileError> {
        let duration = self.call(|below, stream| below.end_profile(stream, token));
        // burn's autotuner takes another kernel in place of one that fails.
        match self.take_cause() {
            Some(Cause::Own(cause)) => Err(ProfileError::Server(Box::new(error(cause)))),
            _ => duration,
        }
    }

    fn is_failing(&self) -> bool {
        !self.failing.is_empty() && self.failing.contains_key(&StreamId::current())
    }

    fn take_cause(&mut self) -> Option<Cause> {
        (!self.failing.is_empty()).then(|| self.failing.remove(&StreamId::current()))?
    }

    fn unless_failing(&mut self, step: impl FnOnce(&mut Self) -> Result<(), String>) {
        if !self.is_failing()
            && let Err(cause) = step(self)
        {
            self.fail(cause);
        }
    }

    /// As [`call`](Self::call), with the cause of an error or a panic.
    fn attempt<T: Send>(
        &mut self,
        task: impl FnOnce(&mut R::Server, StreamId) -> Result<T, ServerError> + Send,
    ) -> Result<T, String> {
        self.call(|below, stream| caught(|| task(below, stream))?.map_err(cause_of))
    }

    fn reserve(&mut self, memory: ManagedMemoryHandle, size: u64) -> Result<(), String> {
        let (driver, stream, mode) = (&mut self.driver, self.stream, self.mode);
        let reserve = |below: &mut R::Server| match driver {
            Some(driver) => driver.allocate(below, memory, size, mode),
            None => caught(|| below.initialize_memory(memory, size, stream)),
        };
        (self.below.submit_blocking(reserve)).expect("a panic is caught")
    }

    /// # Safety
    ///
    /// As for [`ComputeServer::launch`].
    unsafe fn launch_by_cubecl(
        &mut self,
        task: Identified<R::Compiler>,
        count: CubeCount,
        arguments: KernelArguments,
        mode: ExecutionMode,
    ) -> Result<(), String> {
        let first = (!self.launched.contains(&task.id)).then(|| task.id.clone());
        let is_first = first.is_some();
        if is_first && let Some(cause) = tuning::refusal(task.name()) {
            return Err(cause);
        }
        if is_first && let Err(cause) = self.attempt(|below, stream| below.flush(stream)) {
            self.keep(Failure::new("an earlier launch", cause));
        }
        let launched = self.attempt(|below, stream| {
            // SAFETY: the caller's promise.
            unsafe { below.launch(Box::new(task), count, arguments, mode, stream) };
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

/// A kernel with its id, which cubecl would otherwise build again.
pub(super) struct Identified<C: Compiler> {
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
