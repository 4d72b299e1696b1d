//! A row for each channel, which burn's batch norm makes by a swap and a reshape for each of its sums. burn would copy
//! the tensor, even where it is channels-last and its strides can say that.

use super::{Claim, Router, call::KernelCall, job::Job};
use crate::{
    Family,
    graph::{Kind, View},
};

impl Router<'_> {
    /// The reshape at `place`, if it follows such a swap.
    pub(super) fn channel_rows(&self, place: usize) -> Option<Claim> {
        let (graph, node) = (self.graph, &self.graph.nodes[place]);
        let swap = graph.producer(&node.inputs[0])?;
        (graph.nodes[swap].kind == Kind::View(View::Swap)).then_some(())?;
        let (name, job) = (
            (Family::Layout, "reshape"),
            Job::Reshape(graph.shape(&node.outputs[0])),
        );
        let call = |()| KernelCall::plain(graph, name, node.inputs.clone(), job, &node.outputs);
        Some(Claim::alone(
            name,
            self.admit(name, &[&node.inputs[0]]).map(call),
        ))
    }
}
