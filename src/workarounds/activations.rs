//! burn's gradient of a log-sigmoid is NaN at `-inf`, and its sigmoid is a power in disguise, where shaders
//! lose a NaN.

use burn_backend::{Backend, FloatDType, TensorMetadata, tensor::FloatTensor};

/// In f32, as burn's is.
pub(crate) fn sigmoid<B: Backend>(x: FloatTensor<B>) -> FloatTensor<B> {
    let dtype = x.dtype();
    let odds = B::float_exp(B::float_neg(B::float_cast(x, FloatDType::F32)));
    B::float_cast(
        B::float_recip(B::float_add_scalar(odds, 1.into())),
        dtype.into(),
    )
}

/// `gradient` over `1 + exp(x)`.
pub(crate) fn log_sigmoid_backward<B: Backend>(
    x: FloatTensor<B>,
    gradient: FloatTensor<B>,
) -> FloatTensor<B> {
    B::float_div(gradient, B::float_add_scalar(B::float_exp(x), 1.into()))
}
