//! The convolutional networks of the backend's benchmark, from the modules of burn 0.22.

use burn::{
    module::Module,
    nn::{
        BatchNorm, BatchNormConfig, Initializer, Linear, LinearConfig, PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig, ConvTranspose2d, ConvTranspose2dConfig},
    },
    tensor::{
        Device, Tensor,
        activation::relu,
        module::{adaptive_avg_pool2d, max_pool2d},
        ops::MaxPoolOptions,
    },
};

use super::blocks::{self, Residual};

pub const CLASSES: usize = 1000;

type Images = Tensor<4>;

pub trait Network: Module + 'static {
    /// For each image, those of its classes or of its pixels.
    fn logits(&self, images: Images) -> Tensor<2>;
}

/// A convolution that is padded by half its kernel, and its batch norm.
#[derive(Module, Debug)]
struct Layer {
    conv: Conv2d,
    norm: BatchNorm,
}

impl Layer {
    fn new(channels: [usize; 2], [size, stride, groups]: [usize; 3], device: &Device) -> Self {
        // Before training the norms do nothing, so the weights alone keep the activations near 1.
        let max = (4.0 / (channels[0] / groups * size * size) as f64).sqrt();
        let half = size / 2;
        let conv = Conv2dConfig::new(channels, [size; 2])
            .with_padding(PaddingConfig2d::Explicit(half, half, half, half))
            .with_stride([stride; 2])
            .with_groups(groups)
            .with_bias(false)
            .with_initializer(Initializer::Uniform { min: -max, max })
            .init(device);
        let norm = BatchNormConfig::new(channels[1]).init(device);
        Self { conv, norm }
    }

    fn forward(&self, x: Images) -> Images {
        self.norm.forward(self.conv.forward(x))
    }
}

/// `x` through the `layers`, with an `activation` between any two.
fn through(x: Images, layers: &[Layer], activation: fn(Images) -> Images) -> Images {
    let next = |x, layer: &Layer| layer.forward(activation(x));
    layers[1..].iter().fold(layers[0].forward(x), next)
}

fn halved(x: Images, size: usize) -> Images {
    let pool = MaxPoolOptions::new([size; 2]).with_stride([2; 2]);
    max_pool2d(x, pool.with_padding([(size - 1) / 2; 2]))
}

fn classified(x: Images, head: &Linear) -> Tensor<2> {
    head.forward(adaptive_avg_pool2d(x, [1, 1]).flatten(1, 3))
}

#[derive(Module, Debug)]
pub struct ResNet {
    stem: Layer,
    /// Each has a shortcut's layer too, if it changes the shape.
    blocks: Vec<(Vec<Layer>, Option<Layer>)>,
    head: Linear,
}

impl ResNet {
    pub fn new(depths: [usize; 4], expansion: usize, device: &Device) -> Self {
        let layer = |(channels, window)| Layer::new(channels, window, device);
        let block = |(layers, shortcut): Residual| {
            (layers.into_iter().map(layer).collect(), shortcut.map(layer))
        };
        let (blocks, features) = blocks::resnet(depths, expansion);
        Self {
            stem: layer(([3, 64], [7, 2, 1])),
            blocks: blocks.into_iter().map(block).collect(),
            head: LinearConfig::new(features, CLASSES).init(device),
        }
    }
}

impl Network for ResNet {
    fn logits(&self, images: Images) -> Tensor<2> {
        let mut x = halved(relu(self.stem.forward(images)), 3);
        for (layers, shortcut) in &self.blocks {
            let y = through(x.clone(), layers, relu);
            x = relu(y + shortcut.iter().fold(x, |x, layer| layer.forward(x)));
        }
        classified(x, &self.head)
    }
}

#[derive(Module, Debug)]
pub struct MobileNetV2 {
    stem: Layer,
    blocks: Vec<Vec<Layer>>,
    head: Linear,
}

impl MobileNetV2 {
    pub fn new(device: &Device) -> Self {
        let layer = |(channels, window)| Layer::new(channels, window, device);
        let block = |layers: Vec<_>| layers.into_iter().map(layer).collect();
        Self {
            stem: layer(([3, 32], [3, 2, 1])),
            blocks: blocks::mobilenet().into_iter().map(block).collect(),
            head: LinearConfig::new(1280, CLASSES).init(device),
        }
    }
}

impl Network for MobileNetV2 {
    fn logits(&self, images: Images) -> Tensor<2> {
        let relu6 = |x: Images| x.clamp(0, 6);
        let mut x = relu6(self.stem.forward(images));
        for layers in &self.blocks {
            // Every block with a stride changes the channels too.
            let keeps_shape = x.dims()[1] == layers[layers.len() - 1].conv.weight.dims()[0];
            x = match keeps_shape {
                true => through(x.clone(), layers, relu6) + x,
                false => through(x, layers, relu6),
            };
        }
        classified(relu6(x), &self.head)
    }
}

/// Three levels below the first, with 32 to 256 channels.
#[derive(Module, Debug)]
pub struct UNet {
    first: Vec<Layer>,
    down: Vec<Vec<Layer>>,
    up: Vec<(ConvTranspose2d, Vec<Layer>)>,
    head: Conv2d,
}

impl UNet {
    pub fn new(device: &Device) -> Self {
        let double = |from, to| {
            Vec::from([[from, to], [to, to]].map(|pair| Layer::new(pair, [3, 1, 1], device)))
        };
        let enlarge = |to| ConvTranspose2dConfig::new([2 * to, to], [2; 2]).with_stride([2; 2]);
        let up = |to| (enlarge(to).init(device), double(2 * to, to));
        Self {
            first: double(3, 32),
            down: [64, 128, 256].map(|to| double(to / 2, to)).into(),
            up: [128, 64, 32].map(up).into(),
            head: Conv2dConfig::new([32, 1], [1; 2]).init(device),
        }
    }
}

impl Network for UNet {
    fn logits(&self, images: Images) -> Tensor<2> {
        let double = |x, layers| relu(through(x, layers, relu));
        let (mut x, mut skipped) = (double(images, &self.first), Vec::new());
        for layers in &self.down {
            skipped.push(x.clone());
            x = double(halved(x, 2), layers);
        }
        for ((enlarge, layers), skipped) in self.up.iter().zip(skipped.into_iter().rev()) {
            x = double(Tensor::cat(vec![skipped, enlarge.forward(x)], 1), layers);
        }
        self.head.forward(x).flatten(1, 3)
    }
}
