//! Label smoothing as burn's module writes it: a log-softmax times a matrix of targets, perhaps weighted
//! and masked, and then summed. Neither that matrix nor the log-softmax is written.

use std::sync::Arc;

use burn_backend::{Scalar, TensorMetadata, ops::FloatTensorOps};
use burn_jet_kernels::{
    index::{Form, scatter::Update},
    patterns::{Graph, Link},
    transform::{Binary, Expression},
};

use super::{Losses, NAME};
use crate::{
    Family,
    graph::{Anchor, Deferred, Inner, Jet, JetNode, JetTensor, Layer, Linked, Node, is_ours},
    ops::{index, softmax::Softmax},
};

/// A loss whose logits are tensors of the layer `L`.
pub(crate) struct Smoothed<L: Layer, B: Inner> {
    pub logits: Deferred<L>,
    /// One class for each row.
    pub targets: JetTensor<B>,
    pub weights: Option<JetTensor<B>>,
    pub smoothing: f32,
}

/// A layer that can hold the chain.
pub(crate) trait Chains<B: Inner>: Linked {
    /// The input of `node`, if that is a waiting log-softmax of a matrix's rows.
    fn logits(node: &Node<Self>) -> Option<Arc<Node<Self>>>;
    /// The value of `node`, if it needs no gradient.
    fn constant(node: &Arc<Node<Self>>) -> Option<JetNode<B>>;
    /// The tensor, the mask and the value, if `node` is a waiting `mask_fill`.
    fn masked(node: &Arc<Node<Self>>) -> Option<(Arc<Node<Self>>, JetNode<B>, f64)>;
    /// Minus each row's loss, or 0 where `padding` holds.
    fn launch(loss: Smoothed<Self, B>, padding: Option<JetTensor<B>>) -> Deferred<Self>;
}

/// `terms`, which are about to be summed along their rows, or those sums if they are a loss's.
pub(crate) fn summed<L: Chains<B>, B: Inner>(terms: Deferred<L>) -> Deferred<L> {
    let may_be = terms.rank() == 2 && !terms.is_shared();
    let found = may_be.then(|| padded::<L, B>(&terms)).flatten();
    let Some((loss, padding)) = found.filter(|_| is_ours(Family::Loss, NAME, &terms)) else {
        return terms;
    };
    drop(terms);
    L::launch(loss, padding)
}

type Padded<L, B> = (Smoothed<L, B>, Option<JetTensor<B>>);

fn padded<L: Chains<B>, B: Inner>(terms: &Deferred<L>) -> Option<Padded<L, B>> {
    let (loss, padding) = match L::masked(terms) {
        Some((terms, mask, 0.0)) => (weighted::<L, B>(&terms)?, Some(mask.unexpanded(1)?)),
        _ => (weighted::<L, B>(terms)?, None),
    };
    (loss.logits.dims() == terms.dims()).then_some((loss, padding))
}

fn weighted<L: Chains<B>, B: Inner>(terms: &Arc<Node<L>>) -> Option<Smoothed<L, B>> {
    product(terms).or_else(|| {
        let (terms, weights) = L::GRAPH.binary(terms, Binary::Mul)?;
        let loss = product::<L, B>(&terms)?;
        let (weights, classes) = (L::constant(&weights)?.unexpanded(0)?, terms.dims()[1]);
        (weights.dims()[1] == classes).then(|| Smoothed {
            weights: Some(weights.reshaped([classes].into())),
            ..loss
        })
    })
}

/// Matches `log_softmax(logits) * (one_hot(targets) * own + floor)`, where each row's targets add up to 1.
fn product<L: Chains<B>, B: Inner>(terms: &Arc<Node<L>>) -> Option<Smoothed<L, B>> {
    let (log_p, matrix) = L::GRAPH.binary(terms, Binary::Mul)?;
    let (logits, matrix) = L::logits(&log_p).and_then(|x| Some((x, L::constant(&matrix)?)))?;
    let Link::Scalar(Binary::Add, scaled, floor) = Jet::<B>::GRAPH.link(&matrix)? else {
        return None;
    };
    let Link::Scalar(Binary::Mul, one_hot, own) = Jet::<B>::GRAPH.link(&scaled)? else {
        return None;
    };
    let (_, operands) = one_hot.anchor::<OneHot>()?;
    let smoothing = floor * matrix.dims()[1] as f64;
    // burn computes both scalars in f32.
    let is_whole = (own + smoothing - 1.0).abs() <= f32::EPSILON.into();
    (is_whole && own > 0.0 && floor > 0.0 && matrix.dims() == logits.dims()).then(|| Smoothed {
        logits: logits.held(),
        targets: operands[1].held(),
        weights: None,
        smoothing: smoothing as f32,
    })
}

impl<L: Layer, B: Inner> Smoothed<L, B> {
    /// The kernel's call, with the logits and the weights as tensors of one type.
    pub(super) fn losses<F>(
        self,
        logits: impl FnOnce(Deferred<L>) -> F,
        weights: impl FnOnce(JetTensor<B>) -> F,
    ) -> Losses<F, JetTensor<B>> {
        Losses {
            logits: logits(self.logits),
            axis: 1,
            targets: self.targets,
            weights: self.weights.map(weights),
            smoothing: self.smoothing,
            negated: true,
        }
    }
}

impl<B: Inner> Chains<B> for Jet<B> {
    // burn's `Autodiff` gives its parts, whose totals it needs again.
    fn logits(node: &Node<Self>) -> Option<JetNode<B>> {
        let (softmax, operands) = node.anchor::<Softmax>()?;
        let [logits] = operands.into_vec().try_into().ok()?;
        (softmax.axis == 1).then_some(logits)
    }

    fn constant(node: &JetNode<B>) -> Option<JetNode<B>> {
        Some(node.clone())
    }

    fn masked(node: &JetNode<B>) -> Option<(JetNode<B>, JetNode<B>, f64)> {
        match Self::GRAPH.link(node)? {
            Link::MaskFill(x, mask, fill) => Some((x, mask, fill)),
            _ => None,
        }
    }

    fn launch(loss: Smoothed<Self, B>, padding: Option<JetTensor<B>>) -> JetTensor<B> {
        let rows = loss.losses(|x| x, |x| x).forward(false).0;
        (padding.into_iter()).fold(rows, |x, mask| Self::float_mask_fill(x, mask, 0.into()))
    }
}

/// A matrix of zeros with a 1 added in each row. Its operands are those of that scatter.
struct OneHot;

impl<B: Inner> Anchor<B> for OneHot {
    fn compute(
        &self,
        operands: Vec<JetTensor<B>>,
        _: Expression,
        _: &Node<Jet<B>>,
    ) -> JetTensor<B> {
        let operands = operands.try_into().expect("a scatter has three");
        index::scatter(Form::Elements(1), operands, Update::AddToClass)
    }
}

/// `scatter_add` of floats. It waits if it makes the targets of a loss.
pub(crate) fn scatter_add<B: Inner>(axis: usize, operands: [JetTensor<B>; 3]) -> JetTensor<B> {
    let [table, indices, terms] = &operands;
    let (form, update) = (
        Form::Elements(axis),
        Update::addition(table.dims(), indices.dims(), axis),
    );
    let fills = [table, terms].map(|x| x.fill().map(Scalar::elem::<f64>));
    if update != Update::AddToClass || fills != [Some(0.0), Some(1.0)] {
        return index::scatter(form, operands, update);
    }
    index::check_scatter(form, &operands);
    let kind = (table.shape(), table.dtype());
    JetTensor::anchored(OneHot, operands.into(), kind)
}
