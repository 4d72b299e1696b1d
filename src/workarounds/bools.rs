//! burn has no scalar of a bool type for its kernels, and panics on the device's thread for
//! `equal_elem` and `mask_fill` of bools. Both are plain logic.

use burn_backend::Backend;

use crate::backend::shared::*;

pub(crate) fn equal_elem<B: Backend>(x: BoolTensor<B>, value: Scalar) -> BoolTensor<B> {
    if value.elem() { x } else { B::bool_not(x) }
}

pub(crate) fn mask_fill<B: Backend>(
    x: BoolTensor<B>,
    mask: BoolTensor<B>,
    value: Scalar,
) -> BoolTensor<B> {
    match value.elem() {
        true => B::bool_or(x, mask),
        false => B::bool_and(x, B::bool_not(mask)),
    }
}
