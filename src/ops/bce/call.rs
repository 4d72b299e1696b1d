//! The loss as a program calls it.

use std::marker::PhantomData;

use burn_backend::{Backend, TensorPrimitive};
use burn_jet_kernels::loss::LOG_FLOOR;
use burn_tensor::{Tensor, activation::log_sigmoid};

use super::{Elements, Terms};
use crate::ops::{JetBackend, Mean, Reduction};

/// The options of [`bce`]. The default is the exact mean loss of probabilities.
#[derive(Debug, Clone)]
#[must_use]
pub struct BceOptions<B: Backend, R = Mean> {
    terms: Terms,
    weights: Option<Tensor<B, 1>>,
    reduction: PhantomData<R>,
}

impl<B: Backend> Default for BceOptions<B> {
    fn default() -> Self {
        Self {
            terms: Terms::default(),
            weights: None,
            reduction: PhantomData,
        }
    }
}

impl<B: Backend, R: Reduction> BceOptions<B, R> {
    /// Whether the input holds logits, in place of probabilities.
    pub fn logits(mut self, logits: bool) -> Self {
        self.terms.formula.logits = logits;
        self
    }

    /// Counts `p` and `1 - p` as at least `epsilon`, which must lie between 0 and 0.5. Without one,
    /// each logarithm is at least -100. Logits take none.
    pub fn epsilon(mut self, epsilon: f32) -> Self {
        assert!(
            0.0 < epsilon && epsilon < 0.5,
            "burn-jet: bce needs an epsilon between 0 and 0.5, but got {epsilon}"
        );
        self.terms.formula.epsilon = Some(epsilon);
        self
    }

    /// Multiplies the term of the positives by `weight`, which must be finite and not negative.
    pub fn pos_weight(mut self, weight: f32) -> Self {
        assert!(
            weight.is_finite() && weight >= 0.0,
            "burn-jet: bce needs a finite weight of 0 or more, but got {weight}"
        );
        (self.terms.weight, self.weights) = (Some(weight), None);
        self
    }

    /// As [`pos_weight`](Self::pos_weight), with a weight for each position along the last axis.
    pub fn pos_weights(mut self, weights: Tensor<B, 1>) -> Self {
        (self.terms.weight, self.weights) = (None, Some(weights));
        self
    }

    /// Whether to take the hardware's approximate logarithm and exponential. Each logarithm then
    /// errs by up to 10^-6, or by that share of it if that is more.
    pub fn fast(mut self, fast: bool) -> Self {
        self.terms.formula.fast = fast;
        self
    }

    /// What becomes of the elements.
    pub fn reduction<T: Reduction>(self, _reduction: T) -> BceOptions<B, T> {
        BceOptions {
            terms: self.terms,
            weights: self.weights,
            reduction: PhantomData,
        }
    }
}

/// The binary cross-entropy `-w t ln(p) - (1 - t) ln(1 - p)`, in one pass over memory.
///
/// `targets` have the shape and type of `input`. A probability outside 0 to 1 gives NaN.
///
/// ```
/// use burn::tensor::Tensor;
/// use burn_jet::ops::{BceOptions, Sum, bce};
///
/// let device = Default::default();
/// let p = Tensor::<burn_jet::Wgpu, 1>::from_floats([0.9, 0.2], &device);
/// let targets = Tensor::from_floats([1.0, 0.25], &device);
/// let loss = bce(p, targets, BceOptions::default().pos_weight(3.0).reduction(Sum));
/// assert!((loss.into_scalar() - 1.6905).abs() < 1e-4);
/// ```
pub fn bce<B: JetBackend, const D: usize, R: Reduction>(
    input: Tensor<B, D>,
    targets: Tensor<B, D>,
    options: BceOptions<B, R>,
) -> R::Output<B, D> {
    let BceOptions {
        terms,
        weights,
        reduction: _,
    } = options;
    let shapes = (input.dims(), targets.dims());
    assert!(
        shapes.0 == shapes.1,
        "burn-jet: bce needs an input and targets of one shape, but got {:?} and {:?}",
        shapes.0,
        shapes.1
    );
    if let Some(weights) = &weights {
        let (weights, shape) = (weights.dims(), shapes.0);
        assert!(
            weights[0] == shape[D - 1],
            "burn-jet: bce needs a weight for each position along the last axis, but got shapes \
             {weights:?} and {shape:?}"
        );
    }
    assert!(
        !terms.formula.logits || terms.formula.epsilon.is_none(),
        "burn-jet: bce takes an epsilon for probabilities, but not for logits"
    );
    if shapes.0.contains(&0) {
        return R::reduce(input, Tensor::mean);
    }

    let operands = [input, targets]
        .into_iter()
        .chain(weights.map(Tensor::unsqueeze));
    let loss = Elements {
        terms,
        operands: operands.collect(),
    };
    let fused = B::fused_bce(loss.clone().map(|tensor| tensor.into_primitive().tensor()));
    let elements = match fused {
        Some(elements) => Tensor::from_primitive(TensorPrimitive::Float(elements)),
        None => by_burn(loss),
    };
    R::reduce(elements, Tensor::mean)
}

/// The elements, by burn's operations. Their order keeps them from being matched as our chain.
fn by_burn<B: Backend, const D: usize>(loss: Elements<Tensor<B, D>>) -> Tensor<B, D> {
    let Elements {
        terms: Terms { formula, weight },
        operands,
    } = loss;
    let [x, targets] = [0, 1].map(|place| operands[place].clone());
    let (log_p, log_q) = match formula.logits {
        true => (log_sigmoid(x.clone()), log_sigmoid(x.neg())),
        false => {
            let floor = formula
                .epsilon
                .map_or(LOG_FLOOR.into(), |epsilon| f64::from(epsilon).ln());
            (
                x.clone().log().clamp_min(floor),
                x.neg().log1p().clamp_min(floor),
            )
        }
    };
    let positive = match (weight, operands.get(2)) {
        (Some(weight), _) => targets.clone() * weight,
        (None, Some(weights)) => targets.clone() * weights.clone(),
        (None, None) => targets.clone(),
    };
    (positive * log_p + (targets.neg() + 1) * log_q).neg()
}
