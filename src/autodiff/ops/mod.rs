//! burn's operator traits for `Autodiff`: first what we override, then what we pass on.
//!
//! Floats go to burn's `Autodiff`. Ints and bools have no gradient, and go straight to `Jet`.

mod activation;
mod discrete;
mod float;
mod module;

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{
    BoolDType, Distribution, ExecutionError, FloatDType, IntDType, Scalar, Shape, Slice,
    TensorData, TensorMetadata, TensorPrimitive,
    ops::*,
    quantization::{QuantScheme, QuantizationParametersPrimitive},
    tensor::{BoolTensor, Device, FloatTensor, IndexingUpdateOp, IntTensor, QuantizedTensor},
};

use super::Autodiff;
use crate::{
    backend::Base,
    graph::{Inner, Jet, JetTensor},
    tape::{self, Burn, Tensor, Tracked},
};

/// Has `record` add a step for `operands`, after the operations that were held back.
fn step<B: Inner, C: CheckpointStrategy, const N: usize>(
    operands: [Tensor<B, C>; N],
    record: impl FnOnce([Tracked<B>; N]) -> Tracked<B>,
) -> Tensor<B, C> {
    tape::flush();
    Tensor::tracked(record(operands.map(Tensor::into_value)))
}
