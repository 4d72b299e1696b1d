//! Trains a small language model on a text file, a byte at a time, with fused gradients.

mod model;

use std::{fs, num::NonZeroUsize, path::PathBuf, process::ExitCode, time::Instant};

use anyhow::{Context, Result, ensure};
use burn::{
    optim::{AdamConfig, GradientsParams, Optimizer},
    prelude::*,
    tensor::backend::AutodiffBackend,
};
use burn_jet::Autodiff;
use clap::Parser;
use device::{Choice, Device, Handle};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::model::{HEAD_WIDTH, LanguageModel, Sizes};

const LEARNING_RATE: f64 = 1e-3;
/// How many times the loss is printed.
const REPORTS: usize = 10;

/// Trains a small language model on a text file, and reports its speed and memory.
///
/// Each default is followed by the smaller one that holds without a GPU.
#[derive(Parser)]
struct Args {
    /// The text. Each byte is a token, so any encoding serves.
    text: PathBuf,
    /// The device to train on.
    #[arg(long, value_enum, default_value_t = Choice::Auto)]
    device: Choice,
    /// Training steps [default: 1000, 30]
    #[arg(long, value_name = "N")]
    steps: Option<NonZeroUsize>,
    /// Sequences in a step [default: 32, 4]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,
    /// Tokens in a sequence [default: 256, 32]
    #[arg(long, value_name = "N")]
    context: Option<NonZeroUsize>,
    /// The width of the model, a multiple of 64 [default: 256, 64]
    #[arg(long, value_name = "N")]
    width: Option<NonZeroUsize>,
    /// Its layers [default: 4, 1]
    #[arg(long, value_name = "N")]
    layers: Option<NonZeroUsize>,
    /// Seeds the weights, the batches and dropout.
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

struct Training {
    text: Vec<u8>,
    sizes: Sizes,
    steps: usize,
    batch: usize,
    seed: u64,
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
    let path = args.text.display();
    let text = fs::read(&args.text).with_context(|| format!("cannot read {path}"))?;
    let device = Device::open(args.device)?;
    let is_slow = device.is_software || matches!(device.handle, Handle::Cpu(_));
    let or = |given: Option<NonZeroUsize>, defaults: [usize; 2]| {
        given.map_or(defaults[usize::from(is_slow)], usize::from)
    };
    let sizes @ Sizes { context, width, .. } = Sizes {
        tokens: 256,
        context: or(args.context, [256, 32]),
        width: or(args.width, [256, 64]),
        layers: or(args.layers, [4, 1]),
        dropout: 0.1,
    };
    ensure!(
        width.is_multiple_of(HEAD_WIDTH),
        "--width {width} is no multiple of {HEAD_WIDTH}"
    );
    ensure!(
        text.len() > context,
        "{path} has {} bytes, and needs more than --context, which is {context}",
        text.len()
    );
    println!("Device: {}\nText: {} bytes", device.name, text.len());

    let training = Training {
        text,
        sizes,
        steps: or(args.steps, [1000, 30]),
        batch: or(args.batch, [32, 4]),
        seed: args.seed,
    };
    match &device.handle {
        Handle::Cpu(cpu) => training.run::<Autodiff<burn_jet::Cpu>>(cpu, &device)?,
        #[cfg(feature = "cuda")]
        Handle::Cuda(gpu) => training.run::<Autodiff<burn_jet::Cuda>>(gpu, &device)?,
        #[cfg(feature = "wgpu")]
        Handle::Wgpu(gpu) => training.run::<Autodiff<burn_jet::Wgpu>>(gpu, &device)?,
    }
    println!("\n{}", burn_jet::report());
    Ok(())
}

impl Training {
    fn run<B: AutodiffBackend>(&self, device: &B::Device, open: &Device) -> Result<()> {
        B::seed(device, self.seed);
        let mut random = StdRng::seed_from_u64(self.seed);
        let mut model = LanguageModel::<B>::new(self.sizes, device);
        let mut optimiser = AdamConfig::new().init();
        let interval = self.steps.div_ceil(REPORTS);
        // The first stretch compiles kernels, so it counts only if there is no other.
        let (mut start, mut untimed, mut peak) = (Instant::now(), 0, None);

        for step in 1..=self.steps {
            let [tokens, next] = self.sample::<B>(&mut random, device);
            let loss = model::loss(model.logits(tokens), next);
            let gradients = GradientsParams::from_grads(loss.backward(), &model);
            model = optimiser.step(LEARNING_RATE, model, gradients);
            if step.is_multiple_of(interval) || step == self.steps {
                let loss: f64 = loss.try_into_scalar()?.elem();
                ensure!(loss.is_finite(), "the loss is {loss} at step {step}");
                println!("step {step:>6}  loss {loss:.3}");
                B::sync(device)?;
                peak = peak.max(open.reserved_bytes()?);
                if step == interval && step < self.steps {
                    (start, untimed) = (Instant::now(), step);
                }
            }
        }

        let tokens = (self.steps - untimed) * self.batch * self.sizes.context;
        println!(
            "\nSpeed: {:.0} tokens per second",
            tokens as f64 / start.elapsed().as_secs_f64()
        );
        if let Some(peak) = peak {
            println!("Peak memory: {} MiB reserved on the device", peak >> 20);
        }
        Ok(())
    }

    /// A batch of random stretches of the text, and the same stretches a byte later.
    fn sample<B: Backend>(
        &self,
        random: &mut StdRng,
        device: &B::Device,
    ) -> [Tensor<B, 2, Int>; 2] {
        let context = self.sizes.context;
        let starts = Vec::from_iter(
            (0..self.batch).map(|_| random.random_range(0..self.text.len() - context)),
        );
        [0, 1].map(|shift| {
            let bytes = starts
                .iter()
                .flat_map(|start| &self.text[start + shift..][..context]);
            let tokens = Vec::from_iter(bytes.map(|&byte| i32::from(byte)));
            Tensor::from_data(TensorData::new(tokens, [self.batch, context]), device)
        })
    }
}
