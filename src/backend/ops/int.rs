use burn_jet_kernels::transform::Binary;

use crate::{
    backend::{Inner, Jet, shared::*},
    deferred::{Elementwise, JetTensor},
    route::{
        layout::{arithmetic, views},
        lookup,
        reduce::{self, Operator},
    },
};

/// Overrides the basic operations, for permuted views.
macro_rules! basic {
    ($($name:ident => $op:ident;)*) => {$(
        fn $name(lhs: JetTensor<B>, rhs: JetTensor<B>) -> JetTensor<B> {
            arithmetic::of_ints(Binary::$op, [lhs, rhs], B::$name)
        }
    )*};
}

impl<B: Inner> IntTensorOps<Self> for Jet<B> {
    reductions! {
        int_sum, int_sum_dim => Sum;
        int_mean, int_mean_dim => Mean;
        int_prod, int_prod_dim => Prod;
        int_max, int_max_dim => Max;
        int_min, int_min_dim => Min;
        int_max_abs, int_max_abs_dim => MaxAbs;
    }

    tests_of_numbers! {
        int_any, int_any_dim => Any;
        int_all, int_all_dim => All;
    }

    fn int_argmax(tensor: JetTensor<B>, dim: usize) -> JetTensor<B> {
        let dtype = tensor.dtype();
        reduce::index(tensor, Operator::Max, dim, dtype, |x, dim, _| {
            B::int_argmax(x, dim)
        })
    }

    fn int_argmin(tensor: JetTensor<B>, dim: usize) -> JetTensor<B> {
        let dtype = tensor.dtype();
        reduce::index(tensor, Operator::Min, dim, dtype, |x, dim, _| {
            B::int_argmin(x, dim)
        })
    }

    fn int_max_dim_with_indices(tensor: JetTensor<B>, dim: usize) -> (JetTensor<B>, JetTensor<B>) {
        let dtype = tensor.dtype();
        reduce::with_index(tensor, Operator::Max, dim, dtype, |x| {
            B::int_max_dim_with_indices(x, dim)
        })
    }

    fn int_min_dim_with_indices(tensor: JetTensor<B>, dim: usize) -> (JetTensor<B>, JetTensor<B>) {
        let dtype = tensor.dtype();
        reduce::with_index(tensor, Operator::Min, dim, dtype, |x| {
            B::int_min_dim_with_indices(x, dim)
        })
    }

    basic! {
        int_add => Add;
        int_sub => Sub;
        int_mul => Mul;
        int_div => Div;
    }

    permutations!(int_swap_dims, int_permute);
    lookups!(int_select, int_gather);

    fn int_reshape(tensor: JetTensor<B>, shape: Shape) -> JetTensor<B> {
        views::reshape(tensor, shape, B::int_reshape)
    }

    fn int_into_float(tensor: JetTensor<B>, dtype: FloatDType) -> JetTensor<B> {
        Elementwise::Cast(tensor).defer_as(dtype.into())
    }

    fn int_device(tensor: &JetTensor<B>) -> Device<Self> {
        tensor.device().clone()
    }

    shared_int!(B);
}
