//! Batch normalisation of channels-last tensors in training, which counts as a reduction.

use burn_backend::{DType, Shape, TensorMetadata};
use burn_jet_kernels::{
    Limits, View,
    batch_norm::{self as kernel, Channel, Problem, Terms},
};
use cubecl::{Runtime, client::ComputeClient};

#[cfg(feature = "cpu")]
use crate::runtime::cpu;
use crate::{
    Family,
    graph::{Inner, JetTensor, Load, Loaded, launch, map},
    ops::conv2d,
    runtime::{Job, Launch, Launched, element},
};

/// Two results for each channel: in f32, and then in the input's type.
type Sums<B> = [[JetTensor<B>; 2]; 2];

/// The mean and the variance of each channel.
pub(super) fn moments<B: Inner>(input: &JetTensor<B>) -> Sums<B> {
    if let Some(results) = conv2d::with_moments(input, &kinds(input)) {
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

/// The shape and the type of each distinct one of the [`Sums`].
fn kinds<B: Inner>(input: &JetTensor<B>) -> Vec<(Shape, DType)> {
    let dtypes = dtypes(input).into_iter().flat_map(|dtype| [dtype; 2]);
    Vec::from_iter(dtypes.map(|dtype| (Shape::new([input.dims()[1]]), dtype)))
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
    let (source, tensors) = load.finish(input.dims(), input.dtype());
    let job = Summing {
        source,
        terms,
        dtypes: dtypes(input),
    };
    in_pairs(&launch(
        Family::Reduce,
        operator,
        tensors,
        kinds(input),
        job,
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

#[derive(PartialEq, Eq, Hash)]
struct Summing {
    source: Loaded,
    terms: Terms,
    dtypes: Vec<DType>,
}

impl Job for Summing {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        let (source, handles) = self.source.over(inputs);
        let problem = Problem::new(source, self.terms)?;
        let plan = kernel::plan(&problem, limits);
        let dtypes = Vec::from_iter(self.dtypes.iter().copied().map(element));
        let results = kernel::launch(client, limits, &problem, &plan, &handles, &dtypes)?;
        Ok(Launch::new(results, self.source.describe(plan)))
    }

    #[cfg(feature = "cpu")]
    fn run(&self, inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        let dtypes = Vec::from_iter(self.dtypes.iter().copied().map(element));
        let results = cpu::channel_sums(self.source.on_cpu(inputs), self.terms, &dtypes)?;
        Ok(Launch::new(
            results,
            self.source.describe("two sums for each channel"),
        ))
    }
}
