//! Cases of the module operators, and of those on quantized tensors.

use std::f64::consts::TAU;

use burn_backend::{
    Backend, Slice, TensorPrimitive,
    ops::{InterpolateMode as Mode, *},
    quantization::{QuantLevel, QuantScheme, QuantValue},
    tensor::{FloatTensor, QuantizedTensor},
};
use burn_jet_kernels::{
    index::Form,
    pool::{Filter, Window},
};
use cubecl::future::block_on;

use super::{case::Case, operands::Operands};
use crate::reference::{Array, Taps};

fn plain<const N: usize>() -> ConvOptions<N> {
    ConvOptions::new([2; N], [1; N], [1; N], 2)
}

fn transposed<const N: usize>() -> ConvTransposeOptions<N> {
    ConvTransposeOptions::new([2; N], [1; N], [1; N], [1; N], 2)
}

fn deformed() -> DeformConvOptions<2> {
    DeformConvOptions::new([1; 2], [0; 2], [1; 2], 1, 1)
}

/// Windows of 3, which start 3 apart in a padding of 1.
fn windows(x: &Array, ceil: bool, counts_padding: bool) -> Vec<Taps> {
    let window = Window {
        size: 3,
        stride: 3,
        padding: 1,
        dilation: 1,
        ceil,
    };
    let taps = |&len: &usize| Taps::pooled(len, window, counts_padding);
    x.shape[2..].iter().map(taps).collect()
}

fn resized(filter: Filter, size: &'static [usize], corners: bool) -> impl Fn(&[Array]) -> Array {
    move |x| {
        let taps = |(&from, &to)| Taps::resized(filter, from, to, corners);
        x[0].resampled(&Vec::from_iter(x[0].shape[2..].iter().zip(size).map(taps)))
    }
}

fn by(mode: Mode, corners: bool) -> InterpolateOptions {
    InterpolateOptions::new(mode).with_align_corners(corners)
}

fn attending(scale: Option<f64>, softcap: Option<f64>, is_causal: bool) -> AttentionModuleOptions {
    AttentionModuleOptions {
        scale,
        softcap,
        is_causal,
    }
}

/// The real and the imaginary part of the transform of size 8 along `axis`.
fn spectrum(x: &Array, axis: usize) -> [Array; 2] {
    [f64::cos, |angle: f64| -angle.sin()].map(|wave| {
        x.along(axis, 5, |row| {
            let term = |bin: usize, at: usize| row[at] * wave(TAU * (bin * at) as f64 / 8.0);
            let terms = 0..row.len().min(8);
            Vec::from_iter((0..5).map(|bin| terms.clone().map(|at| term(bin, at)).sum()))
        })
    })
}

fn signal(parts: &[Array], axis: usize) -> Array {
    let waves = [f64::cos, |angle: f64| -angle.sin()];
    let [a, b] = [0, 1].map(|part| {
        parts[part].along(axis, 8, |row| {
            let weight = |bin: usize| if bin.is_multiple_of(4) { 0.125 } else { 0.25 };
            let wave = |bin: usize, at: usize| waves[part](TAU * (bin * at) as f64 / 8.0);
            let term = |bin: usize, at| row[bin] * weight(bin) * wave(bin, at);
            Vec::from_iter((0..8).map(|at| (0..row.len()).map(|bin| term(bin, at)).sum()))
        })
    });
    a.zip(&b, |a, b| a + b)
}

pub fn convolutions<B: Backend>() -> Vec<Case<B>> {
    cases! { t, n;
        float conv1d(t.float(&[n, 4, 6]), t.float(&[4, 2, 3]), Some(t.float(&[4])), plain()).finite_from(1);
        float conv2d(t.float(&[n, 4, 4, 3]), t.float(&[4, 2, 3, 3]), Some(t.float(&[4])), plain()).finite_from(1);
        float conv3d(t.float(&[n, 4, 2, 4, 3]), t.float(&[4, 2, 3, 3, 3]), Some(t.float(&[4])), plain()).finite_from(1);
        float conv_transpose1d(t.float(&[n, 4, 3]), t.float(&[4, 2, 3]), Some(t.float(&[4])), transposed()).finite_from(1);
        float conv_transpose2d(t.float(&[n, 4, 2, 3]), t.float(&[4, 2, 3, 3]), Some(t.float(&[4])), transposed()).finite_from(1);
        float conv_transpose3d(t.float(&[n, 4, 2, 1, 2]), t.float(&[4, 2, 3, 3, 3]), Some(t.float(&[4])), transposed()).finite_from(1);
        float conv1d_x_backward(t.float(&[n, 4, 6]), t.float(&[4, 2, 3]), t.float(&[n, 4, 3]), plain()).finite_from(1);
        float conv2d_x_backward(t.float(&[n, 4, 4, 3]), t.float(&[4, 2, 3, 3]), t.float(&[n, 4, 2, 2]), plain()).finite_from(1);
        float conv3d_x_backward(t.float(&[n, 4, 2, 4, 3]), t.float(&[4, 2, 3, 3, 3]), t.float(&[n, 4, 1, 2, 2]), plain()).finite_from(1);
        float conv1d_weight_backward(t.float(&[n, 4, 7]), t.float(&[4, 2, 3]), t.float(&[n, 4, 4]), plain()).finite_from(1);
        float conv2d_weight_backward(t.float(&[n, 4, 4, 3]), t.float(&[4, 2, 3, 3]), t.float(&[n, 4, 2, 2]), plain()).finite_from(1);
        float conv3d_weight_backward(t.float(&[n, 4, 2, 4, 3]), t.float(&[4, 2, 3, 3, 3]), t.float(&[n, 4, 1, 2, 2]), plain()).finite_from(1);
        float conv1d_bias_backward(t.float(&[n, 4, 6]), t.float(&[4]), t.float(&[n, 4, 3]));
        float conv2d_bias_backward(t.float(&[n, 4, 4, 3]), t.float(&[4]), t.float(&[n, 4, 2, 2]));
        float conv3d_bias_backward(t.float(&[n, 4, 2, 4, 3]), t.float(&[4]), t.float(&[n, 4, 1, 2, 2]));
        float conv_transpose1d_x_backward(t.float(&[4, 2, 3]), t.float(&[n, 4, 6]), transposed()).finite_from(0);
        float conv_transpose2d_x_backward(t.float(&[4, 2, 3, 3]), t.float(&[n, 4, 4, 6]), transposed()).finite_from(0);
        float conv_transpose3d_x_backward(t.float(&[4, 2, 3, 3, 3]), t.float(&[n, 4, 4, 2, 4]), transposed()).finite_from(0);
        float conv_transpose1d_weight_backward(t.float(&[n, 4, 3]), t.float(&[4, 2, 3]), t.float(&[n, 4, 6]), transposed()).finite_from(0);
        float conv_transpose2d_weight_backward(t.float(&[n, 4, 2, 3]), t.float(&[4, 2, 3, 3]), t.float(&[n, 4, 4, 6]), transposed())
            .finite_from(0);
        float conv_transpose3d_weight_backward(t.float(&[n, 4, 2, 1, 2]), t.float(&[4, 2, 3, 3, 3]), t.float(&[n, 4, 4, 2, 4]), transposed())
            .finite_from(0);
        float conv_transpose1d_bias_backward(t.float(&[n, 4, 3]), t.float(&[4]), t.float(&[n, 4, 6]));
        float conv_transpose2d_bias_backward(t.float(&[n, 4, 2, 3]), t.float(&[4]), t.float(&[n, 4, 4, 6]));
        float conv_transpose3d_bias_backward(t.float(&[n, 4, 2, 1, 2]), t.float(&[4]), t.float(&[n, 4, 4, 2, 4]));
        float deform_conv2d(
            t.float(&[n, 2, 4, 3]), t.float(&[n, 8, 3, 2]), t.float(&[4, 2, 2, 2]), Some(t.float(&[n, 4, 3, 2])),
            Some(t.float(&[4])), deformed(),
        ).finite_from(1).within(ROUNDED);
        float deform_conv2d(
            t.float(&[n, 4, 5, 4]), t.float(&[n, 24, 2, 5]), t.float(&[6, 2, 3, 2]), None, None,
            DeformConvOptions::new([2, 1], [1; 2], [2, 1], 2, 2),
        ).finite_from(1).within(ROUNDED);
        deformed deform_conv2d_backward(
            t.float(&[n, 2, 4, 3]), t.float(&[n, 8, 3, 2]), t.float(&[4, 2, 2, 2]), Some(t.float(&[n, 4, 3, 2])),
            Some(t.float(&[4])), t.float(&[n, 4, 3, 2]), deformed(),
        ).finite_from(0).within(ROUNDED);
        float unfold4d(t.float(&[n, 2, 4, 5]), [2, 3], UnfoldOptions::new([1, 2], [0; 2], [1; 2]));
        float unfold4d(t.float(&[n, 2, 4, 5]), [2, 3], UnfoldOptions::new([1, 2], [1; 2], [2, 1]));
    }
}

/// The error of products whose computed factors tensor cores may round.
const ROUNDED: f64 = 1e-2;

pub fn pooling<B: Backend>() -> Vec<Case<B>> {
    cases! { t, n;
        float avg_pool1d(t.float(&[n, 4, 8]), 3, 3, 1, true, true).is(|x| x[0].resampled(&windows(&x[0], true, true)));
        float avg_pool2d(t.float(&[n, 4, 8, 6]), [3; 2], [3; 2], [1; 2], false, true)
            .is(|x| x[0].resampled(&windows(&x[0], true, false)));
        float max_pool1d(t.float(&[n, 4, 8]), 3, 3, 1, 1, true).is(|x| x[0].max_pooled(&windows(&x[0], true, false))[0].clone());
        float max_pool2d(t.float(&[n, 3, 5, 6]), [3; 2], [3; 2], [1; 2], [1; 2], false)
            .is(|x| x[0].max_pooled(&windows(&x[0], false, false))[0].clone());
        maxima_1d max_pool1d_with_indices(t.float(&[n, 4, 8]), 3, 3, 1, 1, false).are(|x| x[0].max_pooled(&windows(&x[0], false, false)));
        maxima_2d max_pool2d_with_indices(t.float(&[n, 4, 5, 6]), [3; 2], [3; 2], [1; 2], [1; 2], true)
            .are(|x| x[0].max_pooled(&windows(&x[0], true, false)));
        float adaptive_avg_pool1d(t.float(&[n, 4, 7]), 3).is(resized(Filter::Adaptive, &[3], false));
        float adaptive_avg_pool1d(t.float(&[n, 4, 7]), 1).is(resized(Filter::Adaptive, &[1], false));
        float adaptive_avg_pool2d(t.float(&[n, 4, 5, 3]), [3, 4]).is(resized(Filter::Adaptive, &[3, 4], false));
        float adaptive_avg_pool2d(t.float(&[n, 4, 5, 3]), [1, 1]).is(resized(Filter::Adaptive, &[1, 1], false));
        float interpolate(t.float(&[n, 4, 3, 5]), [7, 3], by(Mode::Nearest, true)).is(resized(Filter::Nearest, &[7, 3], true));
        float interpolate(t.float(&[n, 4, 3, 5]), [6, 15], by(Mode::Nearest, true)).is(resized(Filter::Nearest, &[6, 15], true));
        float interpolate(t.float(&[n, 4, 3, 5]), [7, 3], by(Mode::Bilinear, true)).is(resized(Filter::Linear, &[7, 3], true));
        float interpolate(t.float(&[n, 3, 3, 5]), [6, 8], by(Mode::Bicubic, false)).is(resized(Filter::Cubic, &[6, 8], false));
        float interpolate(t.float(&[n, 4, 3, 5]), [6, 8], by(Mode::Lanczos3, false)).is(resized(Filter::Lanczos, &[6, 8], false));
        float interpolate_backward(t.float(&[n, 4, 3, 5]), t.float(&[n, 4, 6, 8]), [6, 8], by(Mode::Bilinear, false))
            .is(|x| x[1].resampled_back(&[(3, 6), (5, 8)].map(|(a, b)| Taps::resized(Filter::Linear, a, b, false)), &x[0].shape));
        float avg_pool1d_backward(t.float(&[n, 4, 7]), t.float(&[n, 4, 3]), 3, 2, 0, true, false);
        float avg_pool2d_backward(t.float(&[n, 3, 4, 4]), t.float(&[n, 3, 2, 2]), [3; 2], [2; 2], [1; 2], false, false);
        float adaptive_avg_pool1d_backward(t.float(&[n, 4, 7]), t.float(&[n, 4, 3]));
        float adaptive_avg_pool2d_backward(t.float(&[n, 4, 5, 3]), t.float(&[n, 4, 3, 2]));
        float max_pool1d_with_indices_backward {
            let x = t.float(&[n, 4, 7]);
            let at = B::max_pool1d_with_indices(x.clone(), 3, 2, 0, 1, false).indices;
            B::max_pool1d_with_indices_backward(x, 3, 2, 0, 1, false, t.float(&[n, 4, 3]), at).x_grad
        }.finite_from(0);
        float max_pool2d_with_indices_backward {
            let (x, [a, b, c]) = (t.float(&[n, 4, 4, 4]), [[3; 2], [2; 2], [1; 2]]);
            let at = B::max_pool2d_with_indices(x.clone(), a, b, c, c, false).indices;
            B::max_pool2d_with_indices_backward(x, a, b, c, c, false, t.float(&[n, 4, 2, 2]), at).x_grad
        }.finite_from(0);
    }
}

pub fn layers<B: Backend>() -> Vec<Case<B>> {
    cases! { t, n;
        float embedding(t.float(&[5, 4]), t.ints(&[n, 12], 0, 5));
        float embedding_backward(t.float(&[5, 4]), t.float(&[n, 12, 4]), t.ints(&[n, 12], 0, 5));
        float linear(t.float(&[n, 3, 4]), t.float(&[4, 5]), Some(t.float(&[5])));
        float linear_x_backward(t.float(&[4, 5]), t.float(&[n, 3, 5]));
        float linear_weight_backward(t.float(&[n, 3, 4]), t.float(&[n, 3, 5]));
        float linear_bias_backward(t.float(&[n, 3, 5]));
        float layer_norm(t.float(&[n, 3, 4]), t.float(&[4]), Some(t.float(&[4])), 0.125);
        float attention(
            t.float(&[n, 2, 3, 4]), t.float(&[n, 2, 5, 4]), t.float(&[n, 2, 5, 8]), None, None, attending(None, None, true),
        ).within(ROUNDED);
        float attention(
            t.float(&[n, 2, 3, 4]), t.float(&[n, 2, 5, 4]), t.float(&[n, 2, 5, 4]), Some(t.mask(&[n, 2, 3, 5])),
            Some(t.float(&[n, 2, 3, 5])), attending(Some(0.25), Some(2.0), false),
        ).within(ROUNDED);
        float ctc_loss(
            B::log_softmax(t.float(&[6, n, 4]), 2), t.ints(&[n, 3], 1, 4), t.ints(&[n], 5, 7), t.ints(&[n], 1, 4), 0,
        ).finite_from(0);
        floats rfft(t.float(&[n, 3, 8]), 2, None).are(|x| spectrum(&x[0], 2)).finite_from(0);
        floats rfft(t.float(&[n, 6, 4]), 1, Some(8)).are(|x| spectrum(&x[0], 1)).finite_from(0);
        floats rfft(t.float(&[n, 11]), 1, Some(8)).are(|x| spectrum(&x[0], 1)).finite_from(0);
        float irfft(t.float(&[n, 3, 5]), t.float(&[n, 3, 5]), 2, None).is(|x| signal(x, 2)).finite_from(0);
        float irfft(t.float(&[n, 4, 4]), t.float(&[n, 4, 4]), 1, Some(8)).is(|x| signal(x, 1)).finite_from(0);
    }
}

fn scheme() -> QuantScheme {
    QuantScheme::default().with_value(QuantValue::Q8S)
}

fn packed<B: Backend>(t: &mut Operands<B>, shape: &[usize]) -> QuantizedTensor<B> {
    B::quantize_dynamic(t.float(shape), &scheme())
}

fn unpacked<B: Backend>(t: &Operands<B>, tensor: QuantizedTensor<B>) -> FloatTensor<B> {
    B::dequantize(tensor, t.dtype.into())
}

fn product(a: &Array, b: &Array) -> Array {
    let term = |at: &[usize], k| a.at(&[at[0], k]) * b.at(&[k, at[1]]);
    Array::from_fn(&[a.shape[0], b.shape[1]], |at| {
        (0..a.shape[1]).map(|k| term(at, k)).sum()
    })
}

/// Each may round to 8 bits twice. A quantized tensor has no gradient, and is finite and not empty.
pub fn quantized<B: Backend>() -> Vec<Case<B>> {
    let shaped =
        |shape: &'static [usize]| move |x: &[Array]| Array::new(shape, x[0].values.clone());
    let cases = cases! { t, n;
        float quantize { let x = packed(t, &[n, 4, 8]); unpacked(t, x) }.is(|x| x[0].clone());
        float dequantize { let x = packed(t, &[n, 16]); unpacked(t, x) }.is(|x| x[0].clone());
        float q_reshape { let x = packed(t, &[n, 4, 8]); unpacked(t, B::q_reshape(x, [n, 32].into())) }.is(shaped(&[2, 32]));
        float q_swap_dims { let x = packed(t, &[n, 4, 8]); unpacked(t, B::q_swap_dims(x, 1, 2)) }.is(|x| x[0].permute(&[0, 2, 1]));
        float q_permute { let x = packed(t, &[n, 4, 8]); unpacked(t, B::q_permute(x, &[1, 0, 2])) }.is(|x| x[0].permute(&[1, 0, 2]));
        float q_flip { let x = packed(t, &[n, 8]); unpacked(t, B::q_flip(x, &[1])) }
            .is(|x| x[0].along(1, 8, |row| row.iter().rev().copied().collect()));
        float q_expand { let x = packed(t, &[n, 1, 8]); unpacked(t, B::q_expand(x, [n, 3, 8].into())) }
            .is(|x| x[0].along(1, 3, |row| row.repeat(3)));
        float q_slice { let x = packed(t, &[n, 8]); unpacked(t, B::q_slice(x, &[Slice::full(), Slice::from(2..6)])) }
            .is(|x| x[0].along(1, 4, |row| row[2..].to_vec()));
        float q_select { let x = B::q_select(packed(t, &[3, 8]), 0, t.ints(&[n], 0, 3)); unpacked(t, x) }
            .is(|x| x[0].gather(Form::Slices(0), &x[1], 0.0));
        float q_gather { let x = B::q_gather(1, packed(t, &[n, 8]), t.ints(&[n, 4], 0, 8)); unpacked(t, x) }
            .is(|x| x[0].gather(Form::Elements(1), &x[1], 0.0));
        float q_swap_dims {
            let x = B::q_swap_dims(packed(t, &[4 * n, 16]), 0, 1);
            let data = block_on(B::q_into_data(x)).unwrap();
            unpacked(t, B::q_from_data(data, &t.device))
        }.is(|x| x[0].permute(&[1, 0]));
        float q_permute {
            let blocks = scheme().with_level(QuantLevel::block([4]));
            let x = B::quantize_dynamic(t.float(&[n, 3, 8]), &blocks);
            unpacked(t, B::q_permute(x, &[2, 0, 1]))
        }.is(|x| x[0].permute(&[2, 0, 1]));
    };
    let products = cases! { t, n;
        float q_matmul {
            let x = TensorPrimitive::Float(t.within(&[n, 8], -0.25, 0.25));
            B::q_matmul(x, TensorPrimitive::QFloat(packed(t, &[8, 4]))).tensor()
        }.is(|x| product(&x[0], &x[1]));
        float q_matmul {
            let x = TensorPrimitive::Float(t.within(&[n, 8], -0.25, 0.25));
            let weights = B::q_swap_dims(packed(t, &[4, 8]), 0, 1);
            B::q_matmul(x, TensorPrimitive::QFloat(weights)).tensor()
        }.is(|x| product(&x[0], &x[1].permute(&[1, 0])));
    };
    let all = cases
        .into_iter()
        .map(|case| case.of_nothing(None))
        .chain(products);
    all.map(|case| case.within(0.02).without_gradient().finite_from(0))
        .collect()
}
