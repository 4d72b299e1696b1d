//! A normalisation of the last axis that is written as its parts, as `RmsNorm`, `GroupNorm` and
//! `InstanceNorm` are. It becomes one node, which then takes in a reshape from groups to channels, a gain and a shift.

use std::sync::Arc;

use burn_backend::{Shape, TensorMetadata};
use burn_jet_kernels::{
    layer_norm::LayerNorm,
    patterns::Link,
    transform::{Binary, Expression},
};

use super::{Operands, lies_along_rows};
use crate::{
    Family,
    graph::{Anchor, Deferred, Host, Inner, Jet, JetTensor, Linked, Node, Nodes, OnStore, is_ours},
};

/// A formula, with its input, any gain, and then any shift.
pub(crate) type Waiting<L> = (LayerNorm, Nodes<L>);

/// A layer that has such nodes.
pub(crate) trait Norms: Linked {
    fn waiting(node: &Node<Self>) -> Option<Waiting<Self>>;
    fn record(formula: LayerNorm, operands: Vec<Deferred<Self>>, shape: Shape) -> Deferred<Self>;
}

/// `tensor` or, if it is a step of a normalisation from its division on, one node for all so far.
pub(crate) fn complete<L: Norms>(tensor: Deferred<L>) -> Deferred<L> {
    let found = match L::GRAPH.link(&tensor) {
        Some(Link::Binary(Binary::Div, ..)) => normalised(&tensor),
        Some(Link::Binary(op @ (Binary::Mul | Binary::Add), a, b)) => {
            let pairs = [(&a, &b), (&b, &a)].into_iter();
            let mut pairs = pairs.filter(|(norm, _)| norm.dims() == tensor.dims());
            pairs.find_map(|(norm, parameter)| extended(op, norm, parameter))
        }
        _ => None,
    };
    match found {
        Some((formula, operands)) => L::record(
            formula,
            operands.iter().map(Node::held).collect(),
            tensor.shape(),
        ),
        None => tensor,
    }
}

/// The formula and the input of `tensor`, if it is a waiting norm without parameters that nothing else needs.
pub(super) fn plain<L: Norms>(tensor: &Node<L>) -> Option<(LayerNorm, L::Tensor)> {
    let (formula, operands) = L::waiting(tensor).filter(|_| !tensor.is_shared())?;
    let [rows] = operands.into_vec().try_into().ok()?;
    formula.is_centred.then_some((formula, rows))
}

/// `tensor` under another `shape`, if it is such a norm whose rows are groups of that one's channels. Otherwise it
/// gives `tensor` back.
pub(crate) fn reshape<L: Norms>(
    tensor: Deferred<L>,
    shape: &Shape,
) -> Result<Deferred<L>, Deferred<L>> {
    let are_groups = |rows: &Shape| {
        matches!((&rows[..], &shape[..]), (&[batch, groups, _], &[images, channels, ..])
            if batch == images && channels.is_multiple_of(groups))
            && rows.num_elements() == shape.num_elements()
    };
    match plain(&tensor).filter(|(_, rows)| are_groups(rows.dims())) {
        Some((formula, rows)) => Ok(L::record(formula, vec![rows.held()], shape.clone())),
        None => Err(tensor),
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
        && norm.input.dims() == tensor.dims()
        && norm.deviation.holders() == 0
        && is_ours(Family::Reduce, super::NAME, tensor);
    suits.then(|| (formula, Nodes::from_iter([norm.input])))
}

/// The normalisation `norm`, with the `parameter` of `op` if that is its next one.
fn extended<L: Norms>(op: Binary, norm: &Node<L>, parameter: &Arc<Node<L>>) -> Option<Waiting<L>> {
    let (formula, mut operands) = L::waiting(norm).filter(|_| !norm.is_shared())?;
    let (input, shape, dims) = (operands[0].dims(), norm.dims(), parameter.dims());
    let is_next = [Binary::Mul, Binary::Add].get(operands.len() - 1) == Some(&op);
    let is_row = |parameter: &Node<L>| lies_along_rows(parameter.dims(), input, shape);
    let is_of_channels = || {
        input.len() == 3
            && dims.len() == shape.len()
            && [dims[1], dims.num_elements()] == [shape[1]; 2]
    };
    let suits = match operands.get(1) {
        Some(gain) if is_row(gain) => is_row(parameter),
        Some(_) => is_of_channels(),
        None => is_row(parameter) || is_of_channels(),
    };
    operands.push(parameter.clone());
    (is_next && suits).then_some((formula, operands))
}

/// With the shape of its result.
struct Normalising(LayerNorm, Shape);

impl Normalising {
    fn launch<B: Inner>(
        &self,
        operands: Vec<JetTensor<B>>,
        on_store: Option<OnStore>,
    ) -> JetTensor<B> {
        let (result, _) = Operands::new(operands, self.0, &self.1).forward(false, on_store);
        result.reshaped(self.1.clone())
    }
}

impl<B: Inner> Host<B> for Normalising {
    fn takes_functions_alone(&self) -> bool {
        true
    }

    fn compute_with(&self, tensors: Vec<JetTensor<B>>, on_store: OnStore) -> Vec<JetTensor<B>> {
        vec![self.launch(tensors, Some(on_store))]
    }
}

impl<B: Inner> Anchor<B> for Normalising {
    fn compute(
        &self,
        operands: Vec<JetTensor<B>>,
        _: Expression,
        _: &Node<Jet<B>>,
    ) -> JetTensor<B> {
        self.launch(operands, None)
    }

    fn host(&self) -> Option<&dyn Host<B>> {
        Some(self)
    }
}

impl<B: Inner> Norms for Jet<B> {
    fn waiting(node: &Node<Self>) -> Option<Waiting<Self>> {
        let (norm, operands) = node.anchor::<Normalising>()?;
        Some((norm.0, operands))
    }

    fn record(formula: LayerNorm, operands: Vec<JetTensor<B>>, shape: Shape) -> JetTensor<B> {
        let innermost = (operands[0].innermost()).filter(|_| *operands[0].dims() == shape);
        let kind = (shape.clone(), operands[0].dtype());
        let result = JetTensor::anchored(Normalising(formula, shape), operands, kind);
        innermost.inspect(|&axis| result.prefer(axis));
        result
    }
}
