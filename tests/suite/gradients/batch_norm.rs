use burn::{
    backend::{Autodiff, NdArray},
    module::{AutodiffModule, Param},
    nn::{BatchNorm, BatchNormConfig},
    prelude::*,
    tensor::{DType, activation::relu, backend::AutodiffBackend},
};
use burn_jet::{Config, Family};

use super::{Balanced, F32, Fused, Split, dot, leaf};
use crate::{
    reference::{Array, fold},
    suite::{
        compare::Tolerance,
        harness::{FLOATS, traced},
        layout::convolved,
        tensors::{random, read, upload},
    },
};

trials! {
    the_module_is_one_step for FLOATS,
    other_routes_give_the_same,
    a_large_sequence_matches_ndarray,
    running_averages_follow_many_steps,
    a_frozen_part_gets_no_gradient,
    a_near_miss_is_computed_as_written,
}

const SHAPE: [usize; 4] = [3, 8, 4, 5];
const CHANNELS: [usize; 4] = [1, 8, 1, 1];
const OTHERS: [usize; 3] = [0, 2, 3];
const EPSILON: f64 = 0.01;

/// The input, the gain, the shift, and the gradient in the result.
fn operands(dtype: DType) -> [Array; 4] {
    let mut seeds = 1..;
    [SHAPE, CHANNELS, CHANNELS, SHAPE]
        .map(|shape| random(&shape, -1.0, 2.0, dtype, seeds.next().unwrap()))
}

fn moments(x: &Array) -> [Array; 2] {
    let mean = x.reduce(&OTHERS, fold::mean);
    let squares = x.zip(&mean, |x, mean| (x - mean).powi(2));
    [mean, squares.reduce(&OTHERS, fold::mean)]
}

fn forward(x: &Array, gain: &Array, shift: &Array) -> Array {
    let [mean, variance] = moments(x);
    let normalised = x
        .zip(&mean, |x, mean| x - mean)
        .zip(&variance, |x, v| x / (v + EPSILON).sqrt());
    normalised
        .zip(gain, |x, gain| x * gain)
        .zip(shift, |x, shift| (x + shift).max(0.0))
}

/// The rectified result, the three gradients, and the running mean and variance.
fn expected(dtype: DType) -> Vec<Array> {
    let [x, gain, shift, incoming] = operands(dtype);
    let [mean, variance] = moments(&x);
    vec![
        forward(&x, &gain, &shift),
        x.slopes(|x| dot(&forward(x, &gain, &shift), &incoming)),
        gain.slopes(|gain| dot(&forward(&x, gain, &shift), &incoming)),
        shift.slopes(|shift| dot(&forward(&x, &gain, shift), &incoming)),
        mean.map(|mean| 0.25 * mean),
        variance.map(|variance| 0.75 + 0.25 * variance),
    ]
}

fn module<B: AutodiffBackend>(dtype: DType) -> BatchNorm<B> {
    let [_, gain, shift, _] = operands(dtype);
    let flat = |values: Vec<f64>| upload::<B, 1, Float>(&Array::new(&[8], values), dtype);
    let config = BatchNormConfig::new(8)
        .with_epsilon(EPSILON)
        .with_momentum(0.25);
    BatchNorm {
        gamma: Param::from_tensor(flat(gain.values)),
        beta: Param::from_tensor(flat(shift.values)),
        running_mean: burn::module::RunningState::new(flat(vec![0.0; 8])),
        running_var: burn::module::RunningState::new(flat(vec![1.0; 8])),
        ..config.init(&Default::default())
    }
}

fn step<B: AutodiffBackend>(dtype: DType) -> Vec<Array> {
    let ([x, .., incoming], norm) = (operands(dtype), module::<B>(dtype));
    let x = leaf::<B, 4>(&x, dtype);
    let y = relu(norm.forward(convolved(x.clone())));
    let gradients = (y.clone() * upload(&incoming, dtype)).sum().backward();
    let trained = norm.valid();
    let channels = [
        norm.gamma.grad(&gradients).unwrap(),
        norm.beta.grad(&gradients).unwrap(),
        trained.running_mean.value(),
        trained.running_var.value(),
    ];
    let whole = [read(y), read(x.grad(&gradients).unwrap())];
    let channels = channels.map(|tensor| Array::new(&CHANNELS, read(tensor).values));
    whole.into_iter().chain(channels).collect()
}

fn check(actual: &[Array], expected: &[Array], dtype: DType) {
    assert_eq!(actual.len(), expected.len());
    for (case, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        Tolerance::of_sum(dtype, 60, 4.0)
            .or_within(if dtype == F32 { 0.0 } else { 0.01 })
            .check_case(actual, expected, case);
    }
}

fn steps(calls: &[String]) -> Vec<&str> {
    let names = calls
        .iter()
        .filter_map(|call| match call.split_once(": jet")? {
            ("conv2d", kernel) if kernel.contains("moments") => Some("batch_norm"),
            (name, _) => Some(name),
        });
    let mut names =
        Vec::from_iter(names.filter(|name| name.starts_with("batch_norm") || *name == "mean"));
    names.sort();
    names
}

fn the_module_is_one_step(dtype: DType) {
    for step in [step::<Fused>, step::<Balanced>] {
        let (actual, calls) = traced(|| step(dtype));
        check(&actual, &expected(dtype), dtype);
        assert_eq!(
            steps(&calls),
            ["batch_norm", "batch_norm_backward", "batch_norm_backward"]
        );
    }
}

fn other_routes_give_the_same() {
    let expected = expected(F32);
    check(&step::<Split>(F32), &expected, F32);
    for family in [Family::Layout, Family::Reduce] {
        Config::default().disable(family).install();
        let (actual, calls) = traced(|| step::<Fused>(F32));
        check(&actual, &expected, F32);
        assert!(!steps(&calls).contains(&"batch_norm"), "{calls:?}");
    }
}

/// Three axes, channels-last by the user's own permutation, and rows enough for many splits.
fn a_large_sequence_matches_ndarray() {
    fn step<B: AutodiffBackend>() -> [Array; 3] {
        let [x, incoming] = [1, 2].map(|seed| random(&[6, 1500, 72], -1.0, 2.0, F32, seed));
        let (x, norm) = (
            leaf::<B, 3>(&x, F32),
            BatchNormConfig::new(72).init(&Default::default()),
        );
        let y = norm
            .forward(x.clone().swap_dims(1, 2))
            .tanh()
            .swap_dims(1, 2);
        let gradients = (y.clone() * upload(&incoming, F32)).sum().backward();
        let gain = norm.gamma.grad(&gradients).unwrap() / 9000;
        [read(y), read(x.grad(&gradients).unwrap()), read(gain)]
    }
    let (actual, calls) = traced(step::<Fused>);
    check(&actual, &step::<Autodiff<NdArray>>(), F32);
    assert!(steps(&calls).contains(&"batch_norm_backward"), "{calls:?}");
}

fn running_averages_follow_many_steps() {
    let (norm, mut expected) = (
        module::<Fused>(F32),
        [0.0, 1.0].map(|start| Array::new(&CHANNELS, [start; 8])),
    );
    for seed in 0..30 {
        let x = random(&SHAPE, -1.0, seed as f64 / 10.0, F32, seed);
        norm.forward(convolved(upload(&x, F32)));
        for (average, moment) in expected.iter_mut().zip(moments(&x)) {
            *average = average.zip(&moment, |average, moment| 0.75 * average + 0.25 * moment);
        }
    }
    let trained = norm.valid();
    let actual = [trained.running_mean, trained.running_var]
        .map(|state| read(state.value().reshape(CHANNELS)));
    check(&actual, &expected, F32);
}

fn a_frozen_part_gets_no_gradient() {
    let ([x, .., incoming], expected) = (operands(F32), expected(F32));
    let backward = |norm: &BatchNorm<Fused>, x| {
        (relu(norm.forward(convolved(x))) * upload(&incoming, F32))
            .sum()
            .backward()
    };
    let (frozen, tracked) = (module::<Fused>(F32).no_grad(), leaf(&x, F32));
    let gradients = backward(&frozen, tracked.clone());
    assert!(frozen.gamma.grad(&gradients).is_none());
    check(
        &[read(tracked.grad(&gradients).unwrap())],
        &expected[1..2],
        F32,
    );

    let norm = module::<Fused>(F32);
    let (gradients, calls) = traced(|| backward(&norm, upload(&x, F32)));
    let gain = read(norm.gamma.grad(&gradients).unwrap().reshape(CHANNELS));
    check(&[gain], &expected[2..3], F32);
    assert_eq!(steps(&calls), ["batch_norm", "batch_norm_backward"]);
}

/// The module's chain written by hand, with one change.
fn by_hand<B: AutodiffBackend>(change: usize) -> Vec<Array> {
    let [x, gain, shift, incoming] = operands(F32);
    let start = leaf::<B, 4>(&x, F32);
    let [x, other] = [1, 2].map(|factor| convolved(start.clone() * factor));
    let pick = |at: usize| {
        if change == at {
            other.clone()
        } else {
            x.clone()
        }
    };
    let average = |x: Tensor<B, 4>| {
        x.swap_dims(0, 1)
            .reshape([8, 60])
            .mean_dim(1)
            .reshape(CHANNELS)
    };
    let [gain, shift] =
        [gain, shift].map(|array| leaf::<B, 1>(&Array::new(&[8], array.values), F32));

    let mean = average(pick(1));
    let centred = pick(2) - mean.clone();
    let variance = average(match change {
        3 => centred.clone() * (pick(3) - mean.clone()),
        _ => centred.square(),
    });
    let spread = if change == 4 {
        variance.clone().detach()
    } else {
        variance.clone()
    };
    let centre = if change == 5 {
        mean.clone().detach()
    } else {
        mean.clone()
    };
    let deviation = (spread + EPSILON).sqrt();
    let y =
        (pick(6) - centre) / deviation * gain.clone().reshape(CHANNELS) + shift.reshape(CHANNELS);
    let mut loss = (y.clone() * upload(&incoming, F32)).sum();
    if change == 7 {
        loss = loss + (mean * variance).sum();
    }
    let gradients = loss.backward();
    vec![
        read(y),
        read(start.grad(&gradients).unwrap()),
        read(gain.grad(&gradients).unwrap()),
    ]
}

fn a_near_miss_is_computed_as_written() {
    for change in 0..8 {
        let (actual, calls) = traced(|| by_hand::<Fused>(change));
        check(&actual, &by_hand::<Autodiff<NdArray>>(change), F32);
        let is_fused = steps(&calls).contains(&"batch_norm_backward");
        assert_eq!(
            is_fused,
            [0, 7].contains(&change),
            "change {change}: {calls:?}"
        );
    }
}
