//! burn's gradient in a divisor, `g * (-a / (b * b))`. In f16 the square is infinite from 256 on, as the
//! sum of a long softmax is, so a load keeps these steps in f32. A sum after them takes them on load.

use burn_backend::DType;
use burn_ir::TensorIr;
use burn_jet_kernels::patterns::Graph;

use super::{Claim, Router, job::Stored};
use crate::{Family, graph::Filled};

/// Whether `tensor` is the whole of it, or the quotient, after which burn may end a run.
pub(super) fn is_slope(graph: &Filled, tensor: &TensorIr) -> bool {
    tensor.dtype == DType::F16
        && (graph.divisor_slope(&tensor).is_some() || graph.over_square(&tensor).is_some())
}

/// Whether `tensor` is one of those, or an operand of the quotient.
pub(super) fn stays_wide(graph: &Filled, tensor: &TensorIr) -> bool {
    let mut results = graph
        .readers(tensor)
        .flat_map(|at| &graph.nodes[at].outputs);
    tensor.dtype == DType::F16
        && (is_slope(graph, tensor) || results.any(|x| graph.over_square(&x).is_some()))
}

impl Router<'_> {
    /// Such a gradient at `root`, which no sum has taken.
    pub(super) fn slope(&self, root: usize) -> Option<Claim> {
        let result = &self.graph.nodes[root].outputs[0];
        let name = (Family::Reduce, "div_backward");
        (is_slope(self.graph, result) && self.admit(name, &[result]).is_ok()).then_some(())?;
        let load = self.load_with_means(root, |_| false)?;
        let rows = (result, result.shape.len() - 1);
        Some(self.with_means(name, root, rows, load, Stored::All))
    }
}
