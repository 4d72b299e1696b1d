//! burn's gradient in a divisor, `g * (-a / (b * b))`. In f16 the square is infinite from 256 on, as the
//! sum of a long softmax is, so a load keeps these steps in f32. A sum after them takes them on load.
//! A step that is stored for the next has a copy in f32. The negation is exact, and needs none.

use burn_backend::DType;
use burn_ir::TensorIr;
use burn_jet_kernels::{patterns::Graph, transform::Binary};

use super::{Claim, Router, job::Stored};
use crate::{Family, graph::Filled};

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Square,
    Quotient,
    Product,
}

fn step(graph: &Filled, tensor: &TensorIr) -> Option<Step> {
    let operand = graph.nodes[graph.producer(tensor)?].step_operand()?;
    let follows = |before| match graph.producer(operand) {
        Some(_) => step(graph, operand) == Some(before),
        None => graph.crosses(operand),
    };
    match graph.binary(&tensor, Binary::Mul) {
        Some((a, b)) if a.id == b.id => Some(Step::Square),
        Some(_) => follows(Step::Quotient).then_some(Step::Product),
        None => follows(Step::Square).then_some(Step::Quotient),
    }
}

/// Whether `tensor` is a step that the next one reads, in this run or perhaps in another.
fn goes_on(graph: &Filled, tensor: &TensorIr) -> bool {
    let next = match step(graph, tensor) {
        Some(Step::Square) => Step::Quotient,
        Some(Step::Quotient) => Step::Product,
        _ => return false,
    };
    let mut results = graph
        .readers(tensor)
        .flat_map(|at| &graph.nodes[at].outputs);
    graph.crosses(tensor) || results.any(|result| step(graph, result) == Some(next))
}

/// Whether `tensor` is a step, other than a square that nothing is divided by.
pub(super) fn stays_wide(graph: &Filled, tensor: &TensorIr) -> bool {
    step(graph, tensor).is_some_and(|step| step != Step::Square || goes_on(graph, tensor))
}

impl Router<'_> {
    /// The step at `root`, which no later call has taken on load.
    pub(super) fn slope(&self, root: usize) -> Option<Claim> {
        let result = &self.graph.nodes[root].outputs[0];
        let name = (Family::Reduce, "div_backward");
        (stays_wide(self.graph, result) && self.admit(name, &[result]).is_ok()).then_some(())?;
        let load = self.load_among(root, |_| true)?;
        let mut stored = result.clone();
        if goes_on(self.graph, result) {
            stored.dtype = DType::F32;
        }
        let rows = (&stored, result.shape.len() - 1);
        Some(self.with_means(name, root, rows, load, Stored::All))
    }
}
