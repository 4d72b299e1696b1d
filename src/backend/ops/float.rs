use super::*;
use crate::{
    ops::{
        attention, batch_norm, bce, bernoulli,
        cross_entropy::{self, smoothed},
        layer_norm::pattern as norm,
        softmax,
        sort::{self, Kept},
    },
    workarounds::{divisors, halves, nan, powers, sampling},
};

/// Records functions of one tensor.
macro_rules! functions {
    ($($name:ident => $op:ident;)*) => {
        elementwise!($($name(x) => Elementwise::Unary(Unary::$op);)*);
    };
}

/// Overrides running sums and the like, by a function of the tensor, the axis and burn's own.
macro_rules! running {
    ($($($name:ident),* => $around:expr;)*) => {$($(
        fn $name(tensor: JetTensor<B>, dim: usize) -> JetTensor<B> {
            let by_burn = |x: JetTensor<B>| pass_on!($name(x, dim));
            match tensor.is_empty() {
                true => tensor,
                false => $around(tensor, dim, by_burn),
            }
        }
    )*)*};
}

impl<B: Inner> FloatTensorOps<Self> for Jet<B> {
    reductions! {
        float_mean, float_mean_dim => Mean;
        float_prod, float_prod_dim => Prod;
        float_max, float_max_dim => Max;
        float_min, float_min_dim => Min;
        float_max_abs, float_max_abs_dim => MaxAbs;
    }

    fn float_sum(tensor: JetTensor<B>) -> JetTensor<B> {
        let terms = smoothed::summed(tensor);
        reduce::values(terms, Operator::Sum, None, None, |x, _, _| {
            by_burn!(float_sum(x))
        })
    }

    fn float_sum_dim(tensor: JetTensor<B>, dim: usize) -> JetTensor<B> {
        if let Some(encoded) = rotary::summed(&tensor, dim) {
            return encoded;
        }
        let terms = if dim == 1 {
            smoothed::summed(tensor)
        } else {
            tensor
        };
        divisors::summed(terms, |terms| {
            reduce::values(terms, Operator::Sum, Some(dim), None, |x, dim, _| {
                by_burn!(float_sum_dim(x, dim))
            })
        })
    }

    tests_of_numbers! {
        float_any, float_any_dim => Any;
        float_all, float_all_dim => All;
    }

    fn float_argmax(tensor: JetTensor<B>, dim: usize, dtype: IntDType) -> JetTensor<B> {
        let by_burn = |x: JetTensor<B>| by_burn!(float_argmax(x, dim, dtype));
        reduce::index(tensor, Operator::Max, dim, dtype.into(), by_burn)
    }

    fn float_argmin(tensor: JetTensor<B>, dim: usize, dtype: IntDType) -> JetTensor<B> {
        let by_burn = |x: JetTensor<B>| by_burn!(float_argmin(x, dim, dtype));
        reduce::index(tensor, Operator::Min, dim, dtype.into(), by_burn)
    }

    fn float_max_dim_with_indices(
        tensor: JetTensor<B>,
        dim: usize,
        dtype: IntDType,
    ) -> (JetTensor<B>, JetTensor<B>) {
        let by_burn = |x: JetTensor<B>| by_burn!(float_max_dim_with_indices(x, dim, dtype));
        reduce::with_index(tensor, Operator::Max, dim, dtype.into(), by_burn)
    }

    fn float_min_dim_with_indices(
        tensor: JetTensor<B>,
        dim: usize,
        dtype: IntDType,
    ) -> (JetTensor<B>, JetTensor<B>) {
        let by_burn = |x: JetTensor<B>| by_burn!(float_min_dim_with_indices(x, dim, dtype));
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

    arithmetic! {
        float_powf, float_powf_scalar_impl => Binary::Pow;
        float_remainder, float_remainder_scalar => Binary::Remainder;
    }

    elementwise! {
        float_add(a, b) => Elementwise::Binary(Binary::Add), then |x| norm::complete(batch_norm::complete(x));
        float_mul(a, b) => Elementwise::Binary(Binary::Mul), then |x| divisors::complete(norm::complete(x));
        float_mul_scalar(a; b: Scalar) => Elementwise::Scalar(Binary::Mul, b);
        float_add_scalar(a; b: Scalar) => Elementwise::Scalar(Binary::Add, b);
        float_sub(a, b) => Elementwise::Binary(Binary::Sub), then |x| bce::complete(softmax::complete(x));
        float_div(a, b) => Elementwise::Binary(Binary::Div), then |x| norm::complete(softmax::complete(x));
        float_sub_scalar(a; b: Scalar) => Elementwise::Scalar(Binary::Sub, b);
        float_div_scalar(a; b: Scalar) => Elementwise::Scalar(Binary::Div, b);
        float_atan2(y, x) => Elementwise::Binary(Binary::Atan2);
        float_clamp(x; low: Scalar, high: Scalar) => Elementwise::Clamp(low, high);
        float_mask_fill(x, mask; value: Scalar) => Elementwise::MaskFill(value);
        float_mask_where(x, mask, value) => Elementwise::MaskWhere;
    }

    comparisons! {
        float_equal, float_equal_elem => Equal;
        float_greater, float_greater_elem => Greater;
        float_greater_equal, float_greater_equal_elem => GreaterEqual;
        float_lower, float_lower_elem => Lower;
        float_lower_equal, float_lower_equal_elem => LowerEqual;
    }

    casts! {
        float_cast => FloatDType;
        float_into_int => IntDType;
    }

    constants! {
        FloatDType:
        float_zeros() => 0.into();
        float_ones() => 1.into();
        float_full(value) => value;
    }

    fn float_random(
        shape: Shape,
        of: Distribution,
        device: &B::Device,
        dtype: FloatDType,
    ) -> JetTensor<B> {
        bernoulli::random((shape, dtype.into()), of, |shape: Shape, of, dtype| {
            let dtype = FloatDType::from(dtype);
            random!(float_random(shape, of, device, dtype))
        })
    }

    fn float_gather(dim: usize, tensor: JetTensor<B>, indices: JetTensor<B>) -> JetTensor<B> {
        cross_entropy::gather(dim, tensor, indices)
    }

    fn float_scatter_add(
        dim: usize,
        tensor: JetTensor<B>,
        indices: JetTensor<B>,
        value: JetTensor<B>,
    ) -> JetTensor<B> {
        smoothed::scatter_add(dim, [tensor, indices, value])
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

    fn float_powf_scalar(tensor: JetTensor<B>, value: Scalar) -> JetTensor<B> {
        powers::of_floats_by_scalar::<Self>(tensor, value)
    }

    fn float_grid_sample_2d(
        images: JetTensor<B>,
        grid: JetTensor<B>,
        options: GridSampleOptions,
    ) -> JetTensor<B> {
        sampling::grid_sample_2d::<Self>([images, grid], options, |images, grid, options| {
            let shape = || [&images.dims()[..2], &grid.dims()[1..3]].concat().into();
            empty::product(&[&images, &grid], shape).unwrap_or_else(|| {
                let grid = grid.row_major("grid_sample_2d");
                pass_on!(float_grid_sample_2d(images, grid, options))
            })
        })
    }

    fn float_matmul(lhs: JetTensor<B>, rhs: JetTensor<B>) -> JetTensor<B> {
        rotary::matmul(&lhs, &rhs).unwrap_or_else(|| attention::pattern::matmul(lhs, rhs))
    }

    fn float_cross(lhs: JetTensor<B>, rhs: JetTensor<B>, dim: usize) -> JetTensor<B> {
        check::same_dtype("cross", &lhs, &rhs);
        empty::result(&lhs, &check::broadcast(&lhs, lhs.dims(), &rhs))
            .unwrap_or_else(|| pass_on!(float_cross(lhs, rhs, dim)))
    }

    of_every_kind! {
        FloatDType: float_empty, float_from_data, float_into_data, float_device, float_to_device,
        float_reshape, float_permute, float_swap_dims, float_expand, float_unfold, float_flip,
        float_slice, float_slice_assign, float_repeat_dim, float_cat
    }
}
