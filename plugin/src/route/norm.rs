//! Norms and variances, in which means along one axis meet the elements that they came from.

use std::collections::BTreeSet;

use burn_ir::TensorIr;

use super::{
    Claim, Name, Router,
    call::KernelCall,
    job::{Job, Stored},
    load::Load,
};
use crate::{Family, graph::is_kernel_float};

/// A layer norm has two. Each is another reading of a row that registers cannot hold.
const MOST_TOTALS: usize = 2;

impl Router<'_> {
    /// The norm that ends at `root`, if nothing else needs its means.
    pub(super) fn norm(&self, root: usize) -> Option<Claim> {
        let (graph, result) = (self.graph, &self.graph.nodes[root].outputs[0]);
        let shape = graph.shape(result);
        let axis_of = |place| self.mean_axis(place, &shape);
        let axis = (0..root).rev().find_map(axis_of)?;
        if !is_kernel_float(result.dtype)
            || shape[axis] == 1
            || graph.placed_softmax(result).is_some()
        {
            return None;
        }
        let name = (Family::Reduce, "norm");
        // Each mean then tells the report why it is not ours.
        self.admit(name, &[result]).ok()?;

        let load = self.load_with_means(root, |place| axis_of(place) == Some(axis))?;
        if !(1..=MOST_TOTALS).contains(&load.expression.totals()) {
            return None;
        }
        Some(self.with_means(name, root, (result, axis), load, Stored::All))
    }

    /// The sum or mean at `place`, if its input comes from a mean that nothing else needs.
    pub(super) fn variance(&self, place: usize, taken: &BTreeSet<usize>) -> Option<Claim> {
        let (graph, node) = (self.graph, &self.graph.nodes[place]);
        let (axis, input) = (node.total_axis()?, &node.inputs[0]);
        let (name, shape) = ((Family::Reduce, "variance"), graph.shape(input));
        self.admit(name, &[input]).ok()?;
        let mut load =
            self.load_with_means(place, |at| self.mean_axis(at, &shape) == Some(axis))?;
        if load.expression.totals() != MOST_TOTALS || shape[axis] == 1 {
            return None;
        }

        load.extend(graph, &self.links_after(place, taken));
        Some(self.with_means(name, place, (input, axis), load, Stored::First))
    }

    /// The call at `place` over a tensor's `rows`, which gives the last result of `load`.
    pub(super) fn with_means(
        &self,
        name: Name,
        place: usize,
        (rows, axis): (&TensorIr, usize),
        load: Load,
        stored: Stored,
    ) -> Claim {
        let absorbed = &load.operations - &BTreeSet::from([place]);
        let last = *load.operations.last().expect("the one at `place`");
        let job = Job::Rows {
            axis,
            stored,
            with_totals: false,
        };
        let outputs = vec![self.graph.nodes[last].outputs.first()];
        let call = KernelCall::new(self.graph, name, (rows, rows.dtype), load, job, outputs);
        Claim {
            absorbed,
            ..Claim::alone(name, Ok(call))
        }
    }

    /// The axis of the operation at `place`, if that is the mean of a tensor of this `shape`.
    fn mean_axis(&self, place: usize, shape: &[usize]) -> Option<usize> {
        let node = &self.graph.nodes[place];
        let suits = node.is_mean() && self.graph.shape(&node.inputs[0]) == shape;
        node.total_axis().filter(|_| suits)
    }
}
