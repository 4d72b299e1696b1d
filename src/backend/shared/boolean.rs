/// The bool methods that both wrappers pass on to the backend below them.
macro_rules! shared_bool {
    ($below:ty) => {
        pass_on_read! {
            to $below;
            fn bool_into_data(tensor: BoolTensor<Self>);
        }

        pass_on_upload! {
            to $below;
            fn bool_from_data -> BoolTensor<Self>, or bool_empty;
        }

        pass_on_opening! {
            device, to $below;
            fn bool_empty(
                shape: Shape, device: &Device<Self>, dtype: BoolDType,
            ) -> BoolTensor<Self>;
            fn bool_zeros(
                shape: Shape, device: &Device<Self>, dtype: BoolDType,
            ) -> BoolTensor<Self>;
            fn bool_ones(shape: Shape, device: &Device<Self>, dtype: BoolDType) -> BoolTensor<Self>;
        }

        pass_on_quietly! {
            to $below;
            fn bool_expand(tensor: BoolTensor<Self>, shape: Shape) -> BoolTensor<Self>;
        }

        pass_on_move! {
            to $below;
            fn bool_to_device(BoolTensor<Self>)
                with bool_device, bool_into_data, bool_from_data;
        }

        pass_on! {
            to $below;
            fn bool_into_int(tensor: BoolTensor<Self>, out_dtype: IntDType) -> IntTensor<Self>;
            fn bool_slice(tensor: BoolTensor<Self>, slices: &[Slice]) -> BoolTensor<Self>;
            fn bool_slice_assign(
                tensor: BoolTensor<Self>, slices: &[Slice], value: BoolTensor<Self>,
            ) -> BoolTensor<Self>;
            fn bool_mask_where(
                tensor: BoolTensor<Self>, mask: BoolTensor<Self>, value: BoolTensor<Self>,
            ) -> BoolTensor<Self>;
            fn bool_mask_fill(
                tensor: BoolTensor<Self>, mask: BoolTensor<Self>, value: Scalar,
            ) -> BoolTensor<Self>;
            fn bool_scatter_or(
                dim: usize, tensor: BoolTensor<Self>, indices: IntTensor<Self>,
                value: BoolTensor<Self>,
            ) -> BoolTensor<Self>;
            fn bool_select_or(
                tensor: BoolTensor<Self>, dim: usize, indices: IntTensor<Self>,
                value: BoolTensor<Self>,
            ) -> BoolTensor<Self>;
            fn bool_repeat_dim(
                tensor: BoolTensor<Self>, dim: usize, times: usize,
            ) -> BoolTensor<Self>;
            fn bool_cat(tensors: Vec<BoolTensor<Self>>, dim: usize) -> BoolTensor<Self>;
            fn bool_equal(lhs: BoolTensor<Self>, rhs: BoolTensor<Self>) -> BoolTensor<Self>;
            fn bool_equal_elem(lhs: BoolTensor<Self>, rhs: Scalar) -> BoolTensor<Self>;
            fn bool_and(lhs: BoolTensor<Self>, rhs: BoolTensor<Self>) -> BoolTensor<Self>;
            fn bool_or(lhs: BoolTensor<Self>, rhs: BoolTensor<Self>) -> BoolTensor<Self>;
            fn bool_flip(tensor: BoolTensor<Self>, axes: &[usize]) -> BoolTensor<Self>;
            fn bool_unfold(
                tensor: BoolTensor<Self>, dim: usize, size: usize, step: usize,
            ) -> BoolTensor<Self>;
        }
    };
}
