//! The product on [the `wgmma` loop](crate::gemm::mainloop::wgmma). The tensor memory accelerator finds
//! the patches, and fills in the padding.

mod plans;
mod target;
mod weights;

pub use plans::wgmma_plans;

use super::tma;
use crate::{
    Error, Limits, View,
    compat::*,
    conv2d::{Pass, Problem, launch::Convolution},
    dtype,
    gemm::{mainloop::wgmma::WgmmaConfig, schedule::Cut},
};

/// The tiles down a band, of positions and of filters: neighbouring cubes should share their patches.
const BANDS: [usize; 2] = [4, 16];

/// A weight gradient's columns for each tap. No panel may run from one tap into the next.
fn padded(problem: &Problem) -> usize {
    let [_, channels, height, width] = problem.weight;
    match height * width {
        1 => channels,
        _ => channels.next_multiple_of(WgmmaConfig::depth_of(problem.dtype)),
    }
}

/// Whether the product stores the result itself, and not sums in f32 for a second launch.
fn is_finished(problem: &Problem, splits: usize) -> bool {
    splits == 1 && (problem.pass != Pass::WeightGradient || padded(problem) == problem.weight[1])
}

/// How `problem` runs on `tile`, unless that does not suit it or the device.
pub(crate) fn configured(
    problem: &Problem,
    limits: &Limits,
    tile: [usize; 2],
    turned: bool,
    splits: usize,
) -> Option<WgmmaConfig> {
    let of_weights = problem.pass == Pass::WeightGradient;
    let mut config = WgmmaConfig {
        tile,
        dtype: problem.dtype,
        across: [of_weights, of_weights && problem.dtype != dtype::F32],
        handed: dtype::F32,
        turned,
        stages: 0,
    };
    if is_finished(problem, cut(problem, &config, splits).splits) {
        config.handed = problem.dtype;
    }
    let in_panels = tile[config.side_of(1)].is_multiple_of(config.depth());
    // In f32, the patches must be the operand that passes through registers.
    let is_read = config.across[config.side_of(1)] && in_panels;
    let suits = tile[0] >= 64 && tma::reaches(problem) && (!of_weights || is_read);
    config.fitted(limits).filter(|_| suits)
}

/// The product's tiles, and for each its slabs; in a phased pass, their mean.
fn cut(problem: &Problem, config: &WgmmaConfig, splits: usize) -> Cut {
    let ([source, target], depth) = (problem.group_channels(), config.depth());
    let (taps, phases) = (
        problem.weight[2] * problem.weight[3],
        problem.phases(0) * problem.phases(1),
    );
    let patch = taps * source.next_multiple_of(depth);
    let mut sizes = match problem.pass {
        Pass::WeightGradient => [target, patch, problem.pixels()],
        _ => [problem.pixels(), target, patch.div_ceil(phases)],
    };
    sizes[..2].rotate_left(usize::from(config.turned));
    let cut = Cut::new(
        phases,
        sizes,
        [config.tile[0], config.tile[1], depth],
        splits,
    );
    match problem.pass {
        Pass::WeightGradient => cut,
        _ => cut.in_bands(BANDS[usize::from(config.turned)]),
    }
}

pub(crate) fn launch<R: Runtime>(
    call: &Convolution<R>,
    operands: [&View; 2],
    config: WgmmaConfig,
    splits: usize,
) -> Result<(), Error> {
    let cut = cut(call.problem, &config, splits);
    match call.problem.pass {
        Pass::WeightGradient => weights::launch(call, operands, config, cut),
        _ => target::launch(call, operands, config, cut),
    }
}
