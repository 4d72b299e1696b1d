//! A Llama: its training step, and the decoding of one token.

use anyhow::Result;
use burn::{
    nn::{
        Embedding, EmbeddingConfig, Linear, LinearConfig, RmsNorm, RmsNormConfig, RotaryEncoding,
        RotaryEncodingConfig, SwiGlu, SwiGluConfig,
    },
    prelude::*,
    tensor::{
        DType, Distribution, backend::AutodiffBackend, module::attention,
        ops::AttentionModuleOptions,
    },
};

use super::{
    checked_tokens, heads, starting_with,
    training::{Targets, classify},
};
use crate::{
    cases::Case,
    check::{Expected, Reference},
    host::Host,
    workloads::{
        Outputs, Work, Workload,
        inputs::Inputs,
        layers::{
            self, HEAD_WIDTH, Rows, Seen, embedded, linear, paired, plus, projected, rms_norm, silu,
        },
        parameters::{Cast, Parameters},
    },
};

/// The default of burn's `RotaryEncodingConfig`.
const THETA: f64 = 1e4;
/// With smaller keys and values, attention over a long cache would add nearly nothing to the logits.
const CACHED: Distribution = Distribution::Uniform(-4.0, 4.0);

/// A layer's keys and values, as `[batch, heads, length, HEAD_WIDTH]`.
type Cache<B> = [Tensor<B, 4>; 2];

#[derive(Module, Debug)]
struct Layer<B: Backend> {
    attention_norm: RmsNorm<B>,
    query: Linear<B>,
    key: Linear<B>,
    value: Linear<B>,
    output: Linear<B>,
    feed_norm: RmsNorm<B>,
    gated: SwiGlu<B>,
    down: Linear<B>,
}

impl<B: Backend> Layer<B> {
    fn new(width: usize, device: &B::Device) -> Self {
        let hidden = width * 11 / 4;
        let from = |inputs| {
            LinearConfig::new(inputs, width)
                .with_bias(false)
                .init(device)
        };
        Self {
            attention_norm: RmsNormConfig::new(width).init(device),
            query: from(width),
            key: from(width),
            value: from(width),
            output: from(width),
            feed_norm: RmsNormConfig::new(width).init(device),
            gated: SwiGluConfig::new(width, hidden).init(device),
            down: from(hidden),
        }
    }

    /// With a cache, `x` is one token, which is appended to it.
    fn forward(
        &self,
        x: Tensor<B, 3>,
        rotary: &RotaryEncoding<B>,
        cache: Option<&mut Cache<B>>,
    ) -> Tensor<B, 3> {
        let (shape @ [batch, length, width], dtype) = (x.dims(), x.dtype());
        let normed = self.attention_norm.forward(x.clone());
        let [query, key, mut value] = [&self.query, &self.key, &self.value].map(|map| {
            let split = [batch, length, width / HEAD_WIDTH, HEAD_WIDTH];
            map.forward(normed.clone()).reshape(split).swap_dims(1, 2)
        });
        let start = cache.as_ref().map_or(0, |[keys, _]| keys.dims()[2]);
        // burn's module multiplies by constants of the device's default dtype, which is f32.
        let [query, mut key] =
            [query, key].map(|x| rotary.apply(x.cast(DType::F32), start).cast(dtype));
        let options = AttentionModuleOptions {
            is_causal: cache.is_none(),
            ..Default::default()
        };
        if let Some(cache) = cache {
            key = Tensor::cat(vec![cache[0].clone(), key], 2);
            value = Tensor::cat(vec![cache[1].clone(), value], 2);
            *cache = [key.clone(), value.clone()];
        }
        let mixed = attention(query, key, value, None, None, options);
        let x = x + self.output.forward(mixed.swap_dims(1, 2).reshape(shape));
        x.clone()
            + self
                .down
                .forward(self.gated.forward(self.feed_norm.forward(x)))
    }
}

#[derive(Module, Debug)]
pub struct Llama<B: Backend> {
    tokens: Embedding<B>,
    rotary: RotaryEncoding<B>,
    layers: Vec<Layer<B>>,
    norm: RmsNorm<B>,
    head: Linear<B>,
}

impl<B: Backend> Llama<B> {
    pub fn new([depth, width, vocabulary]: [usize; 3], length: usize, device: &B::Device) -> Self {
        Self {
            tokens: EmbeddingConfig::new(vocabulary, width).init(device),
            rotary: RotaryEncodingConfig::new(length, HEAD_WIDTH).init(device),
            layers: (0..depth).map(|_| Layer::new(width, device)).collect(),
            norm: RmsNormConfig::new(width).init(device),
            head: LinearConfig::new(width, vocabulary).init(device),
        }
    }

    /// There is a cache for each layer, or none.
    pub fn logits(&self, tokens: Tensor<B, 2, Int>, caches: &mut [Cache<B>]) -> Tensor<B, 2> {
        let (mut x, mut caches) = (self.tokens.forward(tokens), caches.iter_mut());
        for layer in &self.layers {
            x = layer.forward(x, &self.rotary, caches.next());
        }
        self.head.forward(self.norm.forward(x)).flatten(0, 1)
    }
}

pub fn llama<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let (shape @ [_, length], sizes @ [depth, width, vocabulary]) = (case.dims()?, case.params()?);
    heads(width)?;
    let [(tokens, host), next] = [(); 2].map(|()| inputs.targets(shape, vocabulary));
    Ok(classify(
        Llama::<A>::new(sizes, length, &inputs.device),
        inputs.dtype,
        Targets(next, None),
        move |model| model.logits(Tensor::from_inner(tokens.clone()), &mut []),
        move |parameters| reference(parameters, depth, &host, &[]),
    ))
}

/// Every call appends to the same caches, so that all are of one length.
pub fn decode<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    let ([batch, length], sizes @ [depth, width, vocabulary]) = (case.dims()?, case.params()?);
    let (shape, dtype) = ([batch, heads(width)?, length, HEAD_WIDTH], inputs.dtype);
    let (tokens, host) = inputs.targets([batch, 1], vocabulary);
    let cache = |_| {
        let [keys, values] = [(); 2].map(|()| inputs.float(shape, CACHED));
        ([keys.0, values.0], [keys.1, values.1])
    };
    let (caches, host_caches): (Vec<_>, Vec<_>) = (0..depth).map(cache).unzip();
    let model = Llama::<B>::new(sizes, length + 1, &inputs.device).map(&mut Cast(dtype));
    let mut parameters = Parameters::of(&model);
    let call = move || -> Outputs {
        let mut caches = caches.clone();
        let logits = model.logits(tokens.clone(), &mut caches);
        let next = logits.clone().argmax(1);
        drop(next.to_data());
        vec![Box::new(logits), Box::new(next)]
    };
    Ok(Workload::new(Work::Model, call, move |outputs| {
        let rows = reference(&mut parameters, depth, &host, &host_caches);
        let likeliest = |item: usize| {
            let logit = |token: usize| outputs[0].at(item * vocabulary + token);
            // Of equal logits `max_by` gives the last, so the chosen token wins a tie.
            let chosen = (outputs[1].at(item) as usize).min(vocabulary - 1);
            let best = (0..vocabulary)
                .chain([chosen])
                .max_by(|&a, &b| logit(a).total_cmp(&logit(b)));
            Reference::exact(best.unwrap_or(0) as f64)
        };
        vec![
            starting_with(&rows, batch, &[batch, vocabulary], dtype).of_network(),
            Expected::sampled("token", DType::I32, &[batch, 1], vocabulary, likeliest),
        ]
    }))
}

/// The logits of the first tokens of the last of `sequences`, which follow what `caches` hold.
fn reference(
    parameters: &mut Parameters,
    depth: usize,
    sequences: &Host,
    caches: &[[Host; 2]],
) -> Rows {
    let [table] = parameters.take();
    let mut x = embedded(&table, checked_tokens(sequences));
    for layer in 0..depth {
        let [first, query, key, value, output, second, gate, up, down] = parameters.take();
        let [mut keys, mut values] = caches
            .get(layer)
            .map(|cache| cache.each_ref().map(cached))
            .unwrap_or_default();
        let (normed, start) = (rms_norm(&x, &first), keys.len());
        let queries = rotated(projected(&normed, &query), start);
        keys.extend(rotated(projected(&normed, &key), start));
        values.extend(projected(&normed, &value));
        let mixed = layers::attention(&[queries, keys, values], Seen::Earlier);
        x = plus(&x, &projected(&mixed, &output));
        let normed = rms_norm(&x, &second);
        let [gate, up] = [gate, up].map(|weight| projected(&normed, &weight));
        x = plus(
            &x,
            &projected(&paired(&gate, &up, |gate, up| silu(gate) * up), &down),
        );
    }
    let [gain] = parameters.take();
    linear(&rms_norm(&x, &gain), &parameters.take())
}

/// The last sequence of a cache.
fn cached(cache: &Host) -> Rows {
    let [batch, heads, length] = [0, 1, 2].map(|axis| cache.shape()[axis]);
    let row = |place| {
        let starts =
            ((batch - 1) * heads..batch * heads).map(|head| (head * length + place) * HEAD_WIDTH);
        starts
            .flat_map(|start| start..start + HEAD_WIDTH)
            .map(|at| cache.at(at))
            .collect()
    };
    (0..length).map(row).collect()
}

/// Turns each pair of neighbours by an angle that grows with the token's place, counted from `start`.
fn rotated(mut x: Rows, start: usize) -> Rows {
    for (place, row) in (start..).zip(&mut x) {
        for (pair, [a, b]) in row.as_chunks_mut().0.iter_mut().enumerate() {
            let period = THETA.powf((2 * pair % HEAD_WIDTH) as f64 / HEAD_WIDTH as f64);
            let (sin, cos) = (place as f64 / period).sin_cos();
            (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
        }
    }
    x
}
