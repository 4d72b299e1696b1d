//! Whole convolutional networks: one forward pass, or one step of SGD.

mod blocks;
mod networks;
mod reference;

use anyhow::{Context, Result, ensure};
use burn::{
    module::Module,
    nn::loss::{BinaryCrossEntropyLossConfig, CrossEntropyLossConfig},
    optim::{GradientsParams, Optimizer, SgdConfig},
    tensor::{
        DType, Tensor,
        backend::{AutodiffBackend, Backend},
    },
};

use self::networks::CLASSES;
pub use self::networks::Network;
use super::{
    Outputs, Work, Workload,
    inputs::{CENTRED, Inputs},
    loss::of_last_layer,
    parameters::Cast,
};
use crate::{
    cases::Case,
    check::{Expected, Reference},
    host::Host,
};

const LEARNING_RATE: f64 = 0.01;

fn network<B: Backend>(case: &Case, dtype: DType, device: &B::Device) -> Result<Network<B>> {
    let (name, _) = case.op.rsplit_once('_').unwrap_or_default();
    let network = Network::named(name, device);
    let network = network.with_context(|| format!("there is no op `{}`", case.op))?;
    let [_, channels, height, width] = case.dims()?;
    let halves = network.pixels.is_none() || height.is_multiple_of(8) && width.is_multiple_of(8);
    ensure!(channels == 3 && halves, "{name} takes other images");
    // Parameters are drawn on first use, so this also draws them before the clock starts.
    Ok(network.map(&mut Cast(dtype)))
}

pub fn infer<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    let (dtype, shape) = (inputs.dtype, case.dims::<4>()?);
    let (images, host) = inputs.float(shape, CENTRED);
    let network = network::<B>(case, dtype, &inputs.device)?;
    let same = network.clone();
    let expect = move || {
        let logits = reference::logits(&same, &host);
        let shape = [shape[0], logits.len()];
        let samples = ((shape[0] - 1) * shape[1]..).zip(logits).collect();
        Expected::new("logits", dtype, &shape, samples).of_network()
    };
    let call = move || network.logits(images.clone());
    Ok(Workload::single(Work::Model, call, expect))
}

pub fn train<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
    mut next_batch: Box<dyn FnMut(usize) -> usize>,
) -> Result<Workload> {
    let (dtype, shape @ [batch, _, height, width]) = (inputs.dtype, case.dims()?);
    let (images, _) = inputs.float(shape, CENTRED);
    let network = network::<A>(case, dtype, &inputs.device)?;
    let stem = Host::new(network.stem.conv.weight.val().into_data());
    let of_pixels = network.pixels.is_some();
    let (targets, host_targets) = match of_pixels {
        true => inputs.targets([batch, height * width], 2),
        false => inputs.targets([1, batch], CLASSES),
    };
    let binary = BinaryCrossEntropyLossConfig::new().with_logits(true);
    let binary = binary.init(&inputs.device);
    let criterion = CrossEntropyLossConfig::new().init(&inputs.device);
    let mut optimizer = SgdConfig::new().init();
    // The optimiser takes the model by value, so that it can update the weights in place.
    let mut slot = Some(network);
    let step = move || -> Outputs {
        let network = slot.take().expect("each step puts the network back");
        let (mut images, mut targets, taken) = (images.clone(), targets.clone(), next_batch(batch));
        if taken < batch {
            images = images.narrow(0, 0, taken);
            targets = targets.narrow(usize::from(!of_pixels), 0, taken);
        }
        let logits = network.logits(Tensor::from_inner(images));
        let targets = Tensor::from_inner(targets);
        let loss = match of_pixels {
            // burn's module makes its targets f32.
            true => binary.forward(logits.clone().cast(DType::F32), targets),
            false => criterion.forward(logits.clone(), targets.reshape([taken])),
        };
        let gradients = loss.backward();
        let of_classes = network.classes.iter().flat_map(|head| &head.bias);
        let mut bias = of_classes.chain(network.pixels.iter().flat_map(|head| &head.bias));
        let slopes = bias.next().and_then(|bias| bias.grad(&gradients));
        let of_stem = network.stem.conv.weight.grad(&gradients);
        let gradients = GradientsParams::from_grads(gradients, &network);
        let network = slot.insert(optimizer.step(LEARNING_RATE, network, gradients));
        vec![
            Box::new(logits.inner()),
            Box::new(loss.inner()),
            Box::new(slopes.expect("the head has a bias")),
            Box::new(of_stem.expect("the loss depends on the stem")),
            Box::new(network.stem.conv.weight.val().inner()),
        ]
    };
    // Batch norm ties the images together, and a whole batch takes minutes in f64 loops. So the
    // logits are checked only for NaN and overflow, and the last layer from them. The test suite
    // checks every gradient of such networks.
    Ok(Workload::new(Work::Model, step, move |outputs| {
        let logits = &outputs[0];
        let [loss, slopes] = match of_pixels {
            true => of_each_pixel(logits, &host_targets),
            false => of_last_layer(logits, &host_targets, None),
        };
        vec![
            Expected::bounded("logits", dtype, logits.shape(), 100.0),
            loss,
            slopes,
            orthogonal(&stem, &outputs[3]),
            updated(&stem, &outputs[3]),
        ]
    }))
}

/// The gradient of weights that a batch norm follows. The norm undoes any scaling of a filter, so
/// the filter's gradient is orthogonal to it. That gives one of its elements from the others.
fn orthogonal(weights: &Host, gradient: &Host) -> Expected {
    let (w, g) = (weights.to_vec(), gradient.to_vec());
    let taps = w.len() / weights.shape()[0];
    let length = |x: &[f64]| x.iter().map(|x| x * x).sum::<f64>().sqrt();
    // Zeros are orthogonal to anything.
    let is_empty = length(&g) == 0.0;
    let sample = |(filter, (w, g)): (usize, (&[f64], &[f64]))| {
        let largest = (0..taps)
            .max_by(|&a, &b| w[a].abs().total_cmp(&w[b].abs()))
            .unwrap_or(0);
        let others: f64 = (0..taps)
            .filter(|&i| i != largest)
            .map(|i| w[i] * g[i])
            .sum();
        let value = if is_empty { f64::NAN } else { -others };
        let product = Reference {
            value,
            scale: length(w) * length(g),
        };
        (filter * taps + largest, product.times(w[largest].recip()))
    };
    let samples = w.chunks(taps).zip(g.chunks(taps)).enumerate().map(sample);
    Expected::new(
        "stem's gradient",
        weights.dtype(),
        weights.shape(),
        samples.collect(),
    )
    .of_network()
}

/// The weights after a step of SGD.
fn updated(weights: &Host, gradient: &Host) -> Expected {
    let step = |at| {
        Reference::sum(2, |term| {
            [weights.at(at), -LEARNING_RATE * gradient.at(at)][term]
        })
    };
    Expected::sampled("stem", weights.dtype(), weights.shape(), 1, step)
}

/// The binary cross-entropy, and its gradient in the one bias.
fn of_each_pixel(logits: &Host, targets: &Host) -> [Expected; 2] {
    let mean = |term: fn(f64, f64) -> f64| {
        let count = logits.elements();
        Reference::sum(count, |i| term(logits.at(i), targets.at(i))).times((count as f64).recip())
    };
    let loss = mean(|x, t| x.max(0.0) - x * t + (-x.abs()).exp().ln_1p());
    let slope = mean(|x, t| (1.0 + (-x).exp()).recip() - t);
    [
        Expected::scalar("loss", DType::F32, loss),
        Expected::scalar("bias gradient", logits.dtype(), slope),
    ]
}
