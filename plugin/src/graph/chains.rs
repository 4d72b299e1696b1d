//! A run as the graph that the shared patterns search.

use burn_ir::TensorIr;
use burn_jet_kernels::{
    patterns::{self, Graph},
    softmax::Form,
};

use super::{Filled, Kind, Link};
use crate::operator::Operator;

/// A softmax, with its operations named by their places in the run.
pub(crate) struct Softmax<'a> {
    pub input: &'a TensorIr,
    pub axis: usize,
    pub form: Form,
    /// The places of the maximum and the sum.
    pub totals: [usize; 2],
    /// The places of the elementwise operations before the last, in order.
    pub parts: Vec<usize>,
}

impl Filled<'_> {
    /// The softmax whose result is `tensor`.
    pub fn placed_softmax<'a>(&'a self, tensor: &'a TensorIr) -> Option<Softmax<'a>> {
        let chain = Graph::softmax(&self, &tensor)?;
        let place = |tensor| self.producer(tensor).expect("a link is in the run");
        Some(Softmax {
            input: chain.input,
            axis: chain.axis,
            form: chain.form,
            totals: chain.totals.map(place),
            parts: chain.parts.into_iter().map(place).collect(),
        })
    }
}

impl<'a> Graph for &'a Filled<'_> {
    type Tensor = &'a TensorIr;

    fn link(&self, tensor: &&'a TensorIr) -> Option<patterns::Link<&'a TensorIr>> {
        use patterns::Link as Found;
        let graph: &'a Filled = self;
        let node = &graph.nodes[graph.producer(tensor)?];
        let scalar = |name, x: &TensorIr| graph.scalar(name, x.dtype).into();
        Some(match (&node.kind, &node.inputs[..]) {
            (&Kind::Link(Link::Unary(op)), [x]) => Found::Unary(op, x),
            (&Kind::Link(Link::Binary(op)), [a, b]) => Found::Binary(op, a, b),
            (&Kind::Link(Link::Scalar(op, name)), [x]) => Found::Scalar(op, x, scalar(name, x)),
            (&Kind::Link(Link::MaskFill(name)), [x, mask]) => {
                Found::MaskFill(x, mask, scalar(name, x))
            }
            (Kind::Reduce(operator, Some(axes), _), [x]) => match (operator, &axes[..]) {
                (Operator::Sum, &[axis]) => Found::Sum(x, axis),
                (Operator::Max, &[axis]) => Found::Max(x, axis),
                _ => return None,
            },
            _ => return None,
        })
    }

    fn is_same(&self, a: &&TensorIr, b: &&TensorIr) -> bool {
        a.id == b.id
    }
}
