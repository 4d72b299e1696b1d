//! Launches a kernel of ours on tensors.

use burn_backend::{DType, Shape};

use super::{Inner, JetTensor, Stored};
use crate::{
    Family,
    runtime::{Engine, Job, Outcome, Request},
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
    let (device, outcome) = (inputs[0].device(), Outcome::default());
    let values = inputs.into_iter().map(JetTensor::into_value);
    let (inputs, operands) = values.map(|value| (value.tensor, value.outcome)).unzip();
    let request = Request {
        family,
        operator,
        inputs,
        operands,
        outcome: outcome.clone(),
        outputs,
    };
    let result = |tensor| {
        let outcome = outcome.clone();
        JetTensor::ready(device, Stored { tensor, outcome })
    };
    device
        .launch(request, job)
        .into_iter()
        .map(result)
        .collect()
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
