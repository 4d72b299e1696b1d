//! A ResNet from burn's own modules. Its fields have the names of timm's weights.

use burn::{
    nn::{
        BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
    },
    prelude::*,
    tensor::{
        activation::relu,
        module::{adaptive_avg_pool2d, max_pool2d},
    },
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    ResNet18,
    ResNet50,
}

fn conv<B: Backend>(
    channels: [usize; 2],
    kernel: usize,
    stride: usize,
    device: &B::Device,
) -> Conv2d<B> {
    let padding = kernel / 2;
    Conv2dConfig::new(channels, [kernel; 2])
        .with_stride([stride; 2])
        .with_padding(PaddingConfig2d::Explicit(
            padding, padding, padding, padding,
        ))
        .with_bias(false)
        .init(device)
}

/// Two 3×3 convolutions, or one between two of 1×1.
#[derive(Module, Debug)]
struct Block<B: Backend> {
    conv1: Conv2d<B>,
    bn1: BatchNorm<B>,
    conv2: Conv2d<B>,
    bn2: BatchNorm<B>,
    conv3: Option<Conv2d<B>>,
    bn3: Option<BatchNorm<B>>,
    downsample: Option<(Conv2d<B>, BatchNorm<B>)>,
}

impl<B: Backend> Block<B> {
    fn new([from, width, to]: [usize; 3], stride: usize, device: &B::Device) -> Self {
        let norm = |channels| BatchNormConfig::new(channels).init(device);
        let is_narrow = width < to;
        let (kernel, strides) = if is_narrow {
            (1, [1, stride])
        } else {
            (3, [stride, 1])
        };
        Self {
            conv1: conv([from, width], kernel, strides[0], device),
            bn1: norm(width),
            conv2: conv([width, width], 3, strides[1], device),
            bn2: norm(width),
            conv3: is_narrow.then(|| conv([width, to], 1, 1, device)),
            bn3: is_narrow.then(|| norm(to)),
            downsample: (from != to).then(|| (conv([from, to], 1, stride, device), norm(to))),
        }
    }

    fn forward(&self, x: Tensor<B, 4>) -> Tensor<B, 4> {
        let y = relu(self.bn1.forward(self.conv1.forward(x.clone())));
        let mut y = self.bn2.forward(self.conv2.forward(y));
        if let (Some(conv), Some(norm)) = (&self.conv3, &self.bn3) {
            y = norm.forward(conv.forward(relu(y)));
        }
        relu(match &self.downsample {
            Some((conv, norm)) => y + norm.forward(conv.forward(x)),
            None => y + x,
        })
    }
}

#[derive(Module, Debug)]
pub struct ResNet<B: Backend> {
    conv1: Conv2d<B>,
    bn1: BatchNorm<B>,
    layer1: Vec<Block<B>>,
    layer2: Vec<Block<B>>,
    layer3: Vec<Block<B>>,
    layer4: Vec<Block<B>>,
    fc: Linear<B>,
}

impl<B: Backend> ResNet<B> {
    pub fn new(architecture: Architecture, classes: usize, device: &B::Device) -> Self {
        let (depths, expansion) = match architecture {
            Architecture::ResNet18 => ([2, 2, 2, 2], 1),
            Architecture::ResNet50 => ([3, 4, 6, 3], 4),
        };
        let mut channels = 64;
        let [layer1, layer2, layer3, layer4] = [0, 1, 2, 3].map(|stage| {
            let block = |block| {
                let (from, width) = (channels, 64 << stage);
                channels = width * expansion;
                let stride = if stage > 0 && block == 0 { 2 } else { 1 };
                Block::new([from, width, channels], stride, device)
            };
            (0..depths[stage]).map(block).collect()
        });
        Self {
            conv1: conv([3, 64], 7, 2, device),
            bn1: BatchNormConfig::new(64).init(device),
            layer1,
            layer2,
            layer3,
            layer4,
            fc: LinearConfig::new(channels, classes).init(device),
        }
    }

    /// The same network with an untrained last layer, for other classes.
    pub fn with_classes(self, classes: usize, device: &B::Device) -> Self {
        let fc = LinearConfig::new(self.fc.weight.dims()[0], classes).init(device);
        Self { fc, ..self }
    }

    pub fn logits(&self, images: Tensor<B, 4>) -> Tensor<B, 2> {
        let x = relu(self.bn1.forward(self.conv1.forward(images)));
        let x = max_pool2d(x, [3; 2], [2; 2], [1; 2], [1; 2], false);
        let blocks = [&self.layer1, &self.layer2, &self.layer3, &self.layer4];
        let x = blocks
            .into_iter()
            .flatten()
            .fold(x, |x, block| block.forward(x));
        self.fc
            .forward(adaptive_avg_pool2d(x, [1, 1]).flatten(1, 3))
    }
}
