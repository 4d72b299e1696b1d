//! Prints the logits of a prompt, for `compare.py` to hold against those of `transformers`.

use std::io::Write;

use anyhow::Result;
use burn::prelude::Backend;
use clap::Args;
use serde_json::json;

use crate::{
    checkpoint::Checkpoint,
    model::{Cache, batch},
};

#[derive(Args)]
pub struct Logits {
    /// The text. As in generation, its first half is taken at once, and the rest token by token.
    prompt: String,
}

impl Logits {
    pub fn run<B: Backend>(
        &self,
        checkpoint: &Checkpoint,
        device: &B::Device,
        out: &mut impl Write,
    ) -> Result<()> {
        let prompt = checkpoint.tokenizer.prompt(&self.prompt)?;
        let (model, mut cache) = (checkpoint.load::<B>(device)?, Cache::default());
        let (first, rest) = prompt.split_at(prompt.len().div_ceil(2));
        for tokens in [first].into_iter().chain(rest.chunks(1)) {
            let logits = model.logits(batch(&[tokens], device), &mut cache);
            let logits = Vec::from_iter(logits.try_into_data()?.iter::<f32>());
            let rows = logits.chunks(checkpoint.config.vocab_size);
            for (token, logits) in tokens.iter().zip(rows) {
                writeln!(out, "{}", json!({ "token": token, "logits": logits }))?;
            }
        }
        Ok(())
    }
}
