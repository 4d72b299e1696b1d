//! Picks the images of each batch and puts them on the device.

use std::iter;

use burn::prelude::*;
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

use crate::{
    data::Split,
    model::{Batch, CLASSES, SIDE},
};

/// The mean and the standard deviation of the training set's pixels.
const PIXEL_MEAN: f32 = 72.94;
const PIXEL_DEVIATION: f32 = 90.02;

impl<B: Backend> Batch<B> {
    pub fn new(split: &Split, indices: &[usize], device: &B::Device) -> Self {
        let labels: Vec<i32> = indices
            .iter()
            .map(|&index| split.label(index).into())
            .collect();
        // `Tensor::one_hot` reads the labels back to check them, which would stall every step.
        let row = |&label: &i32| (0..CLASSES as i32).map(move |class| i32::from(class == label));
        let one_hot = TensorData::new(
            labels.iter().flat_map(row).collect(),
            [labels.len(), CLASSES],
        );
        Self {
            images: images(split, indices, device),
            labels: Tensor::from_data(&labels[..], device),
            one_hot: Tensor::from_data(one_hot, device),
        }
    }
}

/// The normalised images at `indices`, as `[images, 1, SIDE, SIDE]`.
pub fn images<B: Backend>(split: &Split, indices: &[usize], device: &B::Device) -> Tensor<B, 4> {
    let normalise = |&pixel: &u8| (f32::from(pixel) - PIXEL_MEAN) / PIXEL_DEVIATION;
    let mut pixels = Vec::with_capacity(indices.len() * SIDE * SIDE);
    for &index in indices {
        pixels.extend(split.image(index).iter().map(normalise));
    }
    Tensor::from_data(
        TensorData::new(pixels, [indices.len(), 1, SIDE, SIDE]),
        device,
    )
}

/// Endless training batches. Each epoch has a new order, and drops its last, partial batch.
pub fn shuffled(images: usize, size: usize, seed: u64) -> impl Iterator<Item = Vec<usize>> {
    assert!(images >= size, "{images} images fill no batch");
    let mut rng = StdRng::seed_from_u64(seed);
    let mut order: Vec<usize> = (0..images).collect();
    iter::repeat_with(move || {
        order.shuffle(&mut rng);
        order.chunks_exact(size).map(Vec::from).collect::<Vec<_>>()
    })
    .flatten()
}

/// Batches that cover every image once, each with the number of its images that count.
/// The last batch is filled up with repeats: burn tunes its kernels anew for each shape.
pub fn in_order(images: usize, size: usize) -> impl Iterator<Item = (Vec<usize>, usize)> {
    (0..images).step_by(size).map(move |first| {
        let indices = (first..first + size).map(|index| index % images).collect();
        (indices, size.min(images - first))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const SIZE: usize = 16;

    #[test]
    fn an_epoch_repeats_no_image_and_the_next_has_another_order() {
        let batches: Vec<_> = shuffled(2 * SIZE + 5, SIZE, 7).take(4).collect();
        for epoch in batches.chunks(2) {
            let distinct: HashSet<_> = epoch.iter().flatten().collect();
            assert_eq!(distinct.len(), 2 * SIZE);
        }
        assert_ne!(batches[..2], batches[2..]);
    }

    #[test]
    fn the_seed_decides_the_order() {
        let batches = |seed| shuffled(1000, SIZE, seed).take(20).collect::<Vec<_>>();
        assert_eq!(batches(1), batches(1));
        assert_ne!(batches(1), batches(2));
    }

    #[test]
    fn testing_counts_every_image_once() {
        for images in [1, SIZE - 1, SIZE, SIZE + 1, 10_000] {
            let mut counted = Vec::new();
            for (indices, count) in in_order(images, SIZE) {
                assert!(indices.iter().all(|&index| index < images));
                counted.extend_from_slice(&indices[..count]);
            }
            assert_eq!(counted, (0..images).collect::<Vec<_>>());
        }
    }
}
