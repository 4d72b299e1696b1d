//! Times the cases of `benches/cases.tsv` on one backend and writes a CSV row for each.
//!
//! burn-jet and stock burn share an autotuner within a process, so a process runs only one of them.
//! `benches/run.py` runs both, and PyTorch, and merges their rows.

mod cases;
mod check;
mod endurance;
mod host;
mod machine;
mod row;
mod runner;
mod timing;
mod workloads;

use std::{
    fs,
    io::ErrorKind,
    path::PathBuf,
    process::{self, ExitCode},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use burn::backend::Autodiff;
use clap::{Parser, ValueEnum};
use cubecl::config::{
    CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig, compilation::CompilationLogLevel,
};

/// Times burn-jet's operators, or stock burn's, through burn's public API.
#[derive(Parser)]
struct Options {
    /// The backend to time.
    #[arg(long, value_enum, default_value = "jet")]
    backend: Peer,
    /// A build runs on one device, and this checks which. An optimised one with the feature `cuda`
    /// runs on that. Any other runs on wgpu; a debug build suits `--cases benches/smoke.tsv`.
    #[arg(long, value_enum, default_value = runtime::DEVICE.name())]
    device: Device,
    /// The table of cases.
    #[arg(long, value_name = "FILE", default_value = "benches/cases.tsv")]
    cases: PathBuf,
    /// Runs the cases that match any filter. A filter is terms joined by `:`, which must all hold.
    /// A term is a set, op, dtype or shape; `conv*` matches a prefix and `-f16` excludes.
    #[arg(long, value_name = "TERMS", allow_hyphen_values = true)]
    filter: Vec<String>,
    /// Leaves out the first N selected cases, to resume a run.
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: usize,
    /// Ends the process after this long, in the middle of a case if need be.
    #[arg(long, value_name = "SECONDS")]
    time_limit: Option<u64>,
    /// The most device memory that the outputs of one batch of calls may hold.
    #[arg(long, value_name = "MIB", default_value_t = 16384)]
    memory: usize,
    /// Reuses what burn's autotuner found in earlier runs, where by default it starts cold.
    #[arg(long)]
    keep_cache: bool,
    /// Where each backend has its autotune cache.
    #[arg(long, value_name = "DIR", default_value = "target/bench-cache")]
    cache_dir: PathBuf,
    /// The CSV to write, in place of standard output.
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Trains the one selected network for this many steps, with changing batch sizes, and prints
    /// its memory and its kernels in place of times.
    #[arg(long, value_name = "STEPS")]
    endurance: Option<usize>,
    /// Passed by `cargo bench`.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Peer {
    Jet,
    Stock,
}

impl Peer {
    fn name(self) -> &'static str {
        match self {
            Self::Jet => "jet",
            Self::Stock => "stock",
        }
    }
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

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let selected = cases::select(cases::load(&options.cases)?, &options.filter)?;
    let cases = selected.get(options.skip..).unwrap_or_default();

    ensure!(
        options.device == runtime::DEVICE,
        "this build runs on {}: `--help` says which builds run on {}",
        runtime::DEVICE.name(),
        options.device.name()
    );
    let run = match options.backend {
        Peer::Jet => runner::run::<burn_jet::Autodiff<runtime::Ours>, runtime::Runtime>,
        Peer::Stock => runner::run::<Autodiff<runtime::Stock>, runtime::Runtime>,
    };

    configure_cubecl(&options)?;
    if let Some(seconds) = options.time_limit {
        exit_after(seconds);
    }
    run(&options, cases)
}

/// Gives the backend an autotune cache of its own, empty unless it is to be kept.
fn configure_cubecl(options: &Options) -> Result<()> {
    let root = options.cache_dir.join(options.backend.name());
    if !options.keep_cache {
        let cache = root.join("autotune");
        if let Err(error) = fs::remove_dir_all(&cache)
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error).with_context(|| format!("cannot clear {}", cache.display()));
        }
    }
    let mut config = CubeClRuntimeConfig::from_current_dir().override_from_env();
    config.autotune.cache = CacheConfig::File(root);
    if options.endurance.is_some() {
        fs::create_dir_all(&options.cache_dir)?;
        config.compilation.logger.level = CompilationLogLevel::Basic;
        config.compilation.logger.file = Some(endurance::compilation_log(options));
    }
    CubeClRuntimeConfig::set(config);
    Ok(())
}

/// One call can autotune for minutes and cannot be interrupted, so the limit ends the process.
fn exit_after(seconds: u64) {
    thread::spawn(move || {
        thread::sleep(Duration::from_secs(seconds));
        eprintln!("\nstopped at the time limit of {seconds} s");
        process::exit(0);
    });
}
