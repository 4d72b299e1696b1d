//! Puts a kernel of ours into burn's fusion stream.
//!
//! The stream runs on a server thread that only logs a panic. So a failure there is kept, and the
//! next read or `sync` returns it; the kernel's outputs are filled with NaN, or all bits set.

use std::{
    fmt,
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use burn_backend::{DType, Shape};
use burn_cubecl::{CubeRuntime, fusion::FusionCubeRuntime};
use burn_cubecl_fusion::CubeFusionHandle;
use burn_fusion::stream::{Operation, OperationStreams};
use burn_ir::{CustomOpIr, HandleContainer, OperationIr, TensorId, TensorIr, TensorStatus};
use burn_jet_kernels::replay::Taped;
use cubecl::{Runtime, ir::ElemType};

use super::{
    device, failure,
    job::{Call, Job, Signature},
};
use crate::{
    Family,
    backend::{Inner, Ready},
};

/// Registers `job`, which makes tensors of the shapes and types in `outputs` from `inputs`.
pub(super) fn register<B: Inner>(
    family: Family,
    operator: &'static str,
    inputs: Vec<Ready<B>>,
    outputs: Vec<(Shape, DType)>,
    job: impl Job<Taped<B::Runtime>> + Hash + Eq,
) -> Vec<Ready<B>> {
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
    let call = device::calls::<B>(client.device()).find(signature, job);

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
            Err(panic) => failure::message_of(&*panic).into(),
        };

        // The failure is kept for the caller, and the stream goes on.
        let signature = &self.call.signature;
        failure::keep(format!("burn-jet: {} failed: {cause}", signature.operator));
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

    use burn_jet_kernels::{Error, Limits, View};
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
        let read =
            || failure::checked(cubecl::future::block_on(B::float_into_data(output.clone())));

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
