//! Picks the images of each batch and puts them on the device.

use std::iter;

use burn::prelude::*;
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

use crate::data::{CLASSES, SIDE, Split};

/// Every batch has this size, in testing too: burn tunes its kernels anew for each shape.
pub const BATCH_SIZE: usize = 128;

/// The mean and the standard deviation of the training set's pixels.
const PIXEL_MEAN: f32 = 72.94;
const PIXEL_DEVIATION: f32 = 90.02;

/// The images of one batch, as positions in their split.
pub type Indices = [usize; BATCH_SIZE];

pub struct Batch<B: Backend> {
    pub images: Tensor<B, 4>,
    pub labels: Tensor<B, 1, Int>,
    pub one_hot: Tensor<B, 2, Int>,
}

impl<B: Backend> Batch<B> {
    pub fn new(split: &Split, indices: &Indices, device: &B::Device) -> Self {
        let labels = indices.map(|index| i32::from(split.label(index)));
        // `Tensor::one_hot` reads the labels back to check them, which would stall every step.
        let one_hot: [[i32; CLASSES]; BATCH_SIZE] =
            labels.map(|label| std::array::from_fn(|class| i32::from(class as i32 == label)));
        Self {
            images: images(split, indices, device),
            labels: Tensor::from_data(labels, device),
            one_hot: Tensor::from_data(one_hot, device),
        }
    }
}

/// The normalised images, as `[BATCH_SIZE, 1, SIDE, SIDE]`.
pub fn images<B: Backend>(split: &Split, indices: &Indices, device: &B::Device) -> Tensor<B, 4> {
    let normalise = |&pixel: &u8| (f32::from(pixel) - PIXEL_MEAN) / PIXEL_DEVIATION;
    let mut pixels = Vec::with_capacity(BATCH_SIZE * SIDE * SIDE);
    for &index in indices {
        pixels.extend(split.image(index).iter().map(normalise));
    }
    Tensor::from_data(TensorData::new(pixels, [BATCH_SIZE, 1, SIDE, SIDE]), device)
}

/// Endless training batches. Each epoch has a new order, and drops its last, partial batch.
pub fn shuffled(images: usize, seed: u64) -> impl Iterator<Item = Indices> {
    assert!(images >= BATCH_SIZE, "{images} images fill no batch");
    let mut rng = StdRng::seed_from_u64(seed);
    let mut order: Vec<usize> = (0..images).collect();
    iter::repeat_with(move || {
        order.shuffle(&mut rng);
        order.as_chunks::<BATCH_SIZE>().0.to_vec()
    })
    .flatten()
}

/// Batches that cover every image once, each with the number of its images that count.
/// The last batch is filled up with repeats.
pub fn in_order(images: usize) -> impl Iterator<Item = (Indices, usize)> {
    (0..images).step_by(BATCH_SIZE).map(move |first| {
        let indices = std::array::from_fn(|offset| (first + offset) % images);
        (indices, BATCH_SIZE.min(images - first))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn an_epoch_repeats_no_image_and_the_next_has_another_order() {
        let batches: Vec<_> = shuffled(2 * BATCH_SIZE + 5, 7).take(4).collect();
        for epoch in batches.chunks(2) {
            let distinct: HashSet<_> = epoch.as_flattened().iter().collect();
            assert_eq!(distinct.len(), 2 * BATCH_SIZE);
        }
        assert_ne!(batches[..2], batches[2..]);
    }

    #[test]
    fn the_seed_decides_the_order() {
        let batches = |seed| shuffled(1000, seed).take(20).collect::<Vec<_>>();
        assert_eq!(batches(1), batches(1));
        assert_ne!(batches(1), batches(2));
    }

    #[test]
    fn testing_counts_every_image_once() {
        for images in [1, BATCH_SIZE - 1, BATCH_SIZE, BATCH_SIZE + 1, 10_000] {
            let mut counted = Vec::new();
            for (indices, count) in in_order(images) {
                assert!(indices.iter().all(|&index| index < images));
                counted.extend_from_slice(&indices[..count]);
            }
            assert_eq!(counted, (0..images).collect::<Vec<_>>());
        }
    }
}
