//! The training loop.

use std::{
    fmt,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, ensure};
use burn::{
    lr_scheduler::{LrScheduler, linear::LinearLrSchedulerConfig},
    optim::{AdamConfig, GradientsParams, Optimizer},
    prelude::*,
    tensor::backend::AutodiffBackend,
};

use crate::{
    batch,
    data::Split,
    model::{Batch, Cnn},
    progress::Progress,
};

/// Adam's rate at the first step. It falls in a straight line to zero.
const LEARNING_RATE: f64 = 2e-3;

/// Two runs with the same schedule see the same batches at the same learning rates.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub steps: usize,
    pub batch_size: usize,
    pub seed: u64,
}

impl Schedule {
    /// Reading a loss waits for the device, so losses are read in groups: small enough to show
    /// a short run's progress, and large enough to keep a GPU busy in a long one.
    fn steps_per_read(&self) -> usize {
        (self.steps / 20).clamp(4, 100)
    }
}

pub struct Trained<B: Backend> {
    pub model: Cnn<B>,
    /// The loss of each step.
    pub losses: Vec<f64>,
    pub speed: Speed,
}

/// Trains `model`, showing its progress under the name `backend`.
pub fn train<B: AutodiffBackend>(
    backend: &str,
    mut model: Cnn<B>,
    data: &Split,
    schedule: Schedule,
    device: &B::Device,
) -> Result<Trained<B>> {
    let Schedule {
        steps,
        batch_size,
        seed,
    } = schedule;
    let mut optimiser = AdamConfig::new().init();
    let mut rate = LinearLrSchedulerConfig::new(LEARNING_RATE, 0.0, steps)
        .init()
        .map_err(Error::msg)?;
    let mut batches = batch::shuffled(data.len(), batch_size, seed).take(steps);

    println!("Training on {backend}: {steps} steps of {batch_size} images");
    let progress = Progress::new(steps);
    let start = Instant::now();
    let mut speed = Speed::new(batch_size);
    let mut losses = Vec::new();
    while losses.len() < steps {
        let mut unread = Vec::new();
        for indices in batches.by_ref().take(schedule.steps_per_read()) {
            let loss = model.loss(Batch::new(data, &indices, device));
            let gradients = GradientsParams::from_grads(loss.backward(), &model);
            model = optimiser.step(rate.step(), model, gradients);
            unread.push(loss.inner());
        }
        B::sync(device).context("the device failed in training")?;

        let first = losses.len();
        for loss in unread {
            let step = losses.len() + 1;
            let loss: f64 = loss.try_into_scalar()?.elem();
            ensure!(loss.is_finite(), "the loss of step {step} is {loss}");
            losses.push(loss);
        }
        speed.record(losses.len(), start.elapsed());
        let epoch = losses.len().div_ceil(data.len() / batch_size);
        let loss = mean(&losses[first..]);
        progress.show(losses.len(), format!("epoch {epoch}, loss {loss:.4}"));
    }
    Ok(Trained {
        model,
        losses,
        speed,
    })
}

pub fn mean(losses: &[f64]) -> f64 {
    losses.iter().sum::<f64>() / losses.len() as f64
}

/// Images per second, apart from the first steps, in which kernels are compiled and tuned.
#[derive(Default)]
pub struct Speed {
    batch_size: usize,
    warm_up: (usize, Duration),
    total: (usize, Duration),
}

impl Speed {
    fn new(batch_size: usize) -> Self {
        Self {
            batch_size,
            ..Self::default()
        }
    }

    fn record(&mut self, steps: usize, elapsed: Duration) {
        self.total = (steps, elapsed);
        if self.warm_up.0 == 0 {
            self.warm_up = self.total;
        }
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = |steps, time: Duration| (steps * self.batch_size) as f64 / time.as_secs_f64();
        let (warm_up_steps, warm_up_time) = self.warm_up;
        let (steps, time) = self.total;
        if steps == warm_up_steps {
            let rate = rate(steps, time);
            return write!(f, "{rate:.0} images/s, compilation included");
        }
        write!(
            f,
            "{:.0} images/s after a warm-up of {warm_up_steps} steps \
             ({warm_up_time:.1?} of {time:.1?})",
            rate(steps - warm_up_steps, time - warm_up_time),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn speed_leaves_out_the_warm_up_unless_there_is_nothing_else() {
        let mut speed = Speed::new(128);
        speed.record(4, Duration::from_secs(8));
        assert_eq!(speed.to_string(), "64 images/s, compilation included");
        speed.record(8, Duration::from_secs(9));
        speed.record(12, Duration::from_secs(10));
        assert_eq!(
            speed.to_string(),
            "512 images/s after a warm-up of 4 steps (8.0s of 10.0s)"
        );
    }
}
