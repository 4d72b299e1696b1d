//! Cases of the int and bool operators.

use burn_backend::{Backend, IntDType, tensor::IndexingUpdateOp as Op};
use burn_jet_kernels::index::{Form, scatter::Update};

use super::{
    case::Case,
    floats::{chosen, extremes, filled, remainder, scattered, some, stepped},
};
use crate::reference::fold;

const LARGE: i32 = 2_000_000_000;

fn truncated_mean(values: &[f64]) -> f64 {
    fold::mean(values).trunc()
}

fn wrapping_power(base: f64, exponent: f64) -> i32 {
    (base as i32).wrapping_pow(exponent as u32)
}

pub fn ints<B: Backend>() -> Vec<Case<B>> {
    cases! { t, n;
        int int_zeros([n, 3].into(), &t.device, t.index);
        int int_ones([n, 3].into(), &t.device, t.index);
        int int_full([n, 3].into(), LARGE.into(), &t.device, t.index);
        int int_arange(3..3 + n as i64, &t.device, t.index);
        int int_arange_step(0..2 * n as i64, 2, &t.device, t.index);
        float int_into_float(t.int(&[n, 3, 4]), t.dtype.into()).each(|x| x);
        int int_cast(t.ints(&[n, 3, 4], 0, LARGE), IntDType::U32).each(|x| x);
        int int_abs(t.ints(&[n, 3, 4], -LARGE, LARGE)).each(f64::abs);
        int int_neg(t.ints(&[n, 3, 4], -LARGE, LARGE)).each(|x| -x);
        int int_sign(t.int(&[n, 3, 4])).each(|x| (x as i32).signum());
        int int_add_scalar(t.int(&[n, 3, 4]), (LARGE + 1).into()).each(|x| x as i32 + LARGE + 1);
        int int_sub_scalar(t.int(&[n, 3, 4]), 3.into()).each(|x| x - 3.0);
        int int_mul_scalar(t.int(&[n, 3, 4]), 3.into()).each(|x| x * 3.0);
        int int_div_scalar(t.ints(&[n, 3, 4], -LARGE, LARGE), 7.into()).each(|x| x as i32 / 7);
        int int_remainder_scalar(t.ints(&[n, 3, 4], -LARGE, LARGE), 7.into()).each(|x| remainder(x, 7.0));
        int int_powi_scalar(t.int(&[n, 3, 4]), 13.into()).each(|x| wrapping_power(x, 13.0));
        int int_powi_scalar_impl(t.int(&[n, 3, 4]), 3.into()).each(|x| x.powi(3));
        int int_clamp(t.int(&[n, 3, 4]), (-1).into(), 2.into()).each(|x| x.clamp(-1.0, 2.0));
        int int_clamp_min(t.int(&[n, 3, 4]), 2.into()).each(|x| x.max(2.0));
        int int_clamp_max(t.int(&[n, 3, 4]), 2.into()).each(|x| x.min(2.0));
        int int_add(t.int(&[1, 3, 4]), t.int(&[n, 1, 4])).pairs(|a, b| a + b);
        int int_sub(t.int(&[n, 3, 4]), t.int(&[n, 3, 4])).pairs(|a, b| a - b);
        int int_mul(t.int(&[n, 3, 1]), t.int(&[1, 3, 4])).pairs(|a, b| a * b);
        int int_div(t.ints(&[n, 3, 4], -LARGE, LARGE), t.ints(&[1, 3, 4], -9, 0)).pairs(|a, b| a as i32 / b as i32);
        int int_remainder(t.ints(&[n, 3, 4], -LARGE, LARGE), t.ints(&[1, 3, 4], -9, 0)).pairs(remainder);
        int int_powi(t.int(&[n, 3, 4]), t.ints(&[1, 3, 4], 0, 20)).pairs(wrapping_power);
        int bitwise_not(t.int(&[n, 3, 4])).each(|x| !(x as i32));
        int bitwise_and_scalar(t.int(&[n, 3, 4]), 6.into()).each(|x| x as i32 & 6);
        int bitwise_or_scalar(t.int(&[n, 3, 4]), 6.into()).each(|x| x as i32 | 6);
        int bitwise_xor_scalar(t.int(&[n, 3, 4]), 6.into()).each(|x| x as i32 ^ 6);
        int bitwise_left_shift_scalar(t.int(&[n, 3, 4]), 2.into()).each(|x| (x as i32) << 2);
        int bitwise_right_shift_scalar(t.int(&[n, 3, 4]), 2.into()).each(|x| x as i32 >> 2);
        int bitwise_and(t.int(&[1, 3, 4]), t.int(&[n, 1, 4])).pairs(|a, b| a as i32 & b as i32);
        int bitwise_or(t.int(&[n, 3, 4]), t.int(&[n, 3, 4])).pairs(|a, b| a as i32 | b as i32);
        int bitwise_xor(t.int(&[n, 3, 4]), t.int(&[1, 3, 1])).pairs(|a, b| a as i32 ^ b as i32);
        int bitwise_left_shift(t.int(&[n, 3, 4]), t.ints(&[1, 3, 4], 0, 9)).pairs(|a, b| (a as i32) << b as i32);
        int bitwise_right_shift(t.int(&[n, 3, 4]), t.ints(&[1, 3, 4], 0, 3)).pairs(|a, b| a as i32 >> b as i32);
        bool int_equal_elem(t.int(&[n, 3, 4]), 1.into(), t.truth).each(|x| x == 1.0);
        bool int_not_equal_elem(t.int(&[n, 3, 4]), 1.into(), t.truth).each(|x| x != 1.0);
        bool int_greater_elem(t.int(&[n, 3, 4]), 1.into(), t.truth).each(|x| x > 1.0);
        bool int_greater_equal_elem(t.int(&[n, 3, 4]), 1.into(), t.truth).each(|x| x >= 1.0);
        bool int_lower_elem(t.int(&[n, 3, 4]), 1.into(), t.truth).each(|x| x < 1.0);
        bool int_lower_equal_elem(t.int(&[n, 3, 4]), 1.into(), t.truth).each(|x| x <= 1.0);
        bool int_equal(t.int(&[1, 3, 4]), t.int(&[n, 3, 1]), t.truth).pairs(|a, b| a == b);
        bool int_not_equal(t.int(&[n, 3, 4]), t.int(&[n, 3, 4]), t.truth).pairs(|a, b| a != b);
        bool int_greater(t.int(&[n, 3, 4]), t.int(&[1, 3, 4]), t.truth).pairs(|a, b| a > b);
        bool int_greater_equal(t.int(&[n, 3, 4]), t.int(&[1, 3, 4]), t.truth).pairs(|a, b| a >= b);
        bool int_lower(t.int(&[n, 3, 4]), t.int(&[1, 3, 4]), t.truth).pairs(|a, b| a < b);
        bool int_lower_equal(t.int(&[n, 3, 4]), t.int(&[1, 3, 4]), t.truth).pairs(|a, b| a <= b);

        int int_sum(t.int(&[n, 3, 4])).whole(fold::sum);
        int int_mean(t.ints(&[n, 3, 4], 0, 99)).whole(truncated_mean).of_nothing(None);
        int int_prod(t.ints(&[n, 3, 4], 1, 3)).whole(fold::prod).of_nothing(1.0);
        int int_max(t.int(&[n, 3, 4])).whole(fold::max).of_nothing(None);
        int int_min(t.int(&[n, 3, 4])).whole(fold::min).of_nothing(None);
        int int_max_abs(t.int(&[n, 3, 4])).whole(fold::max_abs).of_nothing(None);
        bool int_any(t.int(&[n, 3, 4]), t.truth).whole(fold::any);
        bool int_all(t.int(&[n, 3, 4]), t.truth).whole(fold::all).of_nothing(1.0);
        int int_sum_dim(t.int(&[n, 3, 4]), 1).rows(fold::sum);
        int int_mean_dim(t.int(&[n, 3, 4]), 1).rows(truncated_mean);
        int int_prod_dim(t.int(&[n, 3, 4]), 1).rows(fold::prod);
        int int_max_dim(t.int(&[n, 3, 4]), 1).rows(fold::max);
        int int_min_dim(t.int(&[n, 3, 4]), 1).rows(fold::min);
        int int_max_abs_dim(t.int(&[n, 3, 4]), 1).rows(fold::max_abs);
        bool int_any_dim(t.ints(&[n, 3, 4], 0, 2), 1, t.truth).rows(fold::any);
        bool int_all_dim(t.int(&[n, 3, 4]), 1, t.truth).rows(fold::all);
        int int_argmax(t.int(&[n, 3, 4]), 1).rows(fold::argmax);
        int int_argmin(t.int(&[n, 3, 4]), 1).rows(fold::argmin);
        ints int_max_dim_with_indices(t.int(&[n, 3, 4]), 1).are(extremes(fold::max, fold::argmax));
        ints int_min_dim_with_indices(t.int(&[n, 3, 4]), 1).are(extremes(fold::min, fold::argmin));
        int int_cumsum(t.int(&[n, 5, 4]), 1).running(fold::sum);
        int int_cumprod(t.int(&[n, 5, 4]), 1).running(fold::prod);
        int int_cummin(t.int(&[n, 5, 4]), 1).running(fold::min);
        int int_cummax(t.int(&[n, 5, 4]), 1).running(fold::max);
        int int_sort(t.int(&[n, 5, 4]), 1, true).is(|x| x[0].sorted(1, true, 5)[0].clone());
        int int_argsort(t.int(&[n, 5, 4]), 2, false).is(|x| x[0].sorted(2, false, 4)[1].clone());
        ints int_sort_with_indices(t.int(&[n, 5, 4]), 1, false).are(|x| x[0].sorted(1, false, 5));
        int int_topk(t.int(&[n, 5, 4]), 2, 2).is(|x| x[0].sorted(2, true, 2)[0].clone());
        int int_argtopk(t.int(&[n, 5, 4]), 1, 3).is(|x| x[0].sorted(1, true, 3)[1].clone());

        int int_matmul(t.int(&[n, 3, 4]), t.int(&[1, 4, 5]));
        int int_reshape(t.int(&[n, 3, 4]), [n, 2, 6].into());
        int int_transpose(t.int(&[n, 3, 4]));
        int int_swap_dims(t.int(&[n, 3, 4]), 0, 1);
        int int_permute(t.int(&[n, 3, 4]), &[2, 0, 1]);
        int int_flip(t.int(&[n, 3, 4]), &[0, 2]);
        int int_expand(t.int(&[3, 1, 4]), [n, 3, 2, 4].into());
        int int_repeat_dim(t.int(&[n, 3, 4]), 1, 2);
        int int_unfold(t.int(&[n, 7, 4]), 1, 3, 2);
        int int_slice(t.int(&[n, 3, 4]), &stepped());
        int int_slice_assign(t.int(&[n, 3, 4]), &some(), t.int(&[n, 2, 2]));
        int int_cat(vec![t.int(&[n, 3, 4]), t.int(&[n, 2, 4])], 1);
        int int_mask_fill(t.int(&[1, 3, 1]), t.mask(&[n, 3, 4]), 9.into()).is(filled(9.0));
        int int_mask_where(t.int(&[1, 1, 4]), t.mask(&[n, 3, 1]), t.int(&[1, 3, 4])).is(chosen);
        int int_gather(1, t.int(&[n, 3, 4]), t.ints(&[n, 5, 4], -1, 4)).is(|x| x[0].gather(Form::Elements(1), &x[1], 0.0));
        int int_select(t.int(&[n, 3, 4]), 2, t.ints(&[6], -1, 5)).is(|x| x[0].gather(Form::Slices(2), &x[1], 0.0));
        int int_gather_nd(t.int(&[3, 3, 4]), t.ints(&[n, 5, 2], -1, 4)).is(|x| x[0].gather(Form::Points, &x[1], 0.0));
        int int_scatter_add(1, t.int(&[n, 3, 4]), t.ints(&[n, 5, 4], -1, 4), t.int(&[n, 5, 4]))
            .is(scattered(Form::Elements(1), Update::Add));
        int int_select_add(t.int(&[n, 3, 4]), 1, t.ints(&[7], -1, 4), t.int(&[n, 7, 4]))
            .is(scattered(Form::Slices(1), Update::Add));
        int int_scatter_nd(t.int(&[3, 2, n]), t.ints(&[3, 3, 2], 0, 3), t.int(&[3, 3, n]), Op::Max)
            .is(scattered(Form::Points, Update::Max));
    }
}

pub fn bools<B: Backend>() -> Vec<Case<B>> {
    cases! { t, n;
        bool bool_zeros([n, 3].into(), &t.device, t.truth);
        bool bool_ones([n, 3].into(), &t.device, t.truth);
        int bool_into_int(t.mask(&[n, 3, 4]), t.index).each(|x| x);
        float bool_into_float(t.mask(&[n, 3, 4]), t.dtype.into()).each(|x| x);
        bool bool_not(t.mask(&[n, 3, 4])).each(|x| x == 0.0);
        bool bool_equal_elem(t.mask(&[n, 3, 4]), false.into()).each(|x| x == 0.0);
        bool bool_not_equal_elem(t.mask(&[n, 3, 4]), false.into()).each(|x| x);
        bool bool_and(t.mask(&[1, 3, 4]), t.mask(&[n, 3, 1])).pairs(f64::min);
        bool bool_or(t.mask(&[n, 3, 4]), t.mask(&[n, 3, 4])).pairs(f64::max);
        bool bool_xor(t.mask(&[n, 3, 4]), t.mask(&[1, 3, 4])).pairs(|a, b| a != b);
        bool bool_equal(t.mask(&[1, 3, 4]), t.mask(&[n, 3, 1])).pairs(|a, b| a == b);
        bool bool_not_equal(t.mask(&[n, 3, 4]), t.mask(&[n, 3, 4])).pairs(|a, b| a != b);
        bool bool_any(t.mask(&[n, 3, 4])).whole(fold::any);
        bool bool_all(t.mask(&[n, 3, 4])).whole(fold::all).of_nothing(1.0);
        bool bool_any_dim(t.mask(&[n, 3, 4]), 1).rows(fold::any);
        bool bool_all_dim(t.mask(&[n, 3, 4]), 1).rows(fold::all);
        int bool_argwhere {
            let mask = B::bool_or(t.mask(&[n, 3, 4]), B::bool_ones([1, 3, 4].into(), &t.device, t.truth));
            cubecl::future::block_on(B::bool_argwhere(mask, t.index))
        };
        bool bool_reshape(t.mask(&[n, 3, 4]), [n, 2, 6].into());
        bool bool_transpose(t.mask(&[n, 3, 4]));
        bool bool_swap_dims(t.mask(&[n, 3, 4]), 0, 1);
        bool bool_permute(t.mask(&[n, 3, 4]), &[2, 0, 1]);
        bool bool_flip(t.mask(&[n, 3, 4]), &[0, 2]);
        bool bool_expand(t.mask(&[3, 1, 4]), [n, 3, 2, 4].into());
        bool bool_repeat_dim(t.mask(&[n, 3, 4]), 1, 2);
        bool bool_unfold(t.mask(&[n, 7, 4]), 1, 3, 2);
        bool bool_slice(t.mask(&[n, 3, 4]), &stepped());
        bool bool_slice_assign(t.mask(&[n, 3, 4]), &some(), t.mask(&[n, 2, 2]));
        bool bool_cat(vec![t.mask(&[n, 3, 4]), t.mask(&[n, 2, 4])], 1);
        bool bool_mask_fill(t.mask(&[1, 3, 1]), t.mask(&[n, 3, 4]), true.into()).is(filled(1.0));
        bool bool_mask_where(t.mask(&[1, 1, 4]), t.mask(&[n, 3, 1]), t.mask(&[1, 3, 4])).is(chosen);
        bool bool_gather(1, t.mask(&[n, 3, 4]), t.ints(&[n, 5, 4], -1, 4)).is(|x| x[0].gather(Form::Elements(1), &x[1], 0.0));
        bool bool_select(t.mask(&[n, 3, 4]), 2, t.ints(&[6], -1, 5)).is(|x| x[0].gather(Form::Slices(2), &x[1], 0.0));
        bool bool_scatter_or(1, t.mask(&[n, 3, 4]), t.ints(&[n, 5, 4], -1, 4), t.mask(&[n, 5, 4]))
            .is(scattered(Form::Elements(1), Update::Max));
        bool bool_select_or(t.mask(&[n, 3, 4]), 1, t.ints(&[20], -1, 4), t.mask(&[n, 20, 4]))
            .is(scattered(Form::Slices(1), Update::Max));
    }
}
