//! The network and its loss, from burn's own modules.

use burn::{
    nn::{
        Linear, LinearConfig, PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
        loss::{BinaryCrossEntropyLossConfig, CrossEntropyLossConfig},
        pool::{MaxPool2d, MaxPool2dConfig},
    },
    prelude::*,
    tensor::activation::relu,
};

/// An image's width and height.
pub const SIDE: usize = 28;
pub const CLASSES: usize = 10;

const CHANNELS: [usize; 2] = [32, 64];
const HIDDEN: usize = 256;

/// Two convolutions and a hidden layer, under two heads that each name an image's class.
#[derive(Module, Debug)]
pub struct Cnn<B: Backend> {
    conv1: Conv2d<B>,
    conv2: Conv2d<B>,
    pool: MaxPool2d,
    hidden: Linear<B>,
    softmax_head: Linear<B>,
    binary_head: Linear<B>,
}

pub struct Batch<B: Backend> {
    pub images: Tensor<B, 4>,
    pub labels: Tensor<B, 1, Int>,
    pub one_hot: Tensor<B, 2, Int>,
}

/// What the heads say, each as `[images, CLASSES]`.
pub struct Logits<B: Backend> {
    /// One distribution over the classes.
    pub softmax: Tensor<B, 2>,
    /// For each class on its own, the odds of that class against the rest.
    pub binary: Tensor<B, 2>,
}

impl<B: Backend> Cnn<B> {
    pub fn new(device: &B::Device) -> Self {
        let conv = |channels| {
            Conv2dConfig::new(channels, [3, 3])
                .with_padding(PaddingConfig2d::Same)
                .init(device)
        };
        let pooled_side = SIDE / 4;
        Self {
            conv1: conv([1, CHANNELS[0]]),
            conv2: conv(CHANNELS),
            pool: MaxPool2dConfig::new([2, 2]).init(),
            hidden: LinearConfig::new(CHANNELS[1] * pooled_side * pooled_side, HIDDEN).init(device),
            softmax_head: LinearConfig::new(HIDDEN, CLASSES).init(device),
            binary_head: LinearConfig::new(HIDDEN, CLASSES).init(device),
        }
    }

    pub fn forward(&self, images: Tensor<B, 4>) -> Logits<B> {
        // ReLU commutes with max-pooling, and has a quarter of the work after it.
        let x = relu(self.pool.forward(self.conv1.forward(images)));
        let x = relu(self.pool.forward(self.conv2.forward(x)));
        let x = relu(self.hidden.forward(x.flatten::<2>(1, 3)));
        Logits {
            softmax: self.softmax_head.forward(x.clone()),
            binary: self.binary_head.forward(x),
        }
    }

    /// The softmax head's cross-entropy plus the other head's binary cross-entropy.
    pub fn loss(&self, batch: Batch<B>) -> Tensor<B, 1> {
        let device = batch.images.device();
        let logits = self.forward(batch.images);
        let cross_entropy = CrossEntropyLossConfig::new().init(&device);
        let binary_cross_entropy = BinaryCrossEntropyLossConfig::new()
            .with_logits(true)
            .init(&device);
        cross_entropy.forward(logits.softmax, batch.labels)
            + binary_cross_entropy.forward(logits.binary, batch.one_hot)
    }
}
