//! Draws the next token from its logits.

use anyhow::{Result, ensure};
use clap::Args;
use rand::{rngs::StdRng, seq::IndexedRandom};

#[derive(Args)]
pub struct Sampling {
    /// Divides the logits. 0 takes the likeliest token.
    #[arg(long, value_name = "T", default_value_t = 0.8, value_parser = temperature)]
    temperature: f64,
    /// Draws from so many of the likeliest tokens. 0 draws from all.
    #[arg(long, value_name = "N", default_value_t = 40)]
    top_k: usize,
}

fn temperature(text: &str) -> Result<f64> {
    let value = text.parse()?;
    ensure!(value >= 0.0, "it is not 0 or above");
    Ok(value)
}

impl Sampling {
    pub fn draw(&self, logits: &[f32], random: &mut StdRng) -> Result<u32> {
        let are_finite = logits.iter().all(|logit| logit.is_finite());
        ensure!(are_finite, "the model's logits are not finite");
        let mut tokens = Vec::from_iter((0..).zip(logits.iter().copied()));
        let by_rank = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if (1..tokens.len()).contains(&self.top_k) {
            tokens.select_nth_unstable_by(self.top_k, by_rank);
            tokens.truncate(self.top_k);
        }
        tokens.sort_unstable_by(by_rank);
        let (likeliest, largest) = tokens[0];
        if self.temperature == 0.0 {
            return Ok(likeliest);
        }
        let weight = |&(_, logit): &_| (f64::from(logit - largest) / self.temperature).exp();
        Ok(tokens.choose_weighted(random, weight)?.0)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn tokens_come_as_often_as_the_flags_say() {
        const DRAWS: usize = 10_000;
        let logits = [1f32, 4.0, 2.0].map(f32::ln);
        let mut random = StdRng::seed_from_u64(0);
        for (temperature, top_k, weights) in [
            (1.0, 0, [1.0, 4.0, 2.0]),
            (0.5, 9, [1.0, 16.0, 4.0]),
            (1.0, 2, [0.0, 4.0, 2.0]),
            (0.0, 0, [0.0, 1.0, 0.0]),
            (1e-300, 0, [0.0, 1.0, 0.0]),
        ] {
            let (sampling, mut shares) = (Sampling { temperature, top_k }, [0.0; 3]);
            for _ in 0..DRAWS {
                shares[sampling.draw(&logits, &mut random).unwrap() as usize] += 1.0 / DRAWS as f64;
            }
            let total: f64 = weights.iter().sum();
            for (share, weight) in shares.iter().zip(weights) {
                assert!((share - weight / total).abs() < 0.02, "{shares:?}");
            }
        }
    }

    #[test]
    fn bad_numbers_are_refused() {
        assert!(temperature("-1").is_err() && temperature("NaN").is_err());
        let (temperature, top_k) = (0.0, 0);
        let random = &mut StdRng::seed_from_u64(0);
        let drawn = Sampling { temperature, top_k }.draw(&[1.0, f32::NAN], random);
        assert!(drawn.is_err());
    }
}
