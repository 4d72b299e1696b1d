use burn_backend::DType;
use burn_jet_kernels::{
    index::{Form, scatter::Update},
    transform::{Binary, Unary},
};

use super::*;
use crate::{
    graph::{cast, check},
    ops::{
        attention::gradient as attention,
        batch_norm::pattern as batch_norm,
        bce::gradient as bce,
        cross_entropy::{self, chunked, smoothed},
        index::{self, gradient as lookups},
        layer_norm::pattern as norm,
        reduce::{Operator, gradient as reduce},
        rotary::gradient as rotary,
    },
    tape::{Op, leaves, steps},
    workarounds::{
        gradients::{powers, repeats, running_product},
        powers::of_floats_by_scalar,
        sampling,
    },
};

/// Holds back arithmetic with a tensor and its twin with a scalar.
macro_rules! arithmetic {
    ($($tensor:ident, $scalar:ident => $op:ident;)*) => {$(
        fn $tensor(lhs: Tensor<B, C>, rhs: Tensor<B, C>) -> Tensor<B, C> {
            norm::complete(batch_norm::complete(bce::complete(Op::Binary(Binary::$op).record([lhs, rhs]))))
        }

        fn $scalar(lhs: Tensor<B, C>, rhs: Scalar) -> Tensor<B, C> {
            Op::Scalar(Binary::$op, rhs).record([lhs])
        }
    )*};
}

/// Overrides a reduction of a whole tensor and its twin along an axis.
macro_rules! with_gradient {
    ($($whole:ident, $along:ident => $operator:ident;)*) => {$(
        fn $whole(tensor: Tensor<B, C>) -> Tensor<B, C> {
            step([tensor], |[x]| reduce::values::<B, C>(x, Operator::$operator, None, Jet::<B>::$whole))
        }

        fn $along(tensor: Tensor<B, C>, dim: usize) -> Tensor<B, C> {
            step([tensor], |[x]| reduce::values::<B, C>(x, Operator::$operator, Some(dim), |x| Jet::<B>::$along(x, dim)))
        }
    )*};
}

/// Overrides reductions whose results are not floats, and so have no gradient.
macro_rules! without_gradient {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        fn $name(tensor: Tensor<B, C>, $($argument: $type),*) -> JetTensor<B> {
            Jet::<B>::$name(tensor.into_value().primitive, $($argument),*)
        }
    )*};
}

impl<J: Base<Inner = B>, B: Inner, C: CheckpointStrategy> FloatTensorOps<Self> for Autodiff<J, C> {
    with_gradient! {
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
        step([tensor], |[x]| {
            reduce::values::<B, C>(x, Operator::Mean, None, Jet::<B>::float_mean)
        })
    }

    fn float_mean_dim(tensor: Tensor<B, C>, dim: usize) -> Tensor<B, C> {
        if dim == 1 && batch_norm::rows(&tensor).is_some() {
            let shape = Shape::new([tensor.dims()[0], 1]);
            return Op::RowMean(Default::default()).record_as([tensor], shape);
        }
        reduce::sums::<B, C, true>(tensor, dim)
    }

    fn float_sum(tensor: Tensor<B, C>) -> Tensor<B, C> {
        step([smoothed::summed(tensor)], |[x]| {
            reduce::values::<B, C>(x, Operator::Sum, None, Jet::<B>::float_sum)
        })
    }

    fn float_sum_dim(tensor: Tensor<B, C>, dim: usize) -> Tensor<B, C> {
        let terms = if dim == 1 {
            smoothed::summed(tensor)
        } else {
            tensor
        };
        reduce::sums::<B, C, false>(terms, dim)
    }

    fn float_cast(tensor: Tensor<B, C>, dtype: FloatDType) -> Tensor<B, C> {
        let kind = (tensor.shape(), dtype.into());
        match cast([tensor.dtype(), kind.1], ()) {
            Some(_) => Op::Cast.record_of(vec![tensor], kind),
            None => below!(float_cast(tensor, dtype)),
        }
    }

    fn float_swap_dims(tensor: Tensor<B, C>, dim1: usize, dim2: usize) -> Tensor<B, C> {
        if dim1 + dim2 == 1 && batch_norm::may_start(&tensor) {
            let mut shape = tensor.shape();
            shape[..].swap(0, 1);
            return Op::Swap.record_as([tensor], shape);
        }
        below!(float_swap_dims(tensor, dim1, dim2))
    }

    fn float_reshape(tensor: Tensor<B, C>, shape: Shape) -> Tensor<B, C> {
        if batch_norm::may_reshape(&tensor, &shape) {
            return batch_norm::reshape(tensor, shape);
        }
        if chunked::flattens(&tensor, &shape) || leaves::may_reshape(&tensor, &shape) {
            return Op::Reshape.record_as([tensor], shape);
        }
        let tensor = match rotary::reshape(tensor, &shape) {
            Ok(encoded) => return encoded,
            Err(tensor) => tensor,
        };
        let node = match norm::reshape(tensor, &shape) {
            Ok(normalised) => return normalised,
            Err(tensor) => tensor.into_value(),
        };
        Tensor::tracked(match node.is_tracked() {
            true => Burn::<B, C>::float_reshape(node, shape),
            false => Tracked::<B>::new(Jet::<B>::float_reshape(node.primitive, shape)),
        })
    }

    fn float_detach(tensor: Tensor<B, C>) -> Tensor<B, C> {
        match batch_norm::detached(&tensor) {
            Some(statistic) => Tensor::tracked(statistic),
            None => below!(float_detach(tensor)),
        }
    }

    fn float_matmul(lhs: Tensor<B, C>, rhs: Tensor<B, C>) -> Tensor<B, C> {
        attention::matmul(lhs, rhs)
    }

    fn float_sqrt(tensor: Tensor<B, C>) -> Tensor<B, C> {
        Op::Unary(Unary::Sqrt, Burn::<B, C>::float_sqrt).record([tensor])
    }

    fn float_max_dim_with_indices(
        tensor: Tensor<B, C>,
        dim: usize,
        dtype: IntDType,
    ) -> (Tensor<B, C>, JetTensor<B>) {
        tape::flush();
        let (values, indices) =
            reduce::with_index::<B, C>(tensor.into_value(), Operator::Max, dim, dtype);
        (Tensor::tracked(values), indices)
    }

    fn float_min_dim_with_indices(
        tensor: Tensor<B, C>,
        dim: usize,
        dtype: IntDType,
    ) -> (Tensor<B, C>, JetTensor<B>) {
        tape::flush();
        let (values, indices) =
            reduce::with_index::<B, C>(tensor.into_value(), Operator::Min, dim, dtype);
        (Tensor::tracked(values), indices)
    }

    arithmetic! {
        float_add, float_add_scalar => Add;
        float_sub, float_sub_scalar => Sub;
        float_mul, float_mul_scalar => Mul;
        float_div, float_div_scalar => Div;
    }

    fn float_log(tensor: Tensor<B, C>) -> Tensor<B, C> {
        Op::Unary(Unary::Log, Burn::<B, C>::float_log).record([tensor])
    }

    fn float_log1p(tensor: Tensor<B, C>) -> Tensor<B, C> {
        Op::Unary(Unary::Log1p, Burn::<B, C>::float_log1p).record([tensor])
    }

    fn float_clamp_min(tensor: Tensor<B, C>, min: Scalar) -> Tensor<B, C> {
        Op::ClampMin(min).record([tensor])
    }

    fn float_mask_fill(tensor: Tensor<B, C>, mask: JetTensor<B>, value: Scalar) -> Tensor<B, C> {
        Op::MaskFill(mask, value).record([tensor])
    }

    fn float_gather(dim: usize, tensor: Tensor<B, C>, indices: JetTensor<B>) -> Tensor<B, C> {
        cross_entropy::gradient::gather(dim, tensor, indices)
    }

    fn float_scatter_add(
        dim: usize,
        tensor: Tensor<B, C>,
        indices: JetTensor<B>,
        terms: Tensor<B, C>,
    ) -> Tensor<B, C> {
        let update = Update::addition(tensor.dims(), indices.dims(), dim);
        // A loss makes its targets in the middle of a chain.
        if update == Update::AddToClass && !tensor.is_tracked() && !terms.is_tracked() {
            return below!(float_scatter_add(dim, tensor, indices, terms));
        }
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
        // That is a view, and burn's gradient for it is right.
        if tensor.dims()[dim] == 1 {
            return below!(float_repeat_dim(tensor, dim, times));
        }
        step([tensor], |[x]| repeats::repeat_dim::<B, C>(x, dim, times))
    }

    fn float_cross(lhs: Tensor<B, C>, rhs: Tensor<B, C>, dim: usize) -> Tensor<B, C> {
        let shape = check::broadcast(&lhs, lhs.dims(), &rhs);
        step([lhs, rhs], |operands| {
            let [a, b] = operands.map(|x| steps::whole::<B, C>(x, &shape));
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

    // burn's gradient has the fault of a divisor's, which is mended for a division.
    fn float_recip(tensor: Tensor<B, C>) -> Tensor<B, C> {
        step([tensor], |[x]| match x.dtype() {
            DType::F16 => {
                let ones =
                    JetTensor::filled(x.primitive.device(), (x.shape(), x.dtype()), 1.into());
                Burn::<B, C>::float_div(Tracked::<B>::new(ones), x)
            }
            _ => Burn::<B, C>::float_recip(x),
        })
    }

    fn float_device(tensor: &Tensor<B, C>) -> Device<Self> {
        tensor.device().name.clone()
    }

    fn float_is_require_grad(tensor: &Tensor<B, C>) -> bool {
        // The result of an operation is no leaf.
        leaves::is_waiting(tensor)
            || tensor
                .stored()
                .is_some_and(Burn::<B, C>::float_is_require_grad)
    }

    fn float_set_require_grad(tensor: Tensor<B, C>, require_grad: bool) -> Tensor<B, C> {
        match require_grad {
            true => leaves::require_grad(tensor),
            false => below!(float_set_require_grad(tensor, require_grad)),
        }
    }

    fn float_into_data(
        tensor: Tensor<B, C>,
    ) -> impl Future<Output = Result<TensorData, ExecutionError>> + Send {
        Jet::<B>::float_into_data(Self::into_burn(tensor).primitive)
    }

    quietly_to_burn! {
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
        fn float_from_data(data: TensorData, device: &Device<Self>) -> FloatTensor<Self>;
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
        fn float_expand(tensor: FloatTensor<Self>, shape: Shape) -> FloatTensor<Self>;
        fn float_ones(shape: Shape, device: &Device<Self>, dtype: FloatDType) -> FloatTensor<Self>;
        fn float_permute(tensor: FloatTensor<Self>, axes: &[usize]) -> FloatTensor<Self>;
        fn float_to_device(
            tensor: FloatTensor<Self>, device: &Device<Self>,
        ) -> FloatTensor<Self>;
    }

    to_burn! {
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
        fn float_round(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_sign(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_sin(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_sinh(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_tan(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_tanh(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_trunc(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn float_powf_scalar_impl(tensor: FloatTensor<Self>, value: Scalar) -> FloatTensor<Self>;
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
        fn float_slice_assign(
            tensor: FloatTensor<Self>, slices: &[Slice], value: FloatTensor<Self>,
        ) -> FloatTensor<Self>;
        fn float_unfold(
            tensor: FloatTensor<Self>, dim: usize, size: usize, step: usize,
        ) -> FloatTensor<Self>;
        fn float_is_nan(tensor: FloatTensor<Self>, out_dtype: BoolDType) -> BoolTensor<Self>;
        fn float_is_inf(tensor: FloatTensor<Self>, out_dtype: BoolDType) -> BoolTensor<Self>;
        fn float_into_int(tensor: FloatTensor<Self>, out_dtype: IntDType) -> IntTensor<Self>;
        fn float_flip(tensor: FloatTensor<Self>, axes: &[usize]) -> FloatTensor<Self>;
    }
}
