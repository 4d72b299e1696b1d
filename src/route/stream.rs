//! Puts a kernel of ours into burn's fusion stream.
//!
//! The stream runs on a server thread that only logs a panic. So a failure there is kept, and the
//! next read or `sync` returns it; the kernel's outputs are filled with NaN, or all bits set.

use std::{
    any::{Any, TypeId},
    fmt,
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use burn_backend::{DType, ExecutionError, Shape};
use burn_cubecl::{CubeRuntime, fusion::FusionCubeRuntime};
use burn_cubecl_fusion::CubeFusionHandle;
use burn_fusion::stream::{Operation, OperationStreams};
use burn_ir::{CustomOpIr, HandleContainer, OperationIr, TensorId, TensorIr, TensorStatus};
use burn_jet_kernels::{Limits, replay::Taped};
use cubecl::{
    Runtime,
    device::{Device, DeviceId},
    ir::ElemType,
};

use super::job::{Call, Calls, Job, Signature};
use crate::{
    Family,
    backend::{Inner, Ready},
};

/// The first failure that no caller has been told of.
static FAILURE: Mutex<Option<String>> = Mutex::new(None);

fn failure() -> MutexGuard<'static, Option<String>> {
    FAILURE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A device that we have met.
struct Known {
    key: (TypeId, DeviceId),
    limits: Limits,
    /// The [`Calls`] of its runtime.
    calls: Box<dyn Any + Send + Sync>,
    wait: Box<dyn Fn() + Send + Sync>,
}

static DEVICES: Mutex<Vec<&'static Known>> = Mutex::new(Vec::new());

fn devices() -> MutexGuard<'static, Vec<&'static Known>> {
    DEVICES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Registers `job`, which makes tensors of the shapes and types in `outputs` from `inputs`.
pub(super) fn register<B: Inner>(
    family: Family,
    operator: &'static str,
    inputs: Vec<Ready<B>>,
    outputs: Vec<(Shape, DType)>,
    job: impl Job<Taped<B::Runtime>> + Hash + Eq,
) -> Vec<Ready<B>> {
    static IN_ORDER: Mutex<()> = Mutex::new(());

    let client = inputs[0].client.clone();
    let streams = OperationStreams::with_inputs(&inputs);
    let uninit = |(shape, dtype): &(Shape, DType)| {
        TensorIr::uninit(client.create_empty_handle(), shape.clone(), *dtype)
    };
    let results = Vec::from_iter(outputs.iter().map(uninit));
    let signature = Signature {
        family,
        operator,
        inputs: inputs.iter().map(|x| (x.shape.clone(), x.dtype)).collect(),
        outputs,
    };
    let calls = known::<B>(client.device()).calls.downcast_ref();
    let calls: &Calls<B::Runtime> = calls.expect("devices are known by their runtime");
    let call = calls.find(signature, job);

    // `into_ir` lets go of a tensor. Another thread's use would then be the last, and free it, if
    // that reached the stream before this one.
    let _turn = IN_ORDER.lock().unwrap_or_else(PoisonError::into_inner);
    let tensors = CustomOpIr {
        id: operator.into(),
        inputs: inputs.into_iter().map(|tensor| tensor.into_ir()).collect(),
        outputs: results,
    };
    let kernel = Kernel {
        call,
        inputs: tensors.inputs.iter().map(|x| (x.id, x.status)).collect(),
        outputs: tensors.outputs.iter().map(|x| x.id).collect(),
    };
    client.register(streams, OperationIr::Custom(tensors), kernel)
}

struct Kernel<R: Runtime> {
    call: Arc<Call<R>>,
    inputs: Vec<(TensorId, TensorStatus)>,
    outputs: Vec<TensorId>,
}

impl<R: Runtime> fmt::Debug for Kernel<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "burn_jet::{}", self.call.signature.operator)
    }
}

impl<R: CubeRuntime> Operation<FusionCubeRuntime<R>> for Kernel<R> {
    fn execute(&self, handles: &mut HandleContainer<CubeFusionHandle<R>>) {
        let take = |(id, status): &(TensorId, TensorStatus)| handles.get_handle(id, status);
        let inputs: Vec<_> = self.inputs.iter().map(take).collect();
        let mut outputs = self.outputs.iter();
        let store = |held| handles.register_handle(*outputs.next().expect("one for each"), held);
        let cause = match catch_unwind(AssertUnwindSafe(|| self.call.run(&inputs, store))) {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.to_string(),
            Err(panic) => panic_message(&*panic).into(),
        };

        // The failure is kept for the caller, and the stream goes on.
        let signature = &self.call.signature;
        let message = format!("burn-jet: {} failed: {cause}", signature.operator);
        tracing::error!(target: "burn_jet", "{message}");
        failure().get_or_insert(message);
        for (&id, (shape, dtype)) in self.outputs.iter().zip(&signature.outputs) {
            // One element, broadcast: the failure may have been a lack of memory.
            let poisoned = CubeFusionHandle {
                handle: inputs[0].client.create_from_slice(&[0xff; 16]),
                strides: vec![0; shape.len()].into(),
                dtype: *dtype,
                qparams: None,
                ..inputs[0].clone()
            };
            handles.register_handle(id, poisoned);
        }
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("a panic")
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
    known::<B>(device).limits
}

fn known<B: Inner>(device: &B::Device) -> &'static Known {
    let key = (TypeId::of::<B::Runtime>(), device.to_id());
    let mut devices = devices();
    if let Some(known) = devices.iter().find(|known| known.key == key) {
        return known;
    }
    let (limits, device) = (Limits::of(&B::Runtime::client(device)), device.clone());
    let calls = Box::new(Calls::<B::Runtime>::new(&device, limits));
    let wait = Box::new(move || {
        // The report has no way to return an error, so it is kept for the next read.
        if let Err(error) = B::sync(&device) {
            failure().get_or_insert(error.to_string());
        }
    });
    let known = Box::leak(Box::new(Known {
        key,
        limits,
        calls,
        wait,
    }));
    devices.push(known);
    known
}

/// Waits for this thread's work on every device that we have met.
pub(crate) fn wait_for_devices() {
    let known = devices().clone();
    known.iter().for_each(|known| (known.wait)());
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

    use burn_jet_kernels::{Error, View};
    use cubecl::client::ComputeClient;

    use super::*;
    use crate::route::job::Launched;

    type B = burn_wgpu::Wgpu;

    #[derive(PartialEq, Eq, Hash)]
    struct Failing;

    impl<R: Runtime> Job<R> for Failing {
        fn launch(&self, _: &ComputeClient<R>, _: &Limits, _: Vec<View>) -> Launched {
            Err(Error::Plan("no room".into()))
        }
    }

    #[test]
    fn a_failed_launch_reaches_the_next_read_and_gives_nan() {
        let input = B::float_from_data(TensorData::from([1f32, 2.0]), &Default::default());
        let outputs = vec![(Shape::new([2]), DType::F32)];
        let output = register::<B>(Family::Reduce, "sum", vec![input], outputs, Failing).remove(0);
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
