//! cubecl claims f64 on wgpu, but shaders have exponentials, logarithms and trigonometry for 16 and
//! 32 bits only. Such a kernel fails to compile, and its result reads as zeros.

use burn_backend::DType;
use burn_jet_kernels::transform::{Binary, Unary};

use crate::{
    graph::{Elementwise, Inner, JetTensor},
    runtime::{Device, Engine},
};

/// Whether the device computes every function of `dtype`, if it has that type at all.
pub(crate) fn has_functions(device: &Device<impl Engine>, dtype: DType) -> bool {
    dtype != DType::F64 || !device.runs_shaders()
}

/// As [`check`], if `op` needs such a function.
pub(crate) fn check_elementwise<B: Inner>(op: &Elementwise, tensor: &JetTensor<B>) {
    use Unary::*;
    match op {
        Elementwise::Unary(Abs | Ceil | Floor | Recip | Round | Sqrt | Trunc) => {}
        Elementwise::Unary(op) => check(format_args!("{op:?}"), tensor),
        Elementwise::Binary(Binary::Pow) | Elementwise::Scalar(Binary::Pow, _) => {
            check("powf", tensor)
        }
        Elementwise::Binary(Binary::Atan2) => check("atan2", tensor),
        _ => {}
    }
}

/// Panics if the device cannot compute `operator`, which needs such a function, for `tensor`.
pub(crate) fn check<B: Inner>(operator: impl std::fmt::Display, tensor: &JetTensor<B>) {
    assert!(
        has_functions(tensor.device(), tensor.dtype()),
        "burn-jet: the device's shaders do not support {} of f64; cast the tensor to f32",
        operator.to_string().to_lowercase()
    );
}
