//! burn's `x^0` is a new constant, so `x` gets no gradient. With a tensor as the exponent, its
//! gradients are `0 * inf` where the base is 0.

use burn_autodiff::{checkpoint::strategy::CheckpointStrategy, ops::broadcast_shape};
use burn_backend::{
    Backend, TensorMetadata, get_device_settings, ops::FloatTensorOps, tensor::FloatTensor,
};

use crate::{
    graph::{Inner, Jet, JetTensor},
    tape::{Tracked, steps},
};

pub(crate) fn zeroth<B: Inner, C: CheckpointStrategy>(input: Tracked<B>) -> Tracked<B> {
    let backward = |gradient: JetTensor<B>| gradient.zeros_as(gradient.shape());
    steps::unary::<B, C, _>(input, |x| {
        (Jet::<B>::float_powi_scalar(x, 0.into()), backward)
    })
}

pub(crate) fn powf<B: Inner, C: CheckpointStrategy>(
    base: Tracked<B>,
    exponent: Tracked<B>,
) -> Tracked<B> {
    steps::of::<B, C, 2, _>([base, exponent], |[x, y]| {
        let power = Jet::<B>::float_powf(x.clone(), y.clone());
        (power, move |gradient: JetTensor<B>, wanted: [bool; 2]| {
            let slopes = [
                (in_base::<Jet<B>> as Slope<Jet<B>>, &x),
                (in_exponent::<Jet<B>>, &y),
            ];
            [0, 1].map(|side| {
                let (slope, operand) = slopes[side];
                wanted[side].then(|| {
                    let terms = Jet::<B>::float_mul(slope(x.clone(), y.clone()), gradient.clone());
                    broadcast_shape::<Jet<B>>(terms, operand.dims())
                })
            })
        })
    })
}

type Slope<B> = fn(FloatTensor<B>, FloatTensor<B>) -> FloatTensor<B>;

fn in_base<B: Backend>(x: FloatTensor<B>, y: FloatTensor<B>) -> FloatTensor<B> {
    let truth = get_device_settings::<B>(&B::float_device(&x)).bool_dtype;
    let lower = B::float_powf(x, B::float_sub_scalar(y.clone(), 1.into()));
    let is_flat = B::float_equal_elem(y.clone(), 0.into(), truth);
    B::float_mask_fill(B::float_mul(lower, y), is_flat, 0.into())
}

fn in_exponent<B: Backend>(x: FloatTensor<B>, y: FloatTensor<B>) -> FloatTensor<B> {
    let truth = get_device_settings::<B>(&B::float_device(&x)).bool_dtype;
    let is_flat = B::bool_and(
        B::float_equal_elem(x.clone(), 0.into(), truth),
        B::float_greater_equal_elem(y.clone(), 0.into(), truth),
    );
    let slope = B::float_mul(B::float_powf(x.clone(), y), B::float_log(x));
    B::float_mask_fill(slope, is_flat, 0.into())
}
