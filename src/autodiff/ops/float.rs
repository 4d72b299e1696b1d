use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_jet_kernels::{
    index::{Form, scatter::Update},
    transform::{Binary, Unary},
};

use super::step;
use crate::{
    autodiff::{Autodiff, Burn, Node, Op, Tensor, batch_norm, loss, reduce, softmax},
    backend::{Inner, Jet, delegate::Wrapper, shared::*},
    deferred::JetTensor,
    route::{check, index, reduce::Operator},
    workarounds::{
        gradients::{lookups, powers, repeats, running_product},
        powers::of_floats_by_scalar,
        sampling,
    },
};

/// Defers arithmetic with a tensor and its twin with a scalar.
macro_rules! arithmetic {
    ($($tensor:ident, $scalar:ident => $op:ident;)*) => {$(
        fn $tensor(lhs: Tensor<B, C>, rhs: Tensor<B, C>) -> Tensor<B, C> {
            batch_norm::complete(loss::complete(Op::Binary(Binary::$op, lhs, rhs).defer()))
        }

        fn $scalar(lhs: Tensor<B, C>, rhs: Scalar) -> Tensor<B, C> {
            Op::Scalar(Binary::$op, lhs, rhs).defer()
        }
    )*};
}

/// Overrides a reduction of a whole tensor and its twin along an axis.
macro_rules! with_gradient {
    ($($whole:ident, $along:ident => $operator:ident;)*) => {$(
        fn $whole(tensor: Tensor<B, C>) -> Tensor<B, C> {
            reduce::values(tensor, Operator::$operator, None, Jet::<B>::$whole)
        }

        fn $along(tensor: Tensor<B, C>, dim: usize) -> Tensor<B, C> {
            reduce::values(tensor, Operator::$operator, Some(dim), |x| Jet::<B>::$along(x, dim))
        }
    )*};
}

/// Overrides reductions whose results are not floats, and so have no gradient.
macro_rules! without_gradient {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        fn $name(tensor: Tensor<B, C>, $($argument: $type),*) -> JetTensor<B> {
            Jet::<B>::$name(Wrapper::<Self>::into_inner(tensor).primitive, $($argument),*)
        }
    )*};
}

impl<B: Inner, C: CheckpointStrategy> FloatTensorOps<Self> for Autodiff<Jet<B>, C> {
    with_gradient! {
        float_sum, float_sum_dim => Sum;
        float_prod, float_prod_dim => Prod;
        float_max, float_max_dim => Max;
        float_min, float_min_dim => Min;
        float_max_abs, float_max_abs_dim => MaxAbs;
    }

    without_gradient! {
        float_any(dtype: BoolDType);
        float_all(dtype: BoolDType);
        float_any_dim(dim: usize, dtype: BoolDType);
        float_all_dim(dim: usize, dtype: BoolDType);
        float_argmax(dim: usize, dtype: IntDType);
        float_argmin(dim: usize, dtype: IntDType);
    }

    fn float_mean(tensor: Tensor<B, C>) -> Tensor<B, C> {
        reduce::values(tensor, Operator::Mean, None, Jet::<B>::float_mean)
    }

    fn float_mean_dim(tensor: Tensor<B, C>, dim: usize) -> Tensor<B, C> {
        if dim == 1 && batch_norm::rows(&tensor).is_some() {
            let shape = Shape::new([tensor.dims()[0], 1]);
            return Op::RowMean(tensor, Default::default()).defer_as(shape);
        }
        let forward = |x| Jet::<B>::float_mean_dim(x, dim);
        reduce::values(tensor, Operator::Mean, Some(dim), forward)
    }

    fn float_swap_dims(tensor: Tensor<B, C>, dim1: usize, dim2: usize) -> Tensor<B, C> {
        if dim1 + dim2 == 1 && batch_norm::may_start(&tensor) {
            let mut shape = tensor.shape();
            shape[..].swap(0, 1);
            return Op::Swap(tensor).defer_as(shape);
        }
        call_below!(Burn<B, C>, float_swap_dims(tensor, dim1, dim2))
    }

    fn float_reshape(tensor: Tensor<B, C>, shape: Shape) -> Tensor<B, C> {
        if batch_norm::may_reshape(&tensor, &shape) {
            return batch_norm::reshape(tensor, shape);
        }
        let node = Wrapper::<Self>::into_inner(tensor);
        Tensor::ready(match node.is_tracked() {
            true => Burn::<B, C>::float_reshape(node, shape),
            false => Node::<B>::new(Jet::<B>::float_reshape(node.primitive, shape)),
        })
    }

    fn float_detach(tensor: Tensor<B, C>) -> Tensor<B, C> {
        match batch_norm::detached(&tensor) {
            Some(statistic) => Tensor::ready(statistic),
            None => call_below!(Burn<B, C>, float_detach(tensor)),
        }
    }

    fn float_sqrt(tensor: Tensor<B, C>) -> Tensor<B, C> {
        Op::Unary(Unary::Sqrt, tensor, Burn::<B, C>::float_sqrt).defer()
    }

    fn float_max_dim_with_indices(
        tensor: Tensor<B, C>,
        dim: usize,
        dtype: IntDType,
    ) -> (Tensor<B, C>, JetTensor<B>) {
        reduce::with_index(tensor, Operator::Max, dim, dtype)
    }

    fn float_min_dim_with_indices(
        tensor: Tensor<B, C>,
        dim: usize,
        dtype: IntDType,
    ) -> (Tensor<B, C>, JetTensor<B>) {
        reduce::with_index(tensor, Operator::Min, dim, dtype)
    }

    arithmetic! {
        float_add, float_add_scalar => Add;
        float_sub, float_sub_scalar => Sub;
        float_mul, float_mul_scalar => Mul;
        float_div, float_div_scalar => Div;
    }

    fn float_log(tensor: Tensor<B, C>) -> Tensor<B, C> {
        Op::Unary(Unary::Log, tensor, Burn::<B, C>::float_log).defer()
    }

    fn float_log1p(tensor: Tensor<B, C>) -> Tensor<B, C> {
        Op::Unary(Unary::Log1p, tensor, Burn::<B, C>::float_log1p).defer()
    }

    fn float_clamp_min(tensor: Tensor<B, C>, min: Scalar) -> Tensor<B, C> {
        Op::ClampMin(tensor, min).defer()
    }

    fn float_mask_fill(tensor: Tensor<B, C>, mask: JetTensor<B>, value: Scalar) -> Tensor<B, C> {
        Op::MaskFill(tensor, mask, value).defer()
    }

    fn float_gather(dim: usize, tensor: Tensor<B, C>, indices: JetTensor<B>) -> Tensor<B, C> {
        softmax::gather(dim, tensor, indices)
    }

    fn float_scatter_add(
        dim: usize,
        tensor: Tensor<B, C>,
        indices: JetTensor<B>,
        terms: Tensor<B, C>,
    ) -> Tensor<B, C> {
        let update = index::addition(tensor.dims(), indices.dims(), dim);
        let form = Form::Elements(dim);
        step([tensor, terms], |x| {
            lookups::scatter::<B, C>(form, x, indices, update)
        })
    }

    fn float_select_add(
        tensor: Tensor<B, C>,
        dim: usize,
        indices: JetTensor<B>,
        terms: Tensor<B, C>,
    ) -> Tensor<B, C> {
        let form = Form::Slices(dim);
        step([tensor, terms], |x| {
            lookups::scatter::<B, C>(form, x, indices, Update::Add)
        })
    }

    fn float_scatter_nd(
        tensor: Tensor<B, C>,
        indices: JetTensor<B>,
        terms: Tensor<B, C>,
        update: IndexingUpdateOp,
    ) -> Tensor<B, C> {
        let update = index::update_of(update);
        step([tensor, terms], |x| {
            lookups::scatter::<B, C>(Form::Points, x, indices, update)
        })
    }

    fn float_topk(tensor: Tensor<B, C>, dim: usize, k: usize) -> Tensor<B, C> {
        step([tensor], |[x]| lookups::topk::<B, C>(x, dim, k))
    }

    fn float_repeat_dim(tensor: Tensor<B, C>, dim: usize, times: usize) -> Tensor<B, C> {
        step([tensor], |[x]| repeats::repeat_dim::<B, C>(x, dim, times))
    }

    fn float_cross(lhs: Tensor<B, C>, rhs: Tensor<B, C>, dim: usize) -> Tensor<B, C> {
        let shape = check::broadcast(&lhs, lhs.dims(), &rhs);
        step([lhs, rhs], |operands| {
            let [a, b] = operands.map(|x| repeats::whole::<B, C>(x, &shape));
            Burn::<B, C>::float_cross(a, b, dim)
        })
    }

    fn float_grid_sample_2d(
        images: Tensor<B, C>,
        grid: Tensor<B, C>,
        options: GridSampleOptions,
    ) -> Tensor<B, C> {
        sampling::grid_sample_2d::<Self>([images, grid], options, |images, grid, options| {
            step([images, grid], |[x, grid]| {
                Burn::<B, C>::float_grid_sample_2d(x, grid, options)
            })
        })
    }

    fn float_cumprod(tensor: Tensor<B, C>, dim: usize) -> Tensor<B, C> {
        step([tensor], |[x]| running_product::cumprod::<B, C>(x, dim))
    }

    fn float_powf(lhs: Tensor<B, C>, rhs: Tensor<B, C>) -> Tensor<B, C> {
        step([lhs, rhs], |[x, y]| powers::powf::<B, C>(x, y))
    }

    fn float_powf_scalar(tensor: Tensor<B, C>, value: Scalar) -> Tensor<B, C> {
        of_floats_by_scalar::<Self>(tensor, value)
    }

    fn float_powi_scalar(tensor: Tensor<B, C>, value: Scalar) -> Tensor<B, C> {
        // A square is a product, which our chains match.
        let square = |x: Tensor<B, C>| Self::float_mul(x.clone(), x);
        match value.elem::<i64>() {
            0 => step([tensor], |[x]| powers::zeroth::<B, C>(x)),
            1 => tensor,
            2 => square(tensor),
            -1 => Self::float_recip(tensor),
            -2 => Self::float_recip(square(tensor)),
            _ => Self::float_powf_scalar_impl(tensor, value),
        }
    }

    fn float_device(tensor: &Tensor<B, C>) -> Device<Self> {
        tensor.device().clone()
    }

    fn float_is_require_grad(tensor: &Tensor<B, C>) -> bool {
        // The result of an operation is no leaf.
        !tensor.is_recorded() && Burn::<B, C>::float_is_require_grad(&tensor.clone().into_ready())
    }

    pass_on_quietly! {
        to Burn<B, C>;
        fn float_ones(shape: Shape, device: &Device<Self>, dtype: FloatDType) -> FloatTensor<Self>;
        fn float_permute(tensor: FloatTensor<Self>, axes: &[usize]) -> FloatTensor<Self>;
        fn float_to_device(
            tensor: FloatTensor<Self>, device: &Device<Self>,
        ) -> FloatTensor<Self>;
        fn float_set_require_grad(
            tensor: FloatTensor<Self>, require_grad: bool,
        ) -> FloatTensor<Self>;
    }

    pass_on! {
        to Burn<B, C>;
        fn float_abs(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_acos(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_acosh(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_asin(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_asinh(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_atan(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_atanh(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_ceil(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_cos(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_cosh(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_erf(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_exp(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_floor(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_recip(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_round(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_sign(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_sin(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_sinh(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_tan(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_tanh(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_trunc(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_equal(
            lhs: FloatTensor<Self>, rhs: FloatTensor<Self>, out_dtype: BoolDType,
        ) -> BoolTensor<Self>;
        fn float_equal_elem(
            lhs: FloatTensor<Self>, rhs: Scalar, out_dtype: BoolDType,
        ) -> BoolTensor<Self>;
        fn float_greater(
            lhs: FloatTensor<Self>, rhs: FloatTensor<Self>, out_dtype: BoolDType,
        ) -> BoolTensor<Self>;
        fn float_greater_elem(
            lhs: FloatTensor<Self>, rhs: Scalar, out_dtype: BoolDType,
        ) -> BoolTensor<Self>;
        fn float_greater_equal(
            lhs: FloatTensor<Self>, rhs: FloatTensor<Self>, out_dtype: BoolDType,
        ) -> BoolTensor<Self>;
        fn float_greater_equal_elem(
            lhs: FloatTensor<Self>, rhs: Scalar, out_dtype: BoolDType,
        ) -> BoolTensor<Self>;
        fn float_lower(
            lhs: FloatTensor<Self>, rhs: FloatTensor<Self>, out_dtype: BoolDType,
        ) -> BoolTensor<Self>;
        fn float_lower_elem(
            lhs: FloatTensor<Self>, rhs: Scalar, out_dtype: BoolDType,
        ) -> BoolTensor<Self>;
        fn float_lower_equal(
            lhs: FloatTensor<Self>, rhs: FloatTensor<Self>, out_dtype: BoolDType,
        ) -> BoolTensor<Self>;
        fn float_lower_equal_elem(
            lhs: FloatTensor<Self>, rhs: Scalar, out_dtype: BoolDType,
        ) -> BoolTensor<Self>;
        fn float_powf_scalar_impl(tensor: FloatTensor<Self>, value: Scalar) -> FloatTensor<Self>;
        fn float_cast(tensor: FloatTensor<Self>, dtype: FloatDType) -> FloatTensor<Self>;
        fn float_mask_where(
            tensor: FloatTensor<Self>, mask: BoolTensor<Self>, value: FloatTensor<Self>,
        ) -> FloatTensor<Self>;
        fn float_select(
            tensor: FloatTensor<Self>, dim: usize, indices: IntTensor<Self>,
        ) -> FloatTensor<Self>;
        fn float_slice(tensor: FloatTensor<Self>, slices: &[Slice]) -> FloatTensor<Self>;
        fn float_cat(tensors: Vec<FloatTensor<Self>>, dim: usize) -> FloatTensor<Self>;
        fn float_sort(tensor: FloatTensor<Self>, dim: usize, descending: bool) -> FloatTensor<Self>;
        fn float_sort_with_indices(
            tensor: FloatTensor<Self>, dim: usize, descending: bool, indices_dtype: IntDType,
        ) -> (FloatTensor<Self>, IntTensor<Self>);
        fn float_argsort(
            tensor: FloatTensor<Self>, dim: usize, descending: bool, out_dtype: IntDType,
        ) -> IntTensor<Self>;
        fn float_remainder(lhs: FloatTensor<Self>, rhs: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_remainder_scalar(lhs: FloatTensor<Self>, rhs: Scalar) -> FloatTensor<Self>;
        fn float_gather_nd(
            data: FloatTensor<Self>, indices: IntTensor<Self>,
        ) -> FloatTensor<Self>;
        fn float_cumsum(tensor: FloatTensor<Self>, dim: usize) -> FloatTensor<Self>;
        fn float_cummin(tensor: FloatTensor<Self>, dim: usize) -> FloatTensor<Self>;
        fn float_cummax(tensor: FloatTensor<Self>, dim: usize) -> FloatTensor<Self>;
        fn float_argtopk(
            tensor: FloatTensor<Self>, dim: usize, k: usize, out_dtype: IntDType,
        ) -> IntTensor<Self>;
        fn float_atan2(lhs: FloatTensor<Self>, rhs: FloatTensor<Self>) -> FloatTensor<Self>;
    }

    shared_float!(autodiff, Burn<B, C>);
}
