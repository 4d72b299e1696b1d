//! Whole networks from burn's own modules: a forward pass, or a step of training.

use anyhow::{Result, ensure};
use burn::{
    module::Module,
    nn::{
        BatchNorm, BatchNormConfig, Embedding, EmbeddingConfig, Linear, LinearConfig,
        PaddingConfig2d,
        attention::generate_autoregressive_mask,
        conv::{Conv2d, Conv2dConfig},
        loss::CrossEntropyLossConfig,
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    optim::{AdamConfig, GradientsParams, ModuleOptimizer, SgdConfig},
    tensor::{
        DType, Device, Int, Tensor,
        activation::relu,
        module::{adaptive_avg_pool2d, max_pool2d},
        ops::MaxPoolOptions,
    },
};

use super::{Inputs, Workload, output, single};
use crate::cases::Case;

const CLASSES: usize = 1000;
const HEAD_WIDTH: usize = 64;

/// A convolution and its batch norm.
#[derive(Module, Debug)]
struct Layer {
    conv: Conv2d,
    norm: BatchNorm,
}

impl Layer {
    fn new(channels: [usize; 2], size: usize, stride: usize, device: &Device) -> Self {
        let half = size / 2;
        let conv = Conv2dConfig::new(channels, [size; 2])
            .with_padding(PaddingConfig2d::Explicit(half, half, half, half))
            .with_stride([stride; 2])
            .with_bias(false)
            .init(device);
        let norm = BatchNormConfig::new(channels[1]).init(device);
        Self { conv, norm }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        self.norm.forward(self.conv.forward(x))
    }
}

#[derive(Module, Debug)]
struct ResNet18 {
    stem: Layer,
    /// Each has two layers, and a third if its shortcut changes the shape.
    blocks: Vec<Vec<Layer>>,
    head: Linear,
}

impl ResNet18 {
    fn new(device: &Device) -> Self {
        let widths = [64, 64, 64, 128, 128, 256, 256, 512, 512];
        let block = |pair: &[usize]| {
            let (from, to) = (pair[0], pair[1]);
            let main = [([from, to], 3, to / from), ([to, to], 3, 1)];
            let shortcut = (from != to).then_some(([from, to], 1, 2));
            let layer = |(channels, size, stride)| Layer::new(channels, size, stride, device);
            main.into_iter().chain(shortcut).map(layer).collect()
        };
        Self {
            stem: Layer::new([3, 64], 7, 2, device),
            blocks: widths.windows(2).map(block).collect(),
            head: LinearConfig::new(512, CLASSES).init(device),
        }
    }

    fn logits(&self, images: Tensor<4>) -> Tensor<2> {
        let pool = MaxPoolOptions::new([3; 2]).with_stride([2; 2]);
        let mut x = max_pool2d(relu(self.stem.forward(images)), pool.with_padding([1; 2]));
        for layers in &self.blocks {
            let y = layers[1].forward(relu(layers[0].forward(x.clone())));
            x = relu(y + layers[2..].iter().fold(x, |x, layer| layer.forward(x)));
        }
        let features = adaptive_avg_pool2d(x, [1, 1]);
        self.head.forward(features.flatten(1, 3))
    }
}

pub(super) fn resnet18(case: &Case, inputs: &Inputs) -> Result<Workload> {
    let shape = case.dims::<4>()?;
    let images = inputs.uniform(shape, -1.0, 1.0);
    let network = drawn(ResNet18::new(&inputs.device), inputs)?;
    if !inputs.trains {
        return Ok(single(move || network.logits(images.clone())));
    }
    let (targets, sgd) = (inputs.targets([shape[0]], CLASSES), SgdConfig::new().init());
    Ok(training(network, sgd, targets, move |network| {
        network.logits(images.clone())
    }))
}

#[derive(Module, Debug)]
struct Transformer {
    words: Embedding,
    places: Embedding,
    layers: TransformerEncoder,
    head: Linear,
}

pub(super) fn transformer(case: &Case, inputs: &Inputs) -> Result<Workload> {
    let ([sequences, length], [layers, width, words]) = (case.dims()?, case.params()?);
    let device = inputs.device.clone();
    let given = inputs.targets([sequences, length], words);
    let next = inputs.targets([sequences * length], words);
    let encoder = TransformerEncoderConfig::new(width, 4 * width, width / HEAD_WIDTH, layers);
    let network = Transformer {
        words: EmbeddingConfig::new(words, width).init(&device),
        places: EmbeddingConfig::new(length, width).init(&device),
        layers: encoder.with_dropout(0.1).init(&device),
        head: LinearConfig::new(width, words).init(&device),
    };
    let logits = move |network: &Transformer| {
        let places = Tensor::<1, Int>::arange(0..length as i64, &device).unsqueeze();
        let x = network.words.forward(given.clone()) + network.places.forward(places);
        let mask = generate_autoregressive_mask(sequences, length, &device);
        let x = TransformerEncoderInput::new(x).mask_attn(mask);
        let x = network.layers.forward(x);
        network.head.forward(x.flatten::<2>(0, 1))
    };
    let adam = AdamConfig::new().init();
    Ok(training(drawn(network, inputs)?, adam, next, logits))
}

/// Parameters are drawn on first use. This uses them before any clock starts.
fn drawn<M: Module>(network: M, inputs: &Inputs) -> Result<M> {
    ensure!(inputs.dtype == DType::F32, "the networks are in f32");
    Ok(network.fork(&inputs.device))
}

/// Steps against the mean cross-entropy, each of which returns its loss.
fn training<M: Module + 'static>(
    network: M,
    mut optimizer: ModuleOptimizer,
    targets: Tensor<1, Int>,
    logits: impl Fn(&M) -> Tensor<2> + 'static,
) -> Workload {
    let criterion = CrossEntropyLossConfig::new().init(&targets.device());
    let mut slot = Some(network);
    Box::new(move || {
        let network = slot.take().expect("each step puts it back");
        let loss = criterion.forward(logits(&network), targets.clone());
        let gradients = GradientsParams::from_grads(loss.backward(), &network);
        slot = Some(optimizer.step(1e-4, network, gradients));
        vec![output(loss.inner())]
    })
}
