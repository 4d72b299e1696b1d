//! Times each case of `cases.tsv` on burn-jet, burn-flex and burn-ndarray, and prints a row for each.
//! `benches/cpu.py` adds PyTorch's.

mod operators;
mod training;

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use burn::{
    backend::{Autodiff, Flex},
    prelude::*,
    tensor::backend::AutodiffBackend,
};
use burn_ndarray::NdArray;
use clap::Parser;
use rayon::prelude::*;

/// Of the largest result, by which burn-jet's may differ from the nearer of burn's. Their long sums drift.
const TOLERANCE: f64 = 5e-3;
const WARM_UP: Duration = Duration::from_millis(50);
const TIMED: Duration = Duration::from_millis(300);
const LEAST_CALLS: usize = 5;
/// How often a case and the copy take turns. On a shared machine, the memory's speed changes within seconds.
const ROUNDS: usize = 5;

#[derive(Parser)]
struct Args {
    /// Runs the cases whose line contains all of these.
    filters: Vec<String>,
    /// Times burn-jet alone, and checks nothing: for a profiler.
    #[arg(long)]
    alone: bool,
}

/// A line of the table.
pub struct Case<'a> {
    op: &'a str,
    shape: Vec<usize>,
    view: &'a str,
    axis: Option<usize>,
}

/// One call. It returns a way to read its result.
pub type Call = Box<dyn FnMut() -> Box<dyn FnOnce() -> TensorData>>;

/// The median time of `call`, in µs.
fn median(mut call: impl FnMut()) -> f64 {
    let [_, mut times] = [(WARM_UP, 1), (TIMED, LEAST_CALLS)].map(|(budget, least)| {
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.len() < least || start.elapsed() < budget {
            let start = Instant::now();
            call();
            times.push(start.elapsed());
        }
        times
    });
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e6
}

/// The time of the case, and its first result.
fn measure<B: AutodiffBackend>(case: &Case) -> (f64, Vec<f64>) {
    let mut call =
        training::call::<B>(case).unwrap_or_else(|| operators::call::<B::InnerBackend>(case));
    let first = call()().iter::<f64>().collect();
    let time = median(|| {
        // The result is held during the `sync`, so that burn-jet must store it.
        let _result = call();
        B::sync(&Default::default()).expect("the call succeeds");
    });
    (time, first)
}

/// The time that rayon's threads take to read and write so many bytes in all, at their rate for 64 MiB.
fn threaded_copy(bytes: usize) -> f64 {
    const LEN: usize = 64 << 20;
    const PIECE: usize = 1 << 17;
    let (from, mut to) = (vec![1u8; LEN], vec![2u8; LEN]);
    let time = median(|| {
        let pieces = black_box(&mut to)
            .par_chunks_mut(PIECE)
            .zip(from.par_chunks(PIECE));
        pieces.for_each(|(to, from)| to.copy_from_slice(from));
    });
    time * bytes as f64 / (2 * LEN) as f64
}

fn agree(result: &[f64], expected: &[f64]) -> bool {
    let largest = expected
        .iter()
        .fold(0.0, |largest, value| value.abs().max(largest));
    let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= TOLERANCE * largest;
    result.len() == expected.len() && result.iter().zip(expected).all(is_near)
}

fn main() {
    let args = Args::parse();
    let is_chosen = |line: &&str| args.filters.iter().all(|filter| line.contains(filter));
    for line in include_str!("cases.tsv").lines().skip(1).filter(is_chosen) {
        let fields = Vec::from_iter(line.split('\t'));
        let case = Case {
            op: fields[1],
            shape: Vec::from_iter(
                fields[2]
                    .split(',')
                    .map(|len| len.parse().expect("a length")),
            ),
            view: fields[3],
            axis: fields[4].parse().ok(),
        };
        let ours = || measure::<burn_jet::Autodiff<burn_jet::Cpu>>(&case);
        let (mut time, result) = ours();
        let copy = operators::traffic(&case).map(|bytes| {
            let mut rounds = [(); ROUNDS].map(|()| [ours().0, threaded_copy(bytes)]);
            rounds.sort_by(|a, b| (a[0] / a[1]).total_cmp(&(b[0] / b[1])));
            let [own, copy] = rounds[ROUNDS / 2];
            time = own;
            copy
        });
        let peers = (!args.alone).then(|| {
            [
                measure::<Autodiff<Flex>>(&case),
                measure::<Autodiff<NdArray>>(&case),
            ]
        });
        assert!(
            peers
                .as_ref()
                .is_none_or(|peers| peers.iter().any(|peer| agree(&result, &peer.1))),
            "burn-jet differs from both of burn's backends in {line}"
        );
        let [flex, ndarray] = [0, 1].map(|place| peers.as_ref().map(|peers| peers[place].0));
        let times = [Some(time), flex, ndarray, copy];
        let times = times.map(|time| time.map_or(String::new(), |time| format!("{time:.2}")));
        println!("{line}\t{}", times.join("\t"));
    }
}
