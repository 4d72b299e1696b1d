use burn_jet_kernels::{
    index::{Form, scatter::Update},
    transform::Binary,
};

use crate::{
    backend::{Inner, Jet, shared::*},
    deferred::{Elementwise, JetTensor},
    route::{
        index,
        layout::{arithmetic, views},
        reduce::{self, Operator},
        sort::{self, Kept},
    },
    workarounds::{default_dtypes, empty, masks, powers, remainder},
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
    where_and_cat!(int_mask_where, int_cat);

    fn int_mask_fill(x: JetTensor<B>, mask: JetTensor<B>, value: Scalar) -> JetTensor<B> {
        empty::broadcast(&[&x, &mask])
            .unwrap_or_else(|| in_order!(int_mask_fill(masks::beside(x, &[&mask]), mask, value)))
    }

    indexing! {
        int_gather => gather;
        int_select => select;
        int_gather_nd => gather_nd;
        int_scatter_add => scatter(Add);
        int_select_add => select_assign(Add);
        int_scatter_nd => scatter_nd;
    }

    fn int_sort(tensor: JetTensor<B>, dim: usize, descending: bool) -> JetTensor<B> {
        sort::values(tensor, dim, Kept::All { descending })
    }

    fn int_sort_with_indices(
        tensor: JetTensor<B>,
        dim: usize,
        descending: bool,
    ) -> (JetTensor<B>, JetTensor<B>) {
        let dtype = tensor.dtype();
        sort::call(tensor, dim, Kept::All { descending }, dtype)
    }

    fn int_argsort(tensor: JetTensor<B>, dim: usize, descending: bool) -> JetTensor<B> {
        Self::int_sort_with_indices(tensor, dim, descending).1
    }

    fn int_topk(tensor: JetTensor<B>, dim: usize, k: usize) -> JetTensor<B> {
        sort::values(tensor, dim, Kept::Largest(k))
    }

    fn int_argtopk(tensor: JetTensor<B>, dim: usize, k: usize) -> JetTensor<B> {
        let dtype = tensor.dtype();
        sort::call(tensor, dim, Kept::Largest(k), dtype).1
    }

    fn int_remainder(lhs: JetTensor<B>, rhs: JetTensor<B>) -> JetTensor<B> {
        remainder::of_tensors(lhs, rhs)
    }

    fn int_remainder_scalar(lhs: JetTensor<B>, rhs: Scalar) -> JetTensor<B> {
        remainder::by_scalar(lhs, rhs)
    }

    fn int_powi(lhs: JetTensor<B>, rhs: JetTensor<B>) -> JetTensor<B> {
        powers::of_ints(lhs, rhs)
    }

    fn int_powi_scalar_impl(lhs: JetTensor<B>, rhs: Scalar) -> JetTensor<B> {
        powers::of_ints_by_scalar(lhs, rhs)
    }

    fn int_reshape(tensor: JetTensor<B>, shape: Shape) -> JetTensor<B> {
        views::reshape(tensor, shape, B::int_reshape)
    }

    fn int_into_float(tensor: JetTensor<B>, dtype: FloatDType) -> JetTensor<B> {
        default_dtypes::check::<B>(tensor.device(), dtype.into());
        Elementwise::Cast(tensor).defer_as(dtype.into())
    }

    fn int_device(tensor: &JetTensor<B>) -> Device<Self> {
        tensor.device().clone()
    }

    shared_int!(jet, B);
}
