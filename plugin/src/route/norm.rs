//! Norms: arithmetic in which means along one axis meet the elements that they came from.

use std::collections::BTreeSet;

use super::{Claim, Router, call::Call, job::Job};
use crate::{Family, graph::is_kernel_float};

/// A layer norm has two. Each is another reading of a row that registers cannot hold.
const MOST_MEANS: usize = 2;

impl Router<'_> {
    /// The norm that ends at `root`, if nothing else needs its means.
    pub(super) fn norm(&self, root: usize) -> Option<Claim> {
        let (graph, result) = (self.graph, &self.graph.nodes[root].outputs[0]);
        let shape = graph.shape(result);
        let axis_of = |place: usize| {
            let node = &graph.nodes[place];
            node.mean_axis()
                .filter(|_| graph.shape(&node.inputs[0]) == shape)
        };
        let axis = (0..root).rev().find_map(axis_of)?;
        if !is_kernel_float(result.dtype) || shape[axis] == 1 || graph.softmax(result).is_some() {
            return None;
        }
        let name = (Family::Reduce, "norm");
        // Each mean then tells the report why it is not ours.
        self.admit(name, &[result]).ok()?;

        let load = self.load_with_means(root, |place| axis_of(place) == Some(axis))?;
        if !(1..=MOST_MEANS).contains(&load.expression.totals()) {
            return None;
        }
        let absorbed = &load.operations - &BTreeSet::from([root]);
        let job = Job::Rows {
            axis,
            picked: false,
            with_totals: false,
        };
        let outputs = vec![Some(result)];
        let call = Call::new(graph, name, (result, result.dtype), load, job, outputs);
        Some(Claim {
            absorbed,
            ..Claim::alone(name, Ok(call))
        })
    }
}
