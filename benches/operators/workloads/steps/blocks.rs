//! Stacks of residual blocks on channels-last images: a diffusion model's, and ConvNeXt's.

use std::iter::zip;

use anyhow::{Result, ensure};
use burn::{
    module::AutodiffModule,
    nn::{
        GroupNorm, GroupNormConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig,
        PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
        loss::{MseLoss, Reduction},
    },
    prelude::*,
    tensor::{
        activation::{gelu, silu},
        backend::AutodiffBackend,
    },
};

use super::{starting_with, training::steps};
use crate::{
    cases::Case,
    check::{Expected, Reference},
    host::{Host, total},
    workloads::{
        Workload,
        images::CHANNELS_LAST,
        inputs::{CENTRED, Inputs},
        layers::{self, EPSILON, Rows, biased, each, layer_norm, linear, plus, product},
        parameters::{Parameters, unread},
    },
};

const GROUPS: usize = 32;
/// How many lines of the last image are checked. The fourth is the first whose 7×7 windows are whole.
const CHECKED_LINES: usize = 4;

fn conv(channels: usize, kernel: usize) -> Conv2dConfig {
    Conv2dConfig::new([channels; 2], [kernel; 2]).with_padding(PaddingConfig2d::Same)
}

#[derive(Module, Debug)]
struct Diffusion<B: Backend> {
    first_norm: GroupNorm<B>,
    first: Conv2d<B>,
    second_norm: GroupNorm<B>,
    second: Conv2d<B>,
}

pub fn diffusion<A: AutodiffBackend>(
    case: &Case,
    inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let ([_, channels, _, width], device) = (case.dims()?, inputs.device.clone());
    ensure!(
        channels.is_multiple_of(GROUPS),
        "{GROUPS} groups do not divide the channels"
    );
    let block = || Diffusion::<A> {
        first_norm: GroupNormConfig::new(GROUPS, channels).init(&device),
        first: conv(channels, 3).init(&device),
        second_norm: GroupNormConfig::new(GROUPS, channels).init(&device),
        second: conv(channels, 3).init(&device),
    };
    let branch = |block: &Diffusion<A>, x| {
        let x = block.first.forward(silu(block.first_norm.forward(x)));
        block.second.forward(silu(block.second_norm.forward(x)))
    };
    regress(
        case,
        inputs,
        block,
        branch,
        move |x, checked, parameters| {
            let mut half = |x: &Rows, pixels| {
                let x = each(group_norm(x, &parameters.take()), layers::silu);
                filtered(&windows(&x, width, 3, pixels), &parameters.take())
            };
            let x = half(x, x.len());
            half(&x, checked)
        },
    )
}

#[derive(Module, Debug)]
struct ConvNext<B: Backend> {
    depthwise: Conv2d<B>,
    norm: LayerNorm<B>,
    up: Linear<B>,
    down: Linear<B>,
}

pub fn convnext<A: AutodiffBackend>(
    case: &Case,
    inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let ([_, channels, _, width], device) = (case.dims()?, inputs.device.clone());
    let block = || ConvNext::<A> {
        depthwise: conv(channels, 7).with_groups(channels).init(&device),
        norm: LayerNormConfig::new(channels).init(&device),
        up: LinearConfig::new(channels, 4 * channels).init(&device),
        down: LinearConfig::new(4 * channels, channels).init(&device),
    };
    let branch = |block: &ConvNext<A>, x| {
        let x = block
            .norm
            .forward(block.depthwise.forward(x).permute(CHANNELS_LAST));
        block
            .down
            .forward(gelu(block.up.forward(x)))
            .permute([0, 3, 1, 2])
    };
    regress(
        case,
        inputs,
        block,
        branch,
        move |x, checked, parameters| {
            let x = depthwise(&windows(x, width, 7, checked), &parameters.take());
            let x = linear(&layer_norm(&x, &parameters.take()), &parameters.take());
            linear(&each(x, layers::gelu), &parameters.take())
        },
    )
}

/// Steps on the mean squared error of a stack of blocks, each of which adds `branch` to its input.
/// `reference` gives so many pixels of an image's branch. The blocks run the same kernels, so the f64
/// loops follow only the first.
fn regress<A: AutodiffBackend, M: AutodiffModule<A> + 'static>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
    block: impl Fn() -> M,
    branch: fn(&M, Tensor<A, 4>) -> Tensor<A, 4>,
    reference: impl FnOnce(&Rows, usize, &mut Parameters) -> Rows + 'static,
) -> Result<Workload> {
    let (shape @ [batch, channels, height, width], [depth]) = (case.dims()?, case.params()?);
    ensure!(depth > 0, "there is no block");
    let [(x, host_x), (target, host_target)] =
        [(); 2].map(|()| inputs.float(CHANNELS_LAST.map(|axis| shape[axis]), CENTRED));
    let [x, target] = [x, target].map(|x| Tensor::<A, 4>::from_inner(x.permute([0, 3, 1, 2])));
    let forward = move |blocks: &[M]| {
        blocks
            .iter()
            .fold(x.clone(), |x, block| x.clone() + branch(block, x))
    };
    let (same, dtype) = (forward.clone(), inputs.dtype);
    let read = move |blocks: &[M]| unread(same(blocks).inner().permute(CHANNELS_LAST));
    let probe = read.clone();
    Ok(steps(
        Vec::from_iter((0..depth).map(|_| block())),
        dtype,
        move |blocks| MseLoss::new().forward(forward(blocks), target.clone(), Reduction::Mean),
        move |blocks| probe(&blocks[..1]),
        move |blocks, _| {
            let (area, pixels) = (height * width, host_x.flatten());
            let x = layers::embedded(&pixels, (batch - 1) * area..batch * area);
            let added = reference(
                &x,
                area.min(CHECKED_LINES * width),
                &mut Parameters::of(blocks),
            );
            let first = starting_with(&plus(&x, &added), batch, host_target.shape(), dtype);
            let [loss, slopes] = of_last_block(&read(blocks), &host_target, channels);
            [first.or_tf32(), loss, slopes]
        },
    ))
}

/// The mean squared error, and its gradient in the bias of each channel.
fn of_last_block(output: &Host, target: &Host, channels: usize) -> [Expected; 2] {
    let (count, dtype) = (output.elements(), output.dtype());
    let error = |at| output.at(at) - target.at(at);
    let loss = Reference::relative(total(count, |at| error(at).powi(2)) / count as f64);
    let slope = |channel| {
        Reference::sum(count / channels, |pixel| error(pixel * channels + channel))
            .times(2.0 / count as f64)
    };
    [
        Expected::scalar("loss", dtype, loss),
        Expected::sampled("bias gradient", dtype, &[channels], count / channels, slope),
    ]
}

fn group_norm(x: &Rows, [gain, shift]: &[Host; 2]) -> Rows {
    let (size, mut y) = (gain.elements() / GROUPS, x.clone());
    for start in (0..gain.elements()).step_by(size) {
        let group = || x.iter().flat_map(|pixel| &pixel[start..start + size]);
        let count = (x.len() * size) as f64;
        let mean = group().sum::<f64>() / count;
        let deviation = (group().map(|x| (x - mean).powi(2)).sum::<f64>() / count + EPSILON).sqrt();
        for pixel in &mut y {
            (start..start + size)
                .for_each(|i| pixel[i] = (pixel[i] - mean) / deviation * gain.at(i));
        }
    }
    biased(&y, shift)
}

/// For each of an image's first `pixels`, the padded window around it, in the order of a filter's weights.
fn windows(image: &Rows, width: usize, kernel: usize, pixels: usize) -> Rows {
    let window = |pixel: usize| {
        let under = |tap: usize| {
            let y = (pixel / width + tap / kernel).checked_sub(kernel / 2)?;
            let x = (pixel % width + tap % kernel).checked_sub(kernel / 2)?;
            image.get(y * width + x).filter(|_| x < width)
        };
        let taps = Vec::from_iter((0..kernel * kernel).map(under));
        let channel = |i: usize| {
            taps.iter()
                .map(move |pixel| pixel.map_or(0.0, |pixel| pixel[i]))
        };
        (0..image[0].len()).flat_map(channel).collect()
    };
    (0..pixels).map(window).collect()
}

/// A convolution's output for each of `windows`.
pub fn filtered(windows: &Rows, [weight, bias]: &[Host; 2]) -> Rows {
    let (filters, taps) = (bias.elements(), windows[0].len());
    let matrix =
        Vec::from_iter((0..taps * filters).map(|at| weight.at(at % filters * taps + at / filters)));
    biased(&product(windows, filters, |at| matrix[at]), bias)
}

/// The same, where each channel has a filter of its own.
fn depthwise(windows: &Rows, [weight, bias]: &[Host; 2]) -> Rows {
    let (weights, taps) = (weight.to_vec(), weight.elements() / bias.elements());
    let dot = |(x, w): (&[f64], &[f64])| zip(x, w).map(|(x, w)| x * w).sum();
    let pixel = |window: &Vec<f64>| {
        zip(window.chunks(taps), weights.chunks(taps))
            .map(dot)
            .collect()
    };
    biased(&windows.iter().map(pixel).collect(), bias)
}
