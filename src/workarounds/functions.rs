//! Functions that burn takes from a shader's own, which drop a NaN, are undefined for a negative base,
//! give four digits or reduce an angle in f16, and its log-sigmoid, which is NaN at `-inf`. Our kernel
//! computes them.

use burn_jet_kernels::transform::{Binary, Unary};

use crate::{
    backend::{Inner, shared::*},
    deferred::{Elementwise, JetTensor},
    route::{device, layout::arithmetic},
};

/// Whether `op`, whose result has `shape`, must not go to burn.
pub(crate) fn needs_our_kernel<B: Inner>(op: &Elementwise<B>, shape: &Shape) -> bool {
    use Unary::*;
    let on_shaders = |x: &JetTensor<B>| device::runs_shaders::<B>(x.device());
    let (x, is_wrong) = match op {
        Elementwise::Unary(LogSigmoid, x, _) => (x, true),
        Elementwise::Unary(Cos | Erf | Sin | Tan, x, _) => {
            (x, x.dtype() != DType::F32 && on_shaders(x))
        }
        Elementwise::Unary(Acos | Acosh | Asin | Atan | Log1p, x, _)
        | Elementwise::Binary(Binary::Pow, x, _)
        | Elementwise::Scalar(Binary::Pow, x, _) => (x, on_shaders(x)),
        _ => return false,
    };
    is_wrong && arithmetic::is_ours(x, shape)
}

pub(crate) fn atan2<B: Inner>(y: JetTensor<B>, x: JetTensor<B>) -> JetTensor<B> {
    super::doubles::check("atan2", &y);
    arithmetic::of_stored(Binary::Atan2, [y, x], B::float_atan2)
}
