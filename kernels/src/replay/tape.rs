//! A cubecl runtime that notes allocations and launches, and runs nothing.
//!
//! cubecl shows the finished arguments of a launch to a runtime's server alone, hence this one.
//! It has the real device's properties, and shares its thread.

use std::{fmt, marker::PhantomData, mem, sync::Arc};

use cubecl::{
    CubeTask, MemoryUsage,
    bytes::Bytes,
    device::{Device, DeviceId, DeviceService, ServerUtilitiesHandle},
    device_handle::DeviceHandle,
    future::DynFut,
    ir::TargetProperties,
    prelude::{ComputeClient, CubeCount, ExecutionMode, Runtime},
    profile::{Instant, ProfileDuration},
    server::*,
    stream_id::StreamId,
    zspace::{Shape, Strides},
};
use cubecl_runtime::{
    logging::ServerLogger,
    memory_management::{ManagedMemoryHandle, MemoryAllocationMode},
    storage::{ComputeStorage, ManagedResource},
};
use parking_lot::{Mutex, MutexGuard};

/// `R`, with a tape in place of the device.
#[derive(Debug, Clone)]
pub struct Taped<R>(PhantomData<R>);

type Task<R> = Box<dyn CubeTask<<R as Runtime>::Compiler>>;
pub type Launch<R> = (Task<R>, CubeCount, KernelArguments);

/// What one call has done so far.
pub(super) struct Notes<R: Runtime> {
    inputs: usize,
    pub allocations: Vec<usize>,
    pub launches: Vec<Launch<R>>,
}

impl<R: Runtime> Notes<R> {
    fn after(inputs: usize) -> Self {
        Self {
            inputs,
            allocations: Vec::new(),
            launches: Vec::new(),
        }
    }
}

/// The notes, which the client and the server share.
#[derive(Clone)]
pub struct Tape<R: Runtime>(Arc<Mutex<Notes<R>>>);

impl<R: Runtime> Tape<R> {
    fn notes(&self) -> MutexGuard<'_, Notes<R>> {
        self.0.lock()
    }

    pub(super) fn begin(&self, inputs: usize) {
        *self.notes() = Notes::after(inputs);
    }
}

/// The notes of everything that `client` was asked for since they began.
pub(super) fn finish<R: Runtime>(client: &ComputeClient<Taped<R>>) -> Notes<R> {
    client.flush().expect("a tape does not fail");
    mem::replace(&mut client.info().notes(), Notes::after(0))
}

impl<R: Runtime> fmt::Debug for Tape<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tape")
    }
}

/// cubecl keeps the identity of a handle private, so its offset tells its place. No buffer is this
/// large.
const PLACE_BYTES: u64 = 1 << 40;

/// A handle without memory.
pub(super) fn placeholder(place: usize, size: u64) -> Handle {
    let offset = place as u64 * PLACE_BYTES;
    Handle::new(StreamId::current(), offset + size).offset_start(offset)
}

/// The place of the placeholder with this offset.
pub(super) fn place_of(offset: Option<u64>) -> usize {
    (offset.expect("a recorded launch takes placeholders") / PLACE_BYTES) as usize
}

/// How far into that placeholder the offset lies.
pub(super) fn skipped_bytes(offset: Option<u64>) -> u64 {
    offset.unwrap_or(0) % PLACE_BYTES
}

impl<R: Runtime> MemoryLayoutPolicy for Tape<R> {
    fn apply(&self, _: StreamId, wanted: &[MemoryLayoutDescriptor]) -> (Handle, Vec<MemoryLayout>) {
        let [MemoryLayoutDescriptor { shape, .. }] = wanted else {
            unrecorded()
        };
        let mut notes = self.notes();
        let handle = placeholder(notes.inputs + notes.allocations.len(), shape[0] as u64);
        notes.allocations.push(shape[0]);
        (handle.clone(), vec![MemoryLayout::new(handle, [1])])
    }
}

fn unrecorded() -> ! {
    unreachable!("a recorded call only allocates bytes and launches kernels")
}

impl<R: Runtime> Runtime for Taped<R> {
    type Compiler = R::Compiler;
    type Server = Server<R>;
    type Device = R::Device;

    fn client(device: &R::Device) -> ComputeClient<Self> {
        let properties = R::client(device).properties().clone();
        let real = DeviceHandle::<R::Server>::new(device.to_id()).utilities();
        let real = real.downcast::<ServerUtilities<R::Server>>();
        let logger = real.expect("a server's own utilities").logger.clone();
        let tape = Tape(Arc::new(Mutex::new(Notes::after(0))));
        let utilities = ServerUtilities::new(properties, logger, tape.clone(), tape);
        ComputeClient::init(device, Server(Arc::new(utilities)))
    }

    fn name(_: &ComputeClient<Self>) -> &'static str {
        "tape"
    }

    fn require_array_lengths() -> bool {
        R::require_array_lengths()
    }

    fn max_cube_count() -> (u32, u32, u32) {
        R::max_cube_count()
    }

    fn can_read_tensor(_: &Shape, _: &Strides) -> bool {
        false
    }

    fn target_properties() -> TargetProperties {
        R::target_properties()
    }

    fn enumerate_devices(_: u16, _: &Tape<R>) -> Vec<DeviceId> {
        Vec::new()
    }
}

#[derive(Debug)]
pub struct Server<R: Runtime>(Arc<ServerUtilities<Self>>);

impl<R: Runtime> DeviceService for Server<R> {
    fn init(_: DeviceId) -> Self {
        unreachable!("the client brings its server")
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        self.0.clone()
    }
}

impl<R: Runtime> ServerCommunication for Server<R> {
    const SERVER_COMM_ENABLED: bool = false;
}

type Resource<S> = ManagedResource<<S as ComputeStorage>::Resource>;

impl<R: Runtime> ComputeServer for Server<R> {
    type Kernel = Task<R>;
    type Info = Tape<R>;
    type MemoryLayoutPolicy = Tape<R>;
    type Storage = <R::Server as ComputeServer>::Storage;

    unsafe fn launch(
        &mut self,
        kernel: Task<R>,
        count: CubeCount,
        arguments: KernelArguments,
        _: ExecutionMode,
        _: StreamId,
    ) {
        let launch = (kernel, count, arguments);
        self.0.info.notes().launches.push(launch);
    }

    fn initialize_memory(&mut self, _: ManagedMemoryHandle, _: u64, _: StreamId) {}

    fn flush(&mut self, _: StreamId) -> Result<(), ServerError> {
        Ok(())
    }

    fn logger(&self) -> Arc<ServerLogger> {
        self.0.logger.clone()
    }

    fn utilities(&self) -> Arc<ServerUtilities<Self>> {
        self.0.clone()
    }

    // With cubecl's profiling on, the client times each launch, and these take no time.
    fn start_profile(&mut self, _: StreamId) -> Result<ProfilingToken, ServerError> {
        Ok(ProfilingToken { id: 0 })
    }

    fn end_profile(
        &mut self,
        _: StreamId,
        _: ProfilingToken,
    ) -> Result<ProfileDuration, ProfileError> {
        let now = Instant::now();
        Ok(ProfileDuration::new_system_time(now, now))
    }

    fn read(
        &mut self,
        _: Vec<CopyDescriptor>,
        _: StreamId,
    ) -> DynFut<Result<Vec<Bytes>, ServerError>> {
        unrecorded()
    }

    fn write(&mut self, _: Vec<(CopyDescriptor, Bytes)>, _: StreamId) {
        unrecorded()
    }

    fn sync(&mut self, _: StreamId) -> DynFut<Result<(), ServerError>> {
        unrecorded()
    }

    fn get_resource(
        &mut self,
        _: Binding,
        _: StreamId,
    ) -> Result<Resource<Self::Storage>, ServerError> {
        unrecorded()
    }

    fn memory_usage(&mut self, _: StreamId) -> Result<MemoryUsage, ServerError> {
        unrecorded()
    }

    fn memory_cleanup(&mut self, _: StreamId) {
        unrecorded()
    }

    fn allocation_mode(&mut self, _: MemoryAllocationMode, _: StreamId) {
        unrecorded()
    }
}
