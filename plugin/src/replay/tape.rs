//! A cubecl server that notes allocations and launches, and runs nothing.
//!
//! cubecl shows the finished arguments of a launch to a server alone. This one shares the real one's thread.

use std::{
    collections::HashMap,
    fmt, mem,
    sync::{Arc, LazyLock},
};

use burn_fusion::stream::StreamId;
use burn_jet_kernels::{Error, View};
use cubecl::{
    CubeKernel, MemoryAllocationMode,
    bytes::Bytes,
    client::Client,
    device_handle::DeviceHandle,
    dry_run::LaunchMode,
    future::DynFut,
    logging::ServerLogger,
    profile::{Instant, ProfileDuration},
    server::*,
};
use cubecl_common::device::{DeviceId, DeviceService, ServerUtilitiesHandle, ServiceId};
use cubecl_server::{
    allocator::ContiguousMemoryLayoutPolicy,
    memory_management::{ManagedMemoryHandle, ManagedMemoryId, StreamMemoryReport},
    storage::{ComputeStorage, ManagedResource, StorageHandle, StorageId},
};
use parking_lot::Mutex;

/// What one call has done.
#[derive(Default)]
pub(super) struct Notes {
    /// Those of the inputs, and then of the allocations.
    pub memories: Vec<ManagedMemoryId>,
    /// In bytes.
    pub allocations: Vec<u64>,
    pub launches: Vec<(Box<dyn CubeKernel>, CubeCount, KernelArguments)>,
    pub results: Vec<View>,
}

/// Notes what `call` would do on the device of `real` with buffers of these `sizes`. That device's thread passes the
/// notes to `take`, when it comes to them.
pub(super) fn record(
    real: &Client,
    sizes: &[u64],
    call: impl FnOnce(&Client, Vec<Handle>) -> Result<Vec<View>, Error>,
    take: impl FnOnce(Notes) + Send + 'static,
) -> Result<(), Error> {
    // cubecl allows a device one tape, so its calls take turns.
    static TAPES: LazyLock<Mutex<HashMap<DeviceId, Client>>> = LazyLock::new(Mutex::default);
    let (device, mut tapes) = (real.service_id().device, TAPES.lock());
    let client = tapes.entry(device).or_insert_with(|| Tape::client(real));
    let tape = DeviceHandle::<Tape>::new(device);

    let stand_in = |&size| Handle::new(client.service_id(), StreamId::current(), size);
    let inputs = Vec::from_iter(sizes.iter().map(stand_in));
    let notes = Notes {
        memories: Vec::from_iter(inputs.iter().map(|it| it.memory.clone().binding().id())),
        ..Notes::default()
    };
    tape.submit(|tape| tape.notes = notes);
    let results = call(client, inputs)?;
    tape.submit(|tape| {
        tape.notes.results = results;
        take(mem::take(&mut tape.notes));
    });
    Ok(())
}

struct Tape {
    utilities: Arc<ServerUtilities>,
    notes: Notes,
}

impl Tape {
    fn client(real: &Client) -> Client {
        let device = real.service_id().device;
        let (utilities, _) = ServerUtilities::init(
            ServiceId::of::<Self>(device),
            "tape",
            real.properties().clone(),
            real.target_properties().clone(),
            Arc::default(),
            ContiguousMemoryLayoutPolicy::new(1),
        );
        let (utilities, notes) = (Arc::new(utilities), Notes::default());
        Client::init(device, Self { utilities, notes })
    }
}

impl fmt::Debug for Tape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tape")
    }
}

fn unrecorded() -> ! {
    unreachable!("a recorded call only allocates bytes and launches kernels")
}

/// Defines methods that no recorded call reaches.
macro_rules! unrecorded {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {$(
        fn $name(&mut self, $(_: $parameter),*) -> $result {
            unrecorded()
        }
    )*};
}

type Served<T = ()> = Result<T, ServerError>;

impl DeviceService for Tape {
    fn init(_: DeviceId) -> Self {
        unreachable!("the client brings its server")
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        self.utilities.clone()
    }
}

impl ServerCommunication for Tape {}

impl Server for Tape {
    fn initialize_memory(&mut self, memory: ManagedMemoryHandle, size: u64, _: StreamId) -> Served {
        self.notes.memories.push(memory.binding().id());
        self.notes.allocations.push(size);
        Ok(())
    }

    unsafe fn launch(
        &mut self,
        kernel: Box<dyn CubeKernel>,
        count: CubeCount,
        arguments: KernelArguments,
        _: StreamId,
        _: LaunchMode,
    ) {
        self.notes.launches.push((kernel, count, arguments));
    }

    fn logger(&self) -> Arc<ServerLogger> {
        self.utilities.logger.clone()
    }

    fn utilities(&self) -> Arc<ServerUtilities> {
        self.utilities.clone()
    }

    // With cubecl's profiling on, the client times each launch, and these take no time.
    fn start_profile(&mut self, _: StreamId) -> Served<ProfilingToken> {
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

    unrecorded! {
        read(Vec<CopyDescriptor>, StreamId) -> DynFut<Served<Vec<Bytes>>>;
        write(Vec<(CopyDescriptor, Bytes)>, StreamId) -> ();
        sync(Vec<BufferBinding>, StreamId) -> DynFut<Served>;
        check(Vec<BufferBinding>, StreamId) -> Served;
        flush(StreamId) -> Served;
        memory_report(StreamId) -> Option<StreamMemoryReport>;
        memory_cleanup(StreamId) -> Served;
        allocation_mode(MemoryAllocationMode, StreamId) -> ();
    }
}

impl ServerStorage for Tape {
    type Storage = Self;

    unrecorded! {
        get_resource(BufferBinding, StreamId) -> Served<ManagedResource<()>>;
    }
}

impl ComputeStorage for Tape {
    type Resource = ();

    fn alignment(&self) -> usize {
        unrecorded()
    }

    fn bytes_allocated(&self) -> u64 {
        unrecorded()
    }

    unrecorded! {
        get(&StorageHandle) -> Result<(), IoError>;
        alloc(u64) -> Result<StorageHandle, IoError>;
        dealloc(StorageId) -> ();
        flush() -> ();
    }
}
