//! ResNet-18 from burn's own modules: one forward pass, or one step of SGD.

use anyhow::{Result, ensure};
use burn::{
    module::Module,
    nn::{
        BatchNorm, BatchNormConfig, Initializer, Linear, LinearConfig, PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
        loss::CrossEntropyLossConfig,
    },
    optim::{GradientsParams, Optimizer, SgdConfig},
    tensor::{
        DType, Tensor,
        activation::relu,
        backend::{AutodiffBackend, Backend},
        module::{adaptive_avg_pool2d, max_pool2d},
    },
};

use super::{
    Outputs, Work, Workload,
    inputs::{CENTRED, Inputs},
    resnet_reference::{Before, expected_logits, expected_step},
};
use crate::{cases::Case, host::Host};

pub const CLASSES: usize = 1000;
pub const FEATURES: usize = 512;
pub const LEARNING_RATE: f64 = 0.01;

#[derive(Module, Debug)]
pub struct ConvNorm<B: Backend> {
    pub conv: Conv2d<B>,
    pub norm: BatchNorm<B>,
}

impl<B: Backend> ConvNorm<B> {
    fn new(channels: [usize; 2], kernel: usize, stride: usize, device: &B::Device) -> Self {
        let padding = kernel / 2;
        let conv = Conv2dConfig::new(channels, [kernel; 2])
            .with_stride([stride; 2])
            .with_padding(PaddingConfig2d::Explicit(
                padding, padding, padding, padding,
            ))
            .with_bias(false)
            .with_initializer(Initializer::KaimingUniform {
                gain: std::f64::consts::SQRT_2,
                fan_out_only: true,
            });
        Self {
            conv: conv.init(device),
            norm: BatchNormConfig::new(channels[1]).init(device),
        }
    }

    fn forward(&self, x: Tensor<B, 4>) -> Tensor<B, 4> {
        self.norm.forward(self.conv.forward(x))
    }
}

#[derive(Module, Debug)]
pub struct Block<B: Backend> {
    pub first: ConvNorm<B>,
    pub second: ConvNorm<B>,
    pub shortcut: Option<ConvNorm<B>>,
}

impl<B: Backend> Block<B> {
    /// A block that adds channels also halves the image.
    fn new(from: usize, to: usize, device: &B::Device) -> Self {
        let stride = if from == to { 1 } else { 2 };
        Self {
            first: ConvNorm::new([from, to], 3, stride, device),
            second: ConvNorm::new([to, to], 3, 1, device),
            shortcut: (from != to).then(|| ConvNorm::new([from, to], 1, stride, device)),
        }
    }

    fn forward(&self, x: Tensor<B, 4>) -> Tensor<B, 4> {
        let y = self.second.forward(relu(self.first.forward(x.clone())));
        relu(match &self.shortcut {
            Some(shortcut) => y + shortcut.forward(x),
            None => y + x,
        })
    }
}

#[derive(Module, Debug)]
pub struct ResNet<B: Backend> {
    pub stem: ConvNorm<B>,
    pub blocks: Vec<Block<B>>,
    pub classifier: Linear<B>,
}

impl<B: Backend> ResNet<B> {
    fn new(device: &B::Device) -> Self {
        let widths = [64, 64, 64, 128, 128, 256, 256, FEATURES, FEATURES];
        let model = Self {
            stem: ConvNorm::new([3, widths[0]], 7, 2, device),
            blocks: widths
                .windows(2)
                .map(|pair| Block::new(pair[0], pair[1], device))
                .collect(),
            classifier: LinearConfig::new(FEATURES, CLASSES).init(device),
        };
        // Parameters are drawn on first use; this uses them before the clock starts.
        model.fork(device)
    }

    fn features(&self, images: Tensor<B, 4>) -> Tensor<B, 2> {
        let x = relu(self.stem.forward(images));
        let x = max_pool2d(x, [3; 2], [2; 2], [1; 2], [1; 2], false);
        let x = self.blocks.iter().fold(x, |x, block| block.forward(x));
        adaptive_avg_pool2d(x, [1, 1]).flatten(1, 3)
    }
}

fn images<B: Backend>(case: &Case, inputs: &mut Inputs<B>) -> Result<(Tensor<B, 4>, Host)> {
    ensure!(
        inputs.dtype == DType::F32,
        "burn's modules take the device's default dtype, which is f32"
    );
    Ok(inputs.float(case.dims()?, CENTRED))
}

pub fn infer<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    let (images, host) = images(case, &mut inputs)?;
    let model = ResNet::<B>::new(&inputs.device);
    let reference = model.clone();
    Ok(Workload::single(
        Work::Model,
        move || model.classifier.forward(model.features(images.clone())),
        move || expected_logits(&reference, &host),
    ))
}

pub fn train<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let (images, _) = images(case, &mut inputs)?;
    let (targets, host_targets) = inputs.targets([images.dims()[0]], CLASSES);
    let model = ResNet::<A>::new(&inputs.device);
    let before = Before::read(&model);
    let criterion = CrossEntropyLossConfig::new().init(&inputs.device);
    let mut optimizer = SgdConfig::new().init();
    // The optimiser takes the model by value, so that it can update the weights in place.
    let mut slot = Some(model);
    let step = move || -> Outputs {
        let model = slot.take().expect("each step puts the model back");
        let features = model.features(Tensor::from_inner(images.clone()));
        let logits = model.classifier.forward(features.clone());
        let loss = criterion.forward(logits.clone(), Tensor::from_inner(targets.clone()));
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        let model = slot.insert(optimizer.step(LEARNING_RATE, model, gradients));
        vec![
            Box::new(features.inner()),
            Box::new(logits.inner()),
            Box::new(loss.inner()),
            Box::new(model.classifier.weight.val().inner()),
            Box::new(model.stem.conv.weight.val().inner()),
        ]
    };
    Ok(Workload::new(Work::Model, step, move |outputs| {
        expected_step(&before, &host_targets, outputs)
    }))
}
