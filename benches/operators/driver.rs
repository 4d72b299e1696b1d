//! What `benches/run.py` asks of a burn peer: its flags, and a row for each case, failed or not.
//!
//! The plugin's benchmark is built with this file too.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    process::{self, ExitCode},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use clap::{Args, ValueEnum};

use crate::{
    cases::{self, Case},
    jet,
    row::{Row, Status, rounded},
};

/// The exit code after a case that left the device unusable. `benches/run.py` resumes on it.
const DEVICE_LOST: u8 = 3;

#[derive(Args)]
pub struct Flags {
    /// The backend to time.
    #[arg(long, value_enum, default_value = "jet")]
    pub backend: Peer,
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
    pub memory: usize,
    /// About how long a batch of calls lasts.
    #[arg(long, value_name = "MS", default_value_t = crate::timing::BATCH_MS)]
    pub batch_ms: u64,
    /// Reuses what burn's autotuner found in earlier runs, where by default it starts cold.
    #[arg(long)]
    keep_cache: bool,
    /// Where each backend has its caches: of kernels, and of autotuning.
    #[arg(long, value_name = "DIR", default_value = "target/bench-cache")]
    pub cache_dir: PathBuf,
    /// The CSV to write, in place of standard output.
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Passed by `cargo bench`.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Peer {
    Jet,
    Stock,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Jet => "jet",
            Self::Stock => "stock",
        }
    }
}

/// A device, on which cases are measured.
pub trait Bench {
    /// Fills `row` step by step, so that it keeps what was measured before a failure.
    fn measure(&self, case: &Case, row: &mut Row) -> Result<()>;
    /// Frees the memory that the device keeps for reuse.
    fn clean_up(&self);
    /// Computes something. A fault, or a panic on burn's thread, can make every later launch fail.
    fn probe(&self) -> Result<()>;
}

impl Flags {
    pub fn selected_cases(&self) -> Result<Vec<Case>> {
        let selected = cases::select(cases::load(&self.cases)?, &self.filter)?;
        Ok(selected.into_iter().skip(self.skip).collect())
    }

    /// The backend's own folder, in which `autotune` is gone unless it is to be kept.
    pub fn cache(&self) -> Result<PathBuf> {
        let root = self.cache_dir.join(self.backend.name());
        let tuned = root.join("autotune");
        if !self.keep_cache
            && let Err(error) = fs::remove_dir_all(&tuned)
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error).with_context(|| format!("cannot clear {}", tuned.display()));
        }
        Ok(root)
    }

    /// One call can autotune for minutes and cannot be interrupted, so the limit ends the process.
    pub fn start_clock(&self) {
        if let Some(seconds) = self.time_limit {
            thread::spawn(move || {
                thread::sleep(Duration::from_secs(seconds));
                eprintln!("\nstopped at the time limit of {seconds} s");
                process::exit(0);
            });
        }
    }

    /// Writes a row for each case. `machine` has the columns that they share.
    pub fn run(&self, bench: &impl Bench, cases: &[Case], machine: &Row) -> Result<ExitCode> {
        eprintln!("{}: {}", machine.gpu, machine.versions);
        let sink: Box<dyn Write> = match &self.out {
            Some(path) => Box::new(
                File::create(path).with_context(|| format!("cannot write {}", path.display()))?,
            ),
            None => Box::new(io::stdout()),
        };
        let mut csv = csv::Writer::from_writer(sink);

        for (index, case) in cases.iter().enumerate() {
            eprint!("[{}/{}] {case}: ", index + 1, cases.len());
            let mut row = Row {
                set: &case.set,
                op: &case.op,
                dtype: &case.dtype,
                shape: &case.shape,
                params: &case.params,
                peer: self.backend.name(),
                cache: if self.keep_cache { "kept" } else { "cold" },
                ..machine.clone()
            };
            if let Err(error) = catch(|| bench.measure(case, &mut row)) {
                row.status = Status::Failed;
                row.note = one_line(&error);
            }
            // Each size of output fills a pool of its own, and together they would exhaust the
            // device. A failure here is the case's own, and the probe below finds it.
            _ = panic::catch_unwind(AssertUnwindSafe(|| bench.clean_up()));
            eprintln!("{row}");
            csv.serialize(&row)?;
            csv.flush()?;

            if row.status == Status::Failed
                && let Err(error) = catch(|| bench.probe())
            {
                eprintln!("the device no longer works: {}", one_line(&error));
                eprintln!("resume with --skip {}", self.skip + index + 1);
                return Ok(ExitCode::from(DEVICE_LOST));
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Makes a case's first call, and notes its time and the routes that it took.
    pub fn first_call<T>(
        &self,
        call: impl FnOnce() -> T,
        sync: impl Fn() -> Result<()>,
        row: &mut Row,
    ) -> Result<T> {
        sync()?;
        let before = (self.backend == Peer::Jet).then(jet::report);
        let start = Instant::now();
        let outputs = call();
        sync()?;
        row.first_call_ms = Some(rounded(start.elapsed().as_secs_f64() * 1e3, 1));
        if let Some(before) = before {
            row.routes = routes(&jet::report().since(&before));
        }
        Ok(outputs)
    }

    /// What the crate's `Cargo.lock` says of the versions that are timed.
    pub fn versions(&self) -> Vec<String> {
        let ours = format!("{} {}", env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
        let ours = (self.backend == Peer::Jet).then_some(ours);
        let theirs = ["burn", "cubecl"].into_iter().filter_map(locked_version);
        ours.into_iter().chain(theirs).collect()
    }
}

/// The newest version of `package`. burn's backend suite brings in older ones too.
fn locked_version(package: &str) -> Option<String> {
    const LOCK: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.lock"));
    let entry = format!("name = \"{package}\"\nversion = \"");
    let numbers =
        |version: &&str| Vec::from_iter(version.split('.').map(|part| part.parse::<u32>().ok()));
    let versions = LOCK.split(&entry).skip(1);
    let versions = versions.filter_map(|rest| rest.split('"').next());
    Some(format!("{package} {}", versions.max_by_key(numbers)?))
}

/// The kernels that one call took, and the reasons for its fallbacks.
fn routes(report: &jet::Report) -> String {
    let routes = report.rows().iter().map(|row| match row.calls {
        1 => format!("{}: {}", row.operator, row.route),
        calls => format!("{} x{calls}: {}", row.operator, row.route),
    });
    routes.collect::<Vec<_>>().join("; ")
}

/// Turns a panic into an error.
fn catch(step: impl FnOnce() -> Result<()>) -> Result<()> {
    panic::catch_unwind(AssertUnwindSafe(step)).unwrap_or_else(|payload| {
        let owned = payload.downcast_ref::<String>().map(String::as_str);
        let message = owned.or(payload.downcast_ref::<&str>().copied());
        Err(anyhow!("panic: {}", message.unwrap_or("no message")))
    })
}

/// The start of an error's text: cubecl's errors can hold a backtrace or a kernel's source.
fn one_line(error: &anyhow::Error) -> String {
    let text = format!("{error:#}");
    let words: Vec<&str> = text.split_whitespace().collect();
    words.join(" ").chars().take(300).collect()
}
