//! Softmax: plain, masked as in attention, and with its gradient.
//!
//! The inputs are small, so the f64 references need not subtract a maximum.

use anyhow::Result;
use burn::tensor::{
    Distribution, Tensor,
    activation::{log_softmax, softmax},
    backend::{AutodiffBackend, Backend},
};

use super::{
    Pass, Workload,
    inputs::{Inputs, LOGITS},
    lanes::{Lane, Lanes},
    logits::Logits,
};
use crate::{
    cases::Case,
    check::{Expected, Reference},
    host::{Host, fold, total},
};

pub fn denominator(x: &Host, lane: Lane) -> f64 {
    total(lane.len, |step| x.at(lane.position(step)).exp())
}

pub fn forward<B: Backend, const D: usize>(
    case: &Case,
    mut inputs: Inputs<B>,
    log: bool,
) -> Result<Workload> {
    let (shape, axis) = (case.dims::<D>()?, case.axis()?);
    let (x, host) = inputs.float(shape, LOGITS);
    let call = if log { log_softmax } else { softmax };
    Ok(Workload::single(
        inputs.traffic(),
        move || call(x.clone(), axis),
        move || {
            let x = &host;
            let samples = Lanes::along(&shape, axis).mapped(|lane| {
                let denominator = denominator(x, lane);
                move |position| {
                    let p = x.at(position).exp() / denominator;
                    Reference::relative(if log { p.ln() } else { p })
                }
            });
            Expected::new("result", x.dtype(), &shape, samples)
        },
    ))
}

/// The scores of `[batch, heads, queries, keys]`, scaled, and masked alike for every head.
pub fn masked<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    const DIVISOR: f64 = 8.0;
    const FILL: f64 = -1e4;
    let shape @ [batch, heads, queries, keys] = case.dims()?;
    let (x, host) = inputs.float(shape, Distribution::Uniform(-8.0, 8.0));
    let (mask, host_mask) = inputs.mask([batch, 1, queries, keys], 0.25);
    Ok(Workload::single(
        inputs.traffic(),
        move || {
            softmax(
                x.clone().div_scalar(DIVISOR).mask_fill(mask.clone(), FILL),
                3,
            )
        },
        move || {
            let area = queries * keys;
            let numerator = &|position: usize| {
                let hidden =
                    host_mask.at(position / (heads * area) * area + position % area) != 0.0;
                f64::exp(if hidden {
                    FILL
                } else {
                    host.at(position) / DIVISOR
                })
            };
            let samples = Lanes::along(&shape, 3).mapped(|lane| {
                let denominator = total(lane.len, |step| numerator(lane.position(step)));
                move |position| Reference::relative(numerator(position) / denominator)
            });
            Expected::new("result", host.dtype(), &shape, samples)
        },
    ))
}

/// `(softmax(x) * w).sum()` and its gradient.
pub fn train<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let (shape, axis) = (case.dims::<2>()?, case.axis()?);
    let (x, host_x) = Logits::new(&mut inputs, shape, LOGITS, Pass::Train);
    let (w, host_w) = inputs.float(shape, Distribution::Uniform(0.0, 1.0));
    Ok(Workload::new(
        inputs.traffic(),
        move || {
            x.loss::<A>(
                |x| (softmax(x, axis) * w.clone()).sum(),
                |x| (softmax(x, axis) * Tensor::from_inner(w.clone())).sum(),
            )
        },
        move |_| {
            let (x, w) = (&host_x, &host_w);
            let lanes = Lanes::along(&shape, axis);
            // A lane's denominator, and its share of the loss.
            let statistics = |lane: Lane| {
                let terms = |step| {
                    let numerator = x.at(lane.position(step)).exp();
                    (numerator, numerator * w.at(lane.position(step)))
                };
                let (denominator, weighted) =
                    fold(lane.len, 1, terms, |a, b| (a.0 + b.0, a.1 + b.1));
                (denominator, weighted / denominator)
            };
            let share = |index| statistics(lanes.lane(index)).1;
            let loss = fold(lanes.count(), lanes.length(), share, |a, b| a + b);
            let gradient = lanes.mapped(|lane| {
                let (denominator, share) = statistics(lane);
                move |position| {
                    let value = w.at(position) - share;
                    let scale = w.at(position) + share;
                    Reference { value, scale }.times(x.at(position).exp() / denominator)
                }
            });
            vec![
                Expected::scalar("loss", x.dtype(), Reference::relative(loss)),
                Expected::new("gradient", x.dtype(), &shape, gradient),
            ]
        },
    ))
}
