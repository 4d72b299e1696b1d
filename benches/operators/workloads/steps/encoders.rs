//! GPT, BERT and a vision transformer, on burn's `TransformerEncoder`.

use anyhow::{Result, ensure};
use burn::{
    module::Param,
    nn::{
        Embedding, EmbeddingConfig, Initializer, LayerNorm, LayerNormConfig, Linear, LinearConfig,
        attention::generate_autoregressive_mask,
        conv::{Conv2d, Conv2dConfig},
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    prelude::*,
    tensor::{activation::gelu, backend::AutodiffBackend},
};

use super::{
    CHECKED_TOKENS,
    blocks::filtered,
    checked_tokens, heads,
    training::{Targets, classify},
};
use crate::{
    cases::Case,
    host::Host,
    workloads::{
        Workload,
        inputs::{CENTRED, Inputs},
        layers::{self, Norms, Rows, Seen, each, embedded, layer_norm, linear, plus},
        parameters::Parameters,
    },
};

/// The side of a vision transformer's patch, and its classes.
const PATCH: usize = 16;
const CLASSES: usize = 1000;
/// The share of BERT's tokens that it predicts, and the target of the others.
const PREDICTED: f64 = 0.15;
const PAD: usize = 0;

fn encoder<B: Backend>(
    layers: usize,
    width: usize,
    norms: Norms,
    device: &B::Device,
) -> Result<TransformerEncoder<B>> {
    let config = TransformerEncoderConfig::new(width, 4 * width, heads(width)?, layers);
    Ok(config
        .with_dropout(0.0)
        .with_norm_first(norms == Norms::Before)
        .init(device))
}

/// The sum of a token's embedding and its position's.
#[derive(Module, Debug)]
struct Embeddings<B: Backend> {
    tokens: Embedding<B>,
    positions: Embedding<B>,
}

impl<B: Backend> Embeddings<B> {
    fn new(vocabulary: usize, length: usize, width: usize, device: &B::Device) -> Self {
        let [tokens, positions] =
            [vocabulary, length].map(|rows| EmbeddingConfig::new(rows, width).init(device));
        Self { tokens, positions }
    }

    fn forward(&self, tokens: Tensor<B, 2, Int>) -> Tensor<B, 3> {
        let places = Tensor::<B, 1, Int>::arange(0..tokens.dims()[1] as i64, &tokens.device());
        self.tokens.forward(tokens) + self.positions.forward(places.unsqueeze())
    }
}

fn embeddings(sequences: &Host, [tokens, positions]: &[Host; 2]) -> Rows {
    let x = embedded(tokens, checked_tokens(sequences));
    plus(&x, &embedded(positions, 0..x.len()))
}

#[derive(Module, Debug)]
struct Head<B: Backend> {
    norm: LayerNorm<B>,
    classes: Linear<B>,
}

impl<B: Backend> Head<B> {
    fn new(width: usize, classes: usize, device: &B::Device) -> Self {
        Self {
            norm: LayerNormConfig::new(width).init(device),
            classes: LinearConfig::new(width, classes).init(device),
        }
    }

    fn forward(&self, x: Tensor<B, 3>) -> Tensor<B, 2> {
        self.classes.forward(self.norm.forward(x)).flatten(0, 1)
    }
}

fn head(x: &Rows, parameters: &mut Parameters) -> Rows {
    linear(&layer_norm(x, &parameters.take()), &parameters.take())
}

#[derive(Module, Debug)]
struct Gpt<B: Backend> {
    embeddings: Embeddings<B>,
    encoder: TransformerEncoder<B>,
    head: Head<B>,
}

pub fn gpt<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let (shape @ [batch, length], [depth, width, vocabulary]) = (case.dims()?, case.params()?);
    let [(tokens, host), next] = [(); 2].map(|()| inputs.targets(shape, vocabulary));
    let device = inputs.device;
    let model = Gpt::<A> {
        embeddings: Embeddings::new(vocabulary, length, width, &device),
        encoder: encoder(depth, width, Norms::Before, &device)?,
        head: Head::new(width, vocabulary, &device),
    };
    let logits = move |model: &Gpt<A>| {
        let x = model.embeddings.forward(Tensor::from_inner(tokens.clone()));
        let future = generate_autoregressive_mask(batch, length, &device);
        let x = TransformerEncoderInput::new(x).mask_attn(future);
        model.head.forward(model.encoder.forward(x))
    };
    let reference = move |parameters: &mut Parameters| {
        let x = embeddings(&host, &parameters.take());
        let x = layers::encoder(x, parameters, depth, Norms::Before, Seen::Earlier);
        head(&x, parameters)
    };
    Ok(classify(
        model,
        inputs.dtype,
        Targets(next, None),
        logits,
        reference,
    ))
}

#[derive(Module, Debug)]
struct Bert<B: Backend> {
    embeddings: Embeddings<B>,
    segments: Embedding<B>,
    norm: LayerNorm<B>,
    encoder: TransformerEncoder<B>,
    transform: Linear<B>,
    head: Head<B>,
}

pub fn bert<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let (shape @ [batch, length], [depth, width, vocabulary]) = (case.dims()?, case.params()?);
    let [(tokens, host), (hidden, _)] = [(); 2].map(|()| inputs.targets(shape, vocabulary));
    let (segments, host_segments) = inputs.targets(shape, 2);
    let (skipped, _) = inputs.mask(shape, 1.0 - PREDICTED);
    let device = inputs.device;
    // The sequences shorten evenly, and the last has only the tokens that are checked.
    let shortest = length.min(CHECKED_TOKENS);
    let end = |item| shortest + (length - shortest) * (batch - 1 - item) / (batch - 1).max(1);
    let padding = Vec::from_iter((0..batch * length).map(|at| at % length >= end(at / length)));
    let padding =
        Tensor::<A::InnerBackend, 2, Bool>::from_data(TensorData::new(padding, shape), &device);
    let hidden = hidden.mask_fill(skipped.bool_or(padding.clone()), PAD as i32);
    let targets = Targets((hidden.clone(), Host::new(hidden.into_data())), Some(PAD));

    let model = Bert::<A> {
        embeddings: Embeddings::new(vocabulary, length, width, &device),
        segments: EmbeddingConfig::new(2, width).init(&device),
        norm: LayerNormConfig::new(width).init(&device),
        encoder: encoder(depth, width, Norms::After, &device)?,
        transform: LinearConfig::new(width, width).init(&device),
        head: Head::new(width, vocabulary, &device),
    };
    let logits = move |model: &Bert<A>| {
        let x = model.embeddings.forward(Tensor::from_inner(tokens.clone()))
            + model.segments.forward(Tensor::from_inner(segments.clone()));
        let x = TransformerEncoderInput::new(model.norm.forward(x));
        let x = model
            .encoder
            .forward(x.mask_pad(Tensor::from_inner(padding.clone())));
        model.head.forward(gelu(model.transform.forward(x)))
    };
    let reference = move |parameters: &mut Parameters| {
        let x = embeddings(&host, &parameters.take());
        let [segments] = parameters.take();
        let x = plus(&x, &embedded(&segments, checked_tokens(&host_segments)));
        let x = layer_norm(&x, &parameters.take());
        let x = layers::encoder(x, parameters, depth, Norms::After, Seen::All);
        head(
            &each(linear(&x, &parameters.take()), layers::gelu),
            parameters,
        )
    };
    Ok(classify(model, inputs.dtype, targets, logits, reference))
}

#[derive(Module, Debug)]
struct Vit<B: Backend> {
    patches: Conv2d<B>,
    positions: Param<Tensor<B, 3>>,
    encoder: TransformerEncoder<B>,
    head: Head<B>,
}

pub fn vit<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let ([batch, channels, height, breadth], [depth, width]) = (case.dims()?, case.params()?);
    ensure!(
        height.is_multiple_of(PATCH) && breadth.is_multiple_of(PATCH),
        "patches of {PATCH} do not tile the images"
    );
    let (down, across) = (height / PATCH, breadth / PATCH);
    // An image repeats one row of patches, and the positions start from zero. Attention and the mean
    // then give what they give on that row alone, which is all that the f64 loops have time for.
    let (strips, host) = inputs.float([batch, channels, PATCH, breadth], CENTRED);
    let images = Tensor::cat(vec![strips; down], 2);
    let classes = inputs.targets([batch, 1], CLASSES);
    let device = inputs.device;
    let patches = Conv2dConfig::new([channels, width], [PATCH; 2]).with_stride([PATCH; 2]);
    let model = Vit::<A> {
        patches: patches.init(&device),
        positions: Initializer::Zeros.init([1, down * across, width], &device),
        encoder: encoder(depth, width, Norms::Before, &device)?,
        head: Head::new(width, CLASSES, &device),
    };
    let logits = move |model: &Vit<A>| {
        let x = model.patches.forward(Tensor::from_inner(images.clone()));
        let x = x.flatten::<3>(2, 3).swap_dims(1, 2) + model.positions.val();
        let x = model.encoder.forward(TransformerEncoderInput::new(x));
        model.head.forward(x.mean_dim(1))
    };
    let reference = move |parameters: &mut Parameters| {
        let lines = (batch - 1) * channels * PATCH..batch * channels * PATCH;
        let patch = |patch: usize| {
            let starts = lines.clone().map(|line| line * breadth + patch * PATCH);
            starts
                .flat_map(|start| start..start + PATCH)
                .map(|at| host.at(at))
                .collect()
        };
        let x = filtered(&(0..across).map(patch).collect(), &parameters.take());
        let [_positions] = parameters.take();
        let x = layers::encoder(x, parameters, depth, Norms::Before, Seen::All);
        let mean = |i: usize| x.iter().map(|x| x[i]).sum::<f64>() / across as f64;
        head(&vec![(0..width).map(mean).collect()], parameters)
    };
    Ok(classify(
        model,
        inputs.dtype,
        Targets(classes, None),
        logits,
        reference,
    ))
}
