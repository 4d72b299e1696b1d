//! burn's gradients of a deformable convolution in its offsets and its mask take the first tap's
//! weights for every tap. Here they are composed from a product and lookups.

use burn_backend::{Slice, TensorData, TensorMetadata, get_device_settings, ops::*};

use super::halves::{narrowed, widened};
use crate::graph::{Inner, Jet, JetTensor};

/// The gradients in the `offset` and the `mask`, given that in the output. `gather` takes a table and
/// indices along its last axis, and gives 0 for one out of range.
pub(crate) fn gradients<B: Inner>(
    operands: [JetTensor<B>; 4],
    mask: Option<JetTensor<B>>,
    options: &DeformConvOptions<2>,
    gather: impl Fn([JetTensor<B>; 2]) -> JetTensor<B>,
) -> (JetTensor<B>, Option<JetTensor<B>>) {
    type J<B> = Jet<B>;
    let dtype = operands[0].dtype();
    let [x, offset, weight, gradient] = operands.map(widened);
    let [batch, channels, height, width] = x.dims().dims();
    let [filters, _, taps_down, taps_across] = weight.dims().dims();
    let [.., rows, columns] = gradient.dims().dims::<4>();
    let (taps, pixels) = (taps_down * taps_across, rows * columns);
    let (groups, parts) = (options.offset_groups, options.weight_groups);
    let settings = get_device_settings::<B>(&x.device().name);
    let reshape = |tensor, shape: &[usize]| J::<B>::float_reshape(tensor, shape.to_vec().into());

    // The gradient in each value that a tap has sampled.
    let weight = reshape(
        weight,
        &[1, parts, filters / parts, channels / parts * taps],
    );
    let gradient = reshape(gradient, &[batch, parts, filters / parts, pixels]);
    let sampled = J::<B>::float_matmul(J::<B>::float_transpose(weight), gradient);
    let samples = [batch, groups, channels / groups, taps * pixels];
    let (sampled, places) = (
        reshape(sampled, &samples),
        [batch, groups, 1, taps * pixels],
    );

    let offsets = offset.shape();
    let offset = reshape(offset, &[batch * groups, taps, 2, pixels]);
    let [(top, down), (left, across)] = [0, 1].map(|axis| {
        let regular = (0..taps * pixels).map(|at| {
            let tap = [at / pixels / taps_across, at / pixels % taps_across][axis];
            let pixel = [at % pixels / columns, at % columns][axis];
            (pixel * options.stride[axis] + tap * options.dilation[axis]) as f64
                - options.padding[axis] as f64
        });
        let regular = TensorData::new(regular.collect(), [1, 1, 1, taps * pixels]);
        let regular = J::<B>::float_from_data(regular.convert_dtype(x.dtype()), &x.device().name);
        let own = [Slice::full(), Slice::full(), Slice::from(axis..axis + 1)];
        let own = reshape(J::<B>::float_slice(offset.clone(), &own), &places);
        let place = J::<B>::float_add(own, regular);
        let floor = J::<B>::float_floor(place.clone());
        let len = [height, width][axis] as f64;
        let near = J::<B>::float_clamp(floor.clone(), (-2).into(), len.into());
        (
            J::<B>::float_into_int(near, settings.int_dtype),
            J::<B>::float_sub(place, floor),
        )
    });

    // For each corner of a sample, its pixels times those gradients, summed over the channels.
    let x = reshape(x, &[batch, groups, channels / groups, height * width]);
    let [a, b, c, d] = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(below, right): (i32, i32)| {
        let column = J::<B>::int_add_scalar(left.clone(), right.into());
        let inside = J::<B>::int_clamp(column.clone(), 0.into(), (width as i64 - 1).into());
        let is_beside = J::<B>::int_not_equal(column, inside.clone(), settings.bool_dtype);
        let row = J::<B>::int_add_scalar(top.clone(), below.into());
        let at = J::<B>::int_add(J::<B>::int_mul_scalar(row, (width as i64).into()), inside);
        let at = J::<B>::int_expand(
            J::<B>::int_mask_fill(at, is_beside, (-1).into()),
            samples.into(),
        );
        let corner = gather([x.clone(), at]);
        J::<B>::float_sum_dim(J::<B>::float_mul(corner, sampled.clone()), 2)
    });

    let rise = |from: &JetTensor<B>, to: &JetTensor<B>| J::<B>::float_sub(to.clone(), from.clone());
    let between = |from: &JetTensor<B>, to: &JetTensor<B>, part: &JetTensor<B>| {
        J::<B>::float_add(
            from.clone(),
            J::<B>::float_mul(rise(from, to), part.clone()),
        )
    };
    let (upper, lower) = (between(&a, &b, &across), between(&c, &d, &across));
    let slopes = [
        rise(&upper, &lower),
        between(&rise(&a, &b), &rise(&c, &d), &down),
    ]
    .map(|slope| {
        let slope = match &mask {
            Some(mask) => J::<B>::float_mul(slope, reshape(widened(mask.clone()), &places)),
            None => slope,
        };
        reshape(slope, &[batch * groups, taps, 1, pixels])
    });
    let finish = |tensor, shape: &[usize]| narrowed(reshape(tensor, shape), dtype);
    (
        finish(J::<B>::float_cat(slopes.into(), 2), &offsets),
        mask.map(|mask| finish(between(&upper, &lower, &down), mask.dims())),
    )
}
