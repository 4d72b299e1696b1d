//! Times the chosen plan and its neighbours on an NVIDIA GPU, for tuning without burn.
//!
//! ```text
//! sweep "sum f32 16384,4096 1" "softmax bf16 32768,4096 1" "conv f16 64,256,14,14 256,3,1,1,1"
//! ```
//!
//! A case is an operator, a dtype, a shape, and then the axes, or a convolution's filters, kernel,
//! stride, padding and groups. A shape that ends in `+` is pitched as burn pitches it on CUDA.
//! The test suite checks results; this only times them.

mod case;
mod convolutions;
mod families;
mod formulas;

use std::{collections::HashSet, time::Instant};

use clap::Parser;
use cubecl::{Runtime, client::ComputeClient, cuda::CudaRuntime, future::block_on};

use case::Case;

type Client = ComputeClient<CudaRuntime>;

#[derive(Parser)]
struct Arguments {
    /// The cases to time. The operators are sum, max, any, argmax, mse, bce, bce_logits (both also
    /// with _fast), log_softmax, conv, conv_input and conv_weights; softmax, ce and layer_norm (all also with _backward), and
    /// bce_backward.
    #[arg(required = true)]
    cases: Vec<Case>,
    /// How many of the fastest plans to show. With 0, only the chosen plan is timed.
    #[arg(long, default_value_t = 4)]
    best: usize,
    /// The length of a timed batch of launches, in milliseconds.
    #[arg(long, default_value_t = 10.0)]
    batch: f64,
    /// Launch each plan once and time nothing, for a profiler.
    #[arg(long)]
    once: bool,
}

/// A plan, ready to be launched.
struct Candidate<'a> {
    name: String,
    launch: Box<dyn Fn() + 'a>,
}

fn main() {
    let arguments = Arguments::parse();
    let client = CudaRuntime::client(&Default::default());
    for case in &arguments.cases {
        let mut candidates = families::candidates(&client, case);
        let mut seen = HashSet::new();
        candidates.retain(|candidate| seen.insert(candidate.name.clone()));
        if arguments.best == 0 {
            candidates.truncate(1);
        }
        if arguments.once {
            for candidate in &candidates {
                println!("{}: {}", case.text, candidate.name);
                batch(&client, candidate, 1);
            }
            continue;
        }
        let names = candidates.iter().map(|candidate| &candidate.name);
        let mut timed: Vec<_> = microseconds(&client, &candidates, arguments.batch)
            .into_iter()
            .zip(names)
            .collect();
        println!(
            "{}\n  chosen {:8.1} µs  {}",
            case.text, timed[0].0, timed[0].1
        );
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (time, name) in timed.iter().take(arguments.best) {
            println!("         {time:8.1} µs  {name}");
        }
    }
}

/// The median time of each candidate. The device is slow after the idle time of a compilation, so
/// all are compiled first, and then take turns.
fn microseconds(client: &Client, candidates: &[Candidate], milliseconds: f64) -> Vec<f64> {
    let round = |launches: u32| {
        Vec::from_iter(
            candidates
                .iter()
                .map(|candidate| batch(client, candidate, launches)),
        )
    };
    round(1);
    let launches = (1e3 * milliseconds / batch(client, &candidates[0], 8)).clamp(1.0, 200.0) as u32;
    (0..5).for_each(|_| _ = batch(client, &candidates[0], launches));
    let rounds = [(); 3].map(|()| round(launches));
    let median = |candidate: usize| {
        let mut times = rounds.each_ref().map(|round| round[candidate]);
        times.sort_by(f64::total_cmp);
        times[1]
    };
    (0..candidates.len()).map(median).collect()
}

/// The microseconds for each of `launches` launches.
fn batch(client: &Client, candidate: &Candidate, launches: u32) -> f64 {
    // cubecl's thread may have gone to sleep, and takes as long to wake as several launches.
    block_on(client.sync()).expect("the device works");
    let start = Instant::now();
    (candidate.launch)();
    client.flush().expect("the kernel compiles");
    (1..launches).for_each(|_| (candidate.launch)());
    block_on(client.sync()).expect("the kernel runs");
    start.elapsed().as_secs_f64() * 1e6 / f64::from(launches)
}
