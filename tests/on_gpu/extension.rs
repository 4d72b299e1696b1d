//! A project's own kernels and generic code work with our backends.

use std::thread;

use burn::{
    prelude::*,
    tensor::{DType, TensorPrimitive, backend::AutodiffBackend, ops::FloatTensor},
};
use burn_cubecl::{ops::numeric, tensor::CubeTensor};

use super::{
    harness::{assert_panics, calls_of, client, device},
    tensors::{row, values},
};
use crate::{Jet, Runtime};

trials! {
    a_kernel_of_the_project_runs_in_order_on_any_thread,
    its_results_fail_with_its_operands_and_allocations,
    a_tensor_from_another_stream_is_refused,
    one_bound_gives_a_generic_autodiff,
}

fn apply(
    x: Tensor<Jet, 1>,
    kernel: impl FnOnce(CubeTensor<Runtime>) -> CubeTensor<Runtime>,
) -> Tensor<Jet, 1> {
    let x: FloatTensor<Jet> = x.into_primitive().tensor();
    let result = Jet::with_cube("own", &device(), |cube| cube.wrap(kernel(cube.unwrap(x))));
    Tensor::from_primitive(TensorPrimitive::Float(result))
}

fn squared(x: Tensor<Jet, 1>) -> Tensor<Jet, 1> {
    apply(x, |x| numeric::mul(x.clone(), x))
}

fn a_kernel_of_the_project_runs_in_order_on_any_thread() {
    let x = row(&[1.0, 2.0], DType::F32);
    let there = || thread::scope(|scope| scope.spawn(|| squared(x.clone() + 1) * 2).join());
    let is_other = |family| family == burn_jet::Family::Other;
    let (result, calls) = calls_of(is_other, || values(squared(there().unwrap())));
    assert_eq!(result, [64.0, 324.0]);
    assert_eq!(calls, ["own: burn: not replaced"; 2]);
    assert_eq!(values(x), [1.0, 2.0]);
}

fn its_results_fail_with_its_operands_and_allocations() {
    let (x, len) = (
        row(&[3.0], DType::F32),
        client().properties().memory.max_page_size as usize / 2,
    );
    let too_large = Tensor::<Jet, 1>::empty([len], &device());
    let allocate = |x: CubeTensor<Runtime>| {
        numeric::empty_device_dtype(x.client, x.device, [len].into(), x.dtype)
    };
    let cases = [
        (squared(too_large.slice(..1024)), "past the device's limit"),
        (apply(x.clone(), allocate), "own failed"),
    ];
    for (result, cause) in cases {
        let error = result.max().try_into_data().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(values(squared(x)), [9.0]);
}

fn a_tensor_from_another_stream_is_refused() {
    let stock = <Runtime as cubecl::Runtime>::client(&device());
    let make = move || numeric::empty_device_dtype(stock.clone(), device(), [2].into(), DType::F32);
    let foreign = thread::spawn(make).join().unwrap();
    assert_panics(&["made within `with_cube`"], || {
        apply(row(&[1.0], DType::F32), |_| foreign)
    });
}

fn one_bound_gives_a_generic_autodiff() {
    fn slope<B: AutodiffBackend>() -> f64 {
        let x = Tensor::<B, 1>::from_floats([3.0], &Default::default()).require_grad();
        let gradients = x.clone().square().sum().backward();
        x.grad(&gradients).unwrap().into_scalar().elem()
    }
    fn run<B: burn_jet::Base>() -> f64 {
        slope::<burn_jet::Autodiff<B>>()
    }
    assert_eq!(run::<Jet>(), 6.0);
}
