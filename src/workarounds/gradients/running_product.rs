//! burn's gradient of `cumprod` divides by the input, and so is NaN from a zero on.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{Backend, get_device_settings, ops::FloatTensorOps, tensor::FloatTensor};

use crate::{
    graph::{Inner, Jet},
    tape::{Tracked, steps},
    workarounds::halves::{wide, widened},
};

pub(crate) fn cumprod<B: Inner, C: CheckpointStrategy>(
    input: Tracked<B>,
    axis: usize,
) -> Tracked<B> {
    let output = Jet::<B>::float_cumprod(input.primitive.clone(), axis);
    steps::saving_input::<B, C>(input, output, move |x, gradient| {
        wide(x, |x| slopes::<Jet<B>>(x, axis, widened(gradient)))
    })
}

/// Before a row's first zero the division is sound. At that zero, the products count with 1 in its
/// place. After it, nothing has an effect.
fn slopes<B: Backend>(x: FloatTensor<B>, axis: usize, gradient: FloatTensor<B>) -> FloatTensor<B> {
    let settings = get_device_settings::<B>(&B::float_device(&x));
    let truth = settings.bool_dtype;
    let is_zero = B::float_equal_elem(x.clone(), 0.into(), truth);
    let zeros = B::int_cumsum(B::bool_into_int(is_zero.clone(), settings.int_dtype), axis);
    let is_first = B::bool_and(is_zero, B::int_equal_elem(zeros.clone(), 1.into(), truth));
    let from_here_on = |factors| {
        let terms = B::float_mul(gradient.clone(), B::float_cumprod(factors, axis));
        B::float_flip(
            B::float_cumsum(B::float_flip(terms, &[axis]), axis),
            &[axis],
        )
    };
    let at_first = from_here_on(B::float_mask_fill(x.clone(), is_first.clone(), 1.into()));
    let before = B::float_div(from_here_on(x.clone()), x);
    let is_late = B::int_greater_elem(zeros, 0.into(), truth);
    B::float_mask_where(
        B::float_mask_fill(before, is_late, 0.into()),
        is_first,
        at_first,
    )
}
