//! burn's running sums, running products and 3-D convolutions of f16 and bf16 round after every term, so that
//! a sum of ones stops at 256 in bf16. Its Fourier transforms panic for them on the device's thread.

use burn_backend::{DType, FloatDType, ops::FloatTensorOps};

use super::strides;
use crate::graph::{Inner, Jet, JetTensor, check};

/// `tensor` in at least 32 bits.
pub(crate) fn widened<B: Inner>(tensor: JetTensor<B>) -> JetTensor<B> {
    match tensor.dtype() {
        DType::F16 | DType::BF16 => Jet::<B>::float_cast(tensor, FloatDType::F32),
        _ => tensor,
    }
}

/// A `result` of widened tensors, back in their `dtype`.
pub(crate) fn narrowed<B: Inner>(result: JetTensor<B>, dtype: DType) -> JetTensor<B> {
    match result.dtype() == dtype {
        true => result,
        false => Jet::<B>::float_cast(result, dtype.into()),
    }
}

/// `operation` of `tensor`, computed in at least 32 bits and rounded once.
pub(crate) fn wide<B: Inner>(
    tensor: JetTensor<B>,
    operation: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
) -> JetTensor<B> {
    let dtype = tensor.dtype();
    narrowed(operation(widened(tensor)), dtype)
}

/// The convolution of `operands` and a `bias` that `by_burn` computes, in at least 32 bits.
pub(crate) fn convolution<B: Inner, const N: usize>(
    operands: [JetTensor<B>; N],
    bias: Option<JetTensor<B>>,
    by_burn: impl FnOnce([JetTensor<B>; N], Option<JetTensor<B>>) -> JetTensor<B>,
) -> JetTensor<B> {
    let others = operands.iter().map(Some).chain([bias.as_ref()]);
    check::one_dtype("a convolution", &operands[0], others);
    let dtype = operands[0].dtype();
    let bias = strides::bias(bias.map(widened));
    narrowed(by_burn(operands.map(widened), bias), dtype)
}
