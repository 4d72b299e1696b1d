//! What we fuse: called directly, and written out with kept links and near misses.

use burn::{
    nn::{
        BatchNormConfig,
        loss::{BinaryCrossEntropyLossConfig, CrossEntropyLossConfig},
    },
    prelude::*,
    tensor::activation::{log_sigmoid, log_softmax, sigmoid, softmax, softmin},
};

use super::{
    machine::{Machine, Value},
    operations::convolution,
};
use crate::suite::gradients;

pieces! {
    called_softmax, written_softmax, attention, picked, cross_entropy, called_bce, written_bce,
    layer_norm, called_batch_norm, written_batch_norm,
}

fn called_softmax<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let call = [softmax, log_softmax, softmin];
    m.choose(&call)(x, m.axis())
}

fn written_softmax<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let (axis, other) = (m.axis(), m.axis());
    let of = match m.mostly(true, false) {
        true => x.clone(),
        false => x.clone() + 0.5,
    };
    let of = if m.chance(0.5) { of.detach() } else { of };
    let largest = of.max_dim(m.mostly(axis, other));
    let shifted = x - m.link(largest);
    let shifted = m.link(shifted);
    let powers = m.link(shifted.clone().exp());
    let summed = match m.mostly(true, false) {
        true => powers.clone(),
        false => shifted.clone().exp(),
    };
    let total = summed.sum_dim(m.mostly(axis, other));
    let total = m.link(total);
    match m.chance(0.5) {
        true => powers / total,
        false => shifted - m.link(total.log()),
    }
}

fn attention<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let mut scores = m.link(x / 3);
    for _ in 0..m.below(3) {
        let y = m.partner(&scores);
        scores = match m.below(3) {
            0 => scores.mask_fill(y.greater_elem(0.4), -30),
            1 => scores + y,
            _ => scores * y,
        };
        scores = m.link(scores);
    }
    softmax(scores, m.choose(&[3, 3, 1]))
}

fn picked<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let (axis, other, mut shape) = (m.axis(), m.axis(), x.dims());
    let logs = m.link(log_softmax(x, axis));
    let along = m.mostly(axis, other);
    let classes = std::mem::replace(&mut shape[along], m.mostly(1, 2));
    logs.gather(along, m.indices(shape, classes))
}

/// Positive weights, now and then.
fn weights<B: Backend>(m: &mut Machine<B>, classes: usize) -> Option<Vec<f32>> {
    let weight = |class| 0.5 + (class % 3) as f32;
    m.chance(0.3).then(|| (0..classes).map(weight).collect())
}

/// `x` scaled by a loss of it.
fn times<B: Backend>(m: &mut Machine<B>, x: Value<B>, loss: Tensor<B, 1>) -> Value<B> {
    match m.chance(0.5) {
        true => x * loss.unsqueeze(),
        false => loss.unsqueeze(),
    }
}

fn cross_entropy<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let logits = x.clone().flatten::<2>(0, 2);
    let [rows, classes] = logits.dims();
    let criterion = CrossEntropyLossConfig::new()
        .with_weights(weights(m, classes))
        .with_smoothing(m.chance(0.2).then_some(0.1))
        .with_pad_tokens(m.chance(0.2).then_some(vec![0]));
    let targets = m.indices([rows], classes);
    let loss = criterion.init(&x.device()).forward(logits, targets);
    times(m, x, loss)
}

/// Values from 0.05 to 0.95.
fn probabilities<B: Backend>(x: Value<B>) -> Value<B> {
    sigmoid(x) * 0.9 + 0.05
}

fn called_bce<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let logits = m.chance(0.5);
    let input = match logits {
        true => x.clone(),
        false => m.link(probabilities(x.clone())),
    };
    let input = input.flatten::<2>(0, 2);
    let criterion = BinaryCrossEntropyLossConfig::new()
        .with_logits(logits)
        .with_weights(weights(m, input.dims()[1]))
        .with_smoothing(m.chance(0.2).then_some(0.1));
    let targets = m.indices(input.dims(), 2);
    let loss = criterion.init(&x.device()).forward(input, targets);
    times(m, x, loss)
}

fn written_bce<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let targets = match m.chance(0.7) {
        true => m.indices(x.dims(), 2).float(),
        false => m.partner(&x),
    };
    let one = m.mostly(1.0, 1.5);
    let elements = if m.chance(0.5) {
        let rest = m.link(targets.neg() + one);
        let second = m.mostly(x.clone(), x.clone() * 2);
        m.link(rest * x.clone()) - m.link(log_sigmoid(second))
    } else {
        let (p, floor) = (probabilities(x.clone()), m.mostly(-100.0, -0.5));
        let negative = m.link(p.clone().neg().log1p()).clamp_min(floor);
        let negative = m.link(targets.clone() - one) * negative;
        let second = m.mostly(targets.clone(), targets * 0.5);
        m.link(negative) - second * m.link(p.log()).clamp_min(-100.0)
    };
    match m.chance(0.5) {
        true => times(m, x, elements.mean()),
        false => elements,
    }
}

fn layer_norm<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let shape = [1, 1, 1, x.dims()[3]];
    let gain = m.input(shape).flatten(0, 3);
    let shift = m.chance(0.7).then(|| m.input(shape).flatten(0, 3));
    gradients::layer_norm(x, gain, shift, 0.01)
}

/// `x`, mostly through a convolution, which makes it channels-last.
fn images<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    match m.chance(0.7) {
        true => convolution(m, x),
        false => x,
    }
}

fn called_batch_norm<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let x = images(m, x);
    let config = BatchNormConfig::new(x.dims()[1]).with_epsilon(0.01);
    let norm = config.init(&x.device());
    let y = norm.forward(m.link(x));
    let averages = norm.running_mean.value_sync() + norm.running_var.value_sync();
    m.link(averages.unsqueeze());
    y
}

fn written_batch_norm<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let x = images(m, x);
    let channels = [1, x.dims()[1], 1, 1];
    let mean_of = |m: &mut Machine<B>, x: Value<B>| {
        let rows = m.link(x.swap_dims(0, 1)).flatten::<2>(1, 3);
        m.link(rows.mean_dim(1).reshape(channels))
    };
    let mean = mean_of(m, x.clone());
    let centre = m.mostly(mean.clone(), mean.clone().detach());
    let centred = m.link(x.clone() - centre);
    let spread = match m.mostly(true, false) {
        true => centred.square(),
        false => centred.abs(),
    };
    let deviation = (mean_of(m, spread) + 0.01).sqrt();
    let x = m.mostly(x.clone(), x + 0.25);
    let normal = m.link(x - mean) / m.link(deviation);
    let [gain, shift] = [(); 2].map(|()| m.input([1, 1, 1, channels[1]]).flatten::<1>(0, 3));
    let scaled = m.link(normal) * gain.reshape(channels);
    m.link(scaled) + shift.reshape(channels)
}
