//! burn differentiates GELU's tanh approximation, although its GELU is the exact one. Its gradient of a
//! log-sigmoid is NaN at `-inf`, and its sigmoid is a power in disguise, where shaders lose a NaN.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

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

/// `gradient` times `cdf(x) + x pdf(x)`, of the standard normal distribution.
pub(crate) fn gelu_backward<B: Backend>(
    x: FloatTensor<B>,
    gradient: FloatTensor<B>,
) -> FloatTensor<B> {
    let scaled = B::float_mul_scalar(x, FRAC_1_SQRT_2.into());
    let bell = B::float_exp(B::float_neg(B::float_mul(scaled.clone(), scaled.clone())));
    let tail = B::float_mul_scalar(B::float_mul(scaled.clone(), bell), FRAC_2_SQRT_PI.into());
    let twice = B::float_add(B::float_add_scalar(B::float_erf(scaled), 1.into()), tail);
    B::float_mul(B::float_mul_scalar(twice, 0.5.into()), gradient)
}

/// `gradient` over `1 + exp(x)`.
pub(crate) fn log_sigmoid_backward<B: Backend>(
    x: FloatTensor<B>,
    gradient: FloatTensor<B>,
) -> FloatTensor<B> {
    B::float_div(gradient, B::float_add_scalar(B::float_exp(x), 1.into()))
}
