//! Cases of the float operators and the activations.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use burn_backend::{
    Backend, FloatDType, Slice,
    ops::{GridSampleOptions, GridSamplePaddingMode as Padding},
    tensor::IndexingUpdateOp as Op,
};
use burn_jet_kernels::index::{Form, scatter::Update};

use super::case::Case;
use crate::reference::{Array, erf, fold};

fn normal_cdf(x: f64) -> f64 {
    (1.0 + erf(x * FRAC_1_SQRT_2)) / 2.0
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn remainder(a: f64, b: f64) -> f64 {
    let rest = a % b;
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) {
        rest + b
    } else {
        rest
    }
}

fn or_scaled(x: f64, slope: f64) -> f64 {
    if x < 0.0 { x * slope } else { x }
}

pub fn some() -> [Slice; 3] {
    [Slice::full(), Slice::from(1..3), Slice::from(1..3)]
}

pub fn stepped() -> [Slice; 3] {
    [
        Slice::full(),
        Slice::new(0, None, 2),
        Slice::new(0, None, -2),
    ]
}

pub fn scattered(form: Form, update: Update) -> impl Fn(&[Array]) -> Array {
    move |x| x[0].scatter(form, &x[1], &x[2], update)
}

pub fn filled(value: f64) -> impl Fn(&[Array]) -> Array {
    move |x| x[0].zip(&x[1], |x, mask| if mask == 1.0 { value } else { x })
}

pub fn chosen(x: &[Array]) -> Array {
    let shape = x[0].zip(&x[1], |a, _| a).zip(&x[2], |a, _| a).shape;
    Array::from_fn(&shape, |at| x[2 * x[1].at(at) as usize].at(at))
}

pub fn extremes(
    value: fn(&[f64]) -> f64,
    index: fn(&[f64]) -> f64,
) -> impl Fn(&[Array]) -> [Array; 2] {
    move |x| [value, index].map(|fold| x[0].reduce(&[1], fold))
}

fn sampling(padding_mode: Padding, align_corners: bool) -> GridSampleOptions {
    GridSampleOptions {
        padding_mode,
        align_corners,
        ..Default::default()
    }
}

/// A column against a row meets every pair of special values.
pub fn elementwise<B: Backend>() -> Vec<Case<B>> {
    cases! { t, n;
        float float_abs(t.float(&[n, 3, 4])).each(f64::abs);
        float float_neg(t.float(&[n, 3, 4])).each(|x| -x);
        float float_sign(t.float(&[n, 3, 4])).each(|x| i32::from(x > 0.0) - i32::from(x < 0.0));
        float float_recip(t.float(&[n, 3, 4])).each(f64::recip);
        float float_sqrt(t.within(&[n, 3, 4], 0.1, 2.0)).each(f64::sqrt);
        float float_exp(t.float(&[n, 3, 4])).each(f64::exp);
        float float_log(t.within(&[n, 3, 4], 0.1, 2.0)).each(f64::ln);
        float float_log1p(t.within(&[n, 3, 4], -0.9, 2.0)).each(f64::ln_1p);
        float float_erf(t.float(&[n, 3, 4])).each(erf);
        float float_sin(t.float(&[n, 3, 4])).each(f64::sin);
        float float_cos(t.float(&[n, 3, 4])).each(f64::cos);
        float float_tan(t.within(&[n, 3, 4], -1.2, 1.2)).each(f64::tan);
        float float_sinh(t.float(&[n, 3, 4])).each(f64::sinh);
        float float_cosh(t.float(&[n, 3, 4])).each(f64::cosh);
        float float_tanh(t.float(&[n, 3, 4])).each(f64::tanh);
        float float_asin(t.within(&[n, 3, 4], -0.9, 0.9)).each(f64::asin);
        float float_acos(t.within(&[n, 3, 4], -0.9, 0.9)).each(f64::acos);
        float float_atan(t.float(&[n, 3, 4])).each(f64::atan);
        float float_asinh(t.float(&[n, 3, 4])).each(f64::asinh);
        float float_acosh(t.within(&[n, 3, 4], 1.1, 2.0)).each(f64::acosh);
        float float_atanh(t.within(&[n, 3, 4], -0.9, 0.9)).each(f64::atanh);
        float float_round(t.float(&[n, 3, 4])).each(f64::round_ties_even);
        float float_floor(t.float(&[n, 3, 4])).each(f64::floor);
        float float_ceil(t.float(&[n, 3, 4])).each(f64::ceil);
        float float_trunc(t.float(&[n, 3, 4])).each(f64::trunc);
        float float_cast(t.float(&[n, 3, 4]), FloatDType::F32).each(|x| x);
        int float_into_int(t.float(&[n, 3, 4]), t.index).each(f64::trunc).finite_from(0);
        bool float_is_nan(t.float(&[n, 3, 4]), t.truth).each(f64::is_nan);
        bool float_is_inf(t.float(&[n, 3, 4]), t.truth).each(f64::is_infinite);

        float float_add_scalar(t.float(&[n, 3, 4]), 1.5.into()).each(|x| x + 1.5);
        float float_sub_scalar(t.float(&[n, 3, 4]), 1.5.into()).each(|x| x - 1.5);
        float float_mul_scalar(t.float(&[n, 3, 4]), 0.into()).each(|x| x * 0.0);
        float float_div_scalar(t.float(&[n, 3, 4]), 1.5.into()).each(|x| x / 1.5);
        float float_remainder_scalar(t.float(&[n, 3, 4]), (-0.75).into()).each(|x| remainder(x, -0.75));
        float float_clamp(t.float(&[n, 3, 4]), (-1).into(), 0.5.into()).each(|x| x.clamp(-1.0, 0.5));
        float float_clamp_min(t.float(&[n, 3, 4]), 0.5.into()).each(|x| fold::max(&[x, 0.5]));
        float float_clamp_max(t.float(&[n, 3, 4]), 0.5.into()).each(|x| fold::min(&[x, 0.5]));
        float float_powf_scalar(t.float(&[n, 3, 4]), 0.0.into()).each(|_| 1.0);
        float float_powf_scalar(t.float(&[n, 3, 4]), (-3.0).into()).each(|x| x.powi(-3));
        float float_powf_scalar_impl(t.within(&[n, 3, 4], 0.1, 2.0), 1.5.into()).each(|x| x.powf(1.5));
        float float_powi_scalar(t.float(&[n, 3, 4]), 2.into()).each(|x| x * x);
        float float_powi_scalar(t.float(&[n, 3, 4]), 3.into()).each(|x| x.powi(3));
        float float_powi_scalar_impl(t.float(&[n, 3, 4]), 4.into()).each(|x| x.powi(4));
        bool float_equal_elem(t.float(&[n, 3, 4]), 1.into(), t.truth).each(|x| x == 1.0);
        bool float_not_equal_elem(t.float(&[n, 3, 4]), 1.into(), t.truth).each(|x| x != 1.0);
        bool float_greater_elem(t.float(&[n, 3, 4]), 1.into(), t.truth).each(|x| x > 1.0);
        bool float_greater_equal_elem(t.float(&[n, 3, 4]), 1.into(), t.truth).each(|x| x >= 1.0);
        bool float_lower_elem(t.float(&[n, 3, 4]), 1.into(), t.truth).each(|x| x < 1.0);
        bool float_lower_equal_elem(t.float(&[n, 3, 4]), 1.into(), t.truth).each(|x| x <= 1.0);

        float float_add(t.float(&[1, 12, 1]), t.float(&[n, 1, 12])).pairs(|a, b| a + b);
        float float_sub(t.float(&[n, 12, 1]), t.float(&[1, 1, 12])).pairs(|a, b| a - b);
        float float_mul(t.float(&[n, 12, 1]), t.float(&[1, 1, 12])).pairs(|a, b| a * b);
        float float_mul(t.float(&[n, 3, 4]), t.float(&[n, 3, 4])).pairs(|a, b| a * b);
        float float_div(t.float(&[n, 12, 1]), t.within(&[1, 1, 12], 0.5, 2.0)).pairs(|a, b| a / b);
        float float_remainder(t.float(&[n, 12, 1]), t.within(&[1, 1, 12], -2.0, -1.0)).pairs(remainder);
        float float_powf(t.within(&[n, 12, 1], 0.1, 2.0), t.float(&[1, 1, 12])).pairs(f64::powf);
        float float_powi(t.float(&[n, 12, 1]), t.ints(&[1, 1, 12], -3, 4)).pairs(f64::powf);
        float float_atan2(t.float(&[n, 12, 1]), t.float(&[1, 1, 12])).pairs(f64::atan2);
        bool float_equal(t.float(&[n, 12, 1]), t.float(&[1, 1, 12]), t.truth).pairs(|a, b| a == b);
        bool float_not_equal(t.float(&[n, 12, 1]), t.float(&[1, 1, 12]), t.truth).pairs(|a, b| a != b);
        bool float_greater(t.float(&[n, 12, 1]), t.float(&[1, 1, 12]), t.truth).pairs(|a, b| a > b);
        bool float_greater_equal(t.float(&[n, 12, 1]), t.float(&[1, 1, 12]), t.truth).pairs(|a, b| a >= b);
        bool float_lower(t.float(&[n, 12, 1]), t.float(&[1, 1, 12]), t.truth).pairs(|a, b| a < b);
        bool float_lower_equal(t.float(&[n, 12, 1]), t.float(&[1, 1, 12]), t.truth).pairs(|a, b| a <= b);

        float relu(t.float(&[n, 3, 4])).each(|x| fold::max(&[x, 0.0]));
        float leaky_relu(t.float(&[n, 3, 4]), 0.25.into()).each(|x| or_scaled(x, 0.25));
        float prelu(t.float(&[n, 12, 4]), t.float(&[1, 12, 1])).pairs(or_scaled);
        float gelu(t.float(&[n, 3, 4])).each(|x| x * normal_cdf(x));
        float sigmoid(t.float(&[n, 3, 4])).each(sigmoid);
        float hard_sigmoid(t.float(&[n, 3, 4]), 0.5.into(), 0.5.into()).each(|x| (x / 2.0 + 0.5).clamp(0.0, 1.0));
        float log_sigmoid(t.float(&[n, 3, 4])).each(|x| fold::min(&[x, 0.0]) - (-x.abs()).exp().ln_1p());
        float relu_backward(t.float(&[n, 3, 4]), t.float(&[n, 3, 4])).pairs(|y, g| if y <= 0.0 { 0.0 } else { g });
        float sigmoid_backward(t.float(&[n, 3, 4]), t.float(&[n, 3, 4])).pairs(|y, g| y * (1.0 - y) * g);
        float log_sigmoid_backward(t.float(&[n, 3, 4]), t.float(&[n, 3, 4])).pairs(|x, g| sigmoid(-x) * g).finite_from(1);
        float gelu_backward(t.float(&[n, 3, 4]), t.float(&[n, 3, 4])).finite_from(1)
            .pairs(|x, g| g * (normal_cdf(x) + x * (-x * x / 2.0).exp() / (2.0 * PI).sqrt()));
    }
}

pub fn reductions<B: Backend>() -> Vec<Case<B>> {
    cases! { t, n;
        float float_sum(t.float(&[n, 3, 4])).whole(fold::sum);
        float float_mean(t.float(&[n, 3, 4])).whole(fold::mean).of_nothing(f64::NAN);
        float float_prod(t.within(&[n, 3, 2], -1.5, -0.5)).whole(fold::prod).of_nothing(1.0);
        float float_max(t.float(&[n, 3, 4])).whole(fold::max).of_nothing(None);
        float float_min(t.float(&[n, 3, 4])).whole(fold::min).of_nothing(None);
        float float_max_abs(t.within(&[n, 3, 4], -2.0, 1.0)).whole(fold::max_abs).of_nothing(None);
        bool float_any(t.float(&[n, 3, 4]), t.truth).whole(fold::any);
        bool float_all(t.float(&[n, 3, 4]), t.truth).whole(fold::all).of_nothing(1.0);
        float float_sum_dim(t.float(&[n, 3, 4]), 1).rows(fold::sum);
        float float_mean_dim(t.float(&[n, 3, 4]), 1).rows(fold::mean);
        float float_prod_dim(t.float(&[n, 3, 4]), 1).rows(fold::prod);
        float float_max_dim(t.float(&[n, 3, 4]), 1).rows(fold::max);
        float float_min_dim(t.float(&[n, 3, 4]), 1).rows(fold::min);
        float float_max_abs_dim(t.float(&[n, 3, 4]), 1).rows(fold::max_abs);
        bool float_any_dim(t.float(&[n, 3, 4]), 1, t.truth).rows(fold::any);
        bool float_all_dim(t.float(&[n, 3, 4]), 1, t.truth).rows(fold::all);
        int float_argmax(t.float(&[n, 3, 4]), 1, t.index).rows(fold::argmax);
        int float_argmin(t.float(&[n, 3, 4]), 1, t.index).rows(fold::argmin);
        indexed float_max_dim_with_indices(t.float(&[n, 3, 4]), 1, t.index).are(extremes(fold::max, fold::argmax));
        indexed float_min_dim_with_indices(t.float(&[n, 3, 4]), 1, t.index).are(extremes(fold::min, fold::argmin));
        float float_cumsum(t.float(&[n, 5, 4]), 1).running(fold::sum);
        float float_cumprod(t.float(&[n, 5, 4]), 1).running(fold::prod);
        float float_cummin(t.float(&[n, 5, 4]), 1).running(fold::min);
        float float_cummax(t.float(&[n, 5, 4]), 1).running(fold::max);
        float softmax(t.float(&[n, 3, 4]), 1).is(|x| x[0].softmax(1));
        float softmin(t.float(&[n, 3, 4]), 1).is(|x| x[0].map(|x| -x).softmax(1));
        float log_softmax(t.float(&[n, 3, 4]), 2).is(|x| x[0].log_softmax(2));
        float float_sort(t.float(&[n, 5, 4]), 1, true).is(|x| x[0].sorted(1, true, 5)[0].clone());
        int float_argsort(t.float(&[n, 5, 4]), 2, false, t.index).is(|x| x[0].sorted(2, false, 4)[1].clone());
        indexed float_sort_with_indices(t.float(&[n, 5, 4]), 1, false, t.index).are(|x| x[0].sorted(1, false, 5));
        float float_topk(t.float(&[n, 5, 4]), 2, 2).is(|x| x[0].sorted(2, true, 2)[0].clone());
        int float_argtopk(t.float(&[n, 5, 4]), 1, 3, t.index).is(|x| x[0].sorted(1, true, 3)[1].clone());
    }
}

pub fn others<B: Backend>() -> Vec<Case<B>> {
    cases! { t, n;
        float float_zeros([n, 3].into(), &t.device, t.dtype.into());
        float float_ones([n, 3].into(), &t.device, t.dtype.into());
        float float_full([n, 3].into(), f64::NEG_INFINITY.into(), &t.device, t.dtype.into());
        float float_reshape(t.float(&[n, 3, 4]), [n, 2, 6].into());
        float float_reshape(t.float(&[n, 3, 4]), [n, 3, 2, 2].into());
        float float_transpose(t.float(&[n, 3, 4]));
        float float_swap_dims(t.float(&[n, 3, 4]), 0, 1);
        float float_permute(t.float(&[n, 3, 4]), &[2, 0, 1]);
        float float_flip(t.float(&[n, 3, 4]), &[0, 2]);
        float float_expand(t.float(&[3, 1, 4]), [n, 3, 2, 4].into());
        float float_repeat_dim(t.float(&[n, 3, 4]), 1, 2);
        float float_repeat_dim(t.float(&[n, 1, 4]), 1, 3);
        float float_unfold(t.float(&[n, 7, 4]), 1, 3, 2);
        float float_slice(t.float(&[n, 3, 4]), &some());
        float float_slice(t.float(&[n, 3, 4]), &stepped());
        float float_slice_assign(t.float(&[n, 3, 4]), &some(), t.float(&[n, 2, 2]));
        float float_slice_assign(t.float(&[n, 3, 4]), &stepped(), t.float(&[n, 2, 2]));
        float float_cat(vec![t.float(&[n, 3, 4]), t.float(&[n, 2, 4])], 1);
        float float_mask_fill(t.float(&[n, 3, 4]), t.mask(&[1, 3, 4]), 5.into()).is(filled(5.0));
        float float_mask_fill(t.float(&[1, 3, 1]), t.mask(&[n, 3, 4]), 5.into()).is(filled(5.0));
        float float_mask_where(t.float(&[n, 3, 4]), t.mask(&[n, 3, 4]), t.float(&[1, 3, 1])).is(chosen);
        float float_mask_where(t.float(&[1, 1, 4]), t.mask(&[n, 3, 1]), t.float(&[1, 3, 4])).is(chosen);

        float float_matmul(t.float(&[n, 3, 4]), t.float(&[1, 4, 5]));
        float float_matmul(t.float(&[3, n]), t.float(&[n, 4]));
        float float_matmul(t.float(&[2, n, 8, 16]), t.float(&[2, n, 16, 8]));
        float float_cross(t.float(&[n, 3, 4]), t.float(&[1, 3, 1]), 1);
        float float_cross(t.float(&[1, 4, 3]), t.float(&[n, 4, 3]), 2);
        float float_grid_sample_2d(t.float(&[n, 2, 4, 4]), t.within(&[n, 3, 2, 2], -1.2, 1.2), sampling(Padding::Zeros, false))
            .finite_from(1);
        float float_grid_sample_2d(t.float(&[n, 2, 3, 5]), t.within(&[n, 3, 2, 2], -1.0, 1.0), sampling(Padding::Border, true))
            .finite_from(1);
        float float_grid_sample_2d(t.float(&[n, 2, 3, 5]), t.float(&[n, 3, 2, 2]), sampling(Padding::Reflection, true))
            .finite_from(1);

        // Indices repeat, and some lie out of range.
        float float_gather(1, t.float(&[n, 3, 4]), t.ints(&[n, 5, 4], 0, 3)).is(|x| x[0].gather(Form::Elements(1), &x[1], 0.0));
        float float_select(t.float(&[n, 3, 4]), 2, t.ints(&[6], 0, 4)).is(|x| x[0].gather(Form::Slices(2), &x[1], 0.0));
        float float_select(t.float(&[3, 4]), 0, t.ints(&[n], 0, 3)).is(|x| x[0].gather(Form::Slices(0), &x[1], 0.0));
        float float_gather_nd(t.float(&[3, 3, 4]), t.ints(&[n, 5, 2], 0, 3)).is(|x| x[0].gather(Form::Points, &x[1], 0.0));
        float float_scatter_add(1, t.float(&[n, 3, 4]), t.ints(&[n, 20, 4], -1, 4), t.float(&[n, 20, 4]))
            .is(scattered(Form::Elements(1), Update::Add));
        float float_select_add(t.float(&[n, 3, 4]), 1, t.ints(&[7], -1, 4), t.float(&[n, 7, 4]))
            .is(scattered(Form::Slices(1), Update::Add));
        float float_scatter_nd(t.float(&[2, n, 4]), t.ints(&[2, 3, 1], -1, 2), t.float(&[2, 3, n, 4]), Op::Add)
            .is(scattered(Form::Points, Update::Add));
        float float_scatter_nd(t.float(&[3, 2, n]), t.ints(&[3, 3, 2], 0, 3), t.float(&[3, 3, n]), Op::Assign)
            .is(scattered(Form::Points, Update::Assign));
        float float_scatter_nd(t.float(&[3, 2, n]), t.ints(&[3, 3, 2], 0, 3), t.float(&[3, 3, n]), Op::Mul)
            .is(scattered(Form::Points, Update::Mul));
        float float_scatter_nd(t.float(&[3, 2, n]), t.ints(&[3, 3, 2], 0, 3), t.float(&[3, 3, n]), Op::Min)
            .is(scattered(Form::Points, Update::Min));
        float float_scatter_nd(t.float(&[3, 2, n]), t.ints(&[3, 3, 2], 0, 3), t.float(&[3, 3, n]), Op::Max)
            .is(scattered(Form::Points, Update::Max));
    }
}
