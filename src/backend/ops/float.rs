use burn_jet_kernels::{
    index::{Form, scatter::Update},
    transform::{Binary, Unary},
};

use crate::{
    backend::{Inner, Jet, shared::*},
    deferred::{Elementwise, JetTensor, broadcasts},
    route::{
        index,
        layout::{parts, views},
        reduce::{self, Operator},
        softmax,
        sort::{self, Kept},
    },
    workarounds::{empty, functions, halves, nan, powers, remainder, sampling, strides},
};

/// Defers functions of one tensor.
macro_rules! functions {
    ($($name:ident => $op:ident;)*) => {$(
        fn $name(tensor: JetTensor<B>) -> JetTensor<B> {
            Elementwise::Unary(Unary::$op, tensor, B::$name).defer()
        }
    )*};
}

/// Defers arithmetic with a scalar.
macro_rules! with_scalar {
    ($($name:ident => $op:ident;)*) => {$(
        fn $name(lhs: JetTensor<B>, rhs: Scalar) -> JetTensor<B> {
            Elementwise::Scalar(Binary::$op, lhs, rhs).defer()
        }
    )*};
}

/// Defers a comparison with a tensor and its twin with a scalar.
macro_rules! comparisons {
    ($($tensor:ident, $scalar:ident => $op:ident;)*) => {$(
        fn $tensor(lhs: JetTensor<B>, rhs: JetTensor<B>, dtype: BoolDType) -> JetTensor<B> {
            Elementwise::Binary(Binary::$op, lhs, rhs).defer_as(dtype.into())
        }

        fn $scalar(lhs: JetTensor<B>, rhs: Scalar, dtype: BoolDType) -> JetTensor<B> {
            Elementwise::Scalar(Binary::$op, lhs, rhs).defer_as(dtype.into())
        }
    )*};
}

/// Overrides running sums and the like, by a function of the tensor, the axis and burn's own.
macro_rules! running {
    ($($($name:ident),* => $around:expr;)*) => {$($(
        fn $name(tensor: JetTensor<B>, dim: usize) -> JetTensor<B> {
            let by_burn = |x: JetTensor<B>| in_order!($name(x, dim));
            match empty::is_empty(&tensor) {
                true => tensor,
                false => $around(tensor, dim, by_burn),
            }
        }
    )*)*};
}

impl<B: Inner> FloatTensorOps<Self> for Jet<B> {
    reductions! {
        float_sum, float_sum_dim => Sum;
        float_mean, float_mean_dim => Mean;
        float_prod, float_prod_dim => Prod;
        float_max, float_max_dim => Max;
        float_min, float_min_dim => Min;
        float_max_abs, float_max_abs_dim => MaxAbs;
    }

    tests_of_numbers! {
        float_any, float_any_dim => Any;
        float_all, float_all_dim => All;
    }

    fn float_argmax(tensor: JetTensor<B>, dim: usize, dtype: IntDType) -> JetTensor<B> {
        let by_burn = |x, dim, dtype: DType| B::float_argmax(x, dim, dtype.into());
        reduce::index(tensor, Operator::Max, dim, dtype.into(), by_burn)
    }

    fn float_argmin(tensor: JetTensor<B>, dim: usize, dtype: IntDType) -> JetTensor<B> {
        let by_burn = |x, dim, dtype: DType| B::float_argmin(x, dim, dtype.into());
        reduce::index(tensor, Operator::Min, dim, dtype.into(), by_burn)
    }

    fn float_max_dim_with_indices(
        tensor: JetTensor<B>,
        dim: usize,
        dtype: IntDType,
    ) -> (JetTensor<B>, JetTensor<B>) {
        let by_burn = |x| B::float_max_dim_with_indices(x, dim, dtype);
        reduce::with_index(tensor, Operator::Max, dim, dtype.into(), by_burn)
    }

    fn float_min_dim_with_indices(
        tensor: JetTensor<B>,
        dim: usize,
        dtype: IntDType,
    ) -> (JetTensor<B>, JetTensor<B>) {
        let by_burn = |x| B::float_min_dim_with_indices(x, dim, dtype);
        reduce::with_index(tensor, Operator::Min, dim, dtype.into(), by_burn)
    }

    functions! {
        float_abs => Abs;
        float_acos => Acos;
        float_acosh => Acosh;
        float_asin => Asin;
        float_asinh => Asinh;
        float_atan => Atan;
        float_atanh => Atanh;
        float_ceil => Ceil;
        float_cos => Cos;
        float_cosh => Cosh;
        float_erf => Erf;
        float_exp => Exp;
        float_floor => Floor;
        float_log => Log;
        float_log1p => Log1p;
        float_recip => Recip;
        float_round => Round;
        float_sin => Sin;
        float_sinh => Sinh;
        float_sqrt => Sqrt;
        float_tan => Tan;
        float_tanh => Tanh;
        float_trunc => Trunc;
    }

    with_scalar! {
        float_add_scalar => Add;
        float_sub_scalar => Sub;
        float_mul_scalar => Mul;
        float_div_scalar => Div;
        float_powf_scalar_impl => Pow;
    }

    comparisons! {
        float_equal, float_equal_elem => Equal;
        float_greater, float_greater_elem => Greater;
        float_greater_equal, float_greater_equal_elem => GreaterEqual;
        float_lower, float_lower_elem => Lower;
        float_lower_equal, float_lower_equal_elem => LowerEqual;
    }

    fn float_ones(shape: Shape, device: &Device<Self>, dtype: FloatDType) -> JetTensor<B> {
        JetTensor::ones(shape, device, dtype.into())
    }

    fn float_add(lhs: JetTensor<B>, rhs: JetTensor<B>) -> JetTensor<B> {
        Elementwise::Binary(Binary::Add, lhs, rhs).defer()
    }

    fn float_mul(lhs: JetTensor<B>, rhs: JetTensor<B>) -> JetTensor<B> {
        Elementwise::Binary(Binary::Mul, lhs, rhs).defer()
    }

    fn float_powf(lhs: JetTensor<B>, rhs: JetTensor<B>) -> JetTensor<B> {
        Elementwise::Binary(Binary::Pow, lhs, rhs).defer()
    }

    fn float_clamp(tensor: JetTensor<B>, min: Scalar, max: Scalar) -> JetTensor<B> {
        Elementwise::Clamp(tensor, min, max).defer()
    }

    fn float_sub(lhs: JetTensor<B>, rhs: JetTensor<B>) -> JetTensor<B> {
        softmax::complete_or_defer(Binary::Sub, lhs, rhs)
    }

    fn float_div(lhs: JetTensor<B>, rhs: JetTensor<B>) -> JetTensor<B> {
        softmax::complete_or_defer(Binary::Div, lhs, rhs)
    }

    fn float_mask_fill(tensor: JetTensor<B>, mask: JetTensor<B>, value: Scalar) -> JetTensor<B> {
        Elementwise::MaskFill(tensor, mask, value).defer()
    }

    fn float_mask_where(
        tensor: JetTensor<B>,
        mask: JetTensor<B>,
        value: JetTensor<B>,
    ) -> JetTensor<B> {
        Elementwise::MaskWhere(tensor, mask, value).defer()
    }

    fn float_cast(tensor: JetTensor<B>, dtype: FloatDType) -> JetTensor<B> {
        Elementwise::Cast(tensor).defer_as(dtype.into())
    }

    fn float_gather(dim: usize, tensor: JetTensor<B>, indices: JetTensor<B>) -> JetTensor<B> {
        softmax::gather(dim, tensor, indices)
    }

    fn float_scatter_add(
        dim: usize,
        tensor: JetTensor<B>,
        indices: JetTensor<B>,
        value: JetTensor<B>,
    ) -> JetTensor<B> {
        let update = index::addition(tensor.dims(), indices.dims(), dim);
        index::scatter(Form::Elements(dim), [tensor, indices, value], update)
    }

    indexing! {
        float_select => select;
        float_gather_nd => gather_nd;
        float_select_add => select_assign(Add);
        float_scatter_nd => scatter_nd;
    }

    fn float_sort(tensor: JetTensor<B>, dim: usize, descending: bool) -> JetTensor<B> {
        sort::values(tensor, dim, Kept::All { descending })
    }

    fn float_sort_with_indices(
        tensor: JetTensor<B>,
        dim: usize,
        descending: bool,
        dtype: IntDType,
    ) -> (JetTensor<B>, JetTensor<B>) {
        sort::call(tensor, dim, Kept::All { descending }, dtype.into())
    }

    fn float_argsort(x: JetTensor<B>, dim: usize, descending: bool, to: IntDType) -> JetTensor<B> {
        Self::float_sort_with_indices(x, dim, descending, to).1
    }

    fn float_topk(tensor: JetTensor<B>, dim: usize, k: usize) -> JetTensor<B> {
        sort::values(tensor, dim, Kept::Largest(k))
    }

    fn float_argtopk(tensor: JetTensor<B>, dim: usize, k: usize, dtype: IntDType) -> JetTensor<B> {
        sort::call(tensor, dim, Kept::Largest(k), dtype.into()).1
    }

    running! {
        float_cumsum, float_cumprod => |x, _, by_burn| halves::wide(x, by_burn);
        float_cummin, float_cummax => nan::running_extreme;
    }

    fn float_remainder(lhs: JetTensor<B>, rhs: JetTensor<B>) -> JetTensor<B> {
        remainder::of_tensors(lhs, rhs)
    }

    fn float_remainder_scalar(lhs: JetTensor<B>, rhs: Scalar) -> JetTensor<B> {
        remainder::by_scalar(lhs, rhs)
    }

    fn float_powf_scalar(tensor: JetTensor<B>, value: Scalar) -> JetTensor<B> {
        powers::of_floats_by_scalar::<Self>(tensor, value)
    }

    fn float_atan2(y: JetTensor<B>, x: JetTensor<B>) -> JetTensor<B> {
        functions::atan2(y, x)
    }

    fn float_grid_sample_2d(
        images: JetTensor<B>,
        grid: JetTensor<B>,
        options: GridSampleOptions,
    ) -> JetTensor<B> {
        sampling::grid_sample_2d::<Self>([images, grid], options, |images, grid, options| {
            let shape = || [&images.dims()[..2], &grid.dims()[1..3]].concat().into();
            empty::product(&[&images, &grid], shape).unwrap_or_else(|| {
                let grid = strides::row_major("grid_sample_2d", grid);
                in_order!(float_grid_sample_2d(images, grid, options))
            })
        })
    }

    pass_on_broadcasting! {
        jet, to B;
        fn float_cross(lhs: JetTensor<B>, rhs: JetTensor<B>, dim: usize) -> JetTensor<B>;
    }

    pass_on_unless! {
        jet, in_order, to B;
        fn float_repeat_dim(tensor: JetTensor<B>, dim: usize, times: usize) -> JetTensor<B>,
            unless empty::repeat(&tensor, dim, times);
    }

    permutations!(float_swap_dims, float_permute);

    fn float_reshape(tensor: JetTensor<B>, shape: Shape) -> JetTensor<B> {
        broadcasts::reshaped(&tensor, &shape)
            .unwrap_or_else(|| views::reshape(tensor, shape, B::float_reshape))
    }

    fn float_cat(tensors: Vec<JetTensor<B>>, dim: usize) -> JetTensor<B> {
        parts::cat(tensors, dim)
    }

    fn float_slice(tensor: JetTensor<B>, slices: &[Slice]) -> JetTensor<B> {
        parts::slice(tensor, slices)
    }

    pass_on_move! {
        to B;
        fn float_to_device(JetTensor<B>)
            with float_device, float_into_data, float_from_data;
    }

    fn float_device(tensor: &JetTensor<B>) -> Device<Self> {
        tensor.device().clone()
    }

    shared_float!(jet, B);
}
