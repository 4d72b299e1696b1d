//! A network of burn's own modules.

use burn::{
    nn::{
        BatchNormConfig, LinearConfig, PaddingConfig2d, conv::Conv2dConfig,
        loss::CrossEntropyLossConfig, pool::MaxPool2dConfig,
    },
    tensor::{DType::F32, activation::relu},
};
use burn_jet_plugin::{Config, Family, report};

use super::{
    compare::Tolerance,
    harness::{device, device_limits, has_foreign_tensor_cores},
    tensors::{ints, leaf, list, random, read},
};
use crate::reference::fold;

trials! {
    a_cnn_gets_the_loss_and_the_gradients_that_burn_gives,
}

const FAMILIES: [Family; 7] = [
    Family::Reduce,
    Family::Softmax,
    Family::Loss,
    Family::Matmul,
    Family::Conv2d,
    Family::Pool,
    Family::Index,
];

fn a_cnn_gets_the_loss_and_the_gradients_that_burn_gives() {
    let device = device().autodiff();
    device.seed(1);
    let padded = |channels| Conv2dConfig::new(channels, [3, 3]).with_padding(PaddingConfig2d::Same);
    let [first, second] = [[3, 8], [8, 12]].map(|channels| padded(channels).init(&device));
    let (norm, pool) = (
        BatchNormConfig::new(8).init(&device),
        MaxPool2dConfig::new([2, 2]).init(),
    );
    let head = LinearConfig::new(12, 5).init(&device);
    let images = random(&[4, 3, 8, 8], -1.0, 1.0, F32, 2);

    for smoothing in [None, Some(0.1)] {
        let step = |config: Config| {
            config.install();
            let (before, x) = (report(), leaf::<4>(&images, F32));
            let hidden = pool.forward(relu(norm.forward(first.forward(x.clone()))));
            let features = relu(second.forward(hidden)).mean_dim(3).mean_dim(2);
            let module = CrossEntropyLossConfig::new()
                .with_smoothing(smoothing)
                .init(&device);
            let loss = module.forward(
                head.forward(features.reshape([4, 12])),
                ints(&list(&[0.0, 4.0, 2.0, 2.0])),
            );
            let gradients = loss.backward();
            let of = [x, first.weight.val(), second.weight.val()];
            let mut results =
                Vec::from(of.map(|tensor| read(tensor.grad(&gradients).expect("a gradient"))));
            results.push(read(loss));
            let calls = report().since(&before);
            (results, FAMILIES.map(|family| calls.kernel_calls(family)))
        };
        let (expected, none) = step(
            FAMILIES
                .into_iter()
                .fold(Config::default(), Config::disable),
        );
        let (
            found,
            [
                reductions,
                rows @ ..,
                products,
                convolutions,
                pools,
                scatters,
            ],
        ) = step(Config::default());
        assert_eq!(none, [0; 7]);
        assert_eq!(rows, if smoothing.is_some() { [1, 0] } else { [0, 1] });
        assert_eq!(products, if has_foreign_tensor_cores() { 0 } else { 3 });
        assert!(reductions > 0 && convolutions == 6 && pools == 2 && scatters > 0);
        for (found, expected) in found.iter().zip(&expected) {
            // Where it can, burn rounds the operands of even these tiny products to TF32.
            let absolute = match device_limits().any_tf32_cores {
                true => 2e-3 * fold::max_abs(&expected.values),
                false => 1e-6,
            };
            Tolerance::of(F32)
                .or_within(absolute)
                .check_case(found, expected, smoothing);
        }
    }
}
