//! Norms that are written as their parts take one kernel each way.

use burn::{
    backend::{Autodiff, NdArray},
    module::Param,
    nn::{GroupNormConfig, InstanceNormConfig, RmsNorm},
    prelude::*,
    tensor::{
        DType,
        activation::{gelu, relu, silu},
    },
};

use super::{
    compare::Tolerance,
    gradients::{Balanced, Fused, Split, layer_norm, leaf},
    group_norm::group_norm,
    harness::{FLOATS, traced},
    layout::convolved,
    norm_layers::{F32, Layer, check_each, compare, names, operands, trained},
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
    a_function_of_the_result_runs_on_store for FLOATS,
    near_misses_mean_what_they_say,
    a_part_that_is_kept_is_still_right,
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
