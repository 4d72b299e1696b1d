//! Batch normalisation of channels-last tensors in training, which counts as a reduction.

use burn_backend::{DType, TensorMetadata};
use burn_jet_kernels::batch_norm::{Channel, Terms};

use crate::{
    Family,
    graph::{Inner, JetTensor, Load, map},
    ops::{channel_sums, conv2d},
};

/// Two results for each channel: in f32, and then in the input's type.
type Sums<B> = [[JetTensor<B>; 2]; 2];

/// The mean and the variance of each channel.
pub(super) fn moments<B: Inner>(input: &JetTensor<B>) -> Sums<B> {
    if let Some(results) = conv2d::with_moments(input, dtypes(input)) {
        return in_pairs(&results);
    }
    let mut load = Load::for_map(input.dtype());
    load.read_stored(input.clone());
    sums("batch_norm", input, load, Terms::Moments)
}

fn dtypes<B: Inner>(input: &JetTensor<B>) -> Vec<DType> {
    let mut dtypes = vec![DType::F32, input.dtype()];
    dtypes.dedup();
    dtypes
}

fn in_pairs<B: Inner>(results: &[JetTensor<B>]) -> Sums<B> {
    [0, results.len() - 2].map(|first| [0, 1].map(|at| results[first + at].clone()))
}

fn sums<B: Inner>(
    operator: &'static str,
    input: &JetTensor<B>,
    load: Load<B>,
    terms: Terms,
) -> Sums<B> {
    in_pairs(&channel_sums::of(
        operator,
        (input, vec![1]),
        (load, terms),
        dtypes(input),
    ))
}

/// A normalisation, less its input. Both passes take the same views, so that a backward kernel which
/// computes the result again reads each once.
#[derive(Clone)]
pub(super) struct Normalisation<B: Inner> {
    moments: [JetTensor<B>; 2],
    parameters: [JetTensor<B>; 2],
    epsilon: f32,
}

/// `tensor`, which has one axis, along the channels of `images`.
fn along_channels<B: Inner>(tensor: &JetTensor<B>, images: &JetTensor<B>) -> JetTensor<B> {
    let mut shape = vec![1; images.rank()];
    shape[1] = images.dims()[1];
    tensor.clone().reshaped(shape.into())
}

impl<B: Inner> Normalisation<B> {
    /// For `input`, with its own `moments` in f32, a gain and a shift.
    pub fn new(
        input: &JetTensor<B>,
        moments: [&JetTensor<B>; 2],
        parameters: [&JetTensor<B>; 2],
        epsilon: f32,
    ) -> Self {
        let [moments, parameters] =
            [moments, parameters].map(|pair| pair.map(|tensor| along_channels(tensor, input)));
        Self {
            moments,
            parameters,
            epsilon,
        }
    }

    /// The result, which the kernel of the arithmetic after it computes on load.
    pub fn record(&self, input: &JetTensor<B>) -> JetTensor<B> {
        let channels = self.moments.iter().chain(&self.parameters).cloned();
        let operands = [input.clone()].into_iter().chain(channels).collect();
        super::normalised(operands, self.epsilon)
    }

    /// The gradients in the input, the gain and the shift, of those that are `wanted`.
    pub fn gradients(
        self,
        input: JetTensor<B>,
        gradient: JetTensor<B>,
        wanted: [bool; 3],
    ) -> [Option<JetTensor<B>>; 3] {
        const NAME: &str = "batch_norm_backward";
        gradient.claim();
        let again = wanted[0].then(|| gradient.clone());
        let start = |gradient| {
            let mut load = Load::for_map(input.dtype());
            let x = load.read_stored(input.clone());
            let moments = self.moments.clone().map(|it| load.read_stored(it));
            let channel = Channel::new(&mut load.expression, moments, self.epsilon);
            let g = load.read_unless_shared(gradient, 3);
            (load, x, channel, g)
        };
        let (mut load, x, channel, g) = start(gradient);
        let terms = Terms::Products(g, channel.normalised(&mut load.expression, x));
        let [wide, [shift, gain]] = sums(NAME, &input, load, terms);

        let own = again.map(|gradient| {
            let (mut load, x, channel, g) = start(gradient);
            let factor = load.read_stored(self.parameters[0].clone());
            let sums = wide.map(|sum| load.read_stored(along_channels(&sum, &input)));
            let count = input.dims().num_elements() / input.dims()[1];
            channel.backward(&mut load.expression, [x, g, factor], sums, count);
            map::store_channels_last((Family::Reduce, NAME), load, (input.dims(), input.dtype()))
        });
        [own, wanted[1].then_some(gain), wanted[2].then_some(shift)]
    }
}
