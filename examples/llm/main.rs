//! Continues a prompt with a pretrained GPT-2, or fine-tunes it on a text file.

mod checkpoint;
mod config;
mod fine_tune;
mod generate;
#[path = "../shared/hub.rs"]
mod hub;
mod logits;
mod model;
#[path = "../shared/progress.rs"]
mod progress;
mod sampling;
mod text;
#[cfg(test)]
mod tiny;

use std::{io, process::ExitCode};

use anyhow::Result;
use burn::tensor::backend::AutodiffBackend;
use burn_jet::Autodiff;
use clap::{Parser, Subcommand};
use device::{Choice, Device, Handle};

use crate::{checkpoint::Checkpoint, fine_tune::FineTune, generate::Generate, logits::Logits};

/// Continues a prompt with a pretrained GPT-2, or fine-tunes it on a text file.
#[derive(Parser)]
#[command(name = "llm")]
struct Args {
    #[command(subcommand)]
    task: Task,
    /// A folder with config.json, model.safetensors and tokenizer.json, or a GPT-2 on the Hugging
    /// Face hub, such as distilbert/distilgpt2.
    #[arg(long, global = true, default_value = "openai-community/gpt2")]
    model: String,
    /// The device to run on.
    #[arg(long, global = true, value_enum, default_value_t = Choice::Auto)]
    device: Choice,
    /// Ends with the kernels that were taken.
    #[arg(long, global = true)]
    report: bool,
}

#[derive(Subcommand)]
enum Task {
    /// Continues a prompt, and prints each token as it comes.
    Generate(Generate),
    /// Trains the whole model on your own text.
    FineTune(FineTune),
    /// Prints a line of JSON for each token of a prompt: its id, and the logits of the next one.
    Logits(Logits),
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
    let Args { task, .. } = &args;
    let checkpoint = Checkpoint::open(&args.model)?;
    let device = Device::open(args.device)?;
    eprintln!("Device: {}", device.name);
    match &device.handle {
        Handle::Cpu(device) => task.run::<Autodiff<burn_jet::Cpu>>(&checkpoint, device)?,
        #[cfg(feature = "cuda")]
        Handle::Cuda(device) => task.run::<Autodiff<burn_jet::Cuda>>(&checkpoint, device)?,
        #[cfg(feature = "wgpu")]
        Handle::Wgpu(device) => task.run::<Autodiff<burn_jet::Wgpu>>(&checkpoint, device)?,
    }
    if args.report {
        eprintln!("\n{}", burn_jet::report());
    }
    Ok(())
}

impl Task {
    fn run<B: AutodiffBackend>(&self, checkpoint: &Checkpoint, device: &B::Device) -> Result<()> {
        let out = &mut io::stdout();
        match self {
            Self::Generate(task) => task.run::<B::InnerBackend>(checkpoint, device, out),
            Self::FineTune(task) => task.run::<B>(checkpoint, device),
            Self::Logits(task) => task.run::<B::InnerBackend>(checkpoint, device, out),
        }
    }
}
