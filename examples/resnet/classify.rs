//! Names the likeliest classes of images.

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::{Result, ensure};
use burn::{prelude::*, tensor::activation::softmax};
use clap::Args;

use crate::{checkpoint::Checkpoint, images};

const BATCH: usize = 32;
/// How far the logits may be from stock burn's, as a share of the largest. Both round to TF32.
const TOLERANCE: f32 = 0.01;

#[derive(Args)]
pub struct Classify {
    /// Images, or folders of them.
    #[arg(required = true)]
    images: Vec<PathBuf>,
    /// The classes to print for each.
    #[arg(long, value_name = "N", default_value = "3")]
    top: NonZeroUsize,
    /// Also runs the model on stock burn, and fails unless the logits agree.
    #[arg(long)]
    compare: bool,
}

impl Classify {
    pub fn run<B: Backend, Stock: Backend<Device = B::Device>>(
        &self,
        checkpoint: &Checkpoint,
        device: &B::Device,
    ) -> Result<()> {
        let paths = self
            .images
            .iter()
            .map(|path| images::find(path, &mut images::print_note));
        let paths = paths.collect::<Result<Vec<_>>>()?.concat();
        ensure!(!paths.is_empty(), "there is no image in those folders");
        let paths = Vec::from_iter(paths.iter().map(PathBuf::as_path));
        let model = checkpoint.load::<B>(device)?;
        let stock = self
            .compare
            .then(|| checkpoint.load::<Stock>(device))
            .transpose()?;
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());

        for paths in paths.chunks(BATCH) {
            let images = checkpoint.config.pretrained_cfg.batch::<B>(paths, device)?;
            let logits = model.logits(images.clone());
            let chances = numbers(softmax(logits.clone(), 1))?;
            for (path, chances) in paths
                .iter()
                .zip(chances.chunks(checkpoint.config.num_classes))
            {
                println!("{}", path.display());
                let mut classes = Vec::from_iter(0..chances.len());
                classes.sort_by(|&a, &b| chances[b].total_cmp(&chances[a]));
                for class in classes.into_iter().take(self.top.get()) {
                    println!(
                        "  {:5.1}%  {}",
                        100.0 * chances[class],
                        checkpoint.label(class)
                    );
                }
            }
            if let Some(stock) = &stock {
                ours.extend(numbers(logits)?);
                theirs.extend(numbers(
                    stock.logits(Tensor::from_data(images.try_into_data()?, device)),
                )?);
            }
        }
        if self.compare {
            let largest = |sizes: &mut dyn Iterator<Item = f32>| {
                sizes.map(f32::abs).max_by(f32::total_cmp).unwrap_or(0.0)
            };
            let distance = largest(&mut ours.iter().zip(&theirs).map(|(a, b)| a - b));
            let size = largest(&mut theirs.into_iter());
            println!(
                "\nThe logits reach {size:.1}, and differ from stock burn's by at most {distance:.1e}."
            );
            ensure!(
                distance <= TOLERANCE * size,
                "that is more than {}%",
                100.0 * TOLERANCE
            );
        }
        Ok(())
    }
}

fn numbers<B: Backend>(tensor: Tensor<B, 2>) -> Result<Vec<f32>> {
    Ok(tensor.try_into_data()?.iter().collect())
}
