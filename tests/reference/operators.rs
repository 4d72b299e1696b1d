use super::Array;

/// Reductions of a list of values, with PyTorch's rules for NaN and for ties.
pub mod fold {
    pub fn sum(values: &[f64]) -> f64 {
        values.iter().sum()
    }

    pub fn mean(values: &[f64]) -> f64 {
        sum(values) / values.len() as f64
    }

    pub fn prod(values: &[f64]) -> f64 {
        values.iter().product()
    }

    pub fn max(values: &[f64]) -> f64 {
        values[argmax(values) as usize]
    }

    pub fn min(values: &[f64]) -> f64 {
        values[argmin(values) as usize]
    }

    pub fn max_abs(values: &[f64]) -> f64 {
        max(&[max(values), -min(values)])
    }

    pub fn argmax(values: &[f64]) -> f64 {
        first_extreme(values, |new, held| new > held)
    }

    pub fn argmin(values: &[f64]) -> f64 {
        first_extreme(values, |new, held| new < held)
    }

    pub fn any(values: &[f64]) -> f64 {
        values.iter().any(|&value| value != 0.0).into()
    }

    pub fn all(values: &[f64]) -> f64 {
        values.iter().all(|&value| value != 0.0).into()
    }

    fn first_extreme(values: &[f64], beats: impl Fn(f64, f64) -> bool) -> f64 {
        let better = |best: usize, at: usize| {
            if beats(values[at], values[best]) {
                at
            } else {
                best
            }
        };
        let nan = values.iter().position(|value| value.is_nan());
        nan.unwrap_or_else(|| (0..values.len()).fold(0, better)) as f64
    }
}

impl Array {
    pub fn log_softmax(&self, axis: usize) -> Self {
        let shifted = self.zip(&self.reduce(&[axis], fold::max), |x, max| x - max);
        let sum = shifted.map(f64::exp).reduce(&[axis], fold::sum);
        shifted.zip(&sum, |x, sum| x - sum.ln())
    }

    pub fn softmax(&self, axis: usize) -> Self {
        self.log_softmax(axis).map(f64::exp)
    }

    /// The gradient of the softmax's weighted sum, for rows too long to take differences.
    pub fn softmax_gradient(&self, axis: usize, weights: &Self) -> Self {
        let y = self.softmax(axis);
        let mean = y.zip(weights, |y, w| y * w).reduce(&[axis], fold::sum);
        y.zip(&weights.zip(&mean, |w, mean| w - mean), |y, w| y * w)
    }

    /// Each row along `axis`, brought to a mean of 0 and a variance of 1.
    pub fn normalised(&self, axis: usize, epsilon: f64) -> Self {
        let centred = self.centred(axis);
        let variance = centred.map(|x| x * x).reduce(&[axis], fold::mean);
        centred.zip(&variance, |x, variance| x / (variance + epsilon).sqrt())
    }

    pub fn centred(&self, axis: usize) -> Self {
        self.zip(&self.reduce(&[axis], fold::mean), |x, mean| x - mean)
    }

    /// The gradient of `function` here, by central differences.
    pub fn slopes(&self, function: impl Fn(&Self) -> f64) -> Self {
        const STEP: f64 = 1e-6;
        let moved = |at: usize, step: f64| {
            let mut moved = self.clone();
            moved.values[at] += step;
            function(&moved)
        };
        let slope = |at| (moved(at, STEP) - moved(at, -STEP)) / (2.0 * STEP);
        Self::new(&self.shape, (0..self.values.len()).map(slope))
    }
}

/// The loss of each row of `logits` along `axis`; NaN where its target is no class.
pub fn cross_entropy(
    logits: &Array,
    axis: usize,
    targets: &Array,
    weights: &Array,
    smoothing: f64,
) -> Array {
    let terms = logits
        .log_softmax(axis)
        .zip(weights, |log, weight| -log * weight);
    let spread = terms.reduce(&[axis], fold::mean);
    Array::from_fn(&targets.shape, |row| {
        let (class, mut at) = (targets.at(row), row.to_vec());
        at[axis] = class as usize;
        match (0.0..logits.shape[axis] as f64).contains(&class) {
            true => (1.0 - smoothing) * terms.at(&at) + smoothing * spread.at(row),
            false => f64::NAN,
        }
    })
}

pub fn bce(probability: f64, target: f64) -> f64 {
    (target - 1.0) * (-probability).ln_1p().max(-100.0) - target * probability.ln().max(-100.0)
}

pub fn bce_with_logits(logit: f64, target: f64) -> f64 {
    logit.max(0.0) - logit * target + (-logit.abs()).exp().ln_1p()
}

pub fn erf(x: f64) -> f64 {
    if x.abs() > 6.0 {
        return x.signum();
    }
    // A series whose terms all have one sign.
    let terms = (1..200).scan(x, |term, k| {
        *term *= 2.0 * x * x / f64::from(2 * k + 1);
        Some(*term)
    });
    (x + terms.sum::<f64>()) * 2.0 / std::f64::consts::PI.sqrt() * (-x * x).exp()
}
