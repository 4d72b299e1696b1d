//! A GPU: its one stream, and the launches that it has recorded.

mod calls;
mod checked;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod cuda;
mod driver;
mod executor;
mod sending;
mod server;
mod tensor;
mod tuning;

use std::sync::atomic::{AtomicBool, AtomicUsize};

#[cfg(feature = "distributed")]
use burn_backend::distributed::{DistributedBackend, ReduceOperation};
use burn_backend::{DType, ExecutionError, Scalar, Shape, TensorData};
use burn_cubecl::{CubeRuntime, ops::numeric::full_device_dtype};
use burn_jet_kernels::{Layout, Limits};
use burn_std::{Metadata, tensor::contiguous_strides};
use calls::{Calls, Signature};
pub use checked::Checked;
use cubecl::{
    client::ComputeClient,
    config::compilation::BoundsCheckMode,
    device::{Device as _, DeviceService},
    device_handle::DeviceHandle,
    future::block_on,
    prelude::InputScalar,
    server::{ComputeServer, Handle, ServerCommunication},
    stream_id::StreamId,
};
use executor::Executor;
use server::Server;
use smallvec::SmallVec;
pub(crate) use tensor::GpuTensor;
use tensor::Home;

use super::{
    Engine, Job, Outcome, Primitive, Request, element,
    failure::{Failure, caught},
    job::result_layout,
};
use crate::report;

/// An open device of the runtime `R`.
pub struct Gpu<R: CubeRuntime> {
    home: &'static Home<R>,
    limits: Limits,
    runs_shaders: bool,
    /// Whether cubecl is set to time launches or to check their bounds, which only its client does.
    is_watched: bool,
    replays: AtomicUsize,
    /// Whether the device's thread is at one of those.
    is_replaying: &'static AtomicBool,
    /// The stream of the thread that opened it, which all threads share.
    pub(crate) stream: StreamId,
    calls: Calls<R>,
    server: DeviceHandle<Server<R>>,
}

/// burn's backend, for the methods that take no notice of its element types.
#[cfg(feature = "distributed")]
type Burn<R> = burn_cubecl::CubeBackend<Checked<R>, f32, i32, u8>;

impl<R: CubeRuntime> Gpu<R> {
    /// A compact tensor that lies in `handle`, or else one that lies as `layout` says.
    fn tensor(
        &self,
        handle: Handle,
        layout: Option<&Layout>,
        kind: &(Shape, DType),
    ) -> GpuTensor<R> {
        let meta = match layout {
            Some(layout) => result_layout(layout, &kind.0),
            None => Metadata::new(kind.0.clone(), contiguous_strides(&kind.0)),
        };
        GpuTensor {
            home: self.home,
            handle,
            meta,
            dtype: kind.1,
            qparams: None,
        }
    }

    pub(crate) fn client(&self) -> &ComputeClient<Checked<R>> {
        &self.home.client
    }
}

impl<R: CubeRuntime> Engine for Gpu<R> {
    type Name = R::CubeDevice;
    type Tensor = GpuTensor<R>;

    const IS_GPU: bool = true;
    const HAS_COLLECTIVES: bool = R::Server::SERVER_COMM_ENABLED;

    fn open(name: &R::Device) -> Self {
        let (id, stream) = (name.to_id(), StreamId::current());
        let below = caught(|| R::client(name)).unwrap_or_else(|lost| {
            // The cause stayed on cubecl's thread, so this one meets it again.
            let cause = caught(|| drop(R::Server::init(id))).err().unwrap_or(lost);
            panic!("burn-jet: cannot open {name:?}, for lack of that GPU or of its driver: {cause}")
        });
        let own_name = format!("{}{}", tuning::PREFIX, R::name(&below)).leak();
        #[cfg(all(feature = "cuda", target_os = "linux"))]
        let driver = cuda::open::<R>(id, stream);
        #[cfg(not(all(feature = "cuda", target_os = "linux")))]
        let driver: Option<Box<dyn driver::Driver<R>>> = None;
        let limits = Limits {
            bandwidth: driver.as_ref().map_or(0, |it| it.bandwidth()),
            ..Limits::of(&below)
        };
        let server = Server::new(DeviceHandle::new(id), driver, own_name, stream);
        let utilities = ComputeServer::utilities(&server);
        let is_watched = utilities.logger.profile_level().is_some()
            || !matches!(utilities.check_mode, BoundsCheckMode::Auto);
        let mut client = ComputeClient::init(name, server);
        // SAFETY: the server puts every caller's work on this stream, in the order of its calls.
        unsafe { client.set_stream(stream) };
        let server = DeviceHandle::new(id);
        // Linux would add 50 µs to each of the sleeps in which cubecl's thread waits for work.
        #[cfg(target_os = "linux")]
        server.submit(|_| _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(1)));
        Self {
            home: Box::leak(Box::new(Home {
                name: name.clone(),
                client,
            })),
            limits,
            runs_shaders: R::name(&below).starts_with("wgpu"),
            is_watched,
            replays: AtomicUsize::new(0),
            is_replaying: Box::leak(Box::default()),
            stream,
            calls: Calls::new(name, limits, R::name(&below) == "cuda"),
            server,
        }
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn runs_shaders(&self) -> bool {
        self.runs_shaders
    }

    // In SPIR-V, such a kernel would spoil the launches around it.
    fn refusal(&self, dtype: DType) -> Option<String> {
        let is_number = !matches!(dtype, DType::Bool(_) | DType::QFloat(_) | DType::Flex32);
        let usage = || self.client().properties().type_usage(element(dtype).into());
        (self.runs_shaders && is_number && usage().is_empty())
            .then(|| format!("the device's shaders do not support {}", dtype.name()))
    }

    fn operate<T>(
        &self,
        operator: &'static str,
        operands: Vec<Outcome>,
        outcome: &Outcome,
        work: impl FnOnce() -> T,
    ) -> T {
        self.submit(move |executor| executor.begin(&operands));
        let (result, outcome) = (work(), outcome.clone());
        self.submit(move |executor| executor.end(operator, &outcome));
        result
    }

    fn launch<J: Job>(&self, request: Request<Self::Tensor>, job: J) -> Vec<Self::Tensor> {
        let Request {
            family,
            operator,
            outputs,
            ..
        } = request;
        // With room for what the call allocates.
        let mut buffers = Vec::with_capacity(request.inputs.len() + outputs.len() + 1);
        let mut layouts = SmallVec::<[_; _]>::new();
        for tensor in request.inputs {
            let (meta, size) = (tensor.meta, tensor.handle.size_in_used());
            layouts.push((meta.shape, meta.strides, tensor.dtype, size));
            buffers.push(tensor.handle);
        }
        let dtypes = layouts.iter().map(|input| input.2);
        let mut dtypes = dtypes.chain(outputs.iter().map(|output| output.1));
        let refusal = dtypes.find_map(|dtype| self.refusal(dtype));
        let signature = Signature {
            family,
            operator,
            inputs: layouts,
            is_shared: J::UPDATES_FIRST && !buffers[0].can_mut(),
        };
        let call = refusal.map_or_else(|| self.calls.prepared(signature, job, &buffers), Err);
        let (operands, outcome) = (request.operands, request.outcome);
        let (call, numbers) = match call {
            Ok(call) => call,
            Err(cause) => {
                let fail = || self.submit(|executor| executor.fail(cause));
                self.operate(operator, operands, &outcome, fail);
                return outputs.iter().map(|kind| self.placeholder(kind)).collect();
            }
        };
        call.admit(&buffers);
        let handles = match self.is_watched {
            // SAFETY: the buffers fit the call.
            true => self.operate(operator, operands, &outcome, || unsafe {
                call.recording
                    .replay(self.client(), buffers, &numbers)
                    .collect()
            }),
            false => self.replay((call.clone(), numbers), buffers, (operands, outcome)),
        };
        let results = handles.into_iter().zip(call.recording.layouts());
        let tensor = |((handle, layout), kind)| self.tensor(handle, Some(layout), kind);
        results.zip(&outputs).map(tensor).collect()
    }

    fn fill(&self, kind: (Shape, DType), value: Scalar, outcome: &Outcome) -> Self::Tensor {
        self.operate("full", Vec::new(), outcome, || {
            if kind.0.contains(&0) {
                return self.tensor(self.client().empty(0), None, &kind);
            }
            if let Some(cause) = self.refusal(kind.1) {
                self.submit(|executor| executor.fail(cause));
                return self.placeholder(&kind);
            }
            report::count_passed_on("full");
            let (shape, dtype) = kind;
            let value = match value {
                Scalar::Float(value) => InputScalar::new(value, element(dtype)),
                Scalar::Int(value) => InputScalar::new(value, element(dtype)),
                _ => InputScalar::new(value.elem::<u64>(), element(dtype)),
            };
            let Home { name, client } = self.home;
            GpuTensor::of_plain(full_device_dtype(
                client.clone(),
                shape,
                name.clone(),
                value,
                dtype,
            ))
        })
    }

    fn placeholder(&self, kind: &(Shape, DType)) -> Self::Tensor {
        let bytes = kind.0.num_elements() * kind.1.size();
        self.tensor(Handle::new(self.stream, bytes as u64), None, kind)
    }

    fn read(
        &'static self,
        tensor: Self::Tensor,
        outcome: Outcome,
    ) -> impl Future<Output = Result<TensorData, ExecutionError>> + Send + use<R> {
        let (Metadata { shape, strides }, dtype) = (tensor.meta, tensor.dtype);
        // The handle outlives the asking, or another thread's update in place could be queued first.
        let part = (tensor.handle.clone()).copy_descriptor(shape.clone(), strides, dtype.size());
        let operand = outcome.clone();
        let read = self.ask(move |executor| {
            executor.begin(&[operand]);
            executor.read(vec![part])
        });
        async move {
            let bytes = read.await;
            outcome.check()?;
            let mut bytes = bytes.map_err(|error| ExecutionError::WithContext {
                reason: format!("burn-jet: a read failed: {error}"),
            })?;
            Ok(TensorData::from_bytes(bytes.remove(0), shape, dtype))
        }
    }

    fn catch_up(&self) {
        self.ask(|_| ());
    }

    fn wait(&self) {
        if let Err(error) = block_on(self.client().sync()) {
            let failure = Failure::new("the device", error);
            self.submit(|executor| drop(executor.keep(failure)));
        }
    }

    fn sync(&self) -> Result<(), ExecutionError> {
        let (done, pending) = self.ask(Executor::finish);
        let done = block_on(done);
        match pending {
            Some(failure) => Err(failure.report()),
            None => done.map_err(|error| Failure::new("the device", error).report()),
        }
    }

    #[cfg(feature = "distributed")]
    fn all_reduce(
        tensor: Self::Tensor,
        op: ReduceOperation,
        devices: Vec<burn_backend::DeviceId>,
    ) -> Self::Tensor {
        // SAFETY: the caller makes it a collective tensor again, which is as unresolved.
        GpuTensor::of_plain(unsafe {
            Burn::<R>::all_reduce(tensor.into_plain(), op, devices).assume_resolved()
        })
    }

    #[cfg(feature = "distributed")]
    fn sync_collective(name: &Self::Name) {
        if Self::HAS_COLLECTIVES {
            Burn::<R>::sync_collective(name)
        }
    }
}
