//! The backward steps of `burn_jet::Autodiff`, against finite differences of the f64 loops.

pub mod batch_norm;
pub mod bce;
pub mod chunked;
pub mod conv2d;
pub mod cross_entropy;
pub mod leaves;
pub mod reduce;
pub mod softmax;

use burn::{
    backend::autodiff::checkpoint::strategy::BalancedCheckpointing,
    nn::loss::{BinaryCrossEntropyLossConfig, CrossEntropyLossConfig},
    prelude::*,
    tensor::{DType, TensorPrimitive, activation::softmax, backend::AutodiffBackend},
};
use burn_jet::{Config, Family};

use super::{
    compare::Tolerance,
    harness::{device, traced, without},
    tensors::{random, read, upload},
};
use crate::{
    Jet,
    reference::{Array, fold},
};

trials! {
    a_disabled_family_gives_the_same_gradients,
}

pub type Fused = burn_jet::Autodiff<Jet>;
pub type Balanced = burn_jet::Autodiff<Jet, BalancedCheckpointing>;
pub type Split = burn::backend::Autodiff<Jet>;

const F32: DType = DType::F32;

pub fn leaf<B: AutodiffBackend, const D: usize>(array: &Array, dtype: DType) -> Tensor<B, D> {
    upload::<B, D, Float>(array, dtype).require_grad()
}

/// The gradient at a row `x` of the sum of `function` times `weights`.
pub fn weighted_gradient(
    x: &[f64],
    weights: &[f64],
    function: impl FnOnce(Tensor<Fused, 1>) -> Tensor<Fused, 1>,
) -> Vec<f64> {
    let [x, weights] = [x, weights].map(|row| Array::new(&[row.len()], row.iter().copied()));
    gradient(&x, F32, |x| (function(x) * upload(&weights, F32)).sum()).values
}

/// The gradient of `loss` at `x`.
pub fn gradient<B: AutodiffBackend, const D: usize, const R: usize>(
    x: &Array,
    dtype: DType,
    loss: impl FnOnce(Tensor<B, D>) -> Tensor<B, R>,
) -> Array {
    let x = leaf::<B, D>(x, dtype);
    read(
        x.grad(&loss(x.clone()).backward())
            .expect("the loss depends on the leaf"),
    )
}

/// The backend's operation, which burn's module calls.
pub fn layer_norm<B: Backend, const D: usize>(
    x: Tensor<B, D>,
    gain: Tensor<B, 1>,
    shift: Option<Tensor<B, 1>>,
    epsilon: f64,
) -> Tensor<B, D> {
    let (x, gain) = (x.into_primitive().tensor(), gain.into_primitive().tensor());
    let shift = shift.map(|shift| shift.into_primitive().tensor());
    Tensor::from_primitive(TensorPrimitive::Float(B::layer_norm(
        x, gain, shift, epsilon,
    )))
}

fn classified() -> (Array, Array) {
    (
        random(&[12, 7], -4.0, 4.0, F32, 12),
        random(&[12], 0.0, 7.0, DType::I32, 13),
    )
}

fn dot(a: &Array, b: &Array) -> f64 {
    fold::sum(&a.zip(b, |a, b| a * b).values)
}

/// For a gradient of about 1 whose inputs were rounded to `dtype`.
fn tolerance(dtype: DType) -> Tolerance {
    Tolerance::of_rounded_sum(dtype, dtype, 4, 1.0)
}

/// The result of `action`, whose calls but for sums and means must be these, by our kernels.
#[track_caller]
fn with_steps<T>(operators: &[&str], action: impl FnOnce() -> T) -> T {
    let (result, calls) = traced(action);
    let ours = calls
        .iter()
        .map(|call| call.split_once(": jet").map_or(&call[..], |(name, _)| name));
    let steps = Vec::from_iter(ours.filter(|name| !["sum", "mean"].contains(name)));
    assert_eq!(steps, operators, "the calls were {calls:?}");
    result
}

fn a_disabled_family_gives_the_same_gradients() {
    let (x, t) = classified();
    let labels = random(&x.shape, 0.0, 2.0, DType::I32, 23);
    let all = || {
        gradient::<Fused, 2, 1>(&x, F32, |x| {
            let x = layer_norm(x, Tensor::ones([7], &device()), None, 1e-5);
            let binary = BinaryCrossEntropyLossConfig::new().init(&device());
            CrossEntropyLossConfig::new()
                .init(&device())
                .forward(x.clone(), upload(&t, DType::I32))
                + binary.forward(softmax(x.clone(), 1), upload(&labels, DType::I32))
                + x.max_dim(1).mean()
        })
    };
    let expected = all();
    for family in [Family::Reduce, Family::Softmax, Family::Loss] {
        Config::default().disable(family).install();
        let actual = without(family, all);
        tolerance(F32).check_case(&actual, &expected, family);
    }
}
