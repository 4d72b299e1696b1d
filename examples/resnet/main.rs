//! Classifies images with a pretrained ResNet, or fine-tunes it on a folder of them.

mod checkpoint;
mod classify;
mod fine_tune;
#[path = "../shared/hub.rs"]
mod hub;
mod images;
mod model;

use std::process::ExitCode;

use anyhow::Result;
use burn::tensor::backend::{AutodiffBackend, Backend};
use burn_jet::Autodiff;
use clap::{Parser, Subcommand};
use device::{Choice, Device, Handle};

use crate::{checkpoint::Checkpoint, classify::Classify, fine_tune::FineTune};

/// Classifies images with a pretrained ResNet, or fine-tunes it on a folder of them.
#[derive(Parser)]
struct Args {
    #[command(subcommand)]
    task: Task,
    /// A folder with config.json and model.safetensors, or timm's ResNet-18 or ResNet-50 on the
    /// Hugging Face hub, such as timm/resnet50.a1_in1k.
    #[arg(long, global = true, default_value = "timm/resnet18.a1_in1k")]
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
    /// Names the likeliest classes of images.
    Classify(Classify),
    /// Trains the whole model on your own classes.
    FineTune(FineTune),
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
    let checkpoint = Checkpoint::open(&args.model)?;
    let device = Device::open(args.device)?;
    println!("Device: {}", device.name);
    match &device.handle {
        Handle::Cpu(device) => args
            .task
            .run::<Autodiff<burn_jet::Cpu>, burn::backend::Flex>(&checkpoint, device)?,
        #[cfg(feature = "cuda")]
        Handle::Cuda(device) => args
            .task
            .run::<Autodiff<burn_jet::Cuda>, burn::backend::Cuda>(&checkpoint, device)?,
        #[cfg(feature = "wgpu")]
        Handle::Wgpu(device) => args
            .task
            .run::<Autodiff<burn_jet::Wgpu>, burn::backend::Wgpu>(&checkpoint, device)?,
    }
    if args.report {
        println!("\n{}", burn_jet::report());
    }
    Ok(())
}

impl Task {
    fn run<B: AutodiffBackend, Stock: Backend<Device = B::Device>>(
        &self,
        checkpoint: &Checkpoint,
        device: &B::Device,
    ) -> Result<()> {
        match self {
            Self::Classify(task) => task.run::<B::InnerBackend, Stock>(checkpoint, device),
            Self::FineTune(task) => task.run::<B>(checkpoint, device),
        }
    }
}
