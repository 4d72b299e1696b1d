//! Takes each case through its first call, its check and its timing, and writes its row.

use std::{marker::PhantomData, process::ExitCode};

use anyhow::{Result, anyhow, ensure};
use burn::tensor::{
    DType, Tensor,
    backend::{AutodiffBackend, Backend},
};
use burn_cubecl::CubeRuntime;

use crate::{
    Half, Options,
    cases::Case,
    driver::{Bench, Flags, Peer},
    endurance,
    host::Host,
    latency,
    machine::Machine,
    memory,
    row::{Row, Status, rounded},
    timing,
    workloads::{self, Expect, Outputs, Work, Workload},
};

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
    let shared = Row {
        copy_gb_s: Some(rounded(machine.copy_bandwidth / 1e9, 1)),
        gpu: &machine.gpu,
        versions: &machine.versions,
        ..Row::default()
    };
    let runner = Runner::<B, R> {
        device: B::Device::default(),
        flags: &options.flags,
        only: options.only,
        machine: &machine,
        runtime: PhantomData,
    };
    options.flags.run(&runner, cases, &shared)
}

struct Runner<'a, B: Backend, R> {
    device: B::Device,
    flags: &'a Flags,
    only: Option<Half>,
    machine: &'a Machine,
    runtime: PhantomData<R>,
}

impl<B: AutodiffBackend, R: CubeRuntime> Bench for Runner<'_, B, R> {
    fn measure(&self, case: &Case, row: &mut Row) -> Result<()> {
        let device = &self.device;
        let sync = || B::sync(device).map_err(|error| anyhow!("{error}"));
        B::seed(device, 0);
        let single = latency::split(&case.op);
        let called = Case {
            op: single.map_or(&case.op[..], |(op, _)| op).into(),
            ..case.clone()
        };
        let Workload {
            mut call,
            expect,
            work,
        } = workloads::build::<B, R>(&called, device)?;
        let outputs = self.flags.first_call(&mut call, sync, row)?;
        let output_bytes: usize = outputs.iter().map(|output| output.bytes()).sum();

        if self.only == Some(Half::Time) {
            drop((outputs, expect));
            row.status = Status::Unchecked;
        } else {
            check(outputs, expect, row)?;
        }
        if self.only == Some(Half::Check) {
            // Later calls, and two in a row, can take kernels that the first did not.
            let _outputs = [call(), call()];
            return sync();
        }
        if let Some((_, pause)) = single {
            let call_and_read = || call().into_iter().for_each(|output| drop(output.read()));
            let seconds = latency::median_seconds(call_and_read, pause);
            row.time_us = Some(rounded(seconds * 1e6, 2));
            return sync();
        }

        let outputs_that_fit = (self.flags.memory << 20) / output_bytes;
        let flops = match work {
            Work::Flops(flops) => Some(flops),
            _ => None,
        };
        let seconds = timing::median_seconds(
            &mut call,
            sync,
            outputs_that_fit,
            flops,
            self.flags.batch_ms,
        )?;
        row.time_us = Some(rounded(seconds * 1e6, 2));
        match work {
            Work::Traffic { input_bytes } => {
                let bytes = input_bytes + output_bytes;
                let share = bytes as f64 / seconds / self.machine.copy_bandwidth;
                row.copy_share = (bytes >= CACHED_BYTES).then(|| rounded(share, 3));
            }
            Work::Flops(flops) => row.tflops = Some(rounded(flops / seconds / 1e12, 3)),
            Work::Model => {}
        }
        if self.flags.backend == Peer::Jet {
            let bytes = memory::peak_beyond_inputs::<R, _>(&mut call, sync)?;
            row.allocated_mib = Some(rounded(bytes as f64 / f64::from(1 << 20), 2));
        }
        Ok(())
    }

    fn clean_up(&self) {
        B::memory_cleanup(&self.device);
    }

    fn probe(&self) -> Result<()> {
        let one = Tensor::<B::InnerBackend, 1>::from_data([1f32], (&self.device, DType::F32));
        let two = Host::new(one.add_scalar(1).into_data());
        ensure!(two.at(0) == 2.0, "1 + 1 is not 2");
        Ok(())
    }
}

/// Compares the first call's outputs with the reference, and notes the outcome.
fn check(outputs: Outputs, expect: Expect, row: &mut Row) -> Result<()> {
    let outputs: Vec<Host> = outputs.into_iter().map(|output| output.read()).collect();
    let expected = expect(&outputs);
    ensure!(expected.len() == outputs.len(), "an output has no check");
    let checks = expected.iter().zip(&outputs);
    let faults: Vec<String> = checks.filter_map(|(want, got)| want.fault(got)).collect();
    row.status = if faults.is_empty() {
        Status::Ok
    } else {
        Status::Wrong
    };
    row.note = faults.join("; ");
    Ok(())
}
