//! Trains the whole model on the user's own text.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use burn::{
    module::AutodiffModule,
    nn::loss::CrossEntropyLossConfig,
    optim::{AdamWConfig, GradientsParams, Optimizer},
    prelude::*,
    tensor::backend::AutodiffBackend,
};
use clap::Args;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    checkpoint::{Checkpoint, FILES},
    hub,
    model::{Cache, Gpt2, batch},
    progress::Progress,
    text,
};

/// One token in so many is kept from training, at the text's end, to test the model on.
const HELD_OUT: usize = 10;
const MOST_HELD_OUT: usize = 2048;
/// PyTorch's default.
const WEIGHT_DECAY: f32 = 0.01;

#[derive(Args)]
pub struct FineTune {
    /// The text, in UTF-8, or in UTF-16 with a byte order mark.
    text: PathBuf,
    /// Where the tuned model goes, for `--model` to take.
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    /// Training steps.
    #[arg(long, value_name = "N", default_value = "100")]
    steps: NonZeroUsize,
    /// Sequences in a step.
    #[arg(long, value_name = "N", default_value = "2")]
    batch: NonZeroUsize,
    /// Tokens in a sequence.
    #[arg(long, value_name = "N", default_value = "128")]
    context: NonZeroUsize,
    /// AdamW's learning rate at first. It falls evenly to 0.
    #[arg(long, value_name = "RATE", default_value_t = 5e-5)]
    learning_rate: f64,
    /// Seeds the batches and dropout.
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
        let (context, most) = (self.context.get(), checkpoint.config.n_positions);
        ensure!(
            context <= most,
            "--context {context} is more than the model's {most} tokens"
        );
        let tokens = checkpoint.tokenizer.encode(&text::read(&self.text)?)?;
        let (tokens, held_out) = self.split(&tokens)?;
        let model = checkpoint.load::<B>(device)?;
        hub::reserve(&self.out, &FILES)?;
        let lengths = (tokens.len(), held_out.len());
        println!("{} tokens to train on, {} held out", lengths.0, lengths.1);

        let before = self.test(&model.valid(), held_out, device)?;
        println!("Held-out loss before: {before:.3}");
        let model = self.train(model, tokens, device)?.valid();
        save(checkpoint, &model, &self.out)?;
        println!("Saved in {}", self.out.display());
        let after = self.test(&model, held_out, device)?;
        println!("Held-out loss after: {after:.3}");
        ensure!(after.is_finite(), "the model diverged in the last step");
        if after > before {
            eprintln!("note: the loss rose; try fewer --steps, or a lower --learning-rate");
        }
        Ok(())
    }

    /// The tokens to train on, and those to test on.
    fn split<'a>(&self, tokens: &'a [u32]) -> Result<(&'a [u32], &'a [u32])> {
        let held_out = |length: usize| (length / HELD_OUT).clamp(2, MOST_HELD_OUT);
        let (length, context) = (tokens.len(), self.context.get());
        let least = (context..).find(|&length| length > context + held_out(length));
        let least = least.expect("only so many are held out");
        ensure!(
            length >= least,
            "{} has {length} tokens, and needs {least} for --context {context}",
            self.text.display()
        );
        Ok(tokens.split_at(length - held_out(length)))
    }

    fn train<B: AutodiffBackend>(
        &self,
        mut model: Gpt2<B>,
        tokens: &[u32],
        device: &B::Device,
    ) -> Result<Gpt2<B>> {
        let [steps, batch, context] = [self.steps, self.batch, self.context].map(usize::from);
        B::seed(device, self.seed);
        let mut random = StdRng::seed_from_u64(self.seed);
        let mut optimiser = AdamWConfig::new().with_weight_decay(WEIGHT_DECAY).init();
        let (progress, mut start) = (Progress::new(steps), Instant::now());
        for step in 1..=steps {
            let starts = (0..batch).map(|_| random.random_range(0..tokens.len() - context));
            let stretches = Vec::from_iter(starts.map(|start| &tokens[start..][..=context]));
            let loss = loss(&model, &stretches, device);
            let gradients = GradientsParams::from_grads(loss.backward(), &model);
            let rate = self.learning_rate * (steps + 1 - step) as f64 / steps as f64;
            model = optimiser.step(rate, model, gradients);

            let loss: f64 = loss.try_into_scalar()?.elem();
            ensure!(
                loss.is_finite(),
                "the loss is {loss} at step {step}; try a lower --learning-rate"
            );
            let speed = (batch * context) as f64 / start.elapsed().as_secs_f64();
            progress.show(step, format!("loss {loss:.3}, {speed:.0} tokens/s"));
            start = Instant::now();
        }
        Ok(model)
    }

    /// The mean loss of each token but the first.
    fn test<B: Backend>(&self, model: &Gpt2<B>, tokens: &[u32], device: &B::Device) -> Result<f64> {
        let (context, count) = (self.context.get(), tokens.len() - 1);
        let mut total = 0.0;
        for start in (0..count).step_by(context) {
            let length = context.min(count - start);
            let loss = loss(model, &[&tokens[start..][..=length]], device);
            total += loss.try_into_scalar()?.elem::<f64>() * length as f64;
        }
        Ok(total / count as f64)
    }
}

/// The mean cross-entropy of each token of `stretches`, given those before it.
fn loss<B: Backend>(model: &Gpt2<B>, stretches: &[&[u32]], device: &B::Device) -> Tensor<B, 1> {
    let tokens = batch::<B>(stretches, device);
    let logits = model.logits(tokens.clone().slice(s![.., ..-1]), &mut Cache::default());
    let criterion = CrossEntropyLossConfig::new().init(device);
    criterion.forward(logits, tokens.slice(s![.., 1..]).flatten(0, 1))
}

/// If the folder has filled up, gone or been taken during training, a temporary one gets the model.
fn save<B: Backend>(checkpoint: &Checkpoint, model: &Gpt2<B>, folder: &Path) -> Result<()> {
    let saved = hub::reserve(folder, &FILES).and_then(|()| checkpoint.save(model, folder));
    saved.or_else(|error| {
        let lost = || format!("{error:#}; a temporary folder failed too");
        let spare = tempfile::TempDir::with_prefix("gpt2-").with_context(lost)?;
        checkpoint.save(model, spare.path()).with_context(lost)?;
        Err(error.context(format!("saved in {} instead", spare.keep().display())))
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use burn_jet::Autodiff;

    use super::*;
    use crate::{
        hub::WEIGHTS,
        tiny::{B, Tiny, flags},
    };

    /// Tunes `tiny` on `text` into `out`, both within its folder.
    fn tune(tiny: &Tiny, text: &str, out: &str, more: &[&str]) -> Result<FineTune> {
        let [path, out] = ["text", out].map(|name| tiny.path().join(name));
        fs::write(&path, text)?;
        let places = [path.to_str().unwrap(), "--out", out.to_str().unwrap()];
        let task = flags::<FineTune>(&[&places, more].concat());
        task.run::<Autodiff<B>>(&tiny.open(), &Default::default())?;
        Ok(task)
    }

    #[test]
    fn the_saved_model_has_learnt_the_text() {
        // Dropout would share the backend's generator with the tests that run meanwhile.
        let tiny = Tiny::new().with("embd_pdrop", 0).with("resid_pdrop", 0);
        let (text, device) = ("abcde".repeat(20), Default::default());
        let more = ["--context=8", "--steps=60", "--learning-rate=0.03"];
        let task = tune(&tiny, &text, "tuned", &more).unwrap();
        let tuned = Checkpoint::open(task.out.to_str().unwrap()).unwrap();
        let tokens = tuned.tokenizer.encode(&text[..20]).unwrap();
        let losses = [tiny.model(), tuned.load(&device).unwrap()]
            .map(|model| task.test(&model, &tokens, &device).unwrap());
        // `transformers` gives the first, for the same three stretches.
        assert!((losses[0] - 6.33608).abs() < 1e-4, "{losses:?}");
        assert!(losses[1] < 0.5, "{losses:?}");
    }

    #[test]
    fn bad_input_is_refused_before_training() {
        let tiny = Tiny::new();
        let weights = || fs::read(tiny.path().join(WEIGHTS)).unwrap();
        let before = weights();
        for (length, out, flag, cause) in [
            (0, "tuned", "--context=8", "has 0 tokens, and needs 11"),
            (35, "tuned", "--context=32", "has 35 tokens, and needs 36"),
            (99, "tuned", "--context=33", "more than the model's 32"),
            (99, "tuned", "--learning-rate=0", "is not above 0"),
            (99, ".", "--context=8", "config.json already"),
            (99, "text/tuned", "--context=8", "cannot make"),
        ] {
            let error = tune(&tiny, &"a".repeat(length), out, &[flag]).err();
            let error = error.unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
        assert!(weights() == before && !tiny.path().join("tuned").exists());
        let shortest = "a".repeat(36);
        tune(&tiny, &shortest, "tuned", &["--context=32", "--steps=1"]).unwrap();
    }

    #[test]
    fn a_folder_that_was_taken_loses_neither_model() {
        let (tiny, other) = (Tiny::new(), tempfile::tempdir().unwrap());
        fs::write(other.path().join(WEIGHTS), "theirs").unwrap();
        let error = save(&tiny.open(), &tiny.model(), other.path()).unwrap_err();
        let error = error.to_string();
        let spare = error.strip_prefix("saved in ").unwrap();
        let spare = spare.strip_suffix(" instead").unwrap();
        let loaded = Checkpoint::open(spare).and_then(|saved| saved.load::<B>(&Default::default()));
        fs::remove_dir_all(spare).unwrap();
        assert_eq!(loaded.unwrap().num_params(), tiny.model().num_params());
        assert_eq!(fs::read(other.path().join(WEIGHTS)).unwrap(), b"theirs");
    }
}
