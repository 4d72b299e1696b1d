//! Takes each case through its first call, its check and its timing, and writes its row.

use std::{
    fs::File,
    io::{self, Write},
    panic::{self, AssertUnwindSafe},
    process::ExitCode,
    time::Instant,
};

use anyhow::{Context, Result, anyhow, ensure};
use burn::tensor::{
    DType, Tensor,
    backend::{AutodiffBackend, Backend},
};
use burn_cubecl::CubeRuntime;
use cubecl::MemoryAllocationMode;

use crate::{
    Options, Peer,
    cases::Case,
    endurance,
    host::Host,
    machine::Machine,
    row::{Row, Status, rounded},
    timing,
    workloads::{self, Work},
};

/// The exit code after a case that left the device unusable. `benches/run.py` resumes on it.
const DEVICE_LOST: u8 = 3;

/// A case that moves less than this is served partly from L2, so its bandwidth is not memory's.
const CACHED_BYTES: usize = 96 << 20;

pub fn run<B: AutodiffBackend, R: CubeRuntime>(
    options: &Options,
    cases: &[Case],
) -> Result<ExitCode> {
    if let Some(steps) = options.endurance {
        return endurance::run::<B, R>(options, cases, steps);
    }
    let machine = Machine::measure::<R>(options)?;
    let copy_gb_s = rounded(machine.copy_bandwidth / 1e9, 1);
    eprintln!(
        "{}: {}; copy {copy_gb_s} GB/s",
        machine.gpu, machine.versions
    );

    let sink: Box<dyn Write> = match &options.out {
        Some(path) => Box::new(
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?,
        ),
        None => Box::new(io::stdout()),
    };
    let mut csv = csv::Writer::from_writer(sink);
    let device = B::Device::default();

    for (index, case) in cases.iter().enumerate() {
        eprint!("[{}/{}] {case}: ", index + 1, cases.len());
        let mut row = Row {
            set: &case.set,
            op: &case.op,
            dtype: &case.dtype,
            shape: &case.shape,
            params: &case.params,
            peer: options.backend.name(),
            copy_gb_s,
            cache: if options.keep_cache { "kept" } else { "cold" },
            gpu: &machine.gpu,
            versions: &machine.versions,
            ..Row::default()
        };
        if let Err(error) = catch(|| measure::<B, R>(case, &device, options, &machine, &mut row)) {
            row.status = Status::Failed;
            row.note = one_line(&error);
        }
        // Each size of output fills a pool of its own, and together they would exhaust the device.
        // A failure here is the case's own, and the probe below finds it.
        _ = panic::catch_unwind(AssertUnwindSafe(|| B::memory_cleanup(&device)));
        eprintln!("{row}");
        csv.serialize(&row)?;
        csv.flush()?;

        if row.status == Status::Failed
            && let Err(error) = catch(|| probe::<B::InnerBackend>(&device))
        {
            eprintln!("the device no longer works: {}", one_line(&error));
            eprintln!("resume with --skip {}", options.skip + index + 1);
            return Ok(ExitCode::from(DEVICE_LOST));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Fills `row` step by step, so that it keeps what was measured before a failure.
fn measure<B: AutodiffBackend, R: CubeRuntime>(
    case: &Case,
    device: &B::Device,
    options: &Options,
    machine: &Machine,
    row: &mut Row,
) -> Result<()> {
    let sync = || B::sync(device).map_err(|error| anyhow!("{error}"));
    B::seed(device, 0);
    let mut workload = workloads::build::<B, R>(case, device)?;
    sync()?;

    let before = (options.backend == Peer::Jet).then(burn_jet::report);
    let start = Instant::now();
    let outputs = (workload.call)();
    sync()?;
    row.first_call_ms = Some(rounded(start.elapsed().as_secs_f64() * 1e3, 1));
    if let Some(before) = before {
        row.routes = routes(&burn_jet::report().since(&before));
    }

    let outputs: Vec<Host> = outputs.into_iter().map(|output| output.read()).collect();
    let expected = (workload.expect)(&outputs);
    ensure!(expected.len() == outputs.len(), "an output has no check");
    let checks = expected.iter().zip(&outputs);
    let faults: Vec<String> = checks.filter_map(|(want, got)| want.fault(got)).collect();
    row.status = if faults.is_empty() {
        Status::Ok
    } else {
        Status::Wrong
    };
    row.note = faults.join("; ");
    let output_bytes: usize = outputs.into_iter().map(|output| output.bytes()).sum();

    let outputs_that_fit = (options.memory << 20) / output_bytes;
    let seconds = timing::median_seconds(&mut workload.call, sync, outputs_that_fit)?;
    row.time_us = Some(rounded(seconds * 1e6, 2));
    match workload.work {
        Work::Traffic { input_bytes } => {
            let bytes = input_bytes + output_bytes;
            let share = bytes as f64 / seconds / machine.copy_bandwidth;
            row.copy_share = (bytes >= CACHED_BYTES).then(|| rounded(share, 3));
        }
        Work::Flops(flops) => row.tflops = Some(rounded(flops / seconds / 1e12, 3)),
        Work::Model => {}
    }
    B::memory_cleanup(device);
    let bytes = allocated_bytes::<R, _>(workload.call, sync)?;
    row.allocated_mib = Some(rounded(bytes as f64 / f64::from(1 << 20), 2));
    Ok(())
}

/// The memory that one call takes beyond its inputs: its outputs, and what it frees again.
///
/// cubecl records no peak. But in its persistent mode it allocates exact sizes, and keeps each block
/// for another of the same size, so that what it reserves is at least the peak.
fn allocated_bytes<R: CubeRuntime, T>(
    call: impl FnOnce() -> T,
    sync: impl Fn() -> Result<()>,
) -> Result<u64> {
    let client = R::client(&Default::default());
    let reserved = || -> Result<u64> {
        sync()?;
        Ok(client.memory_usage()?.bytes_reserved)
    };
    let before = reserved()?;
    // SAFETY: no other thread uses the device.
    unsafe { client.allocation_mode(MemoryAllocationMode::Persistent) };
    let _outputs = call();
    let after = reserved();
    // SAFETY: as above.
    unsafe { client.allocation_mode(MemoryAllocationMode::Auto) };
    Ok(after?.saturating_sub(before))
}

/// The kernels that one call took, and the reasons for its fallbacks.
fn routes(report: &burn_jet::Report) -> String {
    let routes = report.rows().iter().map(|row| match row.calls {
        1 => format!("{}: {}", row.operator, row.route),
        calls => format!("{} x{calls}: {}", row.operator, row.route),
    });
    routes.collect::<Vec<_>>().join("; ")
}

/// A CUDA fault, or a panic on burn's server thread, can make every later launch fail.
fn probe<B: Backend>(device: &B::Device) -> Result<()> {
    let two = Tensor::<B, 1>::from_data([1f32], (device, DType::F32)).add_scalar(1);
    ensure!(Host::new(two.into_data()).at(0) == 2.0, "1 + 1 is not 2");
    Ok(())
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
