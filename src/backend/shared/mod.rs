//! The signatures that `Jet` and `Autodiff` both pass on, and the names that those use.

#[macro_use]
mod boolean;
#[macro_use]
mod float;
#[macro_use]
mod int;
#[macro_use]
mod module;

pub(crate) use burn_backend::{
    BoolDType, DType, Distribution, FloatDType, IntDType, Scalar, Shape, Slice, TensorData,
    TensorMetadata, TensorPrimitive,
    ops::*,
    quantization::{QuantScheme, QuantizationParametersPrimitive},
    tensor::{BoolTensor, Device, FloatTensor, IndexingUpdateOp, IntTensor, QuantizedTensor},
};
