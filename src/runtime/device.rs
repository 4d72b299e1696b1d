//! What we keep of each device that a program has used.

use std::any::Any;

use burn_backend::{DType, ExecutionError};
use burn_jet_kernels::Limits;
use cubecl::{
    Runtime,
    client::ComputeClient,
    device::{Device as _, DeviceId, DeviceService},
    device_handle::DeviceHandle,
    future::block_on,
    server::{Binding, Handle},
    stream_id::StreamId,
};
use parking_lot::{Mutex, RwLock};

use super::{Checked, Failure, Outcome, calls::Calls, failure::caught, server::Server};

/// An open device. It stays open until the process ends.
pub struct Device<R: Runtime> {
    /// The device as burn names it.
    pub(crate) name: R::Device,
    pub(crate) client: ComputeClient<Checked<R>>,
    pub(crate) limits: Limits,
    /// Whether it runs shaders, which have fewer functions than CUDA and looser ones.
    pub(crate) runs_shaders: bool,
    /// The stream of the thread that opened it, which all threads share.
    pub(crate) stream: StreamId,
    /// The element types of the backends that have made tensors on it.
    pub(crate) elements: Mutex<Vec<DType>>,
    pub(crate) calls: Calls<R>,
    id: DeviceId,
    server: DeviceHandle<Server<R>>,
}

/// A device of any runtime.
trait Open: Any + Send + Sync {
    fn wait(&self);
}

static DEVICES: RwLock<Vec<&'static dyn Open>> = RwLock::new(Vec::new());

impl<R: Runtime> Device<R> {
    /// Opens the device unless that is done, and panics with the cause if it cannot.
    pub(crate) fn of(name: &R::Device) -> &'static Self {
        static OPENING: Mutex<()> = Mutex::new(());
        let id = name.to_id();
        let find = || {
            let devices = DEVICES.read();
            let mut ours = devices
                .iter()
                .filter_map(|&open| (open as &dyn Any).downcast_ref());
            ours.find(|device: &&Self| device.id == id)
        };
        find().unwrap_or_else(|| {
            let _alone = OPENING.lock();
            find().unwrap_or_else(|| {
                let device = Box::leak(Box::new(Self::open(name)));
                DEVICES.write().push(device);
                device
            })
        })
    }

    fn open(name: &R::Device) -> Self {
        let (id, stream) = (name.to_id(), StreamId::current());
        let below = caught(|| {
            #[cfg(all(feature = "cuda", target_os = "linux"))]
            crate::cache::open::<R>(name);
            R::client(name)
        });
        let below = below.unwrap_or_else(|lost| {
            // The cause stayed on cubecl's thread, so this one meets it again.
            let cause = caught(|| drop(R::Server::init(id))).err().unwrap_or(lost);
            panic!("burn-jet: cannot open {name:?}, for lack of that GPU or of its driver: {cause}")
        });
        let server = Server::new(DeviceHandle::new(id), R::name(&below), stream);
        let mut client = ComputeClient::init(name, server);
        // SAFETY: the server puts every caller's work on this stream, in the order of its calls.
        unsafe { client.set_stream(stream) };
        let limits = Limits::of(&below);
        Self {
            name: name.clone(),
            client,
            limits,
            runs_shaders: R::name(&below).starts_with("wgpu"),
            stream,
            elements: Mutex::default(),
            calls: Calls::new(name, limits),
            id,
            server: DeviceHandle::new(id),
        }
    }

    /// Runs the allocations and launches of `work` as one operation. If one of them or of the
    /// `operands` fails, so does `outcome`.
    pub(crate) fn operate<T>(
        &self,
        operator: &'static str,
        operands: Vec<Outcome>,
        outcome: &Outcome,
        work: impl FnOnce() -> T,
    ) -> T {
        self.server.submit(move |server| server.begin(&operands));
        let (result, outcome) = (work(), outcome.clone());
        self.server
            .submit(move |server| server.end(operator, &outcome));
        result
    }

    /// Fails this thread's operation at hand. Returns a buffer of `bytes` that no kernel will touch.
    pub(crate) fn fail(&self, cause: String, bytes: usize) -> Handle {
        self.server.submit(|server| server.fail(cause));
        Handle::new(self.stream, bytes as u64)
    }

    /// See [`Server::verify`].
    pub(crate) fn verify(&self, results: Vec<Binding>, thorough: bool) {
        self.server
            .submit(move |server| server.verify(results, thorough));
    }

    /// Waits until the device's thread has taken all work so far, so that every outcome is known.
    pub(crate) fn catch_up(&self) {
        let done = self.server.submit_blocking(|_| ());
        done.expect("the thread of an open device runs");
    }

    /// Waits for the device, and returns a failure of this thread's that no read has returned.
    pub(crate) fn sync(&self) -> Result<(), ExecutionError> {
        let finish = self.server.submit_blocking(Server::finish);
        let (done, pending) = finish.expect("the thread of an open device runs");
        let done = block_on(done);
        self.save_kernels();
        match pending {
            Some(failure) => Err(failure.report()),
            None => done.map_err(|error| Failure::new("the device", error).report()),
        }
    }

    /// Stores the kernels that were compiled since the last call.
    pub(crate) fn save_kernels(&self) {
        #[cfg(all(feature = "cuda", target_os = "linux"))]
        crate::cache::save();
    }
}

impl<R: Runtime> Open for Device<R> {
    fn wait(&self) {
        if let Err(error) = block_on(self.client.sync()) {
            let failure = Failure::new("the device", error);
            self.server.submit(|server| drop(server.keep(failure)));
        }
    }
}

/// Waits for every open device. An error is kept for the next `sync`.
pub(crate) fn wait_for_all() {
    let devices = DEVICES.read().clone();
    devices.iter().for_each(|device| device.wait());
}
