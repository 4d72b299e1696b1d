//! Times the chosen plan and its neighbours on an NVIDIA GPU, for tuning without burn.
//!
//! ```text
//! sweep "sum f32 16384,4096 1" "softmax bf16 32768,4096 1" "conv f16 64,256,14,14 256,3,1,1,1"
//! ```
//!
//! A case is an operator, a dtype, a shape, and then the axes, or a convolution's filters, kernel,
//! stride, padding and groups. A product's shape is any batch axes, rows, depth and columns. Its
//! parameters are 1 for each operand that is transposed, and then 1 for a bias or 2 for a GELU after
//! it. Attention's shape is the batch, heads, queries, keys and the size of a head, and its parameter is 1
//! for a causal flag or 2 for such a mask, and then 1 for dropout. A batch norm's is 1 for a ReLU after it.
//! A shape that ends in `+` is pitched as burn pitches it on CUDA.
//! The test suite checks results; this only times them.

mod attentions;
mod batch_norms;
mod case;
mod convolutions;
mod families;
mod formulas;
mod matmuls;

use std::{cell::LazyCell, collections::HashSet, fs::File, path::PathBuf, time::Instant};

use burn_jet_kernels::{
    Error, View,
    replay::{Recorder, Taped},
};
use clap::Parser;
use cubecl::{Runtime, client::ComputeClient, cuda::CudaRuntime, future::block_on};

use case::Case;

type Client = ComputeClient<CudaRuntime>;

#[derive(Parser)]
struct Arguments {
    /// The cases to time. The operators are sum, max, any, argmax, var, mse, bce, bce_logits (both also
    /// with _fast), log_softmax, conv, conv_input and conv_weights; softmax, ce, layer_norm and group_norm (all also with _backward;
    /// a group spans the given axis and those after it), and bce_backward; matmul, matmul_mma (without wgmma) and matmul_f32 (without tensor cores); attention,
    /// attention_queries and attention_keys; batch_norm, and the same with _moments, _sums or _backward.
    #[arg(required = true)]
    cases: Vec<Case>,
    /// How many of the fastest plans to show. With 0, only the chosen plan is timed.
    #[arg(long, default_value_t = 4)]
    best: usize,
    /// How many plans to try at most, in the order of their estimates.
    #[arg(long, default_value_t = usize::MAX)]
    most: usize,
    /// The length of a timed batch of launches, in milliseconds.
    #[arg(long, default_value_t = 10.0)]
    batch: f64,
    /// Launch each plan once and time nothing, for a profiler.
    #[arg(long)]
    once: bool,
    /// Try only the plans whose name contains this.
    #[arg(long, default_value = "")]
    only: String,
    /// A file to lock while timing, so that several sweeps can compile side by side.
    #[arg(long)]
    lock: Option<PathBuf>,
}

/// A plan, ready to be launched.
struct Candidate<'a> {
    name: String,
    launch: Box<dyn Fn() + 'a>,
}

/// A candidate whose launches are recorded at its first, since planning takes longer than a small kernel.
fn recorded<'a>(
    client: &'a Client,
    name: String,
    inputs: Vec<View>,
    launch: impl FnOnce(&ComputeClient<Taped<CudaRuntime>>, Vec<View>) -> Result<Vec<View>, Error> + 'a,
) -> Candidate<'a> {
    let handles = Vec::from_iter(inputs.iter().map(|view| view.handle.clone()));
    let recording = LazyCell::new(move || {
        let recorder = Recorder::<CudaRuntime>::new(&Default::default());
        recorder.record(&inputs, launch).expect("a checked plan")
    });
    // SAFETY: these are the recorded buffers.
    let launch = Box::new(move || drop(unsafe { recording.replay(client, handles.clone(), &[]) }));
    Candidate { name, launch }
}

fn main() {
    let arguments = Arguments::parse();
    let client = CudaRuntime::client(&Default::default());
    let candidates = |case| {
        let (mut candidates, mut seen) = (families::candidates(&client, case), HashSet::new());
        candidates.retain(|it| it.name.contains(&arguments.only) && seen.insert(it.name.clone()));
        candidates.truncate(if arguments.best == 0 {
            1
        } else {
            arguments.most
        });
        candidates
    };
    if arguments.once || arguments.lock.is_some() {
        for case in &arguments.cases {
            for candidate in candidates(case) {
                batch(&client, &candidate, 1);
                if arguments.once {
                    println!("{}: {}", case.text, candidate.name);
                }
            }
        }
    }
    let lock = arguments.lock.as_ref().map(File::create).transpose();
    let lock = lock.expect("a file to lock");
    lock.iter().for_each(|file| file.lock().expect("a lock"));
    for case in arguments.cases.iter().filter(|_| !arguments.once) {
        let candidates = candidates(case);
        if candidates.is_empty() {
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
