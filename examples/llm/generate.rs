//! Continues a prompt, and prints each token as it comes.

use std::{io::Write, num::NonZeroUsize, time::Instant};

use anyhow::Result;
use burn::prelude::Backend;
use clap::Args;
use rand::{SeedableRng, rngs::StdRng};

use crate::{
    checkpoint::Checkpoint,
    model::{Cache, batch},
    sampling::Sampling,
};

#[derive(Args)]
pub struct Generate {
    /// The text to continue. Without one, the model starts its own.
    #[arg(default_value = "", hide_default_value = true)]
    prompt: String,
    /// The most tokens to add.
    #[arg(long, value_name = "N", default_value = "100")]
    tokens: NonZeroUsize,
    #[command(flatten)]
    sampling: Sampling,
    /// Seeds the draws [default: a new one, which is printed]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl Generate {
    /// Only the text goes to `out`.
    pub fn run<B: Backend>(
        &self,
        checkpoint: &Checkpoint,
        device: &B::Device,
        out: &mut impl Write,
    ) -> Result<()> {
        let Checkpoint {
            config, tokenizer, ..
        } = checkpoint;
        let prompt = tokenizer.prompt(&self.prompt)?;
        let model = checkpoint.load::<B>(device)?;
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        eprintln!("Seed: {seed}\n");
        let mut random = StdRng::seed_from_u64(seed);
        let (mut cache, mut decode) = (Cache::default(), tokenizer.decoder());
        let (wanted, context) = (self.tokens.get(), config.n_positions);
        let mut print = |text: &str| out.write_all(text.as_bytes()).and_then(|()| out.flush());
        print(&self.prompt)?;

        let (start, mut times) = (Instant::now(), Vec::new());
        let mut unseen = prompt.clone();
        let note = loop {
            let logits = model.last_logits(batch(&[&unseen], device), &mut cache);
            let logits = Vec::from_iter(logits.try_into_data()?.iter());
            let token = self.sampling.draw(&logits, &mut random)?;
            times.push(start.elapsed().as_secs_f64());
            if token == config.eos_token_id {
                break Some("the model ended the text".into());
            }
            print(&decode(token)?)?;
            if times.len() == wanted {
                break None;
            }
            if prompt.len() + times.len() == context {
                break Some(format!("the model's context of {context} tokens is full"));
            }
            unseen = vec![token];
        };
        print("\n")?;

        eprintln!("\n{}", speed(&times));
        if let Some(note) = note {
            eprintln!("note: {note}");
        }
        Ok(())
    }
}

/// Takes the second at which each token came. The first waits for the whole prompt.
fn speed(times: &[f64]) -> String {
    match times {
        [first, .., last] => {
            let (count, rate) = (times.len(), (times.len() - 1) as f64 / (last - first));
            format!("{count} tokens: the first in {first:.2} s, then {rate:.1} tokens per second")
        }
        _ => format!("1 token in {:.2} s", times[0]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tiny::{B, CONTEXT, Tiny, flags};

    fn generate(tiny: &Tiny, arguments: &[&str]) -> Result<String> {
        let (task, mut out) = (flags::<Generate>(arguments), Vec::new());
        task.run::<B>(&tiny.open(), &Default::default(), &mut out)?;
        Ok(String::from_utf8(out)?)
    }

    /// `transformers` continues the prompt with the same tokens.
    #[test]
    fn the_text_ends_at_the_limit_the_context_or_the_last_token() {
        let greedy = |tiny, prompt: &str, tokens| {
            generate(tiny, &[prompt, "--temperature=0", "--tokens", tokens]).unwrap()
        };
        let (tiny, long) = (Tiny::new(), "x".repeat(CONTEXT - 3));
        assert_eq!(greedy(&tiny, "Hi", "5"), "Hir0r0r\n");
        assert_eq!(greedy(&tiny, &long, "5"), format!("{long}000\n"));
        let ends_at_zero = Tiny::new().with("eos_token_id", 15);
        assert_eq!(greedy(&ends_at_zero, "Hello", "5"), "Hellorr\n");
    }

    #[test]
    fn an_empty_prompt_is_the_start_of_a_text() {
        let tiny = Tiny::new();
        let text = generate(&tiny, &["--seed=1"]).unwrap();
        let marked = generate(&tiny, &["<|endoftext|>", "--seed=1"]).unwrap();
        assert!(text.len() > 1);
        assert_eq!(marked, format!("<|endoftext|>{text}"));
    }

    #[test]
    fn the_seed_decides_the_text() {
        let tiny = Tiny::new();
        let text = |seed| generate(&tiny, &["Hello", "--seed", seed]).unwrap();
        assert_eq!(text("1"), text("1"));
        assert_ne!(text("1"), text("2"));
    }

    #[test]
    fn a_prompt_that_fills_the_context_is_refused() {
        let error = generate(&Tiny::new(), &[&"a".repeat(CONTEXT)]).unwrap_err();
        assert!(error.to_string().contains("has 32 tokens"), "{error}");
    }

    #[test]
    fn the_rate_leaves_the_prompt_out() {
        assert!(speed(&[3.0, 3.25, 3.5]).ends_with("3.00 s, then 4.0 tokens per second"));
        assert_eq!(speed(&[3.0]), "1 token in 3.00 s");
    }
}
