/// The bool methods that both wrappers pass on to the backend below them.
macro_rules! shared_bool {
    ($layer:ident, $below:ty) => {
        pass_on_read! {
            to $below;
            fn bool_into_data(tensor: BoolTensor<Self>);
        }

        pass_on_upload! {
            to $below;
            fn bool_from_data -> BoolTensor<Self>, or bool_empty;
        }

        pass_on_creation! {
            shape, device, dtype, to $below, or bool_empty;
            fn bool_empty(
                shape: Shape, device: &Device<Self>, dtype: BoolDType,
            ) -> BoolTensor<Self>;
            fn bool_zeros(
                shape: Shape, device: &Device<Self>, dtype: BoolDType,
            ) -> BoolTensor<Self>;
            fn bool_ones(shape: Shape, device: &Device<Self>, dtype: BoolDType) -> BoolTensor<Self>;
        }

        pass_on_unless! {
            $layer, quietly, to $below;
            fn bool_expand(tensor: BoolTensor<Self>, shape: Shape) -> BoolTensor<Self>,
                unless empty::result(&tensor, &shape);
        }

        pass_on_move! {
            to $below;
            fn bool_to_device(BoolTensor<Self>)
                with bool_device, bool_into_data, bool_from_data;
        }

        pass_on_unless! {
            $layer, in_order, to $below;
            fn bool_slice_assign(
                tensor: BoolTensor<Self>, slices: &[Slice], value: BoolTensor<Self>,
            ) -> BoolTensor<Self>,
                unless empty::is_empty(&value).then(|| tensor.clone());
            fn bool_unfold(
                tensor: BoolTensor<Self>, dim: usize, size: usize, step: usize,
            ) -> BoolTensor<Self>,
                unless empty::unfold(&tensor, dim, size, step);
            fn bool_slice(tensor: BoolTensor<Self>, slices: &[Slice]) -> BoolTensor<Self>,
                unless empty::slice(&tensor, slices);
            fn bool_repeat_dim(
                tensor: BoolTensor<Self>, dim: usize, times: usize,
            ) -> BoolTensor<Self>,
                unless empty::repeat(&tensor, dim, times);
        }

        pass_on_broadcasting! {
            $layer, to $below;
            fn bool_into_int(tensor: BoolTensor<Self>, out_dtype: IntDType) -> IntTensor<Self>;
            fn bool_equal(lhs: BoolTensor<Self>, rhs: BoolTensor<Self>) -> BoolTensor<Self>;
            fn bool_and(lhs: BoolTensor<Self>, rhs: BoolTensor<Self>) -> BoolTensor<Self>;
            fn bool_or(lhs: BoolTensor<Self>, rhs: BoolTensor<Self>) -> BoolTensor<Self>;
            fn bool_flip(tensor: BoolTensor<Self>, axes: &[usize]) -> BoolTensor<Self>;
        }
    };
}
