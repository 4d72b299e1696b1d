//! burn-flex sums the taps of a 3-D convolution's gradients in f16, and multiplies matrices of i32 and i64
//! alone.

use burn_backend::{DType, IntDType, ops::IntTensorOps};

use super::halves::{narrowed, widened};
use crate::{
    graph::{Inner, Jet, JetTensor},
    runtime::Engine,
};

/// The convolution of `operands` and a `bias` that `by_burn` computes, on the CPU in at least 32 bits.
pub(crate) fn convolution<B: Inner, const N: usize>(
    operands: [JetTensor<B>; N],
    bias: Option<JetTensor<B>>,
    by_burn: impl FnOnce([JetTensor<B>; N], Option<JetTensor<B>>) -> JetTensor<B>,
) -> JetTensor<B> {
    let dtype = operands[0].dtype();
    match B::Engine::IS_GPU {
        true => by_burn(operands, bias),
        false => narrowed(by_burn(operands.map(widened), bias.map(widened)), dtype),
    }
}

/// The product of matrices of ints that `by_burn` computes. Sums that wrap have the same low bits in a
/// wider type.
pub(crate) fn int_matmul<B: Inner>(
    operands: [JetTensor<B>; 2],
    by_burn: impl FnOnce([JetTensor<B>; 2]) -> JetTensor<B>,
) -> JetTensor<B> {
    let dtype = operands[0].dtype();
    if B::Engine::IS_GPU || matches!(dtype, DType::I32 | DType::I64) {
        return by_burn(operands);
    }
    let product = by_burn(operands.map(|x| Jet::int_cast(x, IntDType::I64)));
    Jet::int_cast(product, dtype.into())
}
