//! Ranks the plans on `wgmma` by an estimate of their cycles.
//!
//! It is fitted to the layers of `benches/layers.tsv` on an H100, where the plan that it chooses is within 2%
//! of the fastest in the geometric mean.

use super::{configured, cut, is_finished};
use crate::{
    Limits,
    conv2d::{Pass, Plan, Problem},
    dtype,
    gemm::{
        mainloop::wgmma::{TILES, WgmmaConfig},
        schedule::Cut,
    },
};

/// For a line of a stage; what it adds if its channels begin within a line of the cache; and if it passes
/// through registers.
const LINE: f64 = 2.6;
const ASKEW: f64 = 1.1;
const IN_REGISTERS: f64 = 0.8;
/// What a line adds if it lies past the last filter, since the accelerator is slow to fill it with zeros.
const MISSING: f64 = 8.0;
/// The bytes that all multiprocessors can read from memory in a cycle.
const READ: f64 = 1900.0;
/// To launch the kernel that adds the splits, and the sums that are written and added in a cycle.
const FINISH: f64 = 2500.0;
const FINISHED_SUMS: f64 = 280.0;

/// For a result with so few channels that the usual tiles would be partly empty.
const NARROW: [[usize; 2]; 3] = [[128, 96], [256, 48], [256, 16]];

/// Every such plan that the device can run, the likely fastest first.
pub fn wgmma_plans(problem: &Problem, limits: &Limits) -> Vec<Plan> {
    let mut plans = Vec::new();
    let usual = [false, true].map(|turned| TILES.map(|tile| (tile, turned)));
    let narrow = (NARROW.into_iter())
        .filter(|tile| problem.pass != Pass::WeightGradient && problem.result()[1] <= tile[1])
        .map(|tile| (tile, false));
    for (tile, turned) in usual.into_iter().flatten().chain(narrow) {
        let config = |splits| configured(problem, limits, tile, turned, splits);
        let Some(whole) = config(1) else {
            continue;
        };
        for splits in cut(problem, &whole, 1).even_splits(problem.most_splits(), limits) {
            if let Some(config) = config(splits) {
                let time = time(problem, &config, cut(problem, &config, splits), limits);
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
    }
    plans.sort_by(|a, b| a.0.total_cmp(&b.0));
    plans.into_iter().map(|(_, plan)| plan).collect()
}

fn time(problem: &Problem, config: &WgmmaConfig, cut: Cut, limits: &Limits) -> f64 {
    let [source, target] = problem.group_channels();
    let is_askew = |channels: usize| f64::from(!channels.is_multiple_of(config.depth()));
    let further = match problem.pass {
        Pass::WeightGradient if problem.dtype == dtype::F32 => {
            [0.0, ASKEW * is_askew(source) + IN_REGISTERS]
        }
        Pass::WeightGradient => [target, source].map(|channels| ASKEW * is_askew(channels)),
        _ => [ASKEW * is_askew(source), 0.0],
    };
    let slab = [0, 1].map(|axis| config.lines(config.side_of(axis)) * (LINE + further[axis]));
    let missing = match problem.pass {
        Pass::WeightGradient => 0.0,
        _ => MISSING * config.tile[config.side_of(1)].saturating_sub(target) as f64,
    };
    let slabs = (cut.turns(limits) * cut.share()) as f64;
    let working = config
        .time(cut, 0, limits)
        .max(slabs * (slab[0] + slab[1] + missing) * cut.easing(limits)[1]);

    let elements = |shape: [usize; 4]| shape.iter().product::<usize>() as f64;
    let read = problem.operands().map(elements);
    let reading = (read[0] + read[1]) * problem.dtype.size() as f64 / READ;
    // Where both take about as long, neither hides all of the other.
    let time = (working.powi(4) + reading.powi(4)).sqrt().sqrt();
    match is_finished(problem, cut.splits) {
        true => time,
        false => time + FINISH + cut.splits as f64 * elements(problem.result()) / FINISHED_SUMS,
    }
}
