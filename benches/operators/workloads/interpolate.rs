//! `interpolate`, and its gradient alone.

use std::array;

use anyhow::{Result, bail};
use burn::tensor::{
    Float, Tensor, TensorPrimitive,
    backend::Backend,
    module,
    ops::{InterpolateMode, InterpolateOptions},
};

use super::{
    Workload,
    images::{CHANNELS_LAST, ROW_MAJOR, ravel, unravel},
    inputs::{CENTRED, Inputs},
};
use crate::{
    cases::Case,
    check::{Expected, Reference},
    host::Host,
};

/// For each place along an axis of a result, the places that it sums and their weights.
type Taps = Vec<Vec<(usize, f64)>>;

pub fn interpolate<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    let (op, order) = match case.op.strip_suffix("_row_major") {
        Some(op) => (op, ROW_MAJOR),
        None => (case.op.as_str(), CHANNELS_LAST),
    };
    let backward = op.strip_suffix("_backward");
    let mode = match backward.unwrap_or(op) {
        "nearest" => InterpolateMode::Nearest,
        "bilinear" => InterpolateMode::Bilinear,
        "bicubic" => InterpolateMode::Bicubic,
        _ => bail!("there is no op `{}`", case.op),
    };
    let (input, [height, width, aligned]) = (case.dims::<4>()?, case.params()?);
    let (size, output) = ([height, width], [input[0], input[1], height, width]);
    let options = InterpolateOptions::new(mode).with_align_corners(aligned != 0);
    let axes = [2, 3].map(|axis| taps(input[axis], output[axis], &options));

    if backward.is_none() {
        let (x, host) = inputs.stored::<4, Float>(input, order, CENTRED);
        return Ok(Workload::single(
            inputs.traffic(),
            move || module::interpolate(x.clone(), size, options.clone()),
            move || resampled(&host, output, &axes),
        ));
    }

    let (m, host) = inputs.stored::<4, Float>(output, order, CENTRED);
    // The gradient reads none of the values of `x`.
    let work = inputs.traffic();
    let (x, _) = inputs.stored::<4, Float>(input, order, CENTRED);
    let call = move || {
        let [x, m] = [&x, &m].map(|tensor| tensor.clone().into_primitive().tensor());
        let gradient = B::interpolate_backward(x, m, size, options.clone());
        Tensor::<B, 4>::from_primitive(TensorPrimitive::Float(gradient))
    };
    let axes = array::from_fn(|axis| transposed(&axes[axis], input[2 + axis]));
    Ok(Workload::single(work, call, move || {
        resampled(&host, input, &axes)
    }))
}

/// The taps of an axis that goes from `input` places to `output`. Borders repeat outwards.
fn taps(input: usize, output: usize, options: &InterpolateOptions) -> Taps {
    let of_place = |place: usize| {
        let (reach, weight): (i32, fn(f64) -> f64) = match options.mode {
            InterpolateMode::Nearest => return vec![(place * input / output, 1.0)],
            InterpolateMode::Bilinear => (1, |distance| 1.0 - distance),
            _ => (2, cubic),
        };
        let centre = match options.align_corners {
            true => (place * (input - 1)) as f64 / (output - 1).max(1) as f64,
            false => (place as f64 + 0.5) * input as f64 / output as f64 - 0.5,
        };
        let sources = (1 - reach..=reach).map(|step| centre.floor() + f64::from(step));
        let clamped = |source: f64| (source.max(0.0) as usize).min(input - 1);
        Vec::from_iter(sources.map(|source| (clamped(source), weight((source - centre).abs()))))
    };
    (0..output).map(of_place).collect()
}

/// Keys' cubic kernel, with the coefficient of burn and PyTorch.
fn cubic(distance: f64) -> f64 {
    const A: f64 = -0.75;
    match distance <= 1.0 {
        true => ((A + 2.0) * distance - (A + 3.0)) * distance * distance + 1.0,
        false => A * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
    }
}

/// The taps of the gradient, along an axis of `input` places.
fn transposed(taps: &Taps, input: usize) -> Taps {
    let mut transposed = vec![Vec::new(); input];
    for (place, taps) in taps.iter().enumerate() {
        for &(source, weight) in taps {
            transposed[source].push((place, weight));
        }
    }
    transposed
}

fn resampled(given: &Host, shape: [usize; 4], [rows, columns]: &[Taps; 2]) -> Expected {
    let given_shape = array::from_fn(|axis| given.shape()[axis]);
    Expected::sampled("result", given.dtype(), &shape, 16, |position| {
        let [image, channel, row, column] = unravel(position, shape);
        let mut value = 0.0;
        for &(y, of_row) in &rows[row] {
            for &(x, of_column) in &columns[column] {
                value += of_row * of_column * given.at(ravel([image, channel, y, x], given_shape));
            }
        }
        // Coordinates are rounded, so even a small weight is off by a share of 1.
        let weights = |taps: &[(usize, f64)]| taps.iter().map(|tap| tap.1.powi(2)).sum::<f64>();
        let spread = (weights(&rows[row]) * weights(&columns[column])).sqrt();
        Reference {
            value,
            scale: value.abs() + spread.max(1.0),
        }
    })
}
