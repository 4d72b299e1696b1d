//! The loss as a program calls it.

use std::marker::PhantomData;

use burn_backend::{Backend, TensorPrimitive};
use burn_tensor::{Int, Tensor, activation::log_softmax};

use super::Losses;
use crate::ops::{JetBackend, Mean, Reduction};

/// The options of [`cross_entropy`]. The default is the plain mean loss.
#[derive(Debug, Clone)]
#[must_use]
pub struct CrossEntropyOptions<B: Backend, R = Mean> {
    smoothing: f32,
    weights: Option<Tensor<B, 1>>,
    pad_tokens: Vec<usize>,
    reduction: PhantomData<R>,
}

impl<B: Backend> Default for CrossEntropyOptions<B> {
    fn default() -> Self {
        Self {
            smoothing: 0.0,
            weights: None,
            pad_tokens: Vec::new(),
            reduction: PhantomData,
        }
    }
}

impl<B: Backend, R: Reduction> CrossEntropyOptions<B, R> {
    /// Spreads this share of each target, from 0 to 1, evenly over the classes.
    pub fn smoothing(self, smoothing: f32) -> Self {
        assert!(
            (0.0..=1.0).contains(&smoothing),
            "burn-jet: cross_entropy needs a smoothing from 0 to 1, but got {smoothing}"
        );
        Self { smoothing, ..self }
    }

    /// Gives each class a weight. The mean then divides by the sum of the targets' weights.
    pub fn weights(self, weights: Tensor<B, 1>) -> Self {
        Self {
            weights: Some(weights),
            ..self
        }
    }

    /// Gives rows with these targets a loss of 0. As in burn, the mean still counts them.
    pub fn pad_tokens(self, tokens: impl IntoIterator<Item = usize>) -> Self {
        Self {
            pad_tokens: tokens.into_iter().collect(),
            ..self
        }
    }

    /// What becomes of the rows' losses.
    pub fn reduction<T: Reduction>(self, _reduction: T) -> CrossEntropyOptions<B, T> {
        CrossEntropyOptions {
            smoothing: self.smoothing,
            weights: self.weights,
            pad_tokens: self.pad_tokens,
            reduction: PhantomData,
        }
    }
}

/// The loss of burn's `CrossEntropyLoss`, with a choice of reductions. Under either `Autodiff` it reads
/// the logits once and writes nothing of their size.
///
/// `logits` are `[rows, classes]`. A target that is no class, and no padding, gives NaN for its row.
///
/// ```
/// use burn::tensor::Tensor;
/// use burn_jet::ops::{CrossEntropyOptions, cross_entropy};
///
/// let device = Default::default();
/// let logits = Tensor::<burn_jet::Wgpu, 2>::from_floats([[2.0, 0.5, -1.0]], &device);
/// let targets = Tensor::from_ints([0], &device);
/// let loss = cross_entropy(logits, targets, CrossEntropyOptions::default().smoothing(0.1));
/// assert!((loss.into_scalar() - 0.3913).abs() < 1e-4);
/// ```
pub fn cross_entropy<B: JetBackend, R: Reduction>(
    logits: Tensor<B, 2>,
    targets: Tensor<B, 1, Int>,
    options: CrossEntropyOptions<B, R>,
) -> R::Output<B, 1> {
    let CrossEntropyOptions {
        smoothing,
        weights,
        pad_tokens,
        reduction: _,
    } = options;
    let shape @ [rows, classes] = logits.dims();
    assert!(
        targets.dims() == [rows] && classes > 0,
        "burn-jet: cross_entropy needs classes, and a target for each row, but got shapes {shape:?} \
         and {:?}",
        targets.dims()
    );
    if let Some(weights) = weights.as_ref().map(Tensor::dims) {
        assert!(
            weights == [classes],
            "burn-jet: cross_entropy needs a weight for each class, but got shapes {shape:?} and \
             {weights:?}"
        );
    }
    if rows == 0 {
        return R::reduce(logits.flatten::<1>(0, 1), Tensor::mean);
    }

    let picks = targets.clone().reshape([rows, 1]);
    let fused = B::fused_cross_entropy(Losses {
        logits: logits.clone().into_primitive().tensor(),
        axis: 1,
        targets: picks.clone().into_primitive(),
        weights: weights
            .clone()
            .map(|weights| weights.into_primitive().tensor()),
        smoothing,
        negated: false,
    });
    let losses = match fused {
        Some(losses) => Tensor::from_primitive(TensorPrimitive::Float(losses)),
        None => by_burn(logits, picks, weights.clone(), smoothing),
    };
    let is_token = |&token: &usize| targets.clone().equal_elem(token as i64);
    let padding = pad_tokens.iter().map(is_token).reduce(Tensor::bool_or);
    let mut losses = losses.reshape([rows]);
    if let Some(padding) = padding {
        losses = losses.mask_fill(padding, 0);
    }
    // A ratio of means, since either sum may be too large for f16.
    R::reduce(losses, |losses| match weights {
        Some(weights) => losses.mean() / weights.gather(0, targets).mean(),
        None => losses.mean(),
    })
}

/// Each row's loss, by burn's operations.
fn by_burn<B: Backend>(
    logits: Tensor<B, 2>,
    picks: Tensor<B, 2, Int>,
    weights: Option<Tensor<B, 1>>,
    smoothing: f32,
) -> Tensor<B, 2> {
    let mut log_p = log_softmax(logits, 1);
    if let Some(weights) = weights {
        log_p = log_p * weights.unsqueeze();
    }
    if smoothing == 0.0 {
        return log_p.gather(1, picks).neg();
    }
    let smoothing = f64::from(smoothing);
    log_p.clone().mean_dim(1) * -smoothing - log_p.gather(1, picks) * (1.0 - smoothing)
}
