//! Norms that are written as their parts take one kernel each way.

use burn::{
    backend::{Autodiff, NdArray},
    module::Param,
    nn::{GroupNorm, GroupNormConfig, InstanceNormConfig, RmsNorm},
    prelude::*,
    tensor::{
        DType,
        activation::{gelu, relu, silu},
        backend::AutodiffBackend,
    },
};

use burn_jet::Family;

use super::{
    compare::Tolerance,
    gradients::{Balanced, Fused, Split, layer_norm, leaf},
    harness::{FLOATS, by_kernels, calls_of, layout_calls, traced},
    layout::convolved,
    tensors::{random, read, upload},
};
use crate::{
    Jet,
    reference::{Array, fold},
};

trials! {
    each_is_one_kernel_in_inference for FLOATS,
    the_parameters_sum_many_rows_of_any_width for FLOATS,
    each_is_one_backward_step for FLOATS,
    group_norm_keeps_channels_last for FLOATS,
    group_norm_takes_in_its_parameters for FLOATS,
    a_function_of_the_result_runs_on_store for FLOATS,
    parameters_of_other_shapes_mean_what_they_say,
    rows_of_groups_are_right_for_any_other_use,
    a_variance_is_one_kernel_along_any_axis for FLOATS,
    a_variance_is_one_backward_step for FLOATS,
    near_misses_mean_what_they_say,
    a_part_that_is_kept_is_still_right,
}

const F32: DType = DType::F32;
const SHAPE: [usize; 4] = [2, 6, 3, 10];

/// A function of an input, a gain and a shift.
type Layer<B> = fn(Tensor<B, 4>, Tensor<B, 1>, Tensor<B, 1>) -> Tensor<B, 4>;

/// Values that every float type holds exactly.
fn tensor<B: Backend, const D: usize>(shape: [usize; D], seed: u64, dtype: DType) -> Tensor<B, D> {
    let values = random(&shape, -1.0, 2.0, F32, seed).map(|value| (value * 32.0).round() / 32.0);
    upload::<B, D, Float>(&values, dtype).require_grad()
}

fn operands<B: Backend>(dtype: DType) -> (Tensor<B, 4>, Tensor<B, 1>, Tensor<B, 1>) {
    (
        tensor(SHAPE, 1, dtype),
        tensor([10], 2, dtype),
        tensor([10], 3, dtype),
    )
}

fn norms<B: Backend>() -> [(&'static str, Layer<B>); 5] {
    [
        ("rms_norm", |x, gain, _| {
            let gamma = Param::initialized(Default::default(), gain);
            RmsNorm {
                gamma,
                epsilon: 0.125,
            }
            .forward(x)
        }),
        ("layer_norm", |x, gain, shift| {
            let centred = x.clone() - x.mean_dim(3);
            let deviation = (centred.clone().powf_scalar(2.0).mean_dim(3) + 0.125).sqrt();
            gain.unsqueeze() * (centred / deviation) + shift.unsqueeze()
        }),
        ("layer_norm", |x, _, _| {
            GroupNormConfig::new(2, 6)
                .with_affine(false)
                .init(&x.device())
                .forward(x)
        }),
        ("layer_norm", |x, _, _| {
            InstanceNormConfig::new(6)
                .with_affine(false)
                .init(&x.device())
                .forward(x)
        }),
        ("layer_norm", |x, _, _| {
            let norm = InstanceNormConfig::new(6)
                .with_affine(false)
                .init(&x.device());
            norm.forward(convolved(x)) * 2
        }),
    ]
}

/// The output, and the gradients that the operands get.
fn trained<B: AutodiffBackend>(layer: Layer<B>, dtype: DType) -> Vec<Array> {
    let (x, gain, shift) = operands::<B>(dtype);
    let output = layer(x.clone(), gain.clone(), shift.clone());
    let all = (output.clone()
        * tensor(output.dims(), 4, dtype)
            .detach()
            .set_require_grad(false))
    .sum()
    .backward();
    let parameters = [gain, shift].map(|own| own.grad(&all).map(read));
    let own = [read(output), read(x.grad(&all).unwrap())];
    own.into_iter()
        .chain(parameters.into_iter().flatten())
        .collect()
}

#[track_caller]
fn compare(actual: &[Array], expected: &[Array], dtype: DType, case: usize) {
    assert_eq!(actual.len(), expected.len());
    for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        Tolerance::of_rounded_sum(dtype, dtype, 4, 2.0).check_case(actual, expected, (case, at));
    }
}

/// Compares each layer with its reference, in training and in inference.
#[track_caller]
fn check_each<const N: usize>(
    references: [Layer<Autodiff<NdArray>>; N],
    training: [Layer<Fused>; N],
    inference: [Layer<Jet>; N],
) {
    for (case, layer) in references.into_iter().enumerate() {
        let (expected, (x, gain, shift)) = (trained(layer, F32), operands::<Jet>(F32));
        compare(&trained(training[case], F32), &expected, F32, case);
        compare(
            &[read(inference[case](x, gain, shift))],
            &expected[..1],
            F32,
            case,
        );
    }
}

/// The names of the calls of our reductions.
fn names(calls: &[String]) -> Vec<&str> {
    let names = calls
        .iter()
        .map(|call| call.split_once(": jet").map_or(&call[..], |(name, _)| name));
    names.filter(|name| !name.starts_with("conv")).collect()
}

fn each_is_one_kernel_in_inference(dtype: DType) {
    fn infer<B: Backend>(case: usize, dtype: DType) -> Array {
        let (x, gain, shift) = operands::<B>(dtype);
        read(norms::<B>()[case].1(x, gain, shift))
    }
    for (case, (name, _)) in norms::<Jet>().into_iter().enumerate() {
        let (actual, calls) = traced(|| infer::<Jet>(case, dtype));
        assert_eq!(names(&calls), [name], "case {case}");
        compare(&[actual], &[infer::<NdArray>(case, F32)], dtype, case);
    }
}

fn each_is_one_backward_step(dtype: DType) {
    for (case, (name, layer)) in norms::<Autodiff<NdArray>>().into_iter().enumerate() {
        let expected = trained(layer, F32);
        let (actual, calls) = traced(|| trained(norms::<Fused>()[case].1, dtype));
        // The loss takes a sum, and any parameters one together.
        let mut kernels = vec![name.to_string(), format!("{name}_backward")];
        kernels.resize((expected.len() + 1).min(4), "sum".into());
        assert_eq!(names(&calls), kernels, "case {case}");
        compare(&actual, &expected, dtype, case);
        if dtype == F32 {
            compare(
                &trained(norms::<Balanced>()[case].1, F32),
                &expected,
                F32,
                case,
            );
            compare(
                &trained(norms::<Split>()[case].1, F32),
                &expected,
                F32,
                case,
            );
        }
    }
}

fn the_parameters_sum_many_rows_of_any_width(dtype: DType) {
    for shape @ [rows, width] in [[3000, 64], [700, 259], [1, 8]] {
        let [x, slopes] = [1, 2].map(|seed| random(&shape, -1.0, 1.0, dtype, seed));
        let [gain, shift] =
            [3, 4].map(|seed| leaf::<Fused, 1>(&random(&[width], -1.0, 1.0, dtype, seed), dtype));
        let y = layer_norm::<Fused, 2>(upload(&x, dtype), gain.clone(), Some(shift.clone()), 1e-3);
        let gradients = (y * upload(&slopes, dtype)).backward();
        let products = x.normalised(1, 1e-3).zip(&slopes, |a, b| a * b);
        for (parameter, terms) in [(gain, products), (shift, slopes)] {
            let expected = Array::new(&[width], terms.reduce(&[0], fold::sum).values);
            let actual = read(parameter.grad(&gradients).unwrap());
            Tolerance::of_sum(dtype, rows, 2.0).check_case(&actual, &expected, shape);
        }
    }
}

/// The same values, with the channels innermost.
fn channels_last<B: Backend>(x: Tensor<B, 4>) -> Tensor<B, 4> {
    let [batch, channels, height, width] = x.dims();
    let pixels = x.permute([0, 2, 3, 1]).flatten::<1>(0, 3);
    pixels
        .reshape([batch, height, width, channels])
        .permute([0, 3, 1, 2])
}

fn group_norm<B: Backend>(groups: usize, parameters: [Tensor<B, 1>; 2]) -> GroupNorm<B> {
    let mut norm = GroupNormConfig::new(groups, 6).init(&parameters[0].device());
    [norm.gamma, norm.beta] =
        parameters.map(|own| Some(Param::initialized(Default::default(), own.narrow(0, 0, 6))));
    norm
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
        compare(&actual[..2], &expected[..2], dtype, case);
        for at in 2..4 {
            let tolerance = Tolerance::of_rounded_sum(dtype, dtype, 60, 2.0);
            tolerance.check_case(&actual[at], &expected[at], (case, at));
        }
        if dtype == F32 {
            compare(
                &trained(layers::<Balanced>()[case], F32),
                &expected,
                F32,
                case,
            );
            compare(&trained(layers::<Split>()[case], F32), &expected, F32, case);
        }
    }
}

fn a_function_of_the_result_runs_on_store(dtype: DType) {
    fn layers<B: Backend>() -> [Layer<B>; 3] {
        [
            |x, gain, shift| silu(group_norm(2, [gain, shift]).forward(x)),
            |x, gain, shift| gelu(layer_norm(x, gain, Some(shift), 0.125)),
            |x, gain, shift| relu(norms()[0].1(x, gain, shift)),
        ]
    }
    for (case, layer) in layers::<Jet>().into_iter().enumerate() {
        let (x, gain, shift) = operands::<Jet>(dtype);
        let (actual, calls) = traced(|| read(layer(x, gain, shift)));
        assert!(
            matches!(&calls[..], [call] if call.ends_with("on store")),
            "{calls:?}"
        );
        let (x, gain, shift) = operands::<NdArray>(F32);
        compare(
            &[actual],
            &[read(layers()[case](x, gain, shift))],
            dtype,
            case,
        );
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
        compare(&actual[..2], &expected[..2], dtype, case);
        // A parameter's gradient sums 60 products, each of which is rounded.
        for at in 2..4 {
            Tolerance::of_rounded_sum(dtype, dtype, 60, 2.0).check_case(
                &actual[at],
                &expected[at],
                (case, at),
            );
        }
        if dtype == F32 {
            compare(
                &trained(layers::<Balanced>()[case], F32),
                &expected,
                F32,
                case,
            );
            compare(&trained(layers::<Split>()[case], F32), &expected, F32, case);
        }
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

fn a_variance_is_one_kernel_along_any_axis(dtype: DType) {
    // The last has rows that no cube holds, and a mean far from 0.
    for (shape, low) in [([5, 67, 3], -1.0), ([2, 70_001, 1], 30.0)] {
        let x = random(&shape, low, low + 2.0, dtype, 6);
        for axis in (0..3).filter(|&axis| shape[axis] > 1) {
            let len = shape[axis] as f64;
            let squares = x.zip(&x.reduce(&[axis], fold::sum), |x, sum| {
                (x - sum / len).powi(2)
            });
            let expected = squares
                .reduce(&[axis], fold::sum)
                .map(|sum| (sum / len + 0.5).sqrt());
            let x = upload::<Jet, 3, Float>(&x, dtype);
            let actual = by_kernels(&["variance"], || {
                let centred = x.clone() - x.mean_dim(axis);
                read((centred.square().mean_dim(axis) + 0.5).sqrt())
            });
            Tolerance::of_rounded_sum(dtype, dtype, 4, 1.0).check_case(
                &actual,
                &expected,
                (shape, axis),
            );
        }
    }
}

fn a_variance_is_one_backward_step(dtype: DType) {
    fn layers<B: Backend>() -> [Layer<B>; 3] {
        [
            |x, _, _| x.var(3),
            |x, _, _| (x * 2).var_bias(3).sqrt(),
            |x, _, _| (x.clone() - x.mean_dim(3)).square().mean_dim(3),
        ]
    }
    for (case, layer) in layers::<Autodiff<NdArray>>().into_iter().enumerate() {
        let expected = trained(layer, F32);
        for trained in [
            &(|| trained(layers::<Fused>()[case], dtype)) as &dyn Fn() -> _,
            &|| trained(layers::<Balanced>()[case], dtype),
        ] {
            let (actual, calls) = traced(trained);
            assert_eq!(
                names(&calls),
                ["sum", "variance", "variance_backward"],
                "case {case}"
            );
            compare(&actual, &expected, dtype, case);
        }
    }
}

fn near_misses_mean_what_they_say() {
    fn root<B: Backend>(variance: Tensor<B, 4>) -> Tensor<B, 4> {
        (variance + 0.125).sqrt()
    }
    fn rms<B: Backend>(x: Tensor<B, 4>) -> Tensor<B, 4> {
        x.clone() / root(x.square().mean_dim(3))
    }
    fn layers<B: Backend>() -> [Layer<B>; 15] {
        [
            |x, _, _| (x.clone() - x.clone().mean_dim(3)) / root(x.var_bias(3)),
            |x, _, _| (x.clone() - x.clone().mean_dim(3)) / root(x.var(3)),
            |x, _, _| x.clone() / root(x.var_bias(3)),
            |x, _, _| (x.clone() - x.clone().mean_dim(3)) / root(x.square().mean_dim(3)),
            |x, _, _| x.clone() / root(x.square().mean_dim(2)),
            |x, _, _| x.clone() / root(x.square().sum_dim(3)),
            |x, _, _| x.clone() / root((x.clone() * x.clone() * x.abs()).mean_dim(3)),
            |x, _, _| rms(x.clone() - x.mean_dim(2)),
            |x, _, _| (x.clone() - x.mean_dim(2)).square().sum_dim(3),
            |x, _, _| (x.clone() - (x * 2).mean_dim(3)).square().sum_dim(3),
            |x, _, _| (x.clone() - x.sum_dim(3) / 9).square().sum_dim(3),
            |x, _, _| {
                let (variance, mean) = x.var_mean(3);
                variance * mean
            },
            |x, gain, shift| (rms(x) + shift.unsqueeze()) * gain.unsqueeze(),
            |x, gain, _| rms(x.clone()) * gain.unsqueeze() + x.clone() * rms(x),
            |x, gain, _| rms(x.slice(s![.., .., .., ..1])) * gain.unsqueeze(),
        ]
    }
    check_each(layers(), layers(), layers());
}

fn a_part_that_is_kept_is_still_right() {
    fn layer<B: Backend>(x: Tensor<B, 4>, gain: Tensor<B, 1>, _: Tensor<B, 1>) -> Tensor<B, 4> {
        let mean = x.clone().mean_dim(3);
        let centred = x - mean.clone();
        let variance = centred.clone().square().mean_dim(3);
        let normalised = centred.clone() / (variance.clone() + 0.125).sqrt();
        normalised.clone() * gain.unsqueeze() + normalised * mean + centred * variance
    }
    let (expected, (x, gain, shift)) = (
        trained(layer::<Autodiff<NdArray>>, F32),
        operands::<Jet>(F32),
    );
    compare(&trained(layer::<Fused>, F32), &expected, F32, 0);
    compare(&[read(layer(x, gain, shift))], &expected[..1], F32, 1);
}
