//! Two backends with different element types on one device.

use burn::tensor::{DType, Tensor, TensorData};

use super::{child, harness::*};
use crate::{Jet, JetOf};

trials! {
    a_second_default_dtype_is_refused,
}

/// A process whose first tensor is of f16.
pub fn mix_default_dtypes() {
    let values = [1.0001f32, 70000.0];
    Tensor::<JetOf<burn::tensor::f16>, 1>::zeros([1], &device());
    assert_panics(&["f32", "f16"], || {
        Tensor::<Jet, 1>::from_floats(values, &device())
    });
    assert_panics(&["f32", "f16"], || Tensor::<Jet, 1>::ones([2], &device()));
    let explicit = Tensor::<Jet, 1>::from_data(values, (&device(), DType::F32));
    assert_eq!(explicit.into_data(), TensorData::from(values));
}

fn a_second_default_dtype_is_refused() {
    let (success, _, log) = child::run("mix dtypes", &[]);
    assert!(success, "{log}");
}
