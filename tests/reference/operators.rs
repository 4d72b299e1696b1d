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

    /// Each row along `axis`, brought to a mean of 0 and a variance of 1.
    pub fn normalised(&self, axis: usize, epsilon: f64) -> Self {
        let centred = self.zip(&self.reduce(&[axis], fold::mean), |x, mean| x - mean);
        let variance = centred.map(|x| x * x).reduce(&[axis], fold::mean);
        centred.zip(&variance, |x, variance| x / (variance + epsilon).sqrt())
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

/// The sizes of a convolution. Pairs are height, then width.
#[derive(Debug, Clone, Copy)]
pub struct Convolution {
    pub input: [usize; 4],
    pub filters: usize,
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
}

impl Convolution {
    /// A dense convolution with a square kernel, a step of 1 and no padding.
    pub fn plain(input: [usize; 4], filters: usize, kernel: usize) -> Self {
        Self {
            input,
            filters,
            kernel: [kernel; 2],
            stride: [1; 2],
            padding: [0; 2],
            dilation: [1; 2],
            groups: 1,
        }
    }

    pub fn weight(&self) -> [usize; 4] {
        [
            self.filters,
            self.input[1] / self.groups,
            self.kernel[0],
            self.kernel[1],
        ]
    }

    pub fn apply(&self, input: &Array, weight: &Array, bias: Option<&Array>) -> Array {
        let [height, width] = [0, 1].map(|axis| {
            let reach = self.dilation[axis] * (self.kernel[axis] - 1) + 1;
            (self.input[2 + axis] + 2 * self.padding[axis] - reach) / self.stride[axis] + 1
        });
        let [filters, channels, ..] = self.weight();
        let source = |axis: usize, at: usize, tap: usize| {
            let padded = at * self.stride[axis] + tap * self.dilation[axis];
            padded
                .checked_sub(self.padding[axis])
                .filter(|&at| at < self.input[2 + axis])
        };
        let ([_, all_channels, rows, columns], [taps_y, taps_x]) = (self.input, self.kernel);
        Array::from_fn(&[self.input[0], filters, height, width], |at| {
            let (image, filter) = (at[0], at[1]);
            let first_channel = image * all_channels + filter / (filters / self.groups) * channels;
            let mut sum = bias.map_or(0.0, |bias| bias.values[filter]);
            for tap in 0..taps_y * taps_x {
                let (Some(y), Some(x)) = (
                    source(0, at[2], tap / taps_x),
                    source(1, at[3], tap % taps_x),
                ) else {
                    continue;
                };
                for channel in 0..channels {
                    sum += input.values[((first_channel + channel) * rows + y) * columns + x]
                        * weight.values[(filter * channels + channel) * taps_y * taps_x + tap];
                }
            }
            sum
        })
    }
}
