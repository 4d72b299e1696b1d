//! Lookups and scatters. burn's own check no index, and add floats in an order that varies.

use burn_ir::TensorStatus;
use burn_jet_kernels::index::{Form, scatter::Update};

use super::{Claim, Router, call::KernelCall, job::Job};
use crate::{Family, graph::Node};

impl Router<'_> {
    pub(super) fn lookup(&self, place: usize, form: Form) -> Claim {
        let operator = form.lookup_name();
        let node = &self.graph.nodes[place];
        let table = &node.inputs[0];
        let missing = form.missing(table.shape.len(), table.dtype.is_float());
        self.indexed(operator, node, Job::Lookup(form, missing))
    }

    pub(super) fn scatter(&self, place: usize, form: Form, update: Update) -> Claim {
        let operator = form.scatter_name();
        let node = &self.graph.nodes[place];
        let (table, indices) = (&node.inputs[0], &node.inputs[1]);
        let update = match (form, update) {
            // burn's "or".
            (_, Update::Add) if table.dtype.is_bool() => Update::Max,
            (Form::Elements(axis), Update::Add) if table.dtype.is_float() => {
                Update::addition(&self.graph.shape(table), &self.graph.shape(indices), axis)
            }
            _ => update,
        };
        let job = Job::Scatter {
            form,
            update,
            takes_table: table.status == TensorStatus::ReadWrite,
        };
        self.indexed(operator, node, job)
    }

    fn indexed(&self, operator: &'static str, node: &Node, job: Job) -> Claim {
        let name = (Family::Index, operator);
        let tensors = Vec::from_iter(node.inputs.iter().chain(&node.outputs));
        let call =
            |()| KernelCall::plain(self.graph, name, node.inputs.clone(), job, &node.outputs);
        Claim::alone(name, self.admit(name, &tensors).map(call))
    }
}
