//! Compares the plugin's results with those that stock burn left in the cache, from the same seed.

use std::{fs, iter::zip};

use anyhow::{Context, Result};
use burn::tensor::{DType, TensorData};

use crate::{
    cases::Case,
    driver::{Flags, Peer},
};

/// How many elements of each output are compared.
const COUNT: usize = 64;

/// Whether stock burn must compute the case's reference in f32. In halves, it sums the weight
/// gradient of a grouped convolution, squares the sum of a softmax, and rounds each step of a norm.
pub fn is_coarse(case: &Case) -> bool {
    let is_grouped = case.op == "conv_train" && !case.params.ends_with(",1");
    let is_of_rows = case.op == "softmax_train" || case.op.ends_with("_norm_train");
    case.dtype != "f32" && (is_grouped || is_of_rows || is_network(case))
}

fn is_network(case: &Case) -> bool {
    case.set == "models"
}

/// Of each output, with how far they may differ as a share of stock burn's largest.
pub struct Samples(Vec<(Vec<f64>, f64)>);

impl Samples {
    pub fn of(outputs: &[TensorData], case: &Case) -> Self {
        let sample = |data: &TensorData| {
            let step = data.num_elements().div_ceil(COUNT) | 1;
            let tolerance = match data.dtype() {
                DType::F16 | DType::BF16 => 0.03,
                // Each layer rounds to TF32, on both sides.
                DType::F32 if is_network(case) => 0.01,
                DType::F32 => 0.002,
                _ => 0.0,
            };
            (data.iter::<f64>().step_by(step).collect(), tolerance)
        };
        Self(outputs.iter().map(sample).collect())
    }

    /// Stores stock burn's. For the plugin's, tells how they differ from those, if they do.
    pub fn judge(&self, case: &Case, flags: &Flags) -> Result<Option<String>> {
        let folder = flags.cache_dir.join("samples");
        let file = folder.join(case.to_string());
        if flags.backend == Peer::Stock {
            let values = self.0.iter().flat_map(|(values, _)| values);
            fs::create_dir_all(folder)?;
            fs::write(file, String::from_iter(values.map(|x| format!("{x}\n"))))?;
            return Ok(None);
        }
        let text = fs::read_to_string(file).context("stock burn has left no result to compare")?;
        let stored = text.lines().map(str::parse);
        let mut stored = stored.collect::<Result<Vec<f64>, _>>()?.into_iter();
        for (place, (ours, tolerance)) in self.0.iter().enumerate() {
            let theirs = Vec::from_iter(stored.by_ref().take(ours.len()));
            if theirs.len() < ours.len() {
                return Ok(Some("stock burn's result is smaller".into()));
            }
            let allowed = tolerance * theirs.iter().fold(0.0, |most, x| x.abs().max(most));
            let is_near = |(a, b): &(&f64, f64)| (*a - b).abs() <= allowed;
            if let Some((a, b)) = zip(ours, theirs).find(|pair| !is_near(pair)) {
                return Ok(Some(format!(
                    "output {place} has {a}, and stock burn's {b}"
                )));
            }
        }
        Ok(None)
    }
}
