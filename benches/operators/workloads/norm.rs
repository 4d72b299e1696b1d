//! burn's normalisation modules, forward, with random gains and shifts.

use anyhow::Result;
use burn::{
    module::Param,
    nn::{GroupNormConfig, LayerNormConfig, RmsNormConfig},
    tensor::backend::Backend,
};

use super::{
    Workload,
    inputs::{CENTRED, Inputs},
    lanes::Lanes,
    layers::EPSILON,
};
use crate::{
    cases::Case,
    check::{Expected, Reference},
    host::{Host, total},
};

pub fn layer<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    let shape @ [_, width] = case.dims()?;
    let (x, host) = inputs.float(shape, CENTRED);
    let (gamma, gain) = inputs.float([width], CENTRED);
    let (beta, shift) = inputs.float([width], CENTRED);
    let mut norm = LayerNormConfig::new(width).init(&inputs.device);
    norm.gamma = Param::from_tensor(gamma);
    norm.beta = Some(Param::from_tensor(beta));
    Ok(Workload::single(
        inputs.traffic(),
        move || norm.forward(x.clone()),
        move || normalised(&host, width, &gain, Some(&shift)),
    ))
}

pub fn rms<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    let shape @ [_, width] = case.dims()?;
    let (x, host) = inputs.float(shape, CENTRED);
    let (gamma, gain) = inputs.float([width], CENTRED);
    let mut norm = RmsNormConfig::new(width).init(&inputs.device);
    norm.gamma = Param::from_tensor(gamma);
    Ok(Workload::single(
        inputs.traffic(),
        move || norm.forward(x.clone()),
        move || normalised(&host, width, &gain, None),
    ))
}

pub fn group<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    let shape @ [_, channels, height, width] = case.dims()?;
    let [groups] = case.params()?;
    let (x, host) = match case.op.as_str() {
        "group_norm" => inputs.float(shape, CENTRED),
        _ => inputs.stored(shape, [0, 2, 3, 1], CENTRED),
    };
    let (gamma, gain) = inputs.float([channels], CENTRED);
    let (beta, shift) = inputs.float([channels], CENTRED);
    let mut norm = GroupNormConfig::new(groups, channels).init(&inputs.device);
    norm.gamma = Some(Param::from_tensor(gamma));
    norm.beta = Some(Param::from_tensor(beta));
    Ok(Workload::single(
        inputs.traffic(),
        move || norm.forward(x.clone()),
        move || {
            normalised(
                &host,
                channels / groups * height * width,
                &gain,
                Some(&shift),
            )
        },
    ))
}

/// Normalises each run of `run` elements, then applies the gain and the shift along axis 1. With no
/// shift the runs are not centred either, as in `RmsNorm`.
fn normalised(x: &Host, run: usize, gain: &Host, shift: Option<&Host>) -> Expected {
    let area: usize = x.shape()[2..].iter().product();
    let samples = Lanes::along(&[x.elements() / run, run], 1).mapped(|lane| {
        let at = |step| x.at(lane.position(step));
        let mean = shift.map_or(0.0, |_| total(run, at) / run as f64);
        let variance = total(run, |step| (at(step) - mean).powi(2)) / run as f64;
        move |position| {
            let channel = position / area % gain.elements();
            let standard = (x.at(position) - mean) / (variance + EPSILON).sqrt();
            Reference {
                value: standard * gain.at(channel) + shift.map_or(0.0, |shift| shift.at(channel)),
                // Standard scores, gains and shifts are all of order 1.
                scale: 1.0,
            }
        }
    });
    Expected::new("result", x.dtype(), x.shape(), samples)
}
