use burn_jet_kernels::transform::Bits;

use super::*;
use crate::{
    ops::sort::{self, Kept},
    workarounds::flex,
};

impl<B: Inner> IntTensorOps<Self> for Jet<B> {
    reductions! {
        int_sum, int_sum_dim => Sum;
        int_mean, int_mean_dim => Mean;
        int_prod, int_prod_dim => Prod;
        int_max, int_max_dim => Max;
        int_min, int_min_dim => Min;
        int_max_abs, int_max_abs_dim => MaxAbs;
    }

    tests_of_numbers! {
        int_any, int_any_dim => Any;
        int_all, int_all_dim => All;
    }

    fn int_argmax(tensor: JetTensor<B>, dim: usize) -> JetTensor<B> {
        let dtype = tensor.dtype();
        reduce::index(tensor, Operator::Max, dim, dtype, |x| {
            by_burn!(int_argmax(x, dim))
        })
    }

    fn int_argmin(tensor: JetTensor<B>, dim: usize) -> JetTensor<B> {
        let dtype = tensor.dtype();
        reduce::index(tensor, Operator::Min, dim, dtype, |x| {
            by_burn!(int_argmin(x, dim))
        })
    }

    fn int_max_dim_with_indices(tensor: JetTensor<B>, dim: usize) -> (JetTensor<B>, JetTensor<B>) {
        let dtype = tensor.dtype();
        reduce::with_index(tensor, Operator::Max, dim, dtype, |x| {
            by_burn!(int_max_dim_with_indices(x, dim))
        })
    }

    fn int_min_dim_with_indices(tensor: JetTensor<B>, dim: usize) -> (JetTensor<B>, JetTensor<B>) {
        let dtype = tensor.dtype();
        reduce::with_index(tensor, Operator::Min, dim, dtype, |x| {
            by_burn!(int_min_dim_with_indices(x, dim))
        })
    }

    arithmetic! {
        int_add, int_add_scalar => Binary::Add;
        int_sub, int_sub_scalar => Binary::Sub;
        int_mul, int_mul_scalar => Binary::Mul;
        int_div, int_div_scalar => Binary::Div;
        int_remainder, int_remainder_scalar => Binary::Remainder;
        int_powi, int_powi_scalar_impl => Binary::IntegerPow;
        bitwise_and, bitwise_and_scalar => Binary::Bits(Bits::And);
        bitwise_or, bitwise_or_scalar => Binary::Bits(Bits::Or);
        bitwise_xor, bitwise_xor_scalar => Binary::Bits(Bits::Xor);
        bitwise_left_shift, bitwise_left_shift_scalar => Binary::Bits(Bits::ShiftLeft);
        bitwise_right_shift, bitwise_right_shift_scalar => Binary::Bits(Bits::ShiftRight);
    }

    elementwise! {
        int_abs(x) => Elementwise::Unary(Unary::Abs);
        int_clamp(x; low: Scalar, high: Scalar) => Elementwise::Clamp(low, high);
        int_mask_fill(x, mask; value: Scalar) => Elementwise::MaskFill(value);
        int_mask_where(x, mask, value) => Elementwise::MaskWhere;
    }

    fn bitwise_not(tensor: JetTensor<B>) -> JetTensor<B> {
        let ones = match tensor.dtype() {
            dtype if dtype.is_uint() => Scalar::UInt(u64::MAX >> (64 - 8 * dtype.size())),
            _ => Scalar::Int(-1),
        };
        Self::bitwise_xor_scalar(tensor, ones)
    }

    comparisons! {
        int_equal, int_equal_elem => Equal;
        int_greater, int_greater_elem => Greater;
        int_greater_equal, int_greater_equal_elem => GreaterEqual;
        int_lower, int_lower_elem => Lower;
        int_lower_equal, int_lower_equal_elem => LowerEqual;
    }

    casts! {
        int_cast => IntDType;
        int_into_float => FloatDType;
    }

    constants! {
        IntDType:
        int_zeros() => 0.into();
        int_ones() => 1.into();
        int_full(value) => value;
    }

    fn int_random(
        shape: Shape,
        of: Distribution,
        device: &B::Device,
        dtype: IntDType,
    ) -> JetTensor<B> {
        random!(int_random(shape, of, device, dtype))
    }

    indexing! {
        int_gather => gather;
        int_select => select;
        int_gather_nd => gather_nd;
        int_scatter_add => scatter(Add);
        int_select_add => select_assign(Add);
        int_scatter_nd => scatter_nd;
    }

    fn int_sort(tensor: JetTensor<B>, dim: usize, descending: bool) -> JetTensor<B> {
        sort::values(tensor, dim, Kept::All { descending })
    }

    fn int_sort_with_indices(
        tensor: JetTensor<B>,
        dim: usize,
        descending: bool,
    ) -> (JetTensor<B>, JetTensor<B>) {
        let dtype = tensor.dtype();
        sort::call(tensor, dim, Kept::All { descending }, dtype)
    }

    fn int_argsort(tensor: JetTensor<B>, dim: usize, descending: bool) -> JetTensor<B> {
        Self::int_sort_with_indices(tensor, dim, descending).1
    }

    fn int_topk(tensor: JetTensor<B>, dim: usize, k: usize) -> JetTensor<B> {
        sort::values(tensor, dim, Kept::Largest(k))
    }

    fn int_argtopk(tensor: JetTensor<B>, dim: usize, k: usize) -> JetTensor<B> {
        let dtype = tensor.dtype();
        sort::call(tensor, dim, Kept::Largest(k), dtype).1
    }

    fn int_matmul(a: JetTensor<B>, b: JetTensor<B>) -> JetTensor<B> {
        check::same_dtype("matmul", &a, &b);
        empty::matmul(&a, &b)
            .unwrap_or_else(|| flex::int_matmul([a, b], |[a, b]| pass_on!(int_matmul(a, b))))
    }

    passed_on! {
        fn int_cumsum(tensor: JetTensor<B>, dim: usize), unless empty::result(&tensor, tensor.dims());
        fn int_cumprod(tensor: JetTensor<B>, dim: usize), unless empty::result(&tensor, tensor.dims());
        fn int_cummin(tensor: JetTensor<B>, dim: usize), unless empty::result(&tensor, tensor.dims());
        fn int_cummax(tensor: JetTensor<B>, dim: usize), unless empty::result(&tensor, tensor.dims());
    }

    of_every_kind! {
        IntDType: int_empty, int_from_data, int_into_data, int_device, int_to_device,
        int_reshape, int_permute, int_swap_dims, int_expand, int_unfold, int_flip,
        int_slice, int_slice_assign, int_repeat_dim, int_cat
    }
}
