//! Trains a network for many steps with changing batch sizes, and shows what grows meanwhile.

use std::{
    fs,
    hash::{DefaultHasher, Hasher},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Result, anyhow, bail};
use burn::tensor::backend::AutodiffBackend;
use burn_cubecl::CubeRuntime;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{Options, cases::Case, workloads};

const LINES: usize = 10;

/// Where cubecl notes each kernel that it compiles.
pub fn compilation_log(options: &Options) -> PathBuf {
    let name = format!("compiled-{}.log", std::process::id());
    options.flags.cache_dir.join(name)
}

pub fn run<B: AutodiffBackend, R: CubeRuntime>(
    options: &Options,
    cases: &[Case],
    steps: usize,
) -> Result<ExitCode> {
    let [case] = cases else {
        bail!("--endurance takes one case, but {} match", cases.len())
    };
    let device = B::Device::default();
    B::seed(&device, 0);
    let mut sizes = StdRng::seed_from_u64(0);
    let batch = move |most| sizes.random_range(1..=most);
    let mut step = workloads::training::<B>(case, &device, batch)?.call;

    println!(
        "| steps | host MiB | device MiB in use | reserved | kernels | digest of the results |"
    );
    println!("| ---: | ---: | ---: | ---: | ---: | --- |");
    let mut done = 0;
    for line in 1..=LINES {
        let until = (line * steps).div_ceil(LINES);
        let Some(outputs) = (done..until).map(|_| step()).last() else {
            continue;
        };
        done = until;
        let mut digest = DefaultHasher::new();
        for value in outputs.into_iter().flat_map(|x| x.read().to_vec()) {
            if !value.is_finite() {
                bail!("a result is {value} after {done} steps");
            }
            digest.write_u64(value.to_bits());
        }
        B::sync(&device).map_err(|error| anyhow!("{error}"))?;
        let memory = R::client(&Default::default()).memory_usage()?;
        let log = fs::read_to_string(compilation_log(options))?;
        println!(
            "| {done} | {} | {} | {} | {} | {:016x} |",
            resident_kib().map_or(String::new(), |kib| (kib >> 10).to_string()),
            memory.bytes_in_use >> 20,
            memory.bytes_reserved >> 20,
            log.matches("[Compiling kernel]").count(),
            digest.finish(),
        );
    }
    Ok(ExitCode::SUCCESS)
}

/// Only Linux tells.
fn resident_kib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let (_, rest) = status.split_once("VmRSS:")?;
    rest.split_whitespace().next()?.parse().ok()
}
