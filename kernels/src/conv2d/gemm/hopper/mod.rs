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

/// The sums of a weight gradient's splits that are written and added in a cycle.
const FINISHED_SUMS: f64 = 300.0;

/// How `problem` runs on `tile`, unless that does not suit it or the device. Without `is_rounded`, a
/// bias is added to sums in f32.
pub(crate) fn configured(
    problem: &Problem,
    limits: &Limits,
    (tile, turned): ([usize; 2], bool),
    is_rounded: bool,
) -> Option<WgmmaConfig> {
    let of_weights = problem.pass == Pass::WeightGradient;
    let config = WgmmaConfig {
        tile,
        dtype: problem.dtype,
        across: [of_weights; 2],
        handed: if is_rounded && !of_weights {
            problem.dtype
        } else {
            dtype::F32
        },
        turned,
        stages: 0,
    };
    // A panel of a weight gradient's patches must not run from one tap into the next.
    let in_panels = || {
        let is_whole = problem.group_channels()[0].is_multiple_of(config.depth());
        (is_whole || problem.weight[2..] == [1, 1])
            && tile[config.side_of(1)].is_multiple_of(config.depth())
    };
    let suits = tile[0] >= 64 && tma::reaches(problem) && (!of_weights || in_panels());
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
    let weights = problem.weight.iter().product::<usize>() as f64;
    let mut plans = Vec::new();
    for shape @ (tile, turned) in [false, true]
        .into_iter()
        .flat_map(|turned| TILES.map(|tile| (tile, turned)))
    {
        let both = [true, false].map(|is_rounded| configured(problem, limits, shape, is_rounded));
        let [Some(config), Some(_)] = both else {
            continue;
        };
        for splits in cut(problem, &config, 1).even_splits(problem.most_splits(), limits) {
            let cut = cut(problem, &config, splits);
            let time =
                config.time(cut, 0, limits) + (cut.splits - 1) as f64 * weights / FINISHED_SUMS;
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
