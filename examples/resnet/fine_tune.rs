//! Trains the whole model on the user's own classes.

use std::{num::NonZeroUsize, path::PathBuf, time::Instant};

use anyhow::{Result, ensure};
use burn::{
    module::AutodiffModule,
    nn::loss::CrossEntropyLossConfig,
    optim::{AdamConfig, GradientsParams, Optimizer},
    prelude::*,
    tensor::backend::AutodiffBackend,
};
use clap::Args;
use indicatif::ProgressIterator;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

use crate::{
    checkpoint::{self, Checkpoint, Config},
    hub::{self, CONFIG, WEIGHTS},
    images::{Labelled, print_note},
};

/// One image in so many is kept from training, to test the model on.
const HELD_OUT: usize = 5;

#[derive(Args)]
pub struct FineTune {
    /// A folder with a folder of images for each class.
    folder: PathBuf,
    /// Where the tuned model goes, for `--model` to take.
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    /// Passes over the images.
    #[arg(long, value_name = "N", default_value = "5")]
    epochs: NonZeroUsize,
    /// The most images in a step.
    #[arg(long, value_name = "N", default_value = "32")]
    batch: NonZeroUsize,
    /// Adam's learning rate.
    #[arg(long, value_name = "RATE", default_value_t = 3e-4)]
    learning_rate: f64,
    /// Seeds the last layer, the order of the images, and which are mirrored.
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl FineTune {
    pub fn run<B: AutodiffBackend>(
        &self,
        checkpoint: &Checkpoint,
        device: &B::Device,
    ) -> Result<()> {
        let rate = self.learning_rate;
        ensure!(
            rate > 0.0 && rate.is_finite(),
            "--learning-rate {rate} is not above 0"
        );
        let Labelled { names, mut images } = Labelled::find(&self.folder, &mut print_note)?;
        hub::reserve(&self.out, &[CONFIG, WEIGHTS])?;
        B::seed(device, self.seed);
        let mut random = StdRng::seed_from_u64(self.seed);
        images.shuffle(&mut random);
        let held_out = images.split_off(images.len() - images.len() / HELD_OUT);
        println!(
            "{} classes, {} images to train on, {} held out",
            names.len(),
            images.len(),
            held_out.len()
        );

        let mut model = checkpoint
            .load::<B>(device)?
            .with_classes(names.len(), device);
        let criterion = CrossEntropyLossConfig::new().init(device);
        let mut optimiser = AdamConfig::new().init();
        // Batches of about one size: a few images alone would spoil the norms' statistics.
        let steps = images.len().div_ceil(self.batch.get());
        for epoch in 1..=self.epochs.get() {
            let (start, mut total) = (
                Instant::now(),
                Tensor::<B::InnerBackend, 1>::zeros([1], device),
            );
            images.shuffle(&mut random);
            for step in (0..steps).progress() {
                let [first, end] = [step, step + 1].map(|step| step * images.len() / steps);
                let (mut pixels, classes) = batch::<B>(checkpoint, &images[first..end], device)?;
                if random.random() {
                    pixels = pixels.flip([3]);
                }
                let loss = criterion.forward(model.logits(pixels), classes);
                let gradients = GradientsParams::from_grads(loss.backward(), &model);
                model = optimiser.step(rate, model, gradients);
                total = total + loss.inner();
            }
            let loss = total.try_into_scalar()?.elem::<f64>() / steps as f64;
            ensure!(loss.is_finite(), "the loss is {loss} in epoch {epoch}");
            let speed = images.len() as f64 / start.elapsed().as_secs_f64();

            let (trained, mut right) = (model.valid(), 0);
            for images in held_out.chunks(self.batch.get()) {
                let (pixels, classes) = batch(checkpoint, images, device)?;
                let hits = trained
                    .logits(pixels)
                    .argmax(1)
                    .flatten(0, 1)
                    .equal(classes);
                right += hits.int().sum().try_into_scalar()?.elem::<i64>();
            }
            println!(
                "epoch {epoch:>3}  loss {loss:.3}  {right} of {} held out right  {speed:.1} images a second",
                held_out.len()
            );
        }

        let config = Config {
            num_classes: names.len(),
            label_names: names,
            ..checkpoint.config.clone()
        };
        checkpoint::save(&model.valid(), &config, &self.out)?;
        println!("Saved in {}", self.out.display());
        Ok(())
    }
}

fn batch<B: Backend>(
    checkpoint: &Checkpoint,
    images: &[(PathBuf, usize)],
    device: &B::Device,
) -> Result<(Tensor<B, 4>, Tensor<B, 1, Int>)> {
    let (paths, classes): (Vec<_>, Vec<_>) = images
        .iter()
        .map(|(path, class)| (path.as_path(), *class as i32))
        .unzip();
    let pixels = checkpoint.config.pretrained_cfg.batch(&paths, device)?;
    Ok((pixels, Tensor::from_data(&classes[..], device)))
}
