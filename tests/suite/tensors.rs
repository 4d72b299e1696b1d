//! Moves arrays to and from burn.

use burn::{
    prelude::*,
    tensor::{BasicOps, DType},
};

use super::compare::stored;
use crate::{Jet, reference::Array};

/// Uniform values that `dtype` holds exactly.
pub fn random(shape: &[usize], low: f64, high: f64, dtype: DType, seed: u64) -> Array {
    Array::random(shape, low, high, seed).map(|value| stored(value, dtype))
}

/// A tensor of any backend and kind.
pub fn upload<B: Backend, const D: usize, K: BasicOps<B>>(
    array: &Array,
    dtype: DType,
) -> Tensor<B, D, K> {
    let data = TensorData::new(array.values.clone(), array.shape.clone()).convert_dtype(dtype);
    let tensor = Tensor::from_data(data, (&Default::default(), dtype));
    assert_eq!(tensor.dtype(), dtype);
    tensor
}

pub fn floats<const D: usize>(array: &Array, dtype: DType) -> Tensor<Jet, D> {
    upload(array, dtype)
}

pub fn ints<const D: usize>(array: &Array, dtype: DType) -> Tensor<Jet, D, Int> {
    upload(array, dtype)
}

/// A row of floats.
pub fn row(values: &[f64], dtype: DType) -> Tensor<Jet, 1> {
    floats(&Array::new(&[values.len()], values.iter().copied()), dtype)
}

pub fn read<B: Backend, const D: usize, K: BasicOps<B>>(tensor: Tensor<B, D, K>) -> Array {
    let dtype = tensor.dtype();
    let data = tensor.into_data();
    assert_eq!(data.dtype, dtype);
    Array::new(&data.shape, data.iter::<f64>())
}

/// The elements of a tensor.
pub fn values<B: Backend, const D: usize, K: BasicOps<B>>(tensor: Tensor<B, D, K>) -> Vec<f64> {
    read(tensor).values
}
