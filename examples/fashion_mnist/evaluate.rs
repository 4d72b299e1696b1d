//! Measures both heads on the test images.

use std::fmt;

use anyhow::{Context, Result};
use burn::{prelude::*, tensor::activation::softmax};

use crate::{batch, data::Split, model::Cnn};

/// How many of `images` each head classifies correctly.
pub struct Accuracy {
    softmax: usize,
    binary: usize,
    /// The sum of the probabilities that the softmax head gives to its own answers.
    confidence: f64,
    images: usize,
}

pub fn accuracy<B: Backend>(
    model: &Cnn<B>,
    data: &Split,
    batch_size: usize,
    device: &B::Device,
) -> Result<Accuracy> {
    println!("Testing on {} images", data.len());
    let mut accuracy = Accuracy {
        softmax: 0,
        binary: 0,
        confidence: 0.0,
        images: data.len(),
    };
    for (indices, count) in batch::in_order(data.len(), batch_size) {
        let correct = |logits: Tensor<B, 2>| -> Result<usize> {
            let classes = logits.argmax(1).try_into_data();
            let classes = classes.context("the device failed in testing")?;
            let labels = indices[..count].iter().map(|&index| data.label(index));
            let pairs = classes.iter::<i32>().zip(labels.map(i32::from));
            Ok(pairs.filter(|(class, label)| class == label).count())
        };
        let logits = model.forward(batch::images(data, &indices, device));
        let highest = softmax(logits.softmax.clone(), 1)
            .max_dim(1)
            .try_into_data();
        let highest = highest.context("the device failed in testing")?;
        accuracy.confidence += highest.iter::<f64>().take(count).sum::<f64>();
        accuracy.softmax += correct(logits.softmax)?;
        accuracy.binary += correct(logits.binary)?;
    }
    Ok(accuracy)
}

impl fmt::Display for Accuracy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = |correct| 100.0 * correct as f64 / self.images as f64;
        write!(
            f,
            "{:.2}% (softmax head, {:.0}% sure on average), {:.2}% (one-against-the-rest head)",
            percent(self.softmax),
            100.0 * self.confidence / self.images as f64,
            percent(self.binary)
        )
    }
}
