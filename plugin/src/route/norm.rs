//! Norms and variances, in which means along one axis meet the elements that they came from.

use std::collections::BTreeSet;

use super::{
    Claim, Router,
    call::Call,
    job::{Job, Stored},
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
        if !is_kernel_float(result.dtype) || shape[axis] == 1 || graph.softmax(result).is_some() {
            return None;
        }
        let name = (Family::Reduce, "norm");
        // Each mean then tells the report why it is not ours.
        self.admit(name, &[result]).ok()?;

        let load = self.load_with_means(root, |place| axis_of(place) == Some(axis))?;
        if !(1..=MOST_TOTALS).contains(&load.expression.totals()) {
            return None;
        }
        let absorbed = &load.operations - &BTreeSet::from([root]);
        let job = Job::Rows {
            axis,
            stored: Stored::All,
            with_totals: false,
        };
        let outputs = vec![Some(result)];
        let call = Call::new(graph, name, (result, result.dtype), load, job, outputs);
        Some(Claim {
            absorbed,
            ..Claim::alone(name, Ok(call))
        })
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

        let after = self.links_after(place, taken);
        load.extend(graph, &after);
        let absorbed = &load.operations - &BTreeSet::from([place]);
        let job = Job::Rows {
            axis,
            stored: Stored::First,
            with_totals: false,
        };
        let outputs = vec![graph.nodes[*after.last().unwrap_or(&place)].outputs.first()];
        let call = Call::new(graph, name, (input, input.dtype), load, job, outputs);
        Some(Claim {
            absorbed,
            ..Claim::alone(name, Ok(call))
        })
    }

    /// The axis of the operation at `place`, if that is the mean of a tensor of this `shape`.
    fn mean_axis(&self, place: usize, shape: &[usize]) -> Option<usize> {
        let node = &self.graph.nodes[place];
        let suits = node.is_mean() && self.graph.shape(&node.inputs[0]) == shape;
        node.total_axis().filter(|_| suits)
    }
}
