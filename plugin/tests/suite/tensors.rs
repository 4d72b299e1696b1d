//! Moves arrays to and from burn.

use burn::tensor::{DType, Int, Tensor, TensorData, kind::Basic};

use super::{compare::stored, harness::device};
use crate::reference::Array;

/// Uniform values that `dtype` holds exactly.
pub fn random(shape: &[usize], low: f64, high: f64, dtype: DType, seed: u64) -> Array {
    Array::random(shape, low, high, seed).map(|value| stored(value, dtype))
}

/// An array of values in [-1, 1) for each shape.
pub fn drawn<const N: usize>(shapes: [&[usize]; N], dtype: DType) -> [Array; N] {
    std::array::from_fn(|at| random(shapes[at], -1.0, 1.0, dtype, at as u64))
}

fn data(array: &Array, dtype: DType) -> TensorData {
    TensorData::new(array.values.clone(), array.shape.clone()).convert_dtype(dtype)
}

pub fn floats<const D: usize>(array: &Array, dtype: DType) -> Tensor<D> {
    Tensor::from_data(data(array, dtype), (&device(), dtype))
}

/// Floats whose gradient is wanted.
pub fn leaf<const D: usize>(array: &Array, dtype: DType) -> Tensor<D> {
    Tensor::from_data(data(array, dtype), (&device().autodiff(), dtype)).require_grad()
}

/// The result of `function`, and the gradient in `x` of that result's sum when weighted by `slopes`.
pub fn with_gradient<const D: usize>(
    x: &Array,
    slopes: &Array,
    function: impl FnOnce(Tensor<D>) -> Tensor<D>,
) -> [Array; 2] {
    let x = leaf::<D>(x, DType::F32);
    let result = function(x.clone());
    let gradients = (result.clone() * floats(slopes, DType::F32)).backward();
    [result, x.grad(&gradients).expect("a gradient")].map(read)
}

pub fn ints<const D: usize>(array: &Array) -> Tensor<D, Int> {
    Tensor::from_data(data(array, DType::I32), (&device(), DType::I32))
}

pub fn list(values: &[f64]) -> Array {
    Array::new(&[values.len()], values.iter().copied())
}

pub fn read<const D: usize, K: Basic>(tensor: Tensor<D, K>) -> Array {
    let data = tensor.into_data();
    Array::new(data.shape(), data.iter::<f64>())
}
