//! A user's program, which the backend's `tests/consumer/check_plugin` builds outside the checkout.

use burn::{
    nn::{
        Linear, LinearConfig,
        conv::{Conv2d, Conv2dConfig},
        loss::CrossEntropyLossConfig,
        pool::MaxPool2dConfig,
    },
    optim::{AdamConfig, GradientsParams},
    prelude::*,
    tensor::{Distribution, activation::relu},
};
use burn_jet_plugin::{Family, InstallError, install, report};

const CLASSES: usize = 3;

#[derive(Module, Debug)]
struct Model {
    conv: Conv2d,
    head: Linear,
}

impl Model {
    fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let pool = MaxPool2dConfig::new([2, 2]).init();
        let features = pool.forward(relu(self.conv.forward(images)));
        self.head.forward(features.flatten(1, 3))
    }
}

fn main() -> Result<(), InstallError> {
    install()?;
    let device = Device::default().autodiff();
    device.seed(1);
    let mut model = Model {
        conv: Conv2dConfig::new([1, 4], [3, 3]).init(&device),
        head: LinearConfig::new(4 * 3 * 3, CLASSES).init(&device),
    };
    let images = Tensor::random([CLASSES, 1, 8, 8], Distribution::Default, &device);
    let classes = Tensor::<1, Int>::arange(0..CLASSES as i64, &device);
    let criterion = CrossEntropyLossConfig::new().init(&device);
    let mut optimizer = AdamConfig::new().init();

    let mut losses = Vec::new();
    for _ in 0..30 {
        let loss = criterion.forward(model.forward(images.clone()), classes.clone());
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(0.03, model, gradients);
        losses.push(loss.into_scalar::<f32>());
    }
    let (first, last) = (losses[0], losses[losses.len() - 1]);
    assert!(last < first / 4.0, "the losses were {losses:?}");
    for family in [Family::Conv2d, Family::Pool, Family::Loss, Family::Index] {
        assert!(report().kernel_calls(family) > 0, "{}", report());
    }
    println!("the plugin: trained from a loss of {first:.3} to {last:.3}");
    Ok(())
}
