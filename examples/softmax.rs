//! The softmax of one long vector: checked against the CPU, and timed beside stock burn.

use std::{num::NonZeroUsize, process::ExitCode, time::Instant};

use anyhow::{Result, ensure};
use burn::{prelude::*, tensor::activation::softmax};
use clap::Parser;
use device::{Choice, Device, Handle};
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// The error allowed in each probability, as a share of it.
const TOLERANCE: f64 = 1e-5;
const CALLS: u32 = 20;

/// Computes the softmax of one vector on burn-jet and on stock burn, and checks and times both.
#[derive(Parser)]
struct Args {
    /// The length of the vector [default: 16777216, or 262144 on the software device]
    #[arg(long, value_name = "N")]
    len: Option<NonZeroUsize>,
    /// The device to run on.
    #[arg(long, value_enum, default_value_t = Choice::Auto)]
    device: Choice,
}

fn main() -> ExitCode {
    match run(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: Args) -> Result<()> {
    let device = Device::open(args.device)?;
    let default = if device.is_software { 1 << 18 } else { 1 << 24 };
    let len = args.len.map_or(default, usize::from);
    println!("Device: {}\nVector: {len} values of f32\n", device.name);

    let mut random = StdRng::seed_from_u64(0);
    let input = Vec::from_iter((0..len).map(|_| random.random_range(-5f32..5.0)));
    let (ours, stock) = match &device.handle {
        Handle::Cpu(device) => (
            measure::<burn_jet::Cpu>(&input, device)?,
            measure::<burn::backend::Flex>(&input, device)?,
        ),
        #[cfg(feature = "cuda")]
        Handle::Cuda(device) => (
            measure::<burn_jet::Cuda>(&input, device)?,
            measure::<burn::backend::Cuda>(&input, device)?,
        ),
        #[cfg(feature = "wgpu")]
        Handle::Wgpu(device) => (
            measure::<burn_jet::Wgpu>(&input, device)?,
            measure::<burn::backend::Wgpu>(&input, device)?,
        ),
    };
    for (
        name,
        Measured {
            microseconds,
            error,
        },
    ) in [("burn-jet", &ours), ("stock burn", &stock)]
    {
        println!("{name:<10} {microseconds:>10.1} µs a call, largest relative error {error:.1e}");
    }
    println!("\n{}", burn_jet::report());
    ensure!(
        ours.error <= TOLERANCE,
        "burn-jet errs by more than {TOLERANCE:e}"
    );
    Ok(())
}

struct Measured {
    microseconds: f64,
    error: f64,
}

fn measure<B: Backend>(input: &[f32], device: &B::Device) -> Result<Measured> {
    let x = Tensor::<B, 1>::from_floats(input, device);
    let output = softmax(x.clone(), 0).try_into_data()?;
    let exp = |x: &f32| f64::from(*x).exp();
    let sum: f64 = input.iter().map(exp).sum();
    let errors = output
        .iter::<f64>()
        .zip(input)
        .map(|(p, x)| (p * sum / exp(x) - 1.0).abs());

    // The outputs stay alive until the `sync`, so that burn can skip none.
    let batch = || -> Result<f64> {
        let start = Instant::now();
        let _outputs = Vec::from_iter((0..CALLS).map(|_| softmax(x.clone(), 0)));
        B::sync(device)?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS))
    };
    // The first batch compiles, and grows the memory pool.
    batch()?;
    Ok(Measured {
        microseconds: batch()?.min(batch()?),
        error: errors.max_by(f64::total_cmp).unwrap_or(0.0),
    })
}
