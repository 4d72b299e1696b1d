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
mod families;

use std::time::Instant;

use clap::Parser;
use cubecl::{Runtime, client::ComputeClient, cuda::CudaRuntime, future::block_on};

use case::Case;

type Client = ComputeClient<CudaRuntime>;

#[derive(Parser)]
struct Arguments {
    /// The cases to time.
    #[arg(required = true)]
    cases: Vec<Case>,
    /// How many of the fastest plans to show. With 0, only the chosen plan is timed.
    #[arg(long, default_value_t = 4)]
    best: usize,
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
        if arguments.best == 0 {
            candidates.truncate(1);
        }
        // The device idles while a case is prepared, and is slow for a moment afterwards.
        (0..5).for_each(|_| _ = microseconds(&client, &candidates[0]));
        let timed = candidates
            .iter()
            .map(|candidate| (microseconds(&client, candidate), &candidate.name));
        let mut timed: Vec<_> = timed.collect();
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

/// The time of one launch: the better of two batches, after one launch that compiles it.
fn microseconds(client: &Client, candidate: &Candidate) -> f64 {
    let batch = |launches: u32| {
        let start = Instant::now();
        (0..launches).for_each(|_| (candidate.launch)());
        block_on(client.sync()).expect("the kernel runs");
        start.elapsed().as_secs_f64() * 1e6 / f64::from(launches)
    };
    batch(1);
    let launches = (5000.0 / batch(1)).clamp(1.0, 100.0) as u32;
    batch(launches).min(batch(launches))
}
