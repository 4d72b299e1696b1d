//! conv2d: forward, each gradient alone, and all three.

use anyhow::{Result, ensure};
use burn::tensor::{
    Distribution, Float, Tensor, TensorPrimitive,
    backend::AutodiffBackend,
    module::conv2d,
    ops::{ConvOptions, ModuleOps},
};

use super::{
    Outputs, Work, Workload, gradient,
    images::{CHANNELS_LAST, ROW_MAJOR, ravel, unravel},
    inputs::{CENTRED, Inputs},
    leaf,
};
use crate::{
    cases::Case,
    check::{Expected, Reference},
    host::Host,
};

pub fn conv<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let geometry = Geometry::new(case)?;
    let Geometry {
        stride,
        padding,
        groups,
        ..
    } = geometry;
    let options = ConvOptions::new([stride; 2], [padding; 2], [1; 2], groups);
    // An image arrives row-major; any other input comes from a convolution, channels-last.
    let order = if geometry.input[1] <= 3 {
        ROW_MAJOR
    } else {
        CHANNELS_LAST
    };
    let (x, host_x) = inputs.stored::<4, Float>(geometry.input, order, CENTRED);
    // Weights on the scale of a trained layer's keep the sum of all outputs within f16.
    let bound = (geometry.taps() as f64).sqrt().recip();
    let (w, host_w) = inputs.float(geometry.weight, Distribution::Uniform(-bound, bound));

    if case.op == "conv" {
        return Ok(Workload::single(
            Work::Flops(geometry.flops()),
            move || conv2d(x.clone(), w.clone(), None, options.clone()),
            move || geometry.output(&host_x, &host_w),
        ));
    }

    let (m, host_m) = inputs.stored::<4, Float>(geometry.output, CHANNELS_LAST, CENTRED);
    if case.op != "conv_train" {
        let of_input = case.op == "conv_input";
        let backward = match of_input {
            true => A::InnerBackend::conv2d_x_backward,
            false => A::InnerBackend::conv2d_weight_backward,
        };
        let call = move || {
            let [x, w, m] = [&x, &w, &m].map(|tensor| tensor.clone().into_primitive().tensor());
            let gradient = TensorPrimitive::Float(backward(x, w, m, options.clone()));
            Tensor::<A::InnerBackend, 4>::from_primitive(gradient)
        };
        let expect = move || match of_input {
            true => geometry.input_gradient(&host_w, &host_m),
            false => geometry.weight_gradient(&host_x, &host_m),
        };
        return Ok(Workload::single(
            Work::Flops(geometry.flops()),
            call,
            expect,
        ));
    }

    let call = move || -> Outputs {
        let (x, w) = (leaf::<A, 4>(&x), leaf::<A, 4>(&w));
        let y = conv2d(x.clone(), w.clone(), None, options.clone());
        let loss = (y * Tensor::from_inner(m.clone())).sum();
        let gradients = loss.backward();
        vec![
            Box::new(loss.inner()),
            gradient(&x, &gradients),
            gradient(&w, &gradients),
        ]
    };
    Ok(Workload::new(
        Work::Flops(3.0 * geometry.flops()),
        call,
        move |outputs| {
            // The loss is linear in the weights, so it follows from their gradient, which is
            // checked below; the whole convolution would take minutes in f64 loops.
            let loss = Reference::sum(host_w.elements(), |i| host_w.at(i) * outputs[2].at(i));
            vec![
                Expected::scalar("loss", host_w.dtype(), loss).or_tf32(),
                geometry.input_gradient(&host_w, &host_m),
                geometry.weight_gradient(&host_x, &host_m),
            ]
        },
    ))
}

/// The shapes of a convolution with a square kernel, and its f64 references.
#[derive(Clone, Copy)]
struct Geometry {
    input: [usize; 4],
    weight: [usize; 4],
    output: [usize; 4],
    stride: usize,
    padding: usize,
    groups: usize,
}

impl Geometry {
    fn new(case: &Case) -> Result<Self> {
        let input @ [batch, channels, height, width] = case.dims()?;
        let [filters, kernel, stride, padding, groups] = case.params()?;
        ensure!(
            kernel <= height.min(width) + 2 * padding,
            "the kernel is larger than the padded input"
        );
        let size = |input: usize| (input + 2 * padding - kernel) / stride + 1;
        Ok(Self {
            input,
            weight: [filters, channels / groups, kernel, kernel],
            output: [batch, filters, size(height), size(width)],
            stride,
            padding,
            groups,
        })
    }

    /// The products that make one output.
    fn taps(&self) -> usize {
        self.weight[1..].iter().product()
    }

    fn filters_per_group(&self) -> usize {
        self.weight[0] / self.groups
    }

    fn flops(&self) -> f64 {
        2.0 * (self.output.iter().product::<usize>() * self.taps()) as f64
    }

    /// The input that a weight meets at an output: 0 in the padding.
    fn input_under(&self, x: &Host, weight: [usize; 4], output: [usize; 4]) -> f64 {
        let [filter, channel, dy, dx] = weight;
        let [image, _, row, column] = output;
        let channel = filter / self.filters_per_group() * self.weight[1] + channel;
        let source = |place: usize, tap: usize, size: usize| {
            (place * self.stride + tap)
                .checked_sub(self.padding)
                .filter(|&i| i < size)
        };
        match (
            source(row, dy, self.input[2]),
            source(column, dx, self.input[3]),
        ) {
            (Some(row), Some(column)) => x.at(ravel([image, channel, row, column], self.input)),
            _ => 0.0,
        }
    }

    fn output(&self, x: &Host, w: &Host) -> Expected {
        let taps = self.taps();
        Expected::sampled("result", x.dtype(), &self.output, taps, |position| {
            let output = unravel(position, self.output);
            Reference::sum(taps, |tap| {
                let weight = output[1] * taps + tap;
                w.at(weight) * self.input_under(x, unravel(weight, self.weight), output)
            })
        })
        .or_tf32()
    }

    fn weight_gradient(&self, x: &Host, m: &Host) -> Expected {
        let [batch, _, height, width] = self.output;
        let terms = batch * height * width;
        Expected::sampled(
            "weight gradient",
            x.dtype(),
            &self.weight,
            terms,
            |position| {
                let weight = unravel(position, self.weight);
                Reference::sum(terms, |term| {
                    let [image, _, row, column] = unravel(term, [batch, 1, height, width]);
                    let output = [image, weight[0], row, column];
                    m.at(ravel(output, self.output)) * self.input_under(x, weight, output)
                })
            },
        )
        .or_tf32()
    }

    fn input_gradient(&self, w: &Host, m: &Host) -> Expected {
        let [_, group_channels, kernel, _] = self.weight;
        let reach = [self.filters_per_group(), 1, kernel, kernel];
        let terms = reach.iter().product();
        // The output at which a tap meets an input, if the stride lets it.
        let target = |place: usize, tap: usize, size: usize| {
            let shifted = (place + self.padding).checked_sub(tap)?;
            let target = shifted / self.stride;
            (shifted.is_multiple_of(self.stride) && target < size).then_some(target)
        };
        Expected::sampled(
            "input gradient",
            w.dtype(),
            &self.input,
            terms,
            |position| {
                let [image, channel, row, column] = unravel(position, self.input);
                Reference::sum(terms, |term| {
                    let [filter, _, dy, dx] = unravel(term, reach);
                    let filter = channel / group_channels * self.filters_per_group() + filter;
                    let weight = ravel([filter, channel % group_channels, dy, dx], self.weight);
                    match (
                        target(row, dy, self.output[2]),
                        target(column, dx, self.output[3]),
                    ) {
                        (Some(row), Some(column)) => {
                            w.at(weight) * m.at(ravel([image, filter, row, column], self.output))
                        }
                        _ => 0.0,
                    }
                })
            },
        )
        .or_tf32()
    }
}
