//! Seeded random programs, on burn-jet and on burn-ndarray.

#[macro_use]
mod machine;
mod chains;
mod discrete;
mod operations;

use std::{env, ops::Range, panic};

use burn::{
    backend::{Autodiff, NdArray},
    prelude::*,
    tensor::backend::AutodiffBackend,
};
use burn_jet::Config;

use self::machine::Machine;
use super::{
    gradients::{Balanced, Fused, Split},
    tensors::read,
};
use crate::{Jet, reference::Array};

trials! {
    random_programs_match_ndarray,
}

/// Other seeds than the usual ones, as `first..end`.
const SEEDS: &str = "BURN_JET_TEST_PROGRAMS";
/// The error allowed, as a share of 1 plus a tensor's largest value.
const TOLERANCE: f64 = 1e-4;
/// How many disturbed runs may explain a larger one.
const DISTURBED_RUNS: u64 = 16;

/// A program's outputs and listing, given its seed and that of its noise.
type Run = fn(u64, Option<u64>) -> (Vec<Array>, String);

fn infer<B: Backend>(seed: u64, noise: Option<u64>) -> (Vec<Array>, String) {
    let mut machine = Machine::<B>::run(seed, noise);
    machine.leaves.clear();
    machine.read_held();
    (machine.outputs, machine.listing)
}

fn train<B: AutodiffBackend>(seed: u64, noise: Option<u64>) -> (Vec<Array>, String) {
    let mut machine = Machine::<B>::run(seed, noise);
    let loss = machine.loss();
    let gradients = loss.backward();
    machine.outputs.push(read(loss));
    machine.read_held();
    for leaf in &machine.leaves {
        let zeros = || Array::from_fn(&leaf.dims(), |_| 0.0);
        let gradient = leaf.grad(&gradients).map_or_else(zeros, read);
        machine.outputs.push(gradient);
    }
    (machine.outputs, machine.listing)
}

/// The largest difference between two outputs, relative to the second.
fn distance(actual: &Array, expected: &Array) -> f64 {
    let apart = |(a, b): (&f64, &f64)| match a == b || a.is_nan() && b.is_nan() {
        true => 0.0,
        false => (a - b).abs().min(f64::MAX),
    };
    let finite = expected.values.iter().filter(|value| value.is_finite());
    let size = finite.fold(0.0, |most, value| value.abs().max(most));
    let pairs = actual.values.iter().zip(&expected.values);
    match actual.shape == expected.shape {
        true => pairs.map(apart).fold(0.0, f64::max) / (1.0 + size),
        false => f64::MAX,
    }
}

enum Verdict {
    Equal,
    /// It differs, but no more than rounding moves the reference: at a tie, say.
    Unstable,
    Wrong(String),
}

fn verdict(seed: u64) -> Verdict {
    let gradients = train::<Autodiff<NdArray>> as Run;
    let (name, ours, reference): (_, Run, Run) = match seed % 5 {
        0 | 1 => ("inference", infer::<Jet>, infer::<NdArray>),
        2 => ("burn_jet::Autodiff", train::<Fused>, gradients),
        3 => ("balanced checkpointing", train::<Balanced>, gradients),
        _ => ("burn's Autodiff", train::<Split>, gradients),
    };
    Config::default().strict(seed % 2 == 1).install();
    let (expected, listing) = reference(seed, None);
    let Ok((actual, _)) = panic::catch_unwind(|| ours(seed, None)) else {
        return Verdict::Wrong(format!("{name} panics in{listing}"));
    };

    let mut verdict = Verdict::Equal;
    for (at, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        let error = distance(actual, expected);
        let explains =
            |noise| error < 2.0 * distance(&reference(seed, Some(noise)).0[at], expected);
        if error <= TOLERANCE {
            continue;
        }
        if !(0..DISTURBED_RUNS).any(explains) {
            return Verdict::Wrong(format!(
                "in {name}, output {at} errs by {error:.1e}{listing}"
            ));
        }
        verdict = Verdict::Unstable;
    }
    verdict
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var(SEEDS) else {
        return 0..300;
    };
    let parse = |(first, end): (&str, &str)| Some(first.parse().ok()?..end.parse().ok()?);
    let seeds = text.split_once("..").and_then(parse);
    seeds.unwrap_or_else(|| panic!("{SEEDS} takes a range such as 0..1000, not {text:?}"))
}

fn random_programs_match_ndarray() {
    let (mut equal, mut unstable, mut wrong) = (0, Vec::new(), Vec::new());
    for seed in seeds() {
        match verdict(seed) {
            Verdict::Equal => equal += 1,
            Verdict::Unstable => unstable.push(seed),
            Verdict::Wrong(how) => {
                eprintln!("program {seed}: {how}");
                wrong.push(seed);
            }
        }
    }
    eprintln!("{equal} programs agree; unstable: {unstable:?}; wrong: {wrong:?}");
    assert!(wrong.is_empty(), "wrong programs: {wrong:?}");
    assert!(
        unstable.len() * 20 <= equal,
        "too few programs were checked"
    );
}
