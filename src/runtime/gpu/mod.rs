//! A GPU: its one stream, and the launches that it has recorded.

mod calls;
mod checked;
mod server;
mod tensor;
mod tuning;

#[cfg(feature = "distributed")]
use burn_backend::distributed::{DistributedBackend, ReduceOperation};
use burn_backend::{DType, ExecutionError, Scalar, Shape, TensorData};
use burn_cubecl::{CubeRuntime, ops::numeric::full_device_dtype, tensor::CubeTensor};
use burn_jet_kernels::{Layout, Limits};
use burn_std::Metadata;
use calls::{Calls, Signature};
pub(crate) use checked::Checked;
use cubecl::{
    client::ComputeClient,
    device::{Device as _, DeviceService},
    device_handle::DeviceHandle,
    future::block_on,
    prelude::InputScalar,
    server::{Binding, Handle, ServerCommunication},
    stream_id::StreamId,
};
use server::Server;

use super::{
    Engine, Job, Outcome, Request, element,
    failure::{Failure, caught},
    job::result_layout,
};
use crate::report;

/// An open device of the runtime `R`.
pub struct Gpu<R: CubeRuntime> {
    name: R::Device,
    client: ComputeClient<Checked<R>>,
    limits: Limits,
    runs_shaders: bool,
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
    ) -> CubeTensor<Checked<R>> {
        let layout = match layout {
            Some(layout) => result_layout(layout, kind),
            None => Layout::row_major(element(kind.1), &kind.0),
        };
        let meta = Metadata::new(layout.shape, layout.strides);
        CubeTensor::new(self.client.clone(), handle, meta, self.name.clone(), kind.1)
    }

    /// See [`Server::verify`].
    pub(crate) fn verify(&self, results: Vec<Binding>, thorough: bool) {
        self.server
            .submit(move |server| server.verify(results, thorough));
    }

    pub(crate) fn client(&self) -> &ComputeClient<Checked<R>> {
        &self.client
    }
}

/// Stores the kernels that were compiled since the last call.
fn save_kernels() {
    #[cfg(all(feature = "cuda", target_os = "linux"))]
    crate::cache::save();
}

impl<R: CubeRuntime> Engine for Gpu<R> {
    type Name = R::CubeDevice;
    type Tensor = CubeTensor<Checked<R>>;

    const IS_GPU: bool = true;
    const HAS_COLLECTIVES: bool = R::Server::SERVER_COMM_ENABLED;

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
        let own_name = format!("{}{}", tuning::PREFIX, R::name(&below)).leak();
        let server = Server::new(DeviceHandle::new(id), own_name, stream);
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
            calls: Calls::new(name, limits),
            server: DeviceHandle::new(id),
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
        let usage = || self.client.properties().type_usage(element(dtype).into());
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
        self.server.submit(move |server| server.begin(&operands));
        let (result, outcome) = (work(), outcome.clone());
        self.server
            .submit(move |server| server.end(operator, &outcome));
        result
    }

    fn launch<J: Job>(&self, request: Request<Self::Tensor>, job: J) -> Vec<Self::Tensor> {
        let Request {
            family,
            operator,
            outputs,
            ..
        } = request;
        let (mut layouts, mut buffers) = (Vec::new(), Vec::new());
        for tensor in request.inputs {
            let (meta, size) = (*tensor.meta, tensor.handle.size_in_used());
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
        self.operate(
            operator,
            request.operands,
            &request.outcome,
            || match call {
                Ok(call) => {
                    let results = call.run(&self.client, buffers).zip(&outputs);
                    Vec::from_iter(
                        results.map(|((handle, layout), kind)| {
                            self.tensor(handle, Some(layout), kind)
                        }),
                    )
                }
                Err(cause) => {
                    self.server.submit(|server| server.fail(cause));
                    outputs.iter().map(|kind| self.placeholder(kind)).collect()
                }
            },
        )
    }

    fn fill(&self, kind: (Shape, DType), value: Scalar, outcome: &Outcome) -> Self::Tensor {
        self.operate("full", Vec::new(), outcome, || {
            if kind.0.contains(&0) {
                return self.tensor(self.client.empty(0), None, &kind);
            }
            if let Some(cause) = self.refusal(kind.1) {
                self.server.submit(|server| server.fail(cause));
                return self.placeholder(&kind);
            }
            report::count_passed_on("full");
            let (shape, dtype) = kind;
            let value = match value {
                Scalar::Float(value) => InputScalar::new(value, element(dtype)),
                Scalar::Int(value) => InputScalar::new(value, element(dtype)),
                _ => InputScalar::new(value.elem::<u64>(), element(dtype)),
            };
            full_device_dtype(self.client.clone(), shape, self.name.clone(), value, dtype)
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
        let (Metadata { shape, strides }, dtype) = (*tensor.meta, tensor.dtype);
        let part = (tensor.handle).copy_descriptor(shape.clone(), strides, dtype.size());
        let read = || self.client.read_one_tensor_async(part);
        let read = self.operate("a read", vec![outcome.clone()], &Outcome::default(), read);
        async move {
            let bytes = read.await;
            save_kernels();
            outcome.check()?;
            let bytes = bytes.map_err(|error| ExecutionError::WithContext {
                reason: format!("burn-jet: a read failed: {error}"),
            })?;
            Ok(TensorData::from_bytes(bytes, shape, dtype))
        }
    }

    fn catch_up(&self) {
        let done = self.server.submit_blocking(|_| ());
        done.expect("the thread of an open device runs");
    }

    fn wait(&self) {
        if let Err(error) = block_on(self.client.sync()) {
            let failure = Failure::new("the device", error);
            self.server.submit(|server| drop(server.keep(failure)));
        }
    }

    fn sync(&self) -> Result<(), ExecutionError> {
        let finish = self.server.submit_blocking(Server::finish);
        let (done, pending) = finish.expect("the thread of an open device runs");
        let done = block_on(done);
        save_kernels();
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
        unsafe { Burn::<R>::all_reduce(tensor, op, devices).assume_resolved() }
    }

    #[cfg(feature = "distributed")]
    fn sync_collective(name: &Self::Name) {
        if Self::HAS_COLLECTIVES {
            Burn::<R>::sync_collective(name)
        }
    }
}
