//! Whole steps of transformers and of modern image models, made of burn's own modules.

mod blocks;
mod encoders;
mod llama;
mod training;

use anyhow::{Result, ensure};
use burn::tensor::DType;

pub use self::{
    blocks::{convnext, diffusion},
    encoders::{bert, gpt, vit},
    llama::{Llama, decode, llama},
};
use super::layers::{HEAD_WIDTH, Rows};
use crate::{
    check::{Expected, Reference, positions},
    host::Host,
};

/// How many tokens of the last sequence go through the f64 loops.
const CHECKED_TOKENS: usize = 12;

fn heads(width: usize) -> Result<usize> {
    ensure!(
        width > 0 && width.is_multiple_of(HEAD_WIDTH),
        "the width is not a multiple of {HEAD_WIDTH}"
    );
    Ok(width / HEAD_WIDTH)
}

/// The first tokens of the last of `sequences`.
fn checked_tokens(sequences: &Host) -> Vec<usize> {
    let length = sequences.shape()[1];
    let places = (sequences.elements() - length..).take(length.min(CHECKED_TOKENS));
    places.map(|at| sequences.at(at) as usize).collect()
}

/// An output whose last of `batch` items starts with `rows`.
fn starting_with(rows: &Rows, batch: usize, shape: &[usize], dtype: DType) -> Expected {
    let (values, start) = (
        rows.concat(),
        shape.iter().product::<usize>() / batch * (batch - 1),
    );
    let typical = (values.iter().map(|x| x * x).sum::<f64>() / values.len() as f64).sqrt();
    let sample = |at: usize| {
        let (value, scale) = (values[at], values[at].abs() + typical);
        (start + at, Reference { value, scale })
    };
    let samples = positions(values.len(), 1).into_iter().map(sample);
    Expected::new("output", dtype, shape, samples.collect())
}
