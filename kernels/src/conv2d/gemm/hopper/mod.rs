//! The product on [the `wgmma` loop](crate::gemm::mainloop::wgmma). The tensor memory accelerator finds
//! the patches, and fills in the padding.

mod target;
mod weights;

use super::tma;
use crate::{
    Error, Limits, View,
    compat::*,
    conv2d::{Pass, Plan, Problem, launch::Convolution},
    dtype,
    gemm::{
        mainloop::wgmma::{TILES, WgmmaConfig},
        schedule::Cut,
    },
};

/// In cycles: to launch the kernel that adds the splits, and the sums that are written and added in one.
const FINISH: f64 = 6000.0;
const FINISHED_SUMS: f64 = 300.0;
/// The bytes that all multiprocessors can read from memory in a cycle.
const READ: f64 = 1900.0;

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

/// How `problem` runs on `tile`, unless that does not suit it or the device. A bias is added to sums in f32.
pub(crate) fn configured(
    problem: &Problem,
    limits: &Limits,
    (tile, turned, splits): ([usize; 2], bool, usize),
    has_bias: bool,
) -> Option<WgmmaConfig> {
    let of_weights = problem.pass == Pass::WeightGradient;
    let mut config = WgmmaConfig {
        tile,
        dtype: problem.dtype,
        across: [of_weights; 2],
        handed: dtype::F32,
        turned,
        stages: 0,
    };
    if !has_bias && is_finished(problem, cut(problem, &config, splits).splits) {
        config.handed = problem.dtype;
    }
    let in_panels = tile[config.side_of(1)].is_multiple_of(config.depth());
    let suits = tile[0] >= 64 && tma::reaches(problem) && (!of_weights || in_panels);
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
    Cut::new(
        phases,
        sizes,
        [config.tile[0], config.tile[1], depth],
        splits,
    )
}

/// Every such plan that the device can run, the likely fastest first.
pub fn wgmma_plans(problem: &Problem, limits: &Limits) -> Vec<Plan> {
    let elements = |shape: [usize; 4]| shape.iter().product::<usize>() as f64;
    let read = problem.operands().map(elements);
    let reading = (read[0] + read[1]) * problem.dtype.size() as f64 / READ;
    let mut plans = Vec::new();
    for (tile, turned) in [false, true]
        .into_iter()
        .flat_map(|turned| TILES.map(|tile| (tile, turned)))
    {
        let config =
            |splits, has_bias| configured(problem, limits, (tile, turned, splits), has_bias);
        let Some(whole) = config(1, true) else {
            continue;
        };
        for splits in cut(problem, &whole, 1).even_splits(problem.most_splits(), limits) {
            let (Some(config), cut) = (config(splits, false), cut(problem, &whole, splits)) else {
                continue;
            };
            let working = config.time(cut, 0, limits);
            let mut time = working.max(0.95 * reading + 0.05 * working);
            if !is_finished(problem, cut.splits) {
                time += FINISH + cut.splits as f64 * elements(problem.result()) / FINISHED_SUMS;
            }
            plans.push((
                time,
                Plan::Wgmma {
                    tile,
                    turned,
                    splits,
                },
            ));
        }
    }
    plans.sort_by(|a, b| a.0.total_cmp(&b.0));
    plans.into_iter().map(|(_, plan)| plan).collect()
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
