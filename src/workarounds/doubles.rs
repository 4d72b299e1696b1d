//! cubecl claims f64 on wgpu, but shaders have exponentials, logarithms and trigonometry for 16 and
//! 32 bits only. Such a kernel fails to compile, and its result reads as zeros.

use burn_backend::{DType, TensorMetadata};
use burn_jet_kernels::transform::Unary;

use crate::{backend::Inner, deferred::JetTensor, route::device};

/// Whether the device computes every function of `dtype`, if it has that type at all.
pub(crate) fn has_functions<B: Inner>(device: &B::Device, dtype: DType) -> bool {
    dtype != DType::F64 || !device::runs_shaders::<B>(device)
}

/// Whether shaders have `op` for f64.
pub(crate) fn is_algebraic(op: Unary) -> bool {
    use Unary::*;
    matches!(op, Abs | Ceil | Floor | Recip | Round | Sqrt | Trunc)
}

/// Panics if the device cannot compute `operator`, which needs such a function, for `tensor`.
pub(crate) fn check<B: Inner>(operator: impl std::fmt::Display, tensor: &JetTensor<B>) {
    assert!(
        has_functions::<B>(tensor.device(), tensor.dtype()),
        "burn-jet: the device's shaders do not support {} of f64; cast the tensor to f32",
        operator.to_string().to_lowercase()
    );
}
