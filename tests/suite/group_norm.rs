//! `GroupNorm` takes in its parameters, and keeps channels-last images as they lie.

use burn::{
    backend::{Autodiff, NdArray},
    module::Param,
    nn::{GroupNorm, GroupNormConfig},
    prelude::*,
    tensor::{DType, activation::silu},
};
use burn_jet::Family;

use super::{
    compare::Tolerance,
    gradients::{Balanced, Fused, Split},
    harness::{FLOATS, by_kernels, calls_of, layout_calls, traced},
    norm_layers::{F32, Layer, SHAPE, check_each, compare, names, operands, trained},
    tensors::read,
};
use crate::{Jet, reference::Array};

trials! {
    group_norm_keeps_channels_last for FLOATS,
    group_norm_takes_in_its_parameters for FLOATS,
    parameters_of_other_shapes_mean_what_they_say,
    rows_of_groups_are_right_for_any_other_use,
}

/// The same values, with the channels innermost.
fn channels_last<B: Backend>(x: Tensor<B, 4>) -> Tensor<B, 4> {
    let [batch, channels, height, width] = x.dims();
    let pixels = x.permute([0, 2, 3, 1]).flatten::<1>(0, 3);
    pixels
        .reshape([batch, height, width, channels])
        .permute([0, 3, 1, 2])
}

pub fn group_norm<B: Backend>(groups: usize, parameters: [Tensor<B, 1>; 2]) -> GroupNorm<B> {
    let mut norm = GroupNormConfig::new(groups, 6).init(&parameters[0].device());
    [norm.gamma, norm.beta] =
        parameters.map(|own| Some(Param::initialized(Default::default(), own.narrow(0, 0, 6))));
    norm
}

/// Checks what [`trained`] gave under our autodiff, and in f32 the same layer under the others.
#[track_caller]
fn check_training(
    actual: &[Array],
    (balanced, split): (Layer<Balanced>, Layer<Split>),
    expected: &[Array],
    dtype: DType,
    case: usize,
) {
    compare(&actual[..2], &expected[..2], dtype, case);
    // A parameter's gradient sums 60 products, each of which is rounded.
    let tolerance = Tolerance::of_rounded_sum(dtype, dtype, 60, 2.0);
    for at in 2..4 {
        tolerance.check_case(&actual[at], &expected[at], (case, at));
    }
    if dtype == F32 {
        compare(&trained(balanced, F32), expected, F32, case);
        compare(&trained(split, F32), expected, F32, case);
    }
}

fn group_norm_takes_in_its_parameters(dtype: DType) {
    fn layers<B: Backend>() -> [Layer<B>; 6] {
        [
            |x, gain, shift| {
                let norm = group_norm(2, [gain, shift]);
                norm.forward(x.flatten::<3>(2, 3)).reshape(SHAPE)
            },
            |x, gain, shift| group_norm(1, [gain, shift]).forward(x),
            |x, gain, shift| group_norm(2, [gain, shift]).forward(x),
            |x, gain, shift| group_norm(6, [gain, shift]).forward(x),
            // With a group for each channel of a sequence, burn's reshapes change nothing.
            |x, gain, shift| {
                let norm = group_norm(6, [gain, shift]);
                norm.forward(x.flatten::<3>(2, 3)).reshape(SHAPE)
            },
            |x, gain, shift| {
                let norm = group_norm(1, [gain, shift]);
                norm.forward(x.reshape([60, 6])).reshape(SHAPE)
            },
        ]
    }
    for (case, layer) in layers::<Autodiff<NdArray>>().into_iter().enumerate() {
        let (expected, (x, gain, shift)) = (trained(layer, F32), operands::<Jet>(dtype));
        let is_arithmetic = |family| matches!(family, Family::Reduce | Family::Elementwise);
        let (output, calls) = calls_of(is_arithmetic, || {
            read(layers::<Jet>()[case](x, gain, shift))
        });
        assert_eq!(names(&calls), ["layer_norm"], "case {case}");
        compare(&[output], &expected[..1], dtype, case);

        let (actual, calls) = traced(|| trained(layers::<Fused>()[case], dtype));
        let kernels = ["layer_norm", "layer_norm_backward", "sum", "sum", "sum"];
        assert_eq!(names(&calls), kernels, "case {case}");
        let others = (layers()[case], layers()[case]);
        check_training(&actual, others, &expected, dtype, case);
    }
}

fn parameters_of_other_shapes_mean_what_they_say() {
    fn plain<B: Backend>(x: Tensor<B, 4>) -> Tensor<B, 4> {
        let norm = GroupNormConfig::new(2, 6).with_affine(false);
        norm.init(&x.device()).forward(x)
    }
    fn channels<B: Backend>(own: Tensor<B, 1>) -> Tensor<B, 4> {
        own.narrow(0, 0, 6).reshape([1, 6, 1, 1])
    }
    fn layers<B: Backend>() -> [Layer<B>; 8] {
        [
            |x, gain, _| channels(gain) * plain(x),
            |x, gain, _| channels(gain) * plain(channels_last(x)),
            |x, _, shift| plain(x) + channels(shift),
            |x, gain, shift| plain(x) * gain.unsqueeze() + shift.unsqueeze(),
            |x, gain, shift| plain(x) * channels(gain) + shift.unsqueeze(),
            |x, gain, shift| {
                let (gain, shift) = (channels(gain), channels(shift));
                (plain(channels_last(x)).reshape([2, 6, 10, 3]) * gain + shift).reshape(SHAPE)
            },
            |x, gain, shift| {
                let (gain, shift) = (channels(gain), channels(shift));
                silu(plain(channels_last(x.clone().detach())) * gain + shift) + x
            },
            |x, gain, shift| {
                let (gain, shift) = (channels(gain), channels(shift));
                let scaled = plain(x.swap_dims(2, 3)) * gain;
                (scaled.clone() + shift) * scaled
            },
        ]
    }
    check_each(layers(), layers(), layers());
}

fn group_norm_keeps_channels_last(dtype: DType) {
    fn layer<B: Backend, const GROUPS: usize>(
        x: Tensor<B, 4>,
        gain: Tensor<B, 1>,
        shift: Tensor<B, 1>,
    ) -> Tensor<B, 4> {
        group_norm(GROUPS, [gain, shift]).forward(channels_last(x) + 3)
    }
    fn layers<B: Backend>() -> [Layer<B>; 3] {
        [layer::<B, 1>, layer::<B, 2>, layer::<B, 3>]
    }
    for (case, layer) in layers::<Autodiff<NdArray>>().into_iter().enumerate() {
        let (expected, (x, gain, shift)) = (trained(layer, F32), operands::<Jet>(dtype));
        let output = by_kernels(&["group_norm"; 3], || layers::<Jet>()[case](x, gain, shift));
        // A reshape to pixels is a view of channels-last images alone.
        let (pixels, copies) = layout_calls(|| output.permute([0, 2, 3, 1]).flatten::<1>(0, 3));
        assert_eq!(copies, [""; 0]);
        let images = pixels.reshape([2, 3, 10, 6]).permute([0, 3, 1, 2]);
        compare(&[read(images)], &expected[..1], dtype, case);

        let (actual, calls) = traced(|| trained(layers::<Fused>()[case], dtype));
        let of_groups = names(&calls)
            .into_iter()
            .filter(|name| name.contains("norm"));
        let kernels = [&["group_norm"; 5][..], &["group_norm_backward"]].concat();
        assert_eq!(Vec::from_iter(of_groups), kernels);
        let others = (layers()[case], layers()[case]);
        check_training(&actual, others, &expected, dtype, case);
    }
}

fn rows_of_groups_are_right_for_any_other_use() {
    fn rows<B: Backend>(x: Tensor<B, 4>) -> Tensor<B, 3> {
        channels_last(x).reshape([2, 3, 60])
    }
    fn norm<B: Backend>(rows: Tensor<B, 3>) -> Tensor<B, 3> {
        let centred = rows.clone() - rows.mean_dim(2);
        centred.clone() / (centred.square().mean_dim(2) + 0.125).sqrt()
    }
    fn layers<B: Backend>() -> [Layer<B>; 7] {
        [
            |x, _, _| rows(x).unsqueeze(),
            |x, _, _| rows(x).reshape(SHAPE) * 2,
            |x, _, _| rows(x).reshape([2, 6, 10, 3]),
            |x, _, _| norm(rows(x)).reshape([2, 6, 10, 3]),
            |x, _, _| {
                let rows = rows(x);
                (rows.clone() / (rows.square().mean_dim(2) + 0.125).sqrt()).reshape(SHAPE)
            },
            |x, _, _| {
                let rows = rows(x);
                norm(rows.clone()).reshape(SHAPE) * (rows + 1).reshape(SHAPE)
            },
            |x, _, _| {
                let normalised = norm(rows(x));
                normalised.clone().reshape(SHAPE) * (normalised + 1).reshape(SHAPE)
            },
        ]
    }
    check_each(layers(), layers(), layers());
}
