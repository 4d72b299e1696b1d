//! Forces every `wgmma` plan on each pass of some convolutions.

use burn::tensor::DType;
use burn_jet_kernels::{
    batch_norm::merge,
    conv2d::{After, Pass, Plan, launch, wgmma_plans},
    gemm::Fused,
};
use libtest_mimic::Trial;

use super::{
    batch_norm::moments,
    conv2d::{Case, PASSES, in_whole_panels},
    layout, read, upload,
};
use crate::{
    reference::{Array, Convolution},
    suite::{
        compare::Tolerance,
        harness::{FLOATS, Skippable, element, launched, trial, widen_indices},
        tensors::random,
    },
};

pub fn trials() -> Vec<Trial> {
    // Its channels fill no panel.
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
    trials.extend(FLOATS.map(|dtype| {
        let name = format!("plans::conv2d::wgmma::moments::{}", dtype.name());
        trial(name, Some(dtype), move || measures_its_result(dtype, 264))
    }));
    for (filters, dtype) in [16, 48, 96]
        .into_iter()
        .flat_map(|filters| [DType::F32, DType::BF16].map(|dtype| (filters, dtype)))
    {
        let name = format!("plans::conv2d::wgmma::narrow_{filters}::{}", dtype.name());
        trials.push(trial(name, Some(dtype), move || {
            measures_its_result(dtype, filters)?;
            let sizes = Convolution {
                padding: [1, 1],
                ..Convolution::plain([5, 70, 13, 11], filters - 3, 3)
            };
            let mut case = Case::new(sizes, dtype, Pass::Output);
            let mut plans = wgmma_plans(&case.problem(), &case.limits);
            plans.retain(|plan| is_narrowest(plan, filters));
            (case.limits.multiprocessors, case.is_fused) = (2, true);
            case.check(plans);
            Ok(())
        }));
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

/// Runs the first `tiles` with a bias, and the first with an epilogue too, and with neither. Each cube takes several tiles in turn.
fn check(mut case: Case, tiles: usize) -> Skippable {
    if !case.limits.tma {
        return Err("the device has no wgmma");
    }
    let plans = wgmma_plans(&case.problem(), &case.limits);
    case.limits.multiprocessors = 2;
    case.is_fused = case.problem().pass() != Pass::WeightGradient;
    case.check(plans.first().copied());
    case.is_fused = false;
    case.check(plans.iter().copied().take(tiles));
    case.has_bias = false;
    case.check(plans.first().copied());
    Ok(())
}

/// Whether a tile has a column for each of so many `filters`, and no more.
fn is_narrowest(plan: &Plan, filters: usize) -> bool {
    matches!(*plan, Plan::Wgmma { tile, turned: false, .. } if tile[1] == filters)
}

/// The moments are those of the stored values. With the bias, their mean is far larger than their spread.
fn measures_its_result(dtype: DType, filters: usize) -> Skippable {
    let sizes = Convolution::plain([7, 64, 13, 11], filters, 1);
    let mut case = Case::new(sizes, dtype, Pass::Output);
    if !case.limits.tma {
        return Err("the device has no wgmma");
    }
    let (problem, fused) = (case.problem(), Fused::nothing(element(dtype)));
    let [x, weights] = problem
        .operands()
        .map(|shape| random(&shape, -1.0, 1.0, dtype, 3));
    let bias = random(&[sizes.filters], 200.0, 300.0, dtype, 4);
    let expected = [None, Some(&bias)].map(|bias| sizes.apply(&x, &weights, bias));
    let views = [
        (&x, &[0, 2, 3, 1][..]),
        (&weights, &[0, 2, 3, 1]),
        (&bias, &[0]),
    ]
    .map(|(array, order)| upload(array, dtype, layout(dtype, &array.shape, order, 0)));
    let mut plans = wgmma_plans(&problem, &case.limits);
    plans.retain(|plan| matches!(plan, Plan::Wgmma { splits: 1, .. }));
    plans.retain(|plan| filters > 256 || is_narrowest(plan, filters));
    assert!(!plans.is_empty());
    plans.truncate(if dtype == DType::F16 { 2 } else { usize::MAX });

    for (at, plan) in plans.into_iter().enumerate() {
        let Plan::Wgmma { tile, turned, .. } = plan else {
            unreachable!("no other is left")
        };
        // Three cubes share each column, and take different numbers of tiles.
        case.limits.multiprocessors = 3 * sizes.filters.div_ceil(tile[usize::from(!turned)]);
        let biases = usize::from(at % 3 == 0);
        let results = launched(&views[..2 + biases], |client, views| {
            let after = After {
                measures: true,
                ..After::only(views.get(2), &fused)
            };
            let operands = [&views[0], &views[1]];
            let output = launch(client, &case.limits, &problem, &plan, operands, after)?;
            let parts = output.moments.expect("the plan measures");
            let moments = merge(
                client,
                &case.limits,
                &parts,
                7 * 13 * 11,
                &[element(DType::F32)],
            )?;
            Ok([output.values, moments].concat())
        });
        let stored = read(results[0].clone(), dtype);
        Tolerance::of_rounded_sum(dtype, DType::F16, 64, 1.0).check_case(
            &stored,
            &expected[biases],
            plan,
        );
        let stored = Array::new(&[7, sizes.filters, 13 * 11], stored.values);
        for (actual, expected) in results[1..].iter().zip(&moments(&stored)) {
            let actual = read(actual.clone(), DType::F32);
            Tolerance::of_sum(DType::F32, 7 * 13 * 11, 8.0).check_case(&actual, expected, plan);
        }
    }
    Ok(())
}
