//! Max and average pooling: forward, and with the gradient.

use anyhow::{Result, ensure};
use burn::tensor::{
    Float, Tensor,
    backend::{AutodiffBackend, Backend},
    module::{avg_pool2d, max_pool2d},
};

use super::{
    Workload,
    images::{CHANNELS_LAST, ravel, unravel},
    inputs::{CENTRED, Inputs},
    weighted_sum,
};
use crate::{
    cases::Case,
    check::{Expected, Reference},
    host::Host,
};

pub fn pool<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let pool = Pool::new(case)?;
    let (x, host_x) = inputs.stored::<4, Float>(pool.input, CHANNELS_LAST, CENTRED);
    if !case.op.ends_with("_train") {
        return Ok(Workload::single(
            inputs.traffic(),
            move || pool.forward(x.clone()),
            move || pool.result(&host_x),
        ));
    }
    let (m, host_m) = inputs.stored::<4, Float>(pool.output, CHANNELS_LAST, CENTRED);
    Ok(weighted_sum::<A, 4, 4>(
        inputs.traffic(),
        (x, host_x),
        m,
        move |x| pool.forward(x),
        move |x| pool.gradient(x, &host_m),
    ))
}

/// The shapes of a pooling with a square window, and its f64 references.
#[derive(Clone, Copy)]
struct Pool {
    is_max: bool,
    input: [usize; 4],
    output: [usize; 4],
    kernel: usize,
    stride: usize,
    padding: usize,
}

impl Pool {
    fn new(case: &Case) -> Result<Self> {
        let input @ [batch, channels, height, width] = case.dims()?;
        let [kernel, stride, padding] = case.params()?;
        ensure!(
            padding < kernel && kernel <= height.min(width) + 2 * padding,
            "the window does not fit the input and its padding"
        );
        let size = |input: usize| (input + 2 * padding - kernel) / stride + 1;
        Ok(Self {
            is_max: case.op.starts_with("max"),
            input,
            output: [batch, channels, size(height), size(width)],
            kernel,
            stride,
            padding,
        })
    }

    fn forward<B: Backend>(&self, x: Tensor<B, 4>) -> Tensor<B, 4> {
        let [kernel, stride, padding] = [self.kernel, self.stride, self.padding].map(|n| [n; 2]);
        match self.is_max {
            true => max_pool2d(x, kernel, stride, padding, [1; 2], false),
            false => avg_pool2d(x, kernel, stride, padding, true, false),
        }
    }

    /// The weight in an output of each of its sources.
    fn weight(&self) -> f64 {
        match self.is_max {
            true => 1.0,
            false => (self.kernel.pow(2) as f64).recip(),
        }
    }

    /// The positions that make an output: its window, or the first maximum in that.
    fn sources(&self, x: &Host, [image, channel, row, column]: [usize; 4]) -> Vec<usize> {
        let span = |place: usize, axis: usize| {
            let end = place * self.stride + self.kernel - self.padding;
            end.saturating_sub(self.kernel)..end.min(self.input[axis])
        };
        let window = span(row, 2).flat_map(|row| {
            span(column, 3).map(move |column| ravel([image, channel, row, column], self.input))
        });
        match self.is_max {
            true => Vec::from_iter(window.reduce(|a, b| if x.at(b) > x.at(a) { b } else { a })),
            false => window.collect(),
        }
    }

    fn result(&self, x: &Host) -> Expected {
        Expected::sampled(
            "result",
            x.dtype(),
            &self.output,
            self.kernel.pow(2),
            |position| {
                let sources = self.sources(x, unravel(position, self.output));
                match self.is_max {
                    true => Reference::exact(x.at(sources[0])),
                    false => {
                        Reference::sum(sources.len(), |i| x.at(sources[i])).times(self.weight())
                    }
                }
            },
        )
    }

    fn gradient(&self, x: &Host, m: &Host) -> Expected {
        let [_, _, height, width] = self.output;
        Expected::sampled(
            "gradient",
            x.dtype(),
            &self.input,
            self.kernel.pow(4),
            |position| {
                let [image, channel, row, column] = unravel(position, self.input);
                // The windows that cover a place, counted back from the last that starts by it.
                let back = |place: usize, steps: usize, size: usize| {
                    let window = ((place + self.padding) / self.stride).checked_sub(steps);
                    window.filter(|&window| window < size)
                };
                let term = |i: usize| {
                    let row = back(row, i / self.kernel, height)?;
                    let output = [image, channel, row, back(column, i % self.kernel, width)?];
                    let is_source = self.sources(x, output).contains(&position);
                    is_source.then(|| m.at(ravel(output, self.output)))
                };
                Reference::sum(self.kernel.pow(2), |i| term(i).unwrap_or(0.0)).times(self.weight())
            },
        )
    }
}
