//! Trains an ordinary burn CNN on Fashion-MNIST, on burn-jet or on stock burn.
//!
//! Only this file names burn-jet. The model and the training loop are generic over the backend.

mod batch;
mod compare;
mod data;
mod evaluate;
mod model;
#[path = "../shared/progress.rs"]
mod progress;
mod train;

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use burn::{backend::Autodiff, module::AutodiffModule, prelude::Backend};
use clap::{Parser, ValueEnum, builder::RangedU64ValueParser};
use device::{Choice, Device, Handle};

use crate::{data::Dataset, model::Cnn, train::Schedule};

const EPOCHS: usize = 5;
const CPU_EPOCHS: usize = 1;
const BATCH_SIZE: usize = 128;

/// The software device's defaults, which two cores get through in about two minutes. Small batches
/// get more steps out of so few images.
const SOFTWARE_SUBSET: usize = 1024;
const SOFTWARE_BATCH_SIZE: usize = 32;

/// Trains a small CNN on Fashion-MNIST and reports its accuracy and speed.
#[derive(Parser)]
struct Args {
    /// The folder with Fashion-MNIST's four IDX files, gzipped or not.
    #[arg(long, value_name = "DIR", default_value = data::DEBIAN_DIR)]
    data: PathBuf,

    /// The backend to train on.
    #[arg(long, value_enum, default_value_t = Library::Jet)]
    backend: Library,

    /// The device to train on.
    #[arg(long, value_enum, default_value_t = Choice::Auto)]
    device: Choice,

    #[arg(long, value_name = "N", help = format!(
        "Passes over the training images \
         [default: {EPOCHS}, or {CPU_EPOCHS} without a GPU]"
    ))]
    epochs: Option<NonZeroUsize>,

    #[arg(
        long,
        value_name = "N",
        value_parser = RangedU64ValueParser::<usize>::new().range(BATCH_SIZE as u64..),
        help = format!(
            "Use only the first N training images and the first N test images \
             [default: all, or {SOFTWARE_SUBSET} on the software device]"
        )
    )]
    subset: Option<usize>,

    /// Seeds the initial weights and the order of the batches.
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// Train both backends for STEPS steps from the same weights on the same batches, and fail
    /// if their losses part.
    #[arg(long, value_name = "STEPS", conflicts_with_all = ["backend", "epochs"])]
    compare: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Library {
    /// burn-jet
    Jet,
    /// burn's own backend for the same device
    Stock,
}

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args) -> Result<()> {
    let mut data = Dataset::load(&args.data)?;
    let device = Device::open(args.device)?;
    println!("Device: {}", device.name);

    let (subset, epochs, batch_size) = match device.handle {
        _ if device.is_software => (Some(SOFTWARE_SUBSET), CPU_EPOCHS, SOFTWARE_BATCH_SIZE),
        Handle::Cpu(_) => (None, CPU_EPOCHS, BATCH_SIZE),
        #[cfg(any(feature = "cuda", feature = "wgpu"))]
        _ => (None, EPOCHS, BATCH_SIZE),
    };
    if let Some(images) = args.subset.or(subset) {
        data.train.truncate(images);
        data.test.truncate(images);
    }
    let (train, test) = (data.train.len(), data.test.len());
    ensure!(
        train >= batch_size,
        "{} has {train} training images, fewer than one batch of {batch_size}",
        args.data.display()
    );
    println!("Data: {train} training images, {test} test images");

    let epochs = args.epochs.map_or(epochs, usize::from);
    let all_epochs = epochs.saturating_mul(train / batch_size);
    let schedule = Schedule {
        steps: args.compare.map_or(all_epochs, usize::from),
        batch_size,
        seed: args.seed,
    };

    match &device.handle {
        Handle::Cpu(device) => {
            run_on::<burn_jet::Cpu, burn::backend::Flex>(args, &data, schedule, device)
        }
        #[cfg(feature = "cuda")]
        Handle::Cuda(device) => {
            run_on::<burn_jet::Cuda, burn::backend::Cuda>(args, &data, schedule, device)
        }
        #[cfg(feature = "wgpu")]
        Handle::Wgpu(device) => {
            run_on::<burn_jet::Wgpu, burn::backend::Wgpu>(args, &data, schedule, device)
        }
    }
}

fn run_on<Jet: Backend, Stock: Backend<Device = Jet::Device>>(
    args: &Args,
    data: &Dataset,
    schedule: Schedule,
    device: &Jet::Device,
) -> Result<()> {
    if args.compare.is_some() {
        let curves = compare::train_both::<Jet, Stock>(&data.train, schedule, device)?;
        println!("\n{}\n\n{curves}", burn_jet::report());
        return curves.check();
    }
    match args.backend {
        Library::Jet => {
            train_and_test::<Jet>("burn-jet", data, schedule, device)?;
            println!("\n{}", burn_jet::report());
            Ok(())
        }
        Library::Stock => train_and_test::<Stock>("stock burn", data, schedule, device),
    }
}

fn train_and_test<B: Backend>(
    backend: &str,
    data: &Dataset,
    schedule: Schedule,
    device: &B::Device,
) -> Result<()> {
    B::seed(device, schedule.seed);
    let model = Cnn::<Autodiff<B>>::new(device);
    let trained = train::train(backend, model, &data.train, schedule, device)?;
    let accuracy = evaluate::accuracy(
        &trained.model.valid(),
        &data.test,
        schedule.batch_size,
        device,
    )?;
    println!("\nTest accuracy: {accuracy}");
    println!("Training speed: {}", trained.speed);
    Ok(())
}
