/// The float methods that both wrappers pass on to the backend below them.
macro_rules! shared_float {
    ($below:ty) => {
        pass_on_read! {
            to $below;
            fn float_into_data(tensor: FloatTensor<Self>);
        }

        pass_on_upload! {
            to $below;
            fn float_from_data -> FloatTensor<Self>, or float_empty;
        }

        pass_on_opening! {
            device, to $below;
            fn float_random(
                shape: Shape, distribution: Distribution, device: &Device<Self>, dtype: FloatDType,
            ) -> FloatTensor<Self>;
            fn float_zeros(
                shape: Shape, device: &Device<Self>, dtype: FloatDType,
            ) -> FloatTensor<Self>;
            fn float_full(
                shape: Shape, fill_value: Scalar, device: &Device<Self>, dtype: FloatDType,
            ) -> FloatTensor<Self>;
            fn float_empty(
                shape: Shape, device: &Device<Self>, dtype: FloatDType,
            ) -> FloatTensor<Self>;
        }

        pass_on_quietly! {
            to $below;
            fn float_expand(tensor: FloatTensor<Self>, shape: Shape) -> FloatTensor<Self>;
        }

        pass_on! {
            to $below;
            fn float_into_int(tensor: FloatTensor<Self>, out_dtype: IntDType) -> IntTensor<Self>;
            fn float_repeat_dim(
                tensor: FloatTensor<Self>, dim: usize, times: usize,
            ) -> FloatTensor<Self>;
            fn float_remainder(lhs: FloatTensor<Self>, rhs: FloatTensor<Self>) -> FloatTensor<Self>;
            fn float_remainder_scalar(lhs: FloatTensor<Self>, rhs: Scalar) -> FloatTensor<Self>;
            fn float_matmul(lhs: FloatTensor<Self>, rhs: FloatTensor<Self>) -> FloatTensor<Self>;
            fn float_cross(
                lhs: FloatTensor<Self>, rhs: FloatTensor<Self>, dim: usize,
            ) -> FloatTensor<Self>;
            fn float_flip(tensor: FloatTensor<Self>, axes: &[usize]) -> FloatTensor<Self>;
            fn float_scatter_nd(
                data: FloatTensor<Self>, indices: IntTensor<Self>, values: FloatTensor<Self>,
                reduction: IndexingUpdateOp,
            ) -> FloatTensor<Self>;
            fn float_gather_nd(
                data: FloatTensor<Self>, indices: IntTensor<Self>,
            ) -> FloatTensor<Self>;
            fn float_select_add(
                tensor: FloatTensor<Self>, dim: usize, indices: IntTensor<Self>,
                value: FloatTensor<Self>,
            ) -> FloatTensor<Self>;
            fn float_slice_assign(
                tensor: FloatTensor<Self>, slices: &[Slice], value: FloatTensor<Self>,
            ) -> FloatTensor<Self>;
            fn float_cumsum(tensor: FloatTensor<Self>, dim: usize) -> FloatTensor<Self>;
            fn float_cumprod(tensor: FloatTensor<Self>, dim: usize) -> FloatTensor<Self>;
            fn float_cummin(tensor: FloatTensor<Self>, dim: usize) -> FloatTensor<Self>;
            fn float_cummax(tensor: FloatTensor<Self>, dim: usize) -> FloatTensor<Self>;
            fn float_atan2(lhs: FloatTensor<Self>, rhs: FloatTensor<Self>) -> FloatTensor<Self>;
            fn float_argtopk(
                tensor: FloatTensor<Self>, dim: usize, k: usize, out_dtype: IntDType,
            ) -> IntTensor<Self>;
            fn float_topk(tensor: FloatTensor<Self>, dim: usize, k: usize) -> FloatTensor<Self>;
            fn float_grid_sample_2d(
                tensor: FloatTensor<Self>, grid: FloatTensor<Self>, options: GridSampleOptions,
            ) -> FloatTensor<Self>;
            fn float_unfold(
                tensor: FloatTensor<Self>, dim: usize, size: usize, step: usize,
            ) -> FloatTensor<Self>;
            fn float_is_nan(tensor: FloatTensor<Self>, out_dtype: BoolDType) -> BoolTensor<Self>;
            fn float_is_inf(tensor: FloatTensor<Self>, out_dtype: BoolDType) -> BoolTensor<Self>;
        }
    };
}
