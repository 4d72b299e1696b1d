//! Runs a norm, as a function of an input and its parameters, beside burn-ndarray's.

use burn::{
    backend::{Autodiff, NdArray},
    prelude::*,
    tensor::{DType, backend::AutodiffBackend},
};

use super::{
    compare::Tolerance,
    gradients::Fused,
    tensors::{random, read, upload},
};
use crate::{Jet, reference::Array};

pub const F32: DType = DType::F32;
pub const SHAPE: [usize; 4] = [2, 6, 3, 10];

/// A function of an input, a gain and a shift.
pub type Layer<B> = fn(Tensor<B, 4>, Tensor<B, 1>, Tensor<B, 1>) -> Tensor<B, 4>;

/// Values that every float type holds exactly.
fn tensor<B: Backend, const D: usize>(shape: [usize; D], seed: u64, dtype: DType) -> Tensor<B, D> {
    let values = random(&shape, -1.0, 2.0, F32, seed).map(|value| (value * 32.0).round() / 32.0);
    upload::<B, D, Float>(&values, dtype).require_grad()
}

pub fn operands<B: Backend>(dtype: DType) -> (Tensor<B, 4>, Tensor<B, 1>, Tensor<B, 1>) {
    (
        tensor(SHAPE, 1, dtype),
        tensor([10], 2, dtype),
        tensor([10], 3, dtype),
    )
}

/// The output, and the gradients that the operands get.
pub fn trained<B: AutodiffBackend>(layer: Layer<B>, dtype: DType) -> Vec<Array> {
    let (x, gain, shift) = operands::<B>(dtype);
    let output = layer(x.clone(), gain.clone(), shift.clone());
    let all = (output.clone()
        * tensor(output.dims(), 4, dtype)
            .detach()
            .set_require_grad(false))
    .sum()
    .backward();
    let parameters = [gain, shift].map(|own| own.grad(&all).map(read));
    let own = [read(output), read(x.grad(&all).unwrap())];
    own.into_iter()
        .chain(parameters.into_iter().flatten())
        .collect()
}

#[track_caller]
pub fn compare(actual: &[Array], expected: &[Array], dtype: DType, case: usize) {
    assert_eq!(actual.len(), expected.len());
    for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        Tolerance::of_rounded_sum(dtype, dtype, 4, 2.0).check_case(actual, expected, (case, at));
    }
}

/// Compares each layer with its reference, in training and in inference.
#[track_caller]
pub fn check_each<const N: usize>(
    references: [Layer<Autodiff<NdArray>>; N],
    training: [Layer<Fused>; N],
    inference: [Layer<Jet>; N],
) {
    for (case, layer) in references.into_iter().enumerate() {
        let (expected, (x, gain, shift)) = (trained(layer, F32), operands::<Jet>(F32));
        compare(&trained(training[case], F32), &expected, F32, case);
        compare(
            &[read(inference[case](x, gain, shift))],
            &expected[..1],
            F32,
            case,
        );
    }
}

/// The names of the calls of our reductions.
pub fn names(calls: &[String]) -> Vec<&str> {
    let names = calls
        .iter()
        .map(|call| call.split_once(": jet").map_or(&call[..], |(name, _)| name));
    names.filter(|name| !name.starts_with("conv")).collect()
}
