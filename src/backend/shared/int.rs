/// The int methods that both wrappers pass on to the backend below them.
macro_rules! shared_int {
    ($below:ty) => {
        pass_on_read! {
            to $below;
            fn int_into_data(tensor: IntTensor<Self>);
        }

        pass_on_upload! {
            to $below;
            fn int_from_data -> IntTensor<Self>, or int_empty;
        }

        pass_on_opening! {
            device, to $below;
            fn int_empty(shape: Shape, device: &Device<Self>, dtype: IntDType) -> IntTensor<Self>;
            fn int_zeros(shape: Shape, device: &Device<Self>, dtype: IntDType) -> IntTensor<Self>;
            fn int_ones(shape: Shape, device: &Device<Self>, dtype: IntDType) -> IntTensor<Self>;
            fn int_full(
                shape: Shape, fill_value: Scalar, device: &Device<Self>, dtype: IntDType,
            ) -> IntTensor<Self>;
            fn int_random(
                shape: Shape, distribution: Distribution, device: &Device<Self>, dtype: IntDType,
            ) -> IntTensor<Self>;
        }

        pass_on_quietly! {
            to $below;
            fn int_expand(tensor: IntTensor<Self>, shape: Shape) -> IntTensor<Self>;
        }

        pass_on_move! {
            to $below;
            fn int_to_device(IntTensor<Self>)
                with int_device, int_into_data, int_from_data;
        }

        pass_on! {
            to $below;
            fn int_slice(tensor: IntTensor<Self>, slices: &[Slice]) -> IntTensor<Self>;
            fn int_slice_assign(
                tensor: IntTensor<Self>, slices: &[Slice], value: IntTensor<Self>,
            ) -> IntTensor<Self>;
            fn int_mask_where(
                tensor: IntTensor<Self>, mask: BoolTensor<Self>, value: IntTensor<Self>,
            ) -> IntTensor<Self>;
            fn int_mask_fill(
                tensor: IntTensor<Self>, mask: BoolTensor<Self>, value: Scalar,
            ) -> IntTensor<Self>;
            fn int_scatter_add(
                dim: usize, tensor: IntTensor<Self>, indices: IntTensor<Self>,
                value: IntTensor<Self>,
            ) -> IntTensor<Self>;
            fn int_scatter_nd(
                data: IntTensor<Self>, indices: IntTensor<Self>, values: IntTensor<Self>,
                reduction: IndexingUpdateOp,
            ) -> IntTensor<Self>;
            fn int_gather_nd(data: IntTensor<Self>, indices: IntTensor<Self>) -> IntTensor<Self>;
            fn int_select_add(
                tensor: IntTensor<Self>, dim: usize, indices: IntTensor<Self>,
                value: IntTensor<Self>,
            ) -> IntTensor<Self>;
            fn int_repeat_dim(tensor: IntTensor<Self>, dim: usize, times: usize) -> IntTensor<Self>;
            fn int_cat(tensors: Vec<IntTensor<Self>>, dim: usize) -> IntTensor<Self>;
            fn int_equal(
                lhs: IntTensor<Self>, rhs: IntTensor<Self>, out_dtype: BoolDType,
            ) -> BoolTensor<Self>;
            fn int_equal_elem(
                lhs: IntTensor<Self>, rhs: Scalar, out_dtype: BoolDType,
            ) -> BoolTensor<Self>;
            fn int_greater(
                lhs: IntTensor<Self>, rhs: IntTensor<Self>, out_dtype: BoolDType,
            ) -> BoolTensor<Self>;
            fn int_greater_elem(
                lhs: IntTensor<Self>, rhs: Scalar, out_dtype: BoolDType,
            ) -> BoolTensor<Self>;
            fn int_greater_equal(
                lhs: IntTensor<Self>, rhs: IntTensor<Self>, out_dtype: BoolDType,
            ) -> BoolTensor<Self>;
            fn int_greater_equal_elem(
                lhs: IntTensor<Self>, rhs: Scalar, out_dtype: BoolDType,
            ) -> BoolTensor<Self>;
            fn int_lower(
                lhs: IntTensor<Self>, rhs: IntTensor<Self>, out_dtype: BoolDType,
            ) -> BoolTensor<Self>;
            fn int_lower_elem(
                lhs: IntTensor<Self>, rhs: Scalar, out_dtype: BoolDType,
            ) -> BoolTensor<Self>;
            fn int_lower_equal(
                lhs: IntTensor<Self>, rhs: IntTensor<Self>, out_dtype: BoolDType,
            ) -> BoolTensor<Self>;
            fn int_lower_equal_elem(
                lhs: IntTensor<Self>, rhs: Scalar, out_dtype: BoolDType,
            ) -> BoolTensor<Self>;
            fn int_add_scalar(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
            fn int_powi(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>;
            fn int_powi_scalar_impl(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
            fn int_clamp(tensor: IntTensor<Self>, min: Scalar, max: Scalar) -> IntTensor<Self>;
            fn int_sub_scalar(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
            fn int_mul_scalar(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
            fn int_div_scalar(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
            fn int_remainder(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>;
            fn int_remainder_scalar(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
            fn int_matmul(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>;
            fn int_cumsum(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
            fn int_cumprod(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
            fn int_cummin(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
            fn int_cummax(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
            fn int_argtopk(tensor: IntTensor<Self>, dim: usize, k: usize) -> IntTensor<Self>;
            fn int_topk(tensor: IntTensor<Self>, dim: usize, k: usize) -> IntTensor<Self>;
            fn int_abs(tensor: IntTensor<Self>) -> IntTensor<Self>;
            fn int_flip(tensor: IntTensor<Self>, axes: &[usize]) -> IntTensor<Self>;
            fn bitwise_and(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>;
            fn bitwise_and_scalar(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
            fn bitwise_or(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>;
            fn bitwise_or_scalar(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
            fn bitwise_xor(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>;
            fn bitwise_xor_scalar(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
            fn bitwise_not(tensor: IntTensor<Self>) -> IntTensor<Self>;
            fn bitwise_left_shift(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>;
            fn bitwise_left_shift_scalar(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
            fn bitwise_right_shift(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>;
            fn bitwise_right_shift_scalar(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
            fn int_cast(tensor: IntTensor<Self>, dtype: IntDType) -> IntTensor<Self>;
            fn int_unfold(
                tensor: IntTensor<Self>, dim: usize, size: usize, step: usize,
            ) -> IntTensor<Self>;
        }
    };
}
