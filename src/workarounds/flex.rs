//! burn-flex multiplies matrices of i32 and i64 alone.

use burn_backend::{DType, IntDType, ops::IntTensorOps};

use crate::{
    graph::{Inner, Jet, JetTensor},
    runtime::Engine,
};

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
