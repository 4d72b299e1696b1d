//! burn's `Autodiff` panics for `rfft` and `irfft`. Both are linear, and each is the other's
//! transpose but for a weight on each bin.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{Slice, TensorData, TensorMetadata, ops::*};

use crate::{
    graph::{Inner, Jet, JetTensor},
    tape::{Tracked, steps},
    workarounds::halves::wide,
};

pub(crate) fn rfft<B: Inner, C: CheckpointStrategy>(
    signal: Tracked<B>,
    axis: usize,
    n: Option<usize>,
) -> (Tracked<B>, Tracked<B>) {
    let len = signal.primitive.dims()[axis];
    let (real, imaginary) = Jet::<B>::rfft(signal.primitive.clone(), axis, n);
    let part = |output, is_real: bool| {
        let backward = move |gradient: JetTensor<B>| {
            let size = n.unwrap_or(len);
            wide(gradient, |gradient| {
                let ends = if is_real { size as f64 } else { 0.0 };
                let own = weighted(gradient, axis, ends, size as f64 / 2.0);
                let other = own.zeros_as(own.shape());
                let (real, imaginary) = if is_real { (own, other) } else { (other, own) };
                let signal = Jet::<B>::irfft(real, imaginary, axis, Some(size));
                resized(signal, axis, len)
            })
        };
        steps::unary::<B, C, _>(signal.clone(), |_| (output, backward))
    };
    (part(real, true), part(imaginary, false))
}

pub(crate) fn irfft<B: Inner, C: CheckpointStrategy>(
    spectrum: [Tracked<B>; 2],
    axis: usize,
    n: Option<usize>,
) -> Tracked<B> {
    steps::of::<B, C, 2, _>(spectrum, |[real, imaginary]| {
        let bins = real.dims()[axis];
        let signal = Jet::<B>::irfft(real, imaginary, axis, n);
        let size = signal.dims()[axis].next_power_of_two();
        (signal, move |gradient, _| {
            let (real, imaginary) = Jet::<B>::rfft(gradient, axis, Some(size));
            let share = (size as f64).recip();
            let scaled = |part| resized(weighted(part, axis, share, 2.0 * share), axis, bins);
            [real, imaginary].map(|part| Some(scaled(part)))
        })
    })
}

/// `spectrum` times one weight in its first and last bins, and another between them.
fn weighted<B: Inner>(spectrum: JetTensor<B>, axis: usize, ends: f64, inner: f64) -> JetTensor<B> {
    let (bins, mut shape) = (spectrum.dims()[axis], vec![1; spectrum.rank()]);
    let mut weights = vec![inner; bins];
    (weights[0], weights[bins - 1], shape[axis]) = (ends, ends, bins);
    let weights = TensorData::new(weights, shape).convert_dtype(spectrum.dtype());
    let weights = Jet::<B>::float_from_data(weights, &spectrum.device().name);
    Jet::<B>::float_mul(spectrum, weights)
}

/// `tensor` cut, or filled up with zeros, to `len` along `axis`.
fn resized<B: Inner>(tensor: JetTensor<B>, axis: usize, len: usize) -> JetTensor<B> {
    let mut shape = tensor.shape();
    if shape[axis] == len {
        return tensor;
    }
    if shape[axis] > len {
        shape[axis] = len;
        let slices = Vec::from_iter(shape.iter().map(|&len| Slice::from(0..len)));
        return Jet::<B>::float_slice(tensor, &slices);
    }
    shape[axis] = len - shape[axis];
    let zeros = tensor.zeros_as(shape);
    Jet::<B>::float_cat(vec![tensor, zeros], axis)
}
