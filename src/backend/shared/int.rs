/// The int methods that both wrappers pass on to the backend below them.
macro_rules! shared_int {
    ($layer:ident, $below:ty) => {
        pass_on_read! {
            to $below;
            fn int_into_data(tensor: IntTensor<Self>);
        }

        pass_on_upload! {
            to $below;
            fn int_from_data -> IntTensor<Self>, or int_empty;
        }

        pass_on_creation! {
            shape, device, dtype, to $below, or int_empty;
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

        pass_on_unless! {
            $layer, quietly, to $below;
            fn int_expand(tensor: IntTensor<Self>, shape: Shape) -> IntTensor<Self>,
                unless empty::result(&tensor, &shape);
        }

        pass_on_move! {
            to $below;
            fn int_to_device(IntTensor<Self>)
                with int_device, int_into_data, int_from_data;
        }

        pass_on_unless! {
            $layer, in_order, to $below;
            fn int_slice_assign(
                tensor: IntTensor<Self>, slices: &[Slice], value: IntTensor<Self>,
            ) -> IntTensor<Self>,
                unless empty::is_empty(&value).then(|| tensor.clone());
            fn int_unfold(
                tensor: IntTensor<Self>, dim: usize, size: usize, step: usize,
            ) -> IntTensor<Self>,
                unless empty::unfold(&tensor, dim, size, step);
            fn int_slice(tensor: IntTensor<Self>, slices: &[Slice]) -> IntTensor<Self>,
                unless empty::slice(&tensor, slices);
            fn int_repeat_dim(tensor: IntTensor<Self>, dim: usize, times: usize) -> IntTensor<Self>,
                unless empty::repeat(&tensor, dim, times);
            fn int_matmul(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>,
                unless empty::matmul(&lhs, &rhs);
        }

        pass_on_broadcasting! {
            $layer, to $below;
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
            fn int_clamp(tensor: IntTensor<Self>, min: Scalar, max: Scalar) -> IntTensor<Self>;
            fn int_sub_scalar(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
            fn int_mul_scalar(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
            fn int_div_scalar(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
            fn int_cumsum(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
            fn int_cumprod(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
            fn int_cummin(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
            fn int_cummax(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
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
        }
    };
}
