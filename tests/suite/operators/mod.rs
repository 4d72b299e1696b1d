//! Puts every operator of burn's traits through the same checks: values, views, NaN and infinities,
//! empty tensors, and gradients. An operator without a case fails the first test.

#[macro_use]
mod case;
mod checks;
mod discrete;
mod floats;
mod modules;
mod operands;

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
};

use burn_backend::{Backend, DType};
use libtest_mimic::Trial;

use self::{case::Case, checks::Subject};
use super::{
    delegation::{declared, implemented, sources_of},
    harness::{FLOATS, Skippable, trial},
};
use crate::Jet;

/// The groups of cases, and whether they take floats.
const GROUPS: [(&str, bool); 9] = [
    ("elementwise", true),
    ("reductions", true),
    ("others", true),
    ("convolutions", true),
    ("pooling", true),
    ("layers", true),
    ("quantized", false),
    ("ints", false),
    ("bools", false),
];

fn cases<B: Backend>(group: &str) -> Vec<Case<B>> {
    match group {
        "elementwise" => floats::elementwise(),
        "reductions" => floats::reductions(),
        "others" => floats::others(),
        "convolutions" => modules::convolutions(),
        "pooling" => modules::pooling(),
        "layers" => modules::layers(),
        "quantized" => modules::quantized(),
        "ints" => discrete::ints(),
        _ => discrete::bools(),
    }
}

/// The most cases in one test, so that several processes can share the compiling.
const CASES_PER_TEST: usize = 16;

pub fn trials() -> Vec<Trial> {
    let name = "operators::every_operator_has_a_case".into();
    let mut trials = vec![trial(name, None, every_operator_has_a_case)];
    for (group, takes_floats) in GROUPS {
        let parts = cases::<Jet>(group).len().div_ceil(CASES_PER_TEST);
        let mut add = |name: &str, dtype: DType, check: fn(&Subject, DType)| {
            trials.extend((0..parts).map(|part| {
                let name = format!("operators::{name}::{group}_{part}::{}", dtype.name());
                trial(name, Some(dtype), move || {
                    each(group, part, |x| check(x, dtype))
                })
            }));
        };
        add("views", DType::F32, checks::views);
        add("empty_tensors", DType::F32, checks::empty_tensors);
        for &dtype in &FLOATS[..if takes_floats { 3 } else { 1 }] {
            add("values", dtype, checks::values);
        }
        if takes_floats {
            add("gradients", DType::F32, checks::gradients);
            add("special_values", DType::F32, checks::special_values);
        }
        if group == "elementwise" {
            add("special_values", DType::F16, checks::special_values);
            add("special_values", DType::BF16, checks::special_values);
        }
    }
    trials
}

/// Checks every case in a `part` of a group, and then names all that failed.
fn each(group: &str, part: usize, check: impl Fn(&Subject)) {
    let others = cases(group).into_iter().zip(cases(group));
    let all = cases(group).into_iter().zip(others);
    let mut failed = Vec::new();
    for (ours, (tracked, ndarray)) in all.skip(part * CASES_PER_TEST).take(CASES_PER_TEST) {
        let subject = Subject {
            ours,
            tracked,
            ndarray,
        };
        if catch_unwind(AssertUnwindSafe(|| check(&subject))).is_err() {
            failed.push(subject.ours.operator);
        }
    }
    assert!(failed.is_empty(), "failed: {failed:?}");
}

/// Methods that compute nothing, or nothing that a reference could repeat.
fn is_exempt(method: &str) -> bool {
    const ENDINGS: [&str; 8] = [
        "_from_data",
        "_into_data",
        "_device",
        "_empty",
        "_random",
        "_detach",
        "_require_grad",
        // Only the gradient of `ctc_loss` can call it: burn-ndarray has none.
        "ctc_loss_backward",
    ];
    ENDINGS.iter().any(|ending| method.ends_with(ending))
}

fn every_operator_has_a_case() -> Skippable {
    let mut traits = declared(&sources_of("burn-backend")?);
    // The other operators on quantized tensors are those on floats, between two conversions.
    let mut operators =
        implemented(&sources_of("burn-cubecl")?, "CubeBackend")["QTensorOps"].clone();
    for kind in [
        "FloatTensor",
        "IntTensor",
        "BoolTensor",
        "Module",
        "Activation",
    ] {
        operators.append(traits.get_mut(&format!("{kind}Ops")).unwrap());
    }
    assert!(operators.contains("float_topk") && operators.contains("q_slice"));
    let listed = GROUPS.iter().flat_map(|(group, _)| cases::<Jet>(group));
    let listed = BTreeSet::from_iter(listed.map(|case| case.operator));
    operators.retain(|operator| !listed.contains(&operator[..]) && !is_exempt(operator));
    assert!(operators.is_empty(), "without a case: {operators:?}");
    Ok(())
}
