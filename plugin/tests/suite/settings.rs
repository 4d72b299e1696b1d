//! `install`, and the settings.

use std::{env, process::Command};

use burn::tensor::{DType::*, activation::softmax, module::conv2d, ops::ConvOptions};
use burn_jet_plugin::{Config, Family, install, report};

use super::{
    compare::Tolerance,
    harness::{assert_panics, routed},
    tensors::{floats, list, random, read},
};

trials! {
    installing_too_late_says_so_and_leaves_burn_working,
    installing_again_does_nothing,
    the_variables_are_read_when_it_is_installed,
    a_known_run_follows_the_settings,
    strict_mode_fails_the_read_of_a_fallback,
    threads_have_their_own_runs,
}

const CHILD: &str = "BURN_JET_TEST_CHILD";

/// In a process that a test has started: commits a sanitizer's fault, or else installs, sums, and prints what happened.
pub fn serve() -> bool {
    let Ok(order) = env::var(CHILD) else {
        return false;
    };
    if order.ends_with("check") {
        super::planted_faults::commit(&order);
        return true;
    }
    let sum = || read(floats::<1>(&list(&[1.0, 2.0]), F32).sum()).values[0];
    if order == "late" {
        sum();
    }
    match install() {
        Ok(()) => println!("installed"),
        Err(error) => println!("{error}"),
    }
    println!("the sum is {}\n{}", sum(), report());
    true
}

#[track_caller]
fn assert_child_prints(order: &str, disabled: &str, parts: &[&str]) {
    let mut command = Command::new(env::current_exe().expect("a path"));
    let output = command
        .env(CHILD, order)
        .env("BURN_JET_DISABLE", disabled)
        .output();
    let printed = String::from_utf8(output.expect("a child").stdout).expect("text");
    assert!(parts.iter().all(|part| printed.contains(part)), "{printed}");
}

fn installing_too_late_says_so_and_leaves_burn_working() {
    assert_child_prints(
        "late",
        "",
        &[
            "before the first tensor operation",
            "the sum is 3",
            "seen no",
        ],
    );
}

fn installing_again_does_nothing() {
    let sum = || {
        routed(&["sum: jet"], || {
            read(floats::<1>(&list(&[1.0, 2.0]), F32).sum())
        })
    };
    let before = sum();
    assert_eq!(install(), Ok(()));
    assert_eq!(sum(), before);
}

fn the_variables_are_read_when_it_is_installed() {
    assert_child_prints(
        "first",
        "Reduce",
        &["installed", "the sum is 3", "burn: the family is disabled"],
    );
    assert_child_prints(
        "first",
        "sums",
        &["cannot be \"sums\"", "the sum is 3", "seen no"],
    );
}

fn a_known_run_follows_the_settings() {
    let x = random(&[4, 16], -2.0, 2.0, F32, 1);
    let disabled = Config::default().strict(true).disable(Family::Softmax);
    for (config, call) in [
        (Config::default(), "softmax: jet"),
        (disabled, "softmax: burn: the family is disabled"),
    ] {
        config.install();
        let found = routed(&[call], || {
            let result = softmax(floats::<2>(&x, F32) * 2.0, 1);
            // The call may still wait to be fused, and keeps the settings that it was made under.
            Config::default().install();
            read(result)
        });
        Tolerance::of(F32).check(&found, &x.map(|x| 2.0 * x).softmax(1));
    }
}

fn strict_mode_fails_the_read_of_a_fallback() {
    Config::default().strict(true).install();
    let x = || floats::<4>(&random(&[1, 1, 2, 2], 0.0, 1.0, F32, 2), F32);
    let options = ConvOptions::new_with_padding([1; 2], [(0, 1); 2], [1; 2], 1);
    assert_panics(&["strict mode forbids", "padding"], || {
        read(conv2d(x(), x(), None, options))
    });
}

fn threads_have_their_own_runs() {
    let x = random(&[4, 16], -2.0, 2.0, F32, 3);
    let shared = floats::<2>(&x, F32) * 0.5;
    let results = routed(&["softmax: jet"; 8], || {
        let start = |offset: i32| {
            let shared = shared.clone();
            std::thread::spawn(move || read(softmax(shared + offset, 1)))
        };
        Vec::from_iter((0..8).map(start))
            .into_iter()
            .map(|thread| thread.join().expect("no panic"))
            .collect::<Vec<_>>()
    });
    for found in results {
        Tolerance::of(F32).check(&found, &x.map(|x| 0.5 * x).softmax(1));
    }
}
