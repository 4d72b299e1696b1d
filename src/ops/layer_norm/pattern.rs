//! A normalisation of the last axis that is written as its parts, as `RmsNorm`, `GroupNorm` and
//! `InstanceNorm` are. It becomes one node, which then takes in a gain and a shift.

use std::sync::Arc;

use burn_backend::TensorMetadata;
use burn_jet_kernels::{
    layer_norm::LayerNorm,
    patterns::Link,
    transform::{Binary, Expression},
};

use crate::{
    Family,
    graph::{Anchor, Deferred, Inner, Jet, JetTensor, Linked, Node, Nodes, is_ours},
};

/// A formula, with its input, any gain, and then any shift.
pub(crate) type Waiting<L> = (LayerNorm, Nodes<L>);

/// A layer that has such nodes.
pub(crate) trait Norms: Linked {
    fn waiting(node: &Node<Self>) -> Option<Waiting<Self>>;
    fn record(formula: LayerNorm, operands: Vec<Deferred<Self>>) -> Deferred<Self>;
}

/// `tensor` or, if it is a step of a normalisation from its division on, one node for all so far.
pub(crate) fn complete<L: Norms>(tensor: Deferred<L>) -> Deferred<L> {
    let found = match L::GRAPH.link(&tensor) {
        Some(Link::Binary(Binary::Div, ..)) => normalised(&tensor),
        Some(Link::Binary(op @ (Binary::Mul | Binary::Add), a, b)) => {
            extended(op, &a, &b).or_else(|| extended(op, &b, &a))
        }
        _ => None,
    };
    match found.filter(|(_, operands)| operands[0].dims() == tensor.dims()) {
        Some((formula, operands)) => L::record(formula, operands.iter().map(Node::held).collect()),
        None => tensor,
    }
}

fn normalised<L: Norms>(tensor: &Deferred<L>) -> Option<Waiting<L>> {
    let (&len, last) = (tensor.dims().last()?, tensor.rank() - 1);
    let norm = L::GRAPH.norm(tensor, len)?;
    let formula = LayerNorm {
        len,
        epsilon: norm.epsilon as f32,
        is_centred: norm.is_centred,
    };
    // Where the deviation is held, as burn's `Autodiff` does, the parts would run in any case.
    let suits = norm.axis == last
        && norm.deviation.holders() == 0
        && is_ours(Family::Reduce, super::NAME, tensor);
    suits.then(|| (formula, Nodes::from_iter([norm.input])))
}

/// The normalisation `norm`, with the `parameter` of `op` if that is its next one.
fn extended<L: Norms>(op: Binary, norm: &Node<L>, parameter: &Arc<Node<L>>) -> Option<Waiting<L>> {
    let (formula, mut operands) = L::waiting(norm).filter(|_| !norm.is_shared())?;
    let dims = parameter.dims();
    let is_next = [Binary::Mul, Binary::Add].get(operands.len() - 1) == Some(&op);
    let is_row = dims.last() == Some(&formula.len) && dims.num_elements() == formula.len;
    operands.push(parameter.clone());
    (is_next && is_row).then_some((formula, operands))
}

struct Normalising(LayerNorm);

impl<B: Inner> Anchor<B> for Normalising {
    fn compute(
        &self,
        mut operands: Vec<JetTensor<B>>,
        _: Expression,
        _: &Node<Jet<B>>,
    ) -> JetTensor<B> {
        super::forward(operands.remove(0), operands, self.0, false).0
    }
}

impl<B: Inner> Norms for Jet<B> {
    fn waiting(node: &Node<Self>) -> Option<Waiting<Self>> {
        let (norm, operands) = node.anchor::<Normalising>()?;
        Some((norm.0, operands))
    }

    fn record(formula: LayerNorm, operands: Vec<JetTensor<B>>) -> JetTensor<B> {
        let (kind, innermost) = (
            (operands[0].shape(), operands[0].dtype()),
            operands[0].innermost(),
        );
        let result = JetTensor::anchored(Normalising(formula), operands, kind);
        innermost.inspect(|&axis| result.prefer(axis));
        result
    }
}
