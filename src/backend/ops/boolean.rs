use crate::{
    backend::{Inner, Jet, shared::*},
    deferred::{Elementwise, JetTensor},
    route::{
        layout::views,
        lookup,
        reduce::{self, Operator},
    },
};

impl<B: Inner> BoolTensorOps<Self> for Jet<B> {
    reductions! {
        bool_any, bool_any_dim => Any;
        bool_all, bool_all_dim => All;
    }

    permutations!(bool_swap_dims, bool_permute);
    lookups!(bool_select, bool_gather);

    fn bool_reshape(tensor: JetTensor<B>, shape: Shape) -> JetTensor<B> {
        views::reshape(tensor, shape, B::bool_reshape)
    }

    fn bool_not(tensor: JetTensor<B>) -> JetTensor<B> {
        Elementwise::Not(tensor).defer()
    }

    fn bool_into_float(tensor: JetTensor<B>, dtype: FloatDType) -> JetTensor<B> {
        Elementwise::Cast(tensor).defer_as(dtype.into())
    }

    fn bool_device(tensor: &JetTensor<B>) -> Device<Self> {
        tensor.device().clone()
    }

    shared_bool!(B);
}
