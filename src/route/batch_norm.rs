//! Batch normalisation of channels-last tensors in training, which counts as a reduction.

use burn_backend::{DType, Shape, TensorMetadata};
use burn_jet_kernels::{
    Limits, View,
    batch_norm::{self as kernel, Channel, Problem, Terms},
    transform::Value,
};
use cubecl::{Runtime, client::ComputeClient};

use super::{
    job::{Job, Launch, Launched},
    map,
    source::PartialSource,
    stream::{self, element},
};
use crate::{
    Config, Family,
    backend::Inner,
    deferred::{JetTensor, Load, Op, Order},
};

/// Two results for each channel.
#[derive(Clone)]
pub(crate) struct Sums<B: Inner> {
    /// In f32.
    pub wide: [JetTensor<B>; 2],
    /// In the input's type.
    pub narrow: [JetTensor<B>; 2],
}

impl<B: Inner> Sums<B> {
    /// The mean and the variance of each channel.
    pub fn moments(input: &JetTensor<B>) -> Self {
        let mut load = Load::for_map(&Config::current());
        load.read_stored(input);
        Self::launch("batch_norm", input, load, Terms::Moments)
    }

    fn launch(operator: &'static str, input: &JetTensor<B>, load: Load<B>, terms: Terms) -> Self {
        let (dtype, channels) = (input.dtype(), Shape::new([input.dims()[1]]));
        let mut dtypes = vec![DType::F32, dtype];
        dtypes.dedup();
        let outputs = dtypes.iter().flat_map(|&dtype| [dtype; 2]);
        let outputs = outputs.map(|dtype| (channels.clone(), dtype)).collect();
        let (source, tensors) = PartialSource::new(input.dims(), dtype, load);
        let job = Summing {
            source,
            terms,
            dtypes,
        };
        let results = stream::register::<B>(Family::Reduce, operator, tensors, outputs, job);
        let pair = |first: usize| [0, 1].map(|at| JetTensor::ready(results[first + at].clone()));
        Self {
            wide: pair(0),
            narrow: pair(results.len() - 2),
        }
    }
}

/// A normalisation that has not run yet.
#[derive(Clone)]
pub(crate) struct Normalise<B: Inner> {
    pub input: JetTensor<B>,
    /// The input's own, in f32.
    pub moments: [JetTensor<B>; 2],
    /// The gain and the shift.
    pub parameters: [JetTensor<B>; 2],
    pub epsilon: f32,
}

impl<B: Inner> Normalise<B> {
    /// The result, which the kernel of the arithmetic after it computes on load.
    pub fn defer(self) -> JetTensor<B> {
        let (shape, dtype) = (self.input.shape(), self.input.dtype());
        JetTensor::defer_until_use(Op::Normalise(self), shape, dtype, Order::Kept(1))
    }

    pub fn operands(&self) -> Vec<&JetTensor<B>> {
        let channels = self.moments.iter().chain(&self.parameters);
        [&self.input].into_iter().chain(channels).collect()
    }

    /// Adds the result to `load`.
    pub fn add_steps(&self, load: &mut Load<B>) -> Value {
        let (x, channel) = self.read(load);
        let parameters = self.parameters.each_ref().map(|p| load.read_channels(p));
        channel.forward(&mut load.expression, x, parameters)
    }

    fn read(&self, load: &mut Load<B>) -> (Value, Channel) {
        let x = load.read_stored(&self.input);
        let moments = self.moments.each_ref().map(|m| load.read_channels(m));
        (x, Channel::new(&mut load.expression, moments, self.epsilon))
    }

    /// The gradients in the input, the gain and the shift, of those that are `wanted`.
    pub fn gradients(self, gradient: JetTensor<B>, wanted: [bool; 3]) -> [Option<JetTensor<B>>; 3] {
        gradient.claim();
        // Both kernels read the gradient, which this copy tells the first of them.
        let shared = wanted[0].then(|| gradient.clone());
        let start = || {
            let mut load = Load::for_map(&Config::current());
            let (x, channel) = self.read(&mut load);
            let g = load.read_unless_shared(&gradient, 3);
            (load, x, channel, g)
        };
        let (mut load, x, channel, g) = start();
        let terms = Terms::Products(g, channel.normalised(&mut load.expression, x));
        let sums = Sums::launch("batch_norm_backward", &self.input, load, terms);
        let Sums {
            wide,
            narrow: [shift, gain],
        } = sums;
        let [gain, shift] = [wanted[1].then_some(gain), wanted[2].then_some(shift)];
        if !wanted[0] {
            return [None, gain, shift];
        }

        let (mut load, x, channel, g) = start();
        let factor = load.read_channels(&self.parameters[0]);
        let sums = wide.map(|sum| load.read_channels(&sum));
        let (shape, dtype, order) = (self.input.shape(), self.input.dtype(), Order::Kept(1));
        let count = shape.num_elements() / shape[1];
        channel.backward(&mut load.expression, [x, g, factor], sums, count);
        let call = map::Call {
            family: Family::Reduce,
            operator: "batch_norm_backward",
            shape,
            dtype,
            order,
        };
        // A tensor that ends with a launch costs burn's stream no operation of its own.
        drop((self, gradient, shared));
        [
            Some(JetTensor::ready_in(call.launch(load), order)),
            gain,
            shift,
        ]
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Summing {
    source: PartialSource,
    terms: Terms,
    dtypes: Vec<DType>,
}

impl<R: Runtime> Job<R> for Summing {
    fn launch(&self, client: &ComputeClient<R>, limits: &Limits, inputs: Vec<View>) -> Launched {
        let (source, handles) = self.source.complete(inputs);
        let problem = Problem::new(source, self.terms)?;
        let plan = kernel::plan(&problem, limits);
        let dtypes = Vec::from_iter(self.dtypes.iter().copied().map(element));
        let results = kernel::launch(client, limits, &problem, &plan, &handles, &dtypes)?;
        Ok(Launch::new(results, self.source.describe(plan)))
    }
}
