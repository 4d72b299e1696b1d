//! Puts a kernel of ours into burn's fusion stream.
//!
//! The stream runs on a server thread that only logs a panic. So a failure there is kept, and the
//! next read or `sync` returns it; the kernel's outputs are filled with NaN, or all bits set.

use std::{
    any::{Any, TypeId},
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use burn_backend::{DType, ExecutionError, Shape};
use burn_cubecl::{CubeRuntime, fusion::FusionCubeRuntime};
use burn_cubecl_fusion::CubeFusionHandle;
use burn_fusion::stream::{Operation, OperationStreams};
use burn_ir::{CustomOpIr, HandleContainer, OperationIr, TensorIr};
use burn_jet_kernels::{Error, Layout, Limits, View};
use burn_std::Strides;
use cubecl::{
    Runtime,
    client::ComputeClient,
    device::{Device, DeviceId},
    ir::ElemType,
};

use crate::{
    Family, Route,
    backend::{Inner, Ready},
    report,
};

/// What a launch gives: its outputs, and the report's name for the kernel.
pub(super) type Launched = Result<(Vec<View>, String), Error>;

type Launch<R> = dyn Fn(&ComputeClient<R>, &Limits, Vec<View>) -> Launched + Send + Sync;

/// The first failure that no caller has been told of.
static FAILURE: Mutex<Option<String>> = Mutex::new(None);

fn failure() -> MutexGuard<'static, Option<String>> {
    FAILURE.lock().unwrap_or_else(PoisonError::into_inner)
}

type Wait = Arc<dyn Fn() + Send + Sync>;

/// A device that we have met.
struct Known {
    key: (TypeId, DeviceId),
    limits: Limits,
    wait: Wait,
}

static DEVICES: Mutex<Vec<Known>> = Mutex::new(Vec::new());

fn devices() -> MutexGuard<'static, Vec<Known>> {
    DEVICES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Registers `launch`, which makes tensors of the shapes and types in `outputs` from `inputs`.
pub(super) fn register<B: Inner>(
    family: Family,
    operator: &'static str,
    inputs: Vec<Ready<B>>,
    outputs: Vec<(Shape, DType)>,
    launch: impl Fn(&ComputeClient<B::Runtime>, &Limits, Vec<View>) -> Launched + Send + Sync + 'static,
) -> Vec<Ready<B>> {
    let client = inputs[0].client.clone();
    let limits = limits::<B>(client.device());
    let streams = OperationStreams::with_inputs(&inputs);
    let inputs: Vec<TensorIr> = inputs.into_iter().map(|tensor| tensor.into_ir()).collect();
    let uninit = |(shape, dtype)| TensorIr::uninit(client.create_empty_handle(), shape, dtype);
    let outputs: Vec<TensorIr> = outputs.into_iter().map(uninit).collect();
    let tensors = CustomOpIr::new(operator, &inputs, &outputs);
    let kernel = Kernel::<B::Runtime> {
        family,
        operator,
        limits,
        inputs,
        outputs,
        launch: Box::new(launch),
    };
    client.register(streams, OperationIr::Custom(tensors), kernel)
}

struct Kernel<R: Runtime> {
    family: Family,
    operator: &'static str,
    limits: Limits,
    inputs: Vec<TensorIr>,
    outputs: Vec<TensorIr>,
    launch: Box<Launch<R>>,
}

impl<R: Runtime> fmt::Debug for Kernel<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "burn_jet::{}", self.operator)
    }
}

impl<R: CubeRuntime> Operation<FusionCubeRuntime<R>> for Kernel<R> {
    fn execute(&self, handles: &mut HandleContainer<CubeFusionHandle<R>>) {
        let take = |tensor: &TensorIr| handles.get_handle(&tensor.id, &tensor.status);
        let inputs: Vec<_> = self.inputs.iter().map(take).collect();
        let (client, device) = (inputs[0].client.clone(), inputs[0].device.clone());
        let view = |(held, tensor): (CubeFusionHandle<R>, &TensorIr)| View {
            layout: Layout {
                dtype: element(held.dtype),
                shape: tensor.shape.to_vec(),
                strides: held.strides.to_vec(),
            },
            handle: held.handle,
        };
        let views = inputs.into_iter().zip(&self.inputs).map(view).collect();

        let launch = || (self.launch)(&client, &self.limits, views);
        let outputs = match catch_unwind(AssertUnwindSafe(launch)) {
            Ok(Ok((outputs, kernel))) => {
                report::record(self.family, self.operator, Route::Kernel(kernel));
                outputs
            }
            Ok(Err(error)) => self.fail(&client, &error.to_string()),
            Err(panic) => self.fail(&client, panic_message(&*panic)),
        };
        for (view, tensor) in outputs.into_iter().zip(&self.outputs) {
            let held = CubeFusionHandle {
                client: client.clone(),
                device: device.clone(),
                dtype: tensor.dtype,
                strides: strides_for_burn(&view.layout, &tensor.shape),
                handle: view.handle,
                qparams: None,
            };
            handles.register_handle(tensor.id, held);
        }
    }
}

impl<R: Runtime> Kernel<R> {
    /// Keeps the failure for the caller, and makes outputs with which the stream can go on.
    fn fail(&self, client: &ComputeClient<R>, cause: &str) -> Vec<View> {
        let message = format!("burn-jet: {} failed: {cause}", self.operator);
        tracing::error!(target: "burn_jet", "{message}");
        failure().get_or_insert(message);
        // One element, broadcast: the failure may have been a lack of memory.
        let poisoned = |tensor: &TensorIr| View {
            handle: client.create_from_slice(&[0xff; 16]),
            layout: Layout {
                dtype: element(tensor.dtype),
                shape: tensor.shape.to_vec(),
                strides: vec![0; tensor.shape.len()],
            },
        };
        self.outputs.iter().map(poisoned).collect()
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("a panic")
}

/// The strides of an output. burn copies a tensor whose strides are not the usual row-major ones,
/// even where they differ only along axes of length 1, so those get the usual ones if they can.
fn strides_for_burn(layout: &Layout, shape: &Shape) -> Strides {
    match layout.is_row_major() {
        true => Layout::row_major(layout.dtype, shape).strides.into(),
        false => layout.strides.clone().into(),
    }
}

/// `result`, unless a kernel of ours has failed since the last check.
pub(crate) fn checked<T>(result: Result<T, ExecutionError>) -> Result<T, ExecutionError> {
    match failure().take() {
        Some(reason) => Err(ExecutionError::WithContext { reason }),
        None => result,
    }
}

/// The limits of `device`, which the report waits for from now on.
pub(crate) fn limits<B: Inner>(device: &B::Device) -> Limits {
    let key = (TypeId::of::<B::Runtime>(), device.to_id());
    let mut devices = devices();
    if let Some(known) = devices.iter().find(|known| known.key == key) {
        return known.limits;
    }
    let (limits, device) = (Limits::of(&B::Runtime::client(device)), device.clone());
    let wait = Arc::new(move || {
        // The report has no way to return an error, so it is kept for the next read.
        if let Err(error) = B::sync(&device) {
            failure().get_or_insert(error.to_string());
        }
    });
    devices.push(Known { key, limits, wait });
    limits
}

/// Waits for this thread's work on every device that we have met.
pub(crate) fn wait_for_devices() {
    let waits: Vec<Wait> = devices().iter().map(|known| known.wait.clone()).collect();
    waits.iter().for_each(|wait| wait());
}

/// The type in which a tensor's elements are stored.
pub(crate) fn element(dtype: DType) -> ElemType {
    match dtype {
        DType::Flex32 => DType::F32.into(),
        dtype => dtype.into(),
    }
}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use burn_backend::{TensorData, ops::FloatTensorOps};

    use super::*;

    type B = burn_wgpu::Wgpu;

    #[test]
    fn a_failed_launch_reaches_the_next_read_and_gives_nan() {
        let input = B::float_from_data(TensorData::from([1f32, 2.0]), &Default::default());
        let outputs = vec![(Shape::new([2]), DType::F32)];
        let failing = |_: &_, _: &_, _| Err(Error::Plan("no room".into()));
        let output = register::<B>(Family::Reduce, "sum", vec![input], outputs, failing).remove(0);
        let read = || checked(cubecl::future::block_on(B::float_into_data(output.clone())));

        let error = read().unwrap_err().to_string();
        assert!(
            error.contains("sum failed: the plan does not fit: no room"),
            "{error}"
        );
        assert_eq!(
            read()
                .unwrap()
                .iter::<f32>()
                .filter(|value| value.is_nan())
                .count(),
            2
        );
    }
}
