//! Times the cases of `benches/cases.tsv` on one backend and writes a CSV row for each.
//!
//! burn-jet and stock burn share an autotuner within a process, so a process runs only one of them.
//! `benches/run.py` runs both, and PyTorch, and merges their rows.

mod cases;
mod check;
mod curve;
mod driver;
mod endurance;
mod host;
mod latency;
mod machine;
mod memory;
mod row;
mod runner;
mod timing;
mod workloads;

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use burn::backend::Autodiff;
use burn_jet as jet;
use clap::{Parser, ValueEnum};
use cubecl::config::{
    CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig, compilation::CompilationLogLevel,
};

use crate::driver::{Flags, Peer};

/// Times burn-jet's operators, or stock burn's, through burn's public API.
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    flags: Flags,
    /// A build runs on one device, and this checks which. An optimised one with the feature `cuda`
    /// runs on that. Any other runs on wgpu; a debug build suits `--cases benches/smoke.tsv`.
    #[arg(long, value_enum, default_value = runtime::DEVICE.name())]
    device: Device,
    /// Trains the one selected network for this many steps, with changing batch sizes, and prints
    /// its memory and its kernels in place of times.
    #[arg(long, value_name = "STEPS")]
    endurance: Option<usize>,
    /// Trains the one selected model on the batches in this folder, for `benches/curves.py`.
    #[arg(long, value_name = "DIR")]
    curve: Option<PathBuf>,
    /// Does one half of each case, so that many processes can compile and check, and one then time.
    #[arg(long, value_enum)]
    only: Option<Half>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Half {
    Check,
    Time,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Device {
    Cuda,
    Wgpu,
}

impl Device {
    fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Wgpu => "wgpu",
        }
    }
}

// Each backend takes minutes to monomorphise, so a build has those of one device.
#[cfg(all(feature = "cuda", not(debug_assertions)))]
mod runtime {
    pub type Ours = burn_jet::Cuda;
    pub type Stock = burn::backend::Cuda;
    pub type Runtime = cubecl::cuda::CudaRuntime;
    pub const DEVICE: super::Device = super::Device::Cuda;
}

#[cfg(not(all(feature = "cuda", not(debug_assertions))))]
mod runtime {
    pub type Ours = burn_jet::Wgpu;
    pub type Stock = burn::backend::Wgpu;
    pub type Runtime = cubecl::wgpu::WgpuRuntime;
    pub const DEVICE: super::Device = super::Device::Wgpu;
}

const IS_CUDA: bool = matches!(runtime::DEVICE, Device::Cuda);

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let cases = options.flags.selected_cases()?;

    ensure!(
        options.device == runtime::DEVICE,
        "this build runs on {}: `--help` says which builds run on {}",
        runtime::DEVICE.name(),
        options.device.name()
    );
    let run = match options.flags.backend {
        Peer::Jet => runner::run::<burn_jet::Autodiff<runtime::Ours>, runtime::Runtime>,
        Peer::Stock => runner::run::<Autodiff<runtime::Stock>, runtime::Runtime>,
    };

    configure(&options)?;
    memory::listen();
    options.flags.start_clock();
    match &options.curve {
        Some(folder) => curve::run::<burn_jet::Autodiff<runtime::Ours>>(folder, &cases),
        None => run(&options, &cases),
    }
}

fn configure(options: &Options) -> Result<()> {
    let mut config = CubeClRuntimeConfig::from_current_dir().override_from_env();
    let cache = options.flags.cache()?;
    #[cfg(feature = "cuda")]
    match options.endurance {
        // It counts the kernels that compile.
        Some(_) => burn_jet::Config::from_env()?.cache(false).install(),
        None => burn_jet::Config::from_env()?.cache_dir(&cache).install(),
    }
    config.autotune.cache = CacheConfig::File(cache);
    if options.endurance.is_some() {
        fs::create_dir_all(&options.flags.cache_dir)?;
        config.compilation.logger.level = CompilationLogLevel::Basic;
        config.compilation.logger.file = Some(endurance::compilation_log(options));
    }
    CubeClRuntimeConfig::set(config);
    Ok(())
}
