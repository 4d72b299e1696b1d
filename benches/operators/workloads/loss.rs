//! burn's loss modules, forward and with the gradient of their input.

use anyhow::{Result, ensure};
use burn::{
    nn::loss::{BinaryCrossEntropyLossConfig, CrossEntropyLossConfig, MseLoss, Reduction},
    tensor::{
        DType, Distribution, Tensor,
        backend::{AutodiffBackend, Backend},
    },
};

use super::{
    Pass, Workload,
    inputs::{CENTRED, Inputs, LOGITS},
    lanes::Lanes,
    logits::Logits,
    softmax::denominator,
};
use crate::{
    cases::Case,
    check::{Expected, Reference, positions},
    host::{Host, fold, total},
};

pub fn mse<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    let shape = case.dims::<2>()?;
    let (a, host_a) = inputs.float(shape, CENTRED);
    let (b, host_b) = inputs.float(shape, CENTRED);
    Ok(Workload::single(
        inputs.traffic(),
        move || MseLoss::new().forward(a.clone(), b.clone(), Reduction::Mean),
        move || {
            let count = host_a.elements();
            let squares = total(count, |i| (host_a.at(i) - host_b.at(i)).powi(2));
            Expected::scalar(
                "loss",
                host_a.dtype(),
                Reference::relative(squares / count as f64),
            )
        },
    ))
}

pub fn cross_entropy<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
    pass: Pass,
    smoothing: Option<f32>,
) -> Result<Workload> {
    let shape @ [rows, classes] = case.dims()?;
    let (x, host_x) = Logits::new(&mut inputs, shape, LOGITS, pass);
    let (targets, host_targets) = inputs.targets([rows], classes);
    let config = CrossEntropyLossConfig::new().with_smoothing(smoothing);
    let (plain, tracked) = (config.init(&inputs.device), config.init(&inputs.device));
    let call = move || {
        x.loss::<A>(
            |x| plain.forward(x, targets.clone()),
            |x| tracked.forward(x, Tensor::from_inner(targets.clone())),
        )
    };
    Ok(Workload::new(inputs.traffic(), call, move |_| {
        let (x, targets) = (&host_x, &host_targets);
        let mut loss = mean_cross_entropy(x, targets);
        if let Some(share) = smoothing {
            let picked = total(rows, |row| x.at(row * classes + targets.at(row) as usize));
            let spread = total(rows * classes, |at| x.at(at)) / classes as f64;
            loss.value += f64::from(share) * (picked - spread) / rows as f64;
        }
        let mut expected = vec![Expected::scalar("loss", x.dtype(), loss)];
        if pass == Pass::Train {
            let mut samples = Vec::new();
            for row in positions(rows, classes) {
                let gradient = cross_entropy_gradient(x, targets, row);
                let sampled = positions(classes, 1)
                    .into_iter()
                    .chain([targets.at(row) as usize]);
                samples.extend(sampled.map(|class| (row * classes + class, gradient(class))));
            }
            expected.push(Expected::new("gradient", x.dtype(), &shape, samples));
        }
        expected
    }))
}

fn mean_cross_entropy(logits: &Host, targets: &Host) -> Reference {
    let lanes = Lanes::along(logits.shape(), 1);
    let row_loss = |row| {
        let lane = lanes.lane(row);
        denominator(logits, lane).ln() - logits.at(lane.position(targets.at(row) as usize))
    };
    let losses = fold(lanes.count(), lanes.length(), row_loss, |a, b| a + b);
    Reference::relative(losses / lanes.count() as f64)
}

/// The gradient of the mean cross-entropy in one row of the logits, by class.
fn cross_entropy_gradient<'a>(
    logits: &'a Host,
    targets: &Host,
    row: usize,
) -> impl Fn(usize) -> Reference + use<'a> {
    let lanes = Lanes::along(logits.shape(), 1);
    let lane = lanes.lane(row);
    let denominator = denominator(logits, lane);
    let target = targets.at(row) as usize;
    move |class| {
        let p = logits.at(lane.position(class)).exp() / denominator;
        let hit = f64::from(class == target);
        let (value, scale) = (p - hit, p + hit);
        Reference { value, scale }.times(1.0 / lanes.count() as f64)
    }
}

/// The mean cross-entropy, and its gradient in the bias of each class. A row whose target is `pad` adds
/// nothing, but counts in the mean, as in burn's module.
pub fn of_last_layer(logits: &Host, targets: &Host, pad: Option<usize>) -> [Expected; 2] {
    let (lanes, dtype) = (Lanes::along(logits.shape(), 1), logits.dtype());
    let (target, share) = (
        |row| targets.at(row) as usize,
        (lanes.count() as f64).recip(),
    );
    let rows = (0..lanes.count()).filter(|&row| Some(target(row)) != pad);
    let rows = Vec::from_iter(rows.map(|row| (row, denominator(logits, lanes.lane(row)))));
    let probability = |(row, denominator): (usize, f64), class| {
        logits.at(lanes.lane(row).position(class)).exp() / denominator
    };
    let loss = total(rows.len(), |i| {
        -probability(rows[i], target(rows[i].0)).ln()
    });
    let slope = |class| {
        let term = |i: usize| probability(rows[i], class) - f64::from(class == target(rows[i].0));
        Reference::sum(rows.len(), term).times(share)
    };
    [
        Expected::scalar("loss", dtype, Reference::relative(loss * share)),
        Expected::sampled(
            "bias gradient",
            dtype,
            &logits.shape()[1..],
            rows.len(),
            slope,
        ),
    ]
}

/// What binary cross-entropy is given.
#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    Probabilities,
    Logits,
}

pub fn bce<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
    input: Input,
    pass: Pass,
) -> Result<Workload> {
    ensure!(
        inputs.dtype == DType::F32,
        "burn's module casts the targets to the device's default dtype, which is f32"
    );
    let shape = case.dims::<2>()?;
    let values = match input {
        Input::Probabilities => Distribution::Uniform(0.02, 0.98),
        Input::Logits => LOGITS,
    };
    let (x, host_x) = Logits::new(&mut inputs, shape, values, pass);
    let (targets, host_targets) = inputs.targets(shape, 2);
    let config = BinaryCrossEntropyLossConfig::new().with_logits(input == Input::Logits);
    let (plain, tracked) = (config.init(&inputs.device), config.init(&inputs.device));
    let call = move || {
        x.loss::<A>(
            |x| plain.forward(x, targets.clone()),
            |x| tracked.forward(x, Tensor::from_inner(targets.clone())),
        )
    };
    Ok(Workload::new(inputs.traffic(), call, move |_| {
        let count = host_x.elements();
        let probability = |i| match input {
            Input::Probabilities => host_x.at(i),
            Input::Logits => 1.0 / (1.0 + f64::exp(-host_x.at(i))),
        };
        let losses = total(count, |i| {
            let p = probability(i);
            -f64::ln(if host_targets.at(i) == 1.0 {
                p
            } else {
                1.0 - p
            })
        });
        let loss = Reference::relative(losses / count as f64);
        let mut expected = vec![Expected::scalar("loss", DType::F32, loss)];
        if pass == Pass::Train {
            expected.push(Expected::sampled("gradient", DType::F32, &shape, 1, |i| {
                let p = probability(i);
                let slope = match input {
                    Input::Probabilities => (p - host_targets.at(i)) / (p * (1.0 - p)),
                    Input::Logits => p - host_targets.at(i),
                };
                Reference::relative(slope / count as f64)
            }));
        }
        expected
    }))
}
