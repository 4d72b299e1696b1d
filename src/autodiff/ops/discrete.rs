use burn_autodiff::checkpoint::strategy::CheckpointStrategy;

use crate::{
    autodiff::{Autodiff, Burn},
    backend::{Inner, Jet, shared::*},
};

impl<B: Inner, C: CheckpointStrategy> IntTensorOps<Self> for Autodiff<Jet<B>, C> {
    fn int_device(tensor: &IntTensor<Self>) -> Device<Self> {
        tensor.device().clone()
    }

    pass_on_quietly! {
        to Burn<B, C>;
        fn int_into_float(tensor: IntTensor<Self>, out_dtype: FloatDType) -> FloatTensor<Self>;
    }

    pass_on_quietly! {
        to Jet<B>;
        fn int_gather(
            dim: usize, tensor: IntTensor<Self>, indices: IntTensor<Self>,
        ) -> IntTensor<Self>;
        fn int_reshape(tensor: IntTensor<Self>, shape: Shape) -> IntTensor<Self>;
        fn int_swap_dims(tensor: IntTensor<Self>, dim1: usize, dim2: usize) -> IntTensor<Self>;
        fn int_permute(tensor: IntTensor<Self>, axes: &[usize]) -> IntTensor<Self>;
    }

    pass_on! {
        to Jet<B>;
        fn int_add(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>;
        fn int_sub(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>;
        fn int_mul(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>;
        fn int_div(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>;
        fn int_sum(tensor: IntTensor<Self>) -> IntTensor<Self>;
        fn int_sum_dim(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
        fn int_mean(tensor: IntTensor<Self>) -> IntTensor<Self>;
        fn int_mean_dim(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
        fn int_prod(tensor: IntTensor<Self>) -> IntTensor<Self>;
        fn int_prod_dim(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
        fn int_max(tensor: IntTensor<Self>) -> IntTensor<Self>;
        fn int_max_dim(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
        fn int_min(tensor: IntTensor<Self>) -> IntTensor<Self>;
        fn int_min_dim(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
        fn int_max_abs(tensor: IntTensor<Self>) -> IntTensor<Self>;
        fn int_max_abs_dim(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
        fn int_select(
            tensor: IntTensor<Self>, dim: usize, indices: IntTensor<Self>,
        ) -> IntTensor<Self>;
        fn int_any(tensor: IntTensor<Self>, out_dtype: BoolDType) -> BoolTensor<Self>;
        fn int_any_dim(
            tensor: IntTensor<Self>, dim: usize, out_dtype: BoolDType,
        ) -> BoolTensor<Self>;
        fn int_all(tensor: IntTensor<Self>, out_dtype: BoolDType) -> BoolTensor<Self>;
        fn int_all_dim(
            tensor: IntTensor<Self>, dim: usize, out_dtype: BoolDType,
        ) -> BoolTensor<Self>;
        fn int_argmax(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
        fn int_argmin(tensor: IntTensor<Self>, dim: usize) -> IntTensor<Self>;
        fn int_max_dim_with_indices(
            tensor: IntTensor<Self>, dim: usize,
        ) -> (IntTensor<Self>, IntTensor<Self>);
        fn int_min_dim_with_indices(
            tensor: IntTensor<Self>, dim: usize,
        ) -> (IntTensor<Self>, IntTensor<Self>);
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
        fn int_cat(tensors: Vec<IntTensor<Self>>, dim: usize) -> IntTensor<Self>;
        fn int_powi(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>;
        fn int_powi_scalar_impl(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
        fn int_remainder(lhs: IntTensor<Self>, rhs: IntTensor<Self>) -> IntTensor<Self>;
        fn int_remainder_scalar(lhs: IntTensor<Self>, rhs: Scalar) -> IntTensor<Self>;
        fn int_argtopk(tensor: IntTensor<Self>, dim: usize, k: usize) -> IntTensor<Self>;
        fn int_topk(tensor: IntTensor<Self>, dim: usize, k: usize) -> IntTensor<Self>;
        fn int_sort(tensor: IntTensor<Self>, dim: usize, descending: bool) -> IntTensor<Self>;
        fn int_argsort(tensor: IntTensor<Self>, dim: usize, descending: bool) -> IntTensor<Self>;
        fn int_sort_with_indices(
            tensor: IntTensor<Self>, dim: usize, descending: bool,
        ) -> (IntTensor<Self>, IntTensor<Self>);
    }

    shared_int!(autodiff, Jet<B>);
}

impl<B: Inner, C: CheckpointStrategy> BoolTensorOps<Self> for Autodiff<Jet<B>, C> {
    fn bool_device(tensor: &BoolTensor<Self>) -> Device<Self> {
        tensor.device().clone()
    }

    pass_on_quietly! {
        to Burn<B, C>;
        fn bool_into_float(tensor: BoolTensor<Self>, out_dtype: FloatDType) -> FloatTensor<Self>;
    }

    pass_on_quietly! {
        to Jet<B>;
        fn bool_gather(
            dim: usize, tensor: BoolTensor<Self>, indices: IntTensor<Self>,
        ) -> BoolTensor<Self>;
        fn bool_reshape(tensor: BoolTensor<Self>, shape: Shape) -> BoolTensor<Self>;
        fn bool_swap_dims(
            tensor: BoolTensor<Self>, dim1: usize, dim2: usize,
        ) -> BoolTensor<Self>;
        fn bool_permute(tensor: BoolTensor<Self>, axes: &[usize]) -> BoolTensor<Self>;
        fn bool_not(tensor: BoolTensor<Self>) -> BoolTensor<Self>;
    }

    pass_on! {
        to Jet<B>;
        fn bool_select(
            tensor: BoolTensor<Self>, dim: usize, indices: IntTensor<Self>,
        ) -> BoolTensor<Self>;
        fn bool_any(tensor: BoolTensor<Self>) -> BoolTensor<Self>;
        fn bool_any_dim(tensor: BoolTensor<Self>, dim: usize) -> BoolTensor<Self>;
        fn bool_all(tensor: BoolTensor<Self>) -> BoolTensor<Self>;
        fn bool_all_dim(tensor: BoolTensor<Self>, dim: usize) -> BoolTensor<Self>;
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
        fn bool_cat(tensors: Vec<BoolTensor<Self>>, dim: usize) -> BoolTensor<Self>;
        fn bool_equal_elem(lhs: BoolTensor<Self>, rhs: Scalar) -> BoolTensor<Self>;
    }

    shared_bool!(autodiff, Jet<B>);
}

impl<B: Inner, C: CheckpointStrategy> QTensorOps<Self> for Autodiff<Jet<B>, C> {
    fn q_device(tensor: &QuantizedTensor<Self>) -> Device<Self> {
        Jet::<B>::q_device(tensor)
    }

    pass_on! {
        to Burn<B, C>;
        fn quantize_dynamic(
            tensor: FloatTensor<Self>, scheme: &QuantScheme,
        ) -> QuantizedTensor<Self>;
        fn q_argmax(
            tensor: QuantizedTensor<Self>, dim: usize, out_dtype: IntDType,
        ) -> IntTensor<Self>;
        fn q_argmin(
            tensor: QuantizedTensor<Self>, dim: usize, out_dtype: IntDType,
        ) -> IntTensor<Self>;
        fn quantize(
            tensor: FloatTensor<Self>, scheme: &QuantScheme,
            qparams: QuantizationParametersPrimitive<Self>,
        ) -> QuantizedTensor<Self>;
        fn q_expand(tensor: QuantizedTensor<Self>, shape: Shape) -> QuantizedTensor<Self>;
        fn q_flip(tensor: QuantizedTensor<Self>, axes: &[usize]) -> QuantizedTensor<Self>;
        fn q_select(
            tensor: QuantizedTensor<Self>, dim: usize, indices: IntTensor<Self>,
        ) -> QuantizedTensor<Self>;
        fn q_slice(tensor: QuantizedTensor<Self>, slices: &[Slice]) -> QuantizedTensor<Self>;
        fn q_gather(
            dim: usize, tensor: QuantizedTensor<Self>, indices: IntTensor<Self>,
        ) -> QuantizedTensor<Self>;
        fn q_reshape(tensor: QuantizedTensor<Self>, shape: Shape) -> QuantizedTensor<Self>;
        fn q_from_data(data: TensorData, device: &Device<Self>) -> QuantizedTensor<Self>;
        fn dequantize(tensor: QuantizedTensor<Self>, dtype: FloatDType) -> FloatTensor<Self>;
        fn q_swap_dims(
            tensor: QuantizedTensor<Self>, dim1: usize, dim2: usize,
        ) -> QuantizedTensor<Self>;
        fn q_permute(tensor: QuantizedTensor<Self>, axes: &[usize]) -> QuantizedTensor<Self>;
        fn q_matmul(
            lhs: TensorPrimitive<Self>, rhs: TensorPrimitive<Self>,
        ) -> TensorPrimitive<Self>;
    }

    pass_on_read! {
        to Burn<B, C>;
        fn q_into_data(tensor: QuantizedTensor<Self>);
    }

    pass_on_move! {
        to Burn<B, C>;
        fn q_to_device(QuantizedTensor<Self>)
            with q_device, q_into_data, q_from_data;
    }
}
