/// The float methods that both wrappers pass on to the backend below them.
macro_rules! shared_float {
    ($layer:ident, $below:ty) => {
        pass_on_read! {
            to $below;
            fn float_into_data(tensor: FloatTensor<Self>);
        }

        pass_on_upload! {
            to $below;
            fn float_from_data -> FloatTensor<Self>, or float_empty;
        }

        pass_on_creation! {
            shape, device, dtype, to $below, or float_empty;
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

        pass_on_unless! {
            $layer, quietly, to $below;
            fn float_expand(tensor: FloatTensor<Self>, shape: Shape) -> FloatTensor<Self>,
                unless empty::result(&tensor, &shape);
        }

        pass_on_unless! {
            $layer, in_order, to $below;
            fn float_slice_assign(
                tensor: FloatTensor<Self>, slices: &[Slice], value: FloatTensor<Self>,
            ) -> FloatTensor<Self>,
                unless empty::is_empty(&value).then(|| tensor.clone());
            fn float_unfold(
                tensor: FloatTensor<Self>, dim: usize, size: usize, step: usize,
            ) -> FloatTensor<Self>,
                unless empty::unfold(&tensor, dim, size, step);
            fn float_matmul(lhs: FloatTensor<Self>, rhs: FloatTensor<Self>) -> FloatTensor<Self>,
                unless empty::matmul(&lhs, &rhs);
            fn float_is_nan(tensor: FloatTensor<Self>, out_dtype: BoolDType) -> BoolTensor<Self>,
                unless empty::broadcast(&[&tensor, &out_dtype])
                    .or_else(|| nan::is_nan(&tensor, out_dtype));
            fn float_is_inf(tensor: FloatTensor<Self>, out_dtype: BoolDType) -> BoolTensor<Self>,
                unless empty::broadcast(&[&tensor, &out_dtype])
                    .or_else(|| nan::is_inf(&tensor, out_dtype));
        }

        pass_on_broadcasting! {
            $layer, to $below;
            fn float_into_int(tensor: FloatTensor<Self>, out_dtype: IntDType) -> IntTensor<Self>;
            fn float_flip(tensor: FloatTensor<Self>, axes: &[usize]) -> FloatTensor<Self>;
        }
    };
}
