//! On CUDA, elementwise work writes over an input that nothing else has, and over no other. Small calls
//! share their launches.

use burn::{
    module::Param,
    optim::{
        AdamConfig, AdamWConfig, GradientsParams, Optimizer, SgdConfig, momentum::MomentumConfig,
    },
    prelude::*,
    tensor::DType,
};
use cubecl::Runtime as _;

use super::{
    compare::Tolerance,
    harness::{FLOATS, Skippable, device},
    tensors::{floats, random, read},
};
use crate::{Jet, Runtime, reference::Array};

trials! {
    an_optimiser_updates_its_parameter_where_it_lies,
    whatever_has_a_tensor_keeps_its_values for FLOATS,
    calls_that_share_a_launch_keep_their_order,
}

type Fused = burn_jet::Autodiff<Jet>;
type Weights = Param<Tensor<Fused, 2>>;

/// cubecl's name for the memory of `x`, which it only prints.
fn memory_of(x: Tensor<Jet, 2>) -> String {
    Jet::sync(&device()).unwrap();
    let x = x.into_primitive().tensor();
    let memory = Jet::with_cube("own", &device(), |cube| cube.unwrap(x).handle.memory);
    let text = format!("{memory:?}");
    text.split_once("location").unwrap().0.into()
}

fn an_optimiser_updates_its_parameter_where_it_lies() -> Skippable {
    fn check(mut optimiser: impl Optimizer<Weights, Fused>) {
        let x = floats(&random(&[64, 128], -1.0, 1.0, DType::F32, 1), DType::F32);
        let mut weights = Param::from_tensor(Tensor::from_inner(x));
        for step in 0..4 {
            let gradients = weights.val().square().sum().backward();
            let slopes = weights.grad(&gradients).unwrap();
            let gradients = GradientsParams::from_grads(gradients, &weights);
            let before = [slopes, weights.val().inner()].map(memory_of);
            weights = optimiser.step(0.1, weights, gradients);
            let after = memory_of(weights.val().inner());
            assert!(
                step == 0 || before.contains(&after),
                "{before:?} and {after}"
            );
        }
    }
    if Runtime::name(&Runtime::client(&device())) != "cuda" {
        return Err("a shader cannot have one buffer twice");
    }
    check(AdamConfig::new().init());
    check(AdamWConfig::new().init());
    check(SgdConfig::new().init());
    check(
        SgdConfig::new()
            .with_momentum(Some(MomentumConfig::new()))
            .init(),
    );
    Ok(())
}

/// Runs of one kernel, on tensors of several sizes. Some read an earlier result, or write over an earlier input.
fn calls_that_share_a_launch_keep_their_order() {
    let sizes = [8, 40_000, 16, 4096, 300_000];
    let mut expected = sizes
        .map(|len| vec![random(&[len], 0.0, 64.0, DType::F32, 3).map(f64::round); 4])
        .concat();
    let mut tensors = Vec::from_iter(expected.iter().map(|x| floats::<1>(x, DType::F32)));
    for step in 0..200 {
        let own = step * 7 % 20;
        let other = own / 4 * 4 + step / 3 % 4;
        expected[own] = expected[own].zip(&expected[other], |a, b| (a + b) % 97.0);
        tensors[own] = (tensors[own].clone() + tensors[other].clone()) % 97;
        // A view needs its values.
        drop(tensors[own].clone().expand([2, expected[own].shape[0]]));
    }
    for (at, (tensor, expected)) in tensors.into_iter().zip(&expected).enumerate() {
        Tolerance::EXACT.check_case(&read(tensor), expected, at);
    }
}

fn whatever_has_a_tensor_keeps_its_values(dtype: DType) {
    type Matrix = Tensor<Jet, 2>;
    type Holder = (fn(Matrix) -> Matrix, fn(Matrix) -> Matrix);
    let x = random(&[96, 96], -8.0, 8.0, dtype, 2).map(f64::round);
    let new = || {
        let own = floats::<2>(&x, dtype) * 1;
        Jet::sync(&device()).unwrap();
        own
    };
    // Each makes a holder of the buffer, and then undoes that.
    let holders: [Holder; 5] = [
        (|x| x, |x| x),
        (|x| x.transpose(), |x| x.transpose()),
        (|x| x.reshape([48, 192]), |x| x.reshape([96, 96])),
        (|x| x.flip([0]), |x| x.flip([0])),
        (|x| x + 1, |x| x - 1),
    ];
    for (case, (hold, undo)) in holders.into_iter().enumerate() {
        let own = new();
        let holder = hold(own.clone());
        Tolerance::EXACT.check_case(&read(own * 2), &x.map(|x| 2.0 * x), case);
        Tolerance::EXACT.check_case(&read(undo(holder)), &x, case);
    }

    let own = new();
    let sums = read(own.clone().flip([0]) + own);
    let expected = Array::from_fn(&x.shape, |at| x.at(at) + x.at(&[95 - at[0], at[1]]));
    Tolerance::EXACT.check_case(&sums, &expected, "its own flip");

    // Each of two outputs may take the buffer of the other's input.
    let sums = new() + new() * 2;
    let (twice, more) = (sums.clone() * 2, new() - sums);
    Tolerance::EXACT.check_case(&read(more), &x.map(|x| -2.0 * x), "two outputs");
    Tolerance::EXACT.check_case(&read(twice), &x.map(|x| 6.0 * x), "two outputs");
}
