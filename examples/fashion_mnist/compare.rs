//! Checks that training on one backend follows training on another.
//!
//! The backends round differently (sums in another order, TF32 products), and training amplifies
//! any difference until single steps no longer agree. So the first steps, where the weights are
//! still nearly the same, are compared one by one and tightly. The whole run is compared as a
//! moving mean, in which that scatter cancels and a wrong gradient does not.

use std::fmt;

use anyhow::{Result, ensure};
use burn::{
    backend::Autodiff,
    prelude::*,
    record::{BinBytesRecorder, FullPrecisionSettings, Recorder},
};

use crate::{
    data::Split,
    model::Cnn,
    train::{Schedule, mean, train},
};

const FIRST_STEPS: usize = 5;
/// Relative, for each of the first steps. TF32 rounds the inputs of a product by up to 0.1%.
const FIRST_STEPS_TOLERANCE: f64 = 0.01;

const WINDOW: usize = 20;
/// Relative, for the mean of any `WINDOW` steps in a row.
const WINDOW_TOLERANCE: f64 = 0.02;

type Weights = BinBytesRecorder<FullPrecisionSettings>;

/// The loss of each step on both backends.
pub struct Curves {
    jet: Vec<f64>,
    stock: Vec<f64>,
}

/// Trains both backends from the same weights on the same batches.
pub fn train_both<Jet: Backend, Stock: Backend<Device = Jet::Device>>(
    data: &Split,
    schedule: Schedule,
    device: &Jet::Device,
) -> Result<Curves> {
    Stock::seed(device, schedule.seed);
    let record = Cnn::<Autodiff<Stock>>::new(device).into_record();
    let weights = Weights::default().record(record, ())?;
    Ok(Curves {
        jet: losses::<Jet>("burn-jet", weights.clone(), data, schedule, device)?,
        stock: losses::<Stock>("stock burn", weights, data, schedule, device)?,
    })
}

fn losses<B: Backend>(
    backend: &str,
    weights: Vec<u8>,
    data: &Split,
    schedule: Schedule,
    device: &B::Device,
) -> Result<Vec<f64>> {
    let record = Weights::default().load(weights, device)?;
    let model = Cnn::<Autodiff<B>>::new(device).load_record(record);
    let trained = train(backend, model, data, schedule, device)?;
    println!("Training speed: {}", trained.speed);
    Ok(trained.losses)
}

impl Curves {
    /// Fails if the curves part by more than either tolerance.
    pub fn check(&self) -> Result<()> {
        for (measure, difference, tolerance) in self.measures() {
            ensure!(
                difference <= tolerance,
                "the losses differ by {} in {measure}, more than the tolerance of {}",
                percent(difference),
                percent(tolerance)
            );
        }
        println!("burn-jet follows stock burn within both tolerances.");
        Ok(())
    }

    /// What is compared, the largest difference in it, and its tolerance.
    fn measures(&self) -> [(String, f64, f64); 2] {
        let steps = self.jet.len();
        let (first, window) = (FIRST_STEPS.min(steps), WINDOW.min(steps));
        [
            (
                format!("one of the first {first} steps"),
                self.largest_difference(first, 1),
                FIRST_STEPS_TOLERANCE,
            ),
            (
                format!("a mean of {window} steps"),
                self.largest_difference(steps, window),
                WINDOW_TOLERANCE,
            ),
        ]
    }

    /// The largest difference between the moving means of the first `steps` steps.
    fn largest_difference(&self, steps: usize, window: usize) -> f64 {
        let jet = self.jet[..steps].windows(window).map(mean);
        let stock = self.stock[..steps].windows(window).map(mean);
        jet.zip(stock)
            .map(|(jet, stock)| difference(jet, stock))
            .fold(0.0, f64::max)
    }
}

impl fmt::Display for Curves {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.jet.len();
        writeln!(f, "      Steps  burn-jet  stock burn  difference")?;
        let steps_per_row = steps.div_ceil(10);
        for start in (0..steps).step_by(steps_per_row) {
            let end = steps.min(start + steps_per_row);
            let (jet, stock) = (mean(&self.jet[start..end]), mean(&self.stock[start..end]));
            let range = format!("{}-{end}", start + 1);
            let difference = percent(difference(jet, stock));
            writeln!(f, "{range:>11}{jet:10.4}{stock:12.4}{difference:>12}")?;
        }
        writeln!(f, "\nLargest difference")?;
        for (measure, difference, tolerance) in self.measures() {
            let (difference, tolerance) = (percent(difference), percent(tolerance));
            writeln!(f, "  in {measure}: {difference} (tolerance {tolerance})")?;
        }
        let single = percent(self.largest_difference(steps, 1));
        write!(f, "  in any one step: {single} (not checked)")
    }
}

fn difference(jet: f64, stock: f64) -> f64 {
    (jet - stock).abs() / stock
}

fn percent(fraction: f64) -> String {
    format!("{:.3}%", 100.0 * fraction)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A falling loss for stock burn, and the same times `factor(step)` for burn-jet.
    fn curves(steps: usize, factor: impl Fn(usize) -> f64) -> Curves {
        let stock = |step| 0.4 + 2.6 / (1.0 + step as f64);
        Curves {
            jet: (0..steps).map(|step| stock(step) * factor(step)).collect(),
            stock: (0..steps).map(stock).collect(),
        }
    }

    #[test]
    fn late_scatter_passes() {
        let scatter = |step| if step < 50 { 1.0 } else { [0.9, 1.1][step % 2] };
        assert!(curves(200, scatter).check().is_ok());
    }

    #[test]
    fn an_early_difference_fails() {
        let curves = curves(200, |step| if step == 1 { 1.02 } else { 1.0 });
        let error = curves.check().unwrap_err().to_string();
        assert!(error.contains("2.000% in one of the first 5"), "{error}");
    }

    #[test]
    fn a_drift_in_the_last_steps_fails() {
        let curves = curves(200, |step| if step < 180 { 1.0 } else { 0.94 });
        let error = curves.check().unwrap_err().to_string();
        assert!(error.contains("6.000% in a mean of 20 steps"), "{error}");
    }

    #[test]
    fn a_run_shorter_than_the_window_is_still_checked() {
        assert!(curves(1, |_| 1.0).check().is_ok());
        assert!(curves(1, |_| 1.1).check().is_err());
        let drifting = curves(10, |step| if step < 5 { 1.0 } else { 2.0 });
        assert!(drifting.check().is_err());
    }
}
