//! Times the backend's benchmark cases on burn 0.22, with the plugin or without.
//!
//! The plugin cannot be taken out of a process again. `benches/run.py --plugin` runs both sides.

#[path = "../../../benches/operators/cases.rs"]
mod cases;
#[path = "../../../benches/operators/driver.rs"]
mod driver;
#[path = "../../../benches/operators/row.rs"]
mod row;
mod samples;
#[path = "../../../benches/operators/timing.rs"]
mod timing;
mod workloads;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use burn::tensor::{Device, Tensor, TensorData};
use burn_jet_plugin as jet;
use clap::Parser;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig};

use crate::{
    cases::Case,
    driver::{Bench, Flags, Peer},
    row::{Row, Status, rounded},
    samples::Samples,
};

/// Without that feature, the benchmark runs through wgpu.
const IS_CUDA: bool = cfg!(feature = "cuda");

/// Times burn 0.22's operators through its public API, with the plugin or without.
#[derive(Parser)]
#[command(mut_arg("cases", |cases| cases.default_value("../benches/cases.tsv")))]
struct Options {
    #[command(flatten)]
    flags: Flags,
}

fn main() -> Result<ExitCode> {
    let flags = Options::parse().flags;
    let cases = flags.selected_cases()?;
    let mut config = CubeClRuntimeConfig::from_current_dir().override_from_env();
    config.environment.path = CacheConfig::Directory(flags.cache()?.join("autotune"));
    CubeClRuntimeConfig::set(config);
    if flags.backend == Peer::Jet {
        jet::install()?;
    }
    flags.start_clock();

    let device = Device::default();
    let identity = device.identity().context("the device has no name")?;
    let mut versions = flags.versions();
    versions.push(identity.fingerprint);
    let machine = Row {
        gpu: &identity.name,
        versions: &versions.join("; "),
        ..Row::default()
    };
    flags.run(&Runner(device, &flags), &cases, &machine)
}

fn read(outputs: Vec<workloads::Output>) -> Result<Vec<TensorData>> {
    outputs.into_iter().map(|output| output()).collect()
}

struct Runner<'a>(Device, &'a Flags);

impl Bench for Runner<'_> {
    fn measure(&self, case: &Case, row: &mut Row) -> Result<()> {
        let Self(device, flags) = self;
        let sync = || Ok(device.sync()?);
        device.seed(0);
        let mut call = workloads::build(case, device, false)?;
        let outputs = flags.first_call(&mut call, sync, row)?;

        let outputs = read(outputs)?;
        let mut samples = Samples::of(&outputs, case);
        let bytes = outputs.into_iter().map(|data| data.as_bytes().len());
        let outputs_that_fit = (flags.memory << 20) / bytes.sum::<usize>();
        let seconds = timing::median_seconds(call, sync, outputs_that_fit, None, flags.batch_ms)?;
        row.time_us = Some(rounded(seconds * 1e6, 2));
        if flags.backend == Peer::Stock && samples::is_coarse(case) {
            device.seed(0);
            samples = Samples::of(&read(workloads::build(case, device, true)?())?, case);
        }
        (row.status, row.note) = match samples.judge(case, flags)? {
            None => (Status::Ok, String::new()),
            Some(fault) => (Status::Wrong, fault),
        };
        Ok(())
    }

    fn clean_up(&self) {
        self.0.memory_cleanup();
    }

    fn probe(&self) -> Result<()> {
        let two = Tensor::<1>::ones([1], &self.0) + 1;
        let data = two.try_into_data()?;
        ensure!(data.iter::<f64>().eq([2.0]), "1 + 1 is not 2");
        Ok(())
    }
}
