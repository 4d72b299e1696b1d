//! Four convolutional networks, from burn's own modules.
//!
//! Each is written once, for any [`Images`]: tensors on the device, or f64 loops on the host.

use burn::{
    module::Module,
    nn::{
        BatchNorm, BatchNormConfig, Initializer, Linear, LinearConfig, PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig, ConvTranspose2d, ConvTranspose2dConfig},
    },
    tensor::{
        Tensor,
        activation::relu,
        backend::Backend,
        module::{adaptive_avg_pool2d, max_pool2d},
    },
};

use super::blocks::{self, Residual};

pub const CLASSES: usize = 1000;

/// What the networks do with their activations.
pub trait Images<B: Backend>: Clone {
    fn through(self, layer: &Layer<B>) -> Self;
    fn relu(self) -> Self;
    fn relu6(self) -> Self;
    fn plus(self, other: Self) -> Self;
    /// With a stride of 2, and padded if the kernel is odd.
    fn max_pool(self, kernel: usize) -> Self;
    /// Twice the height and the width.
    fn enlarged(self, by: &ConvTranspose2d<B>) -> Self;
    /// The channels of both.
    fn beside(self, other: Self) -> Self;
}

impl<B: Backend> Images<B> for Tensor<B, 4> {
    fn through(self, layer: &Layer<B>) -> Self {
        layer.norm.forward(layer.conv.forward(self))
    }

    fn relu(self) -> Self {
        relu(self)
    }

    fn relu6(self) -> Self {
        self.clamp(0, 6)
    }

    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn max_pool(self, kernel: usize) -> Self {
        max_pool2d(
            self,
            [kernel; 2],
            [2; 2],
            [(kernel - 1) / 2; 2],
            [1; 2],
            false,
        )
    }

    fn enlarged(self, by: &ConvTranspose2d<B>) -> Self {
        by.forward(self)
    }

    fn beside(self, other: Self) -> Self {
        Tensor::cat(vec![self, other], 1)
    }
}

/// A convolution that is padded by half its kernel, and a batch norm.
#[derive(Module, Debug)]
pub struct Layer<B: Backend> {
    pub conv: Conv2d<B>,
    pub norm: BatchNorm<B>,
}

impl<B: Backend> Layer<B> {
    fn new(channels: [usize; 2], kernel: usize, stride: usize, device: &B::Device) -> Self {
        Self::grouped(channels, [kernel, stride, 1], device)
    }

    fn grouped(
        channels: [usize; 2],
        [kernel, stride, groups]: [usize; 3],
        device: &B::Device,
    ) -> Self {
        let padding = kernel / 2;
        // Before training the norms do nothing, so the weights alone keep the activations near 1.
        let bound = (4.0 / (channels[0] / groups * kernel * kernel) as f64).sqrt();
        let conv = Conv2dConfig::new(channels, [kernel; 2])
            .with_stride([stride; 2])
            .with_groups(groups)
            .with_padding(PaddingConfig2d::Explicit(
                padding, padding, padding, padding,
            ))
            .with_bias(false)
            .with_initializer(Initializer::Uniform {
                min: -bound,
                max: bound,
            });
        Self {
            conv: conv.init(device),
            norm: BatchNormConfig::new(channels[1]).init(device),
        }
    }
}

/// Layers with an activation between them, and perhaps one on the way around.
#[derive(Module, Debug)]
pub struct Block<B: Backend> {
    layers: Vec<Layer<B>>,
    shortcut: Option<Layer<B>>,
}

impl<B: Backend> Block<B> {
    fn plain(layers: Vec<Layer<B>>) -> Self {
        let shortcut = None;
        Self { layers, shortcut }
    }

    fn forward<X: Images<B>>(&self, x: X, activation: fn(X) -> X) -> X {
        let first = x.through(&self.layers[0]);
        self.layers[1..]
            .iter()
            .fold(first, |x, layer| activation(x).through(layer))
    }

    fn keeps_shape(&self) -> bool {
        let [first, last] = [0, self.layers.len() - 1].map(|at| &self.layers[at].conv);
        self.layers.iter().all(|layer| layer.conv.stride == [1, 1])
            && first.weight.dims()[1] * first.groups == last.weight.dims()[0]
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Residual,
    Mobile,
    UNet,
}

#[derive(Module, Debug)]
pub struct Network<B: Backend> {
    #[module(skip)]
    kind: Kind,
    pub stem: Layer<B>,
    blocks: Vec<Block<B>>,
    ups: Vec<ConvTranspose2d<B>>,
    /// A classifier's, or else a U-Net's.
    pub classes: Option<Linear<B>>,
    pub pixels: Option<Conv2d<B>>,
}

impl<B: Backend> Network<B> {
    /// The network of this name, as torchvision has it.
    pub fn named(name: &str, device: &B::Device) -> Option<Self> {
        match name {
            "resnet18" => Some(Self::resnet([2; 4], 1, device)),
            "resnet50" => Some(Self::resnet([3, 4, 6, 3], 4, device)),
            "mobilenet_v2" => Some(Self::mobilenet(device)),
            "unet" => Some(Self::unet(device)),
            _ => None,
        }
    }

    fn classifier(
        kind: Kind,
        stem: Layer<B>,
        blocks: Vec<Block<B>>,
        features: usize,
        device: &B::Device,
    ) -> Self {
        Self {
            kind,
            stem,
            blocks,
            ups: Vec::new(),
            classes: Some(LinearConfig::new(features, CLASSES).init(device)),
            pixels: None,
        }
    }

    fn resnet(depths: [usize; 4], expansion: usize, device: &B::Device) -> Self {
        let layer = |(channels, window)| Layer::grouped(channels, window, device);
        let block = |(layers, shortcut): Residual| Block {
            layers: layers.into_iter().map(layer).collect(),
            shortcut: shortcut.map(layer),
        };
        let (blocks, features) = blocks::resnet(depths, expansion);
        let blocks = blocks.into_iter().map(block).collect();
        let stem = Layer::new([3, 64], 7, 2, device);
        Self::classifier(Kind::Residual, stem, blocks, features, device)
    }

    fn mobilenet(device: &B::Device) -> Self {
        let layer = |(channels, window)| Layer::grouped(channels, window, device);
        let block = |layers: Vec<_>| Block::plain(layers.into_iter().map(layer).collect());
        let blocks = blocks::mobilenet().into_iter().map(block).collect();
        let stem = Layer::new([3, 32], 3, 2, device);
        Self::classifier(Kind::Mobile, stem, blocks, 1280, device)
    }

    /// Three levels below the first, with 32 to 256 channels.
    fn unet(device: &B::Device) -> Self {
        let layer = |from, to| Layer::new([from, to], 3, 1, device);
        let double = |from, to| Block::plain(vec![layer(from, to), layer(to, to)]);
        let down = [64, 128, 256].map(|to| double(to / 2, to));
        let up = [128, 64, 32].map(|to| double(2 * to, to));
        let enlarge = |to| ConvTranspose2dConfig::new([2 * to, to], [2; 2]).with_stride([2; 2]);
        let first = Block::plain(vec![layer(32, 32)]);
        Self {
            kind: Kind::UNet,
            stem: layer(3, 32),
            blocks: [first].into_iter().chain(down).chain(up).collect(),
            ups: Vec::from([128, 64, 32].map(|to| enlarge(to).init(device))),
            classes: None,
            pixels: Some(Conv2dConfig::new([32, 1], [1; 2]).init(device)),
        }
    }

    /// All but the last layer.
    pub fn features<X: Images<B>>(&self, images: X) -> X {
        let (x, blocks) = (images.through(&self.stem), self.blocks.iter());
        match self.kind {
            Kind::Residual => blocks.fold(x.relu().max_pool(3), |x, block| {
                let y = block.forward(x.clone(), X::relu);
                y.plus(block.shortcut.iter().fold(x, X::through)).relu()
            }),
            Kind::Mobile => {
                let step = |x: X, block: &Block<B>| match block.keeps_shape() {
                    true => block.forward(x.clone(), X::relu6).plus(x),
                    false => block.forward(x, X::relu6),
                };
                blocks.fold(x.relu6(), step).relu6()
            }
            Kind::UNet => {
                let (down, up) = self.blocks[1..].split_at(self.ups.len());
                let mut x = self.blocks[0].forward(x.relu(), X::relu).relu();
                let mut skipped = Vec::new();
                for block in down {
                    skipped.push(x.clone());
                    x = block.forward(x.max_pool(2), X::relu).relu();
                }
                let levels = up.iter().zip(&self.ups).zip(skipped.into_iter().rev());
                levels.fold(x, |x, ((block, enlarge), skipped)| {
                    block
                        .forward(skipped.beside(x.enlarged(enlarge)), X::relu)
                        .relu()
                })
            }
        }
    }

    /// For each image, the logits of its classes or of its pixels.
    pub fn logits(&self, images: Tensor<B, 4>) -> Tensor<B, 2> {
        let features = self.features(images);
        match (&self.classes, &self.pixels) {
            (Some(head), _) => head.forward(adaptive_avg_pool2d(features, [1, 1]).flatten(1, 3)),
            (_, Some(head)) => head.forward(features).flatten(1, 3),
            _ => unreachable!("a network has a head"),
        }
    }
}
