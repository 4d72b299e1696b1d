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
    }

    shared_int!(Jet<B>);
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
    }

    shared_bool!(Jet<B>);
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
    }

    shared_quantized!(Burn<B, C>);
}
