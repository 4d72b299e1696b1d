use burn_jet_kernels::index::{Form, scatter::Update};

use crate::{
    backend::{Inner, Jet, shared::*},
    deferred::{Elementwise, JetTensor},
    route::{
        index,
        layout::views,
        reduce::{self, Operator},
    },
    workarounds::{bools, default_dtypes, empty, masks},
};

impl<B: Inner> BoolTensorOps<Self> for Jet<B> {
    reductions! {
        bool_any, bool_any_dim => Any;
        bool_all, bool_all_dim => All;
    }

    permutations!(bool_swap_dims, bool_permute);
    where_and_cat!(bool_mask_where, bool_cat);

    fn bool_mask_fill(tensor: JetTensor<B>, mask: JetTensor<B>, value: Scalar) -> JetTensor<B> {
        bools::mask_fill::<Self>(tensor, mask, value)
    }

    fn bool_equal_elem(tensor: JetTensor<B>, value: Scalar) -> JetTensor<B> {
        bools::equal_elem::<Self>(tensor, value)
    }

    indexing! {
        bool_gather => gather;
        bool_select => select;
        bool_scatter_or => scatter(Max);
        bool_select_or => select_assign(Max);
    }

    fn bool_reshape(tensor: JetTensor<B>, shape: Shape) -> JetTensor<B> {
        views::reshape(tensor, shape, B::bool_reshape)
    }

    fn bool_not(tensor: JetTensor<B>) -> JetTensor<B> {
        Elementwise::Not(tensor).defer()
    }

    fn bool_into_float(tensor: JetTensor<B>, dtype: FloatDType) -> JetTensor<B> {
        default_dtypes::check::<B>(tensor.device(), dtype.into());
        Elementwise::Cast(tensor).defer_as(dtype.into())
    }

    fn bool_device(tensor: &JetTensor<B>) -> Device<Self> {
        tensor.device().clone()
    }

    shared_bool!(jet, B);
}
