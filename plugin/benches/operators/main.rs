//! Times the backend's benchmark cases on burn 0.22, with the plugin and without, and prints a table.
//!
//! The plugin cannot be taken out of a process again, so each side runs in one of its own.

#[path = "../../../benches/operators/cases.rs"]
mod cases;
#[path = "../../../benches/operators/timing.rs"]
mod timing;
mod workloads;

use std::{
    env, io,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use burn::tensor::Device;
use clap::Parser;
use serde::{Deserialize, Serialize};

use crate::cases::Case;

/// How many elements of each output the two sides compare.
const SAMPLES: usize = 64;
/// How far those may differ, as a share of the largest. burn's halves err by about this much.
const AGREEMENT: f64 = 0.02;

#[derive(Parser)]
struct Options {
    /// The table of cases.
    #[arg(long, value_name = "FILE", default_value = "../benches/cases.tsv")]
    cases: PathBuf,
    /// Runs the cases that match any filter: sets, ops, dtypes or shapes, joined by `:`.
    #[arg(
        long,
        value_name = "TERMS",
        allow_hyphen_values = true,
        default_value = "core"
    )]
    filter: Vec<String>,
    /// The most device memory that the outputs of one batch of calls may hold.
    #[arg(long, value_name = "MIB", default_value_t = 16384)]
    memory: usize,
    /// Times one side alone, and prints a CSV.
    #[arg(long, value_parser = ["jet", "stock"])]
    side: Option<String>,
    /// Passed by `cargo bench`.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Row {
    time_us: Option<f64>,
    /// The routes of one call, or why it failed.
    note: String,
    samples: String,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let cases = cases::select(cases::load(&options.cases)?, &options.filter)?;
    let Some(side) = &options.side else {
        return compare(&cases, run_side("jet")?, run_side("stock")?);
    };
    if side == "jet" {
        burn_jet_plugin::install()?;
    }
    let (device, mut csv) = (Device::default(), csv::Writer::from_writer(io::stdout()));
    for case in &cases {
        eprintln!("{side}: {case}");
        csv.serialize(
            measure(case, &device, options.memory << 20).unwrap_or_else(|error| Row {
                note: error.to_string().lines().take(1).collect(),
                ..Row::default()
            }),
        )?;
        csv.flush()?;
        device.memory_cleanup();
    }
    Ok(())
}

fn run_side(side: &str) -> Result<Vec<Row>> {
    let mut command = Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1)).args(["--side", side]);
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the side `{side}` failed");
    let rows = csv::Reader::from_reader(&output.stdout[..]).into_deserialize();
    Ok(rows.collect::<Result<_, _>>()?)
}

fn measure(case: &Case, device: &Device, memory: usize) -> Result<Row> {
    device.seed(0);
    let call = workloads::build(case, device)?;
    let sync = || Ok(device.sync()?);
    sync()?;
    let before = burn_jet_plugin::report();
    let outputs = call();
    let report = burn_jet_plugin::report().since(&before);
    let routes = report
        .rows()
        .iter()
        .map(|row| format!("{}: {}", row.operator, row.route));

    let (mut samples, mut bytes) = (Vec::new(), 0);
    for output in outputs {
        let data = output()?;
        let step = data.num_elements().div_ceil(SAMPLES) | 1;
        samples.extend(
            data.iter::<f64>()
                .step_by(step)
                .map(|value| value.to_string()),
        );
        bytes += data.as_bytes().len();
    }
    Ok(Row {
        time_us: Some(1e6 * timing::median_seconds(call, sync, memory / bytes)?),
        note: Vec::from_iter(routes).join("; "),
        samples: samples.join(" "),
    })
}

fn agree(ours: &Row, theirs: &Row) -> Result<bool> {
    let values = |row: &Row| {
        row.samples
            .split(' ')
            .map(str::parse)
            .collect::<Result<Vec<f64>, _>>()
    };
    let (ours, theirs) = (values(ours)?, values(theirs)?);
    let largest = theirs
        .iter()
        .fold(0.0, |largest, value| value.abs().max(largest));
    let near = |(a, b): (&f64, &f64)| (a - b).abs() <= AGREEMENT * largest;
    Ok(ours.len() == theirs.len() && ours.iter().zip(&theirs).all(near))
}

fn compare(cases: &[Case], ours: Vec<Row>, theirs: Vec<Row>) -> Result<()> {
    println!(
        "| Case | Plugin, µs | Stock, µs | Stock / plugin | Routes |\n|---|---:|---:|---:|---|"
    );
    let mut logs = Vec::new();
    for ((case, ours), theirs) in cases.iter().zip(ours).zip(theirs) {
        let (Some(our_time), Some(their_time)) = (ours.time_us, theirs.time_us) else {
            let failed = if ours.time_us.is_none() { ours } else { theirs };
            println!("| {case} | | | | not run: {} |", failed.note);
            continue;
        };
        let (ratio, note) = (their_time / our_time, &ours.note);
        let warning = if agree(&ours, &theirs)? {
            ""
        } else {
            "RESULTS DIFFER; "
        };
        println!("| {case} | {our_time:.1} | {their_time:.1} | {ratio:.2} | {warning}{note} |");
        logs.push(ratio.ln());
    }
    ensure!(!logs.is_empty(), "no case ran");
    let mean = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
    println!(
        "\nThe geometric mean of {} cases of {} is {mean:.2}.",
        logs.len(),
        cases.len()
    );
    Ok(())
}
