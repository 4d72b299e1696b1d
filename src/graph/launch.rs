//! Launches a kernel of ours on tensors.

use burn_backend::{DType, Shape};
use burn_jet_kernels::Layout;
use cubecl::server::Handle;

use super::{Inner, JetTensor, Stored};
use crate::{
    Family,
    runtime::{Job, Outcome, Signature, element},
};

/// Runs `job`, which makes tensors of the shapes and types in `outputs` from `inputs`. If it cannot be
/// launched, those have failed.
pub(crate) fn launch<B: Inner, J: Job>(
    family: Family,
    operator: &'static str,
    inputs: Vec<JetTensor<B>>,
    outputs: Vec<(Shape, DType)>,
    job: J,
) -> Vec<JetTensor<B>> {
    let device = inputs[0].device();
    let (mut layouts, mut buffers, mut operands) = (Vec::new(), Vec::new(), Vec::new());
    for Stored { tensor, outcome } in inputs.into_iter().map(JetTensor::into_value) {
        let (meta, size) = (*tensor.meta, tensor.handle.size_in_used());
        layouts.push((meta.shape, meta.strides, tensor.dtype, size));
        buffers.push(tensor.handle);
        operands.push(outcome);
    }
    let signature = Signature {
        family,
        operator,
        inputs: layouts,
        is_shared: J::UPDATES_FIRST && !buffers[0].can_mut(),
    };
    let (call, outcome) = (
        device.calls.prepared(signature, job, &buffers),
        Outcome::default(),
    );
    let tensor = |handle: Handle, layout: Option<&Layout>, (shape, dtype): &(Shape, DType)| {
        // A row-major result may have come with other axes.
        let layout = layout.filter(|layout| !layout.is_row_major()).cloned();
        let layout = layout.unwrap_or_else(|| Layout::row_major(element(*dtype), shape));
        JetTensor::ready(
            device,
            Stored::new(device, handle, layout, *dtype, outcome.clone()),
        )
    };
    device.operate(operator, operands, &outcome, || match &call {
        Ok(call) => {
            let results = call.run(&device.client, buffers).zip(&outputs);
            Vec::from_iter(
                results.map(|((handle, layout), kind)| tensor(handle, Some(layout), kind)),
            )
        }
        Err(cause) => Vec::from_iter(outputs.iter().map(|kind| {
            let bytes = kind.0.num_elements() * kind.1.size();
            tensor(device.fail(cause.clone(), bytes), None, kind)
        })),
    })
}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use burn_backend::{TensorData, ops::FloatTensorOps};
    use burn_jet_kernels::{Error, Limits, View};
    use cubecl::{Runtime, client::ComputeClient, future::block_on};

    use super::*;
    use crate::{Wgpu, runtime::Launched};

    #[derive(PartialEq, Eq, Hash)]
    struct Failing;

    impl Job for Failing {
        fn launch<R: Runtime>(&self, _: &ComputeClient<R>, _: &Limits, _: Vec<View>) -> Launched {
            Err(Error::Plan("no room".into()))
        }
    }

    #[test]
    fn a_launch_without_a_plan_fails_its_results_alone() {
        let data = TensorData::from([1f32, 2.0]);
        let input = <Wgpu>::float_from_data(data.clone(), &Default::default());
        let outputs = vec![(Shape::new([2]), DType::F32)];
        let output = launch(Family::Reduce, "sum", vec![input.clone()], outputs, Failing).remove(0);
        let later = <Wgpu>::float_add(input.clone(), output.clone());
        for failed in [output.clone(), later, output] {
            let error = block_on(<Wgpu>::float_into_data(failed))
                .unwrap_err()
                .to_string();
            assert!(
                error.contains("sum failed: the plan does not fit: no room"),
                "{error}"
            );
        }
        assert_eq!(block_on(<Wgpu>::float_into_data(input)).unwrap(), data);
    }
}
