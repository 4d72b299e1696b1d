//! Forces every `wgmma` plan on each pass of some convolutions.

use burn::tensor::DType;
use burn_jet_kernels::conv2d::{Pass, wgmma_plans};
use libtest_mimic::Trial;

use super::plans::conv2d::{Case, PASSES, in_whole_panels};
use crate::{
    reference::Convolution,
    suite::harness::{FLOATS, Skippable, trial, widen_indices},
};

pub fn trials() -> Vec<Trial> {
    // Its channels fill no panel, and so it has no weight gradient here.
    let odd = Convolution {
        padding: [1, 1],
        ..Convolution::plain([2, 70, 9, 11], 75, 3)
    };
    let mut trials = Vec::new();
    for (at, sizes) in in_whole_panels().into_iter().chain([odd]).enumerate() {
        for (pass, dtype) in PASSES
            .into_iter()
            .flat_map(|pass| FLOATS.map(|dtype| (pass, dtype)))
        {
            if pass == Pass::WeightGradient && (dtype == DType::F32 || sizes.input == odd.input) {
                continue;
            }
            let name = format!(
                "plans::conv2d::wgmma::shape_{at}::{pass:?}::{}",
                dtype.name()
            );
            // A tile's faults do not depend on the shape, nor on which 16 bits it takes.
            let tiles = if at == 2 && dtype != DType::F16 {
                usize::MAX
            } else {
                2
            };
            trials.push(trial(name, Some(dtype), move || {
                check(Case::new(sizes, dtype, pass), tiles)
            }));
        }
    }
    let wide = || {
        widen_indices()?;
        let [.., sizes] = in_whole_panels();
        (PASSES.into_iter()).try_for_each(|pass| check(Case::new(sizes, DType::F16, pass), 1))
    };
    trials.push(trial(
        "plans::conv2d::wgmma::wide_indices".into(),
        None,
        wide,
    ));
    trials
}

/// Runs the first `tiles` without a bias, and the first with a bias and an epilogue. Each cube takes several tiles in turn.
fn check(mut case: Case, tiles: usize) -> Skippable {
    if !case.limits.tma {
        return Err("the device has no wgmma");
    }
    let plans = wgmma_plans(&case.problem(), &case.limits);
    case.limits.multiprocessors = 2;
    case.is_fused = case.problem().pass() != Pass::WeightGradient;
    case.check(plans.first().copied());
    (case.has_bias, case.is_fused) = (false, false);
    case.check(plans.into_iter().take(tiles));
    Ok(())
}
