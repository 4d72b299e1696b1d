//! Matmul, and the elementwise work that it or a convolution applies on store.

use std::collections::BTreeSet;

use burn_ir::TensorIr;

use super::{
    Claim, Fallback, Name, Router,
    call::KernelCall,
    job::{Job, Product},
    load::Load,
};
use crate::{
    Family,
    graph::{Kind, Node, is_kernel_float},
};

/// A kernel, and the tensors that it reads before those of its epilogue.
pub(super) type Multiplication = Result<(Product, Vec<TensorIr>), Fallback>;

impl Router<'_> {
    /// The matmul or the pass of a convolution at `place`, with nothing on store.
    pub(super) fn product(&self, place: usize) -> Option<Claim> {
        let (name, kernel) = self.multiplication(place)?;
        let result = &self.graph.nodes[place].outputs[0];
        let call = |kernel| self.storing(name, kernel, (Load::stored(result), 0), result);
        Some(Claim::alone(name, kernel.map(call)))
    }

    /// The product behind the elementwise work that ends at `root`, if nothing else needs its result.
    pub(super) fn hosted(&self, root: usize) -> Option<Claim> {
        let nodes = &self.graph.nodes;
        let (latest, result) = (nodes[root].host?, &nodes[root].outputs[0]);
        is_kernel_float(result.dtype).then_some(())?;
        // Two products with a norm each, as in a residual block, have more tensors than one kernel reads.
        let is_own = |at: usize| nodes[at].host.is_none_or(|host| host == latest);
        (self.hosting(root, self.load_among(root, |_| true)?))
            .or_else(|| self.hosting(root, self.load_among(root, is_own)?))
    }

    /// The product among the tensors of `load` that can apply it on store.
    fn hosting(&self, root: usize, load: Load) -> Option<Claim> {
        let (graph, result) = (self.graph, &self.graph.nodes[root].outputs[0]);
        let may_host = |node: &Node| node.kind.is_host() && node.outputs[0].shape == result.shape;
        load.tensors.iter().enumerate().find_map(|(input, tensor)| {
            let place = graph.producer(tensor)?;
            let among = |at| at == place || load.operations.contains(&at);
            let suits = may_host(&graph.nodes[place])
                && !graph.is_needed(tensor, among)
                && graph.can_wait(place, root, among);
            let (name, kernel) = suits.then(|| self.multiplication(place))??;
            let mut absorbed = &load.operations - &BTreeSet::from([root]);
            absorbed.insert(place);
            let call = self.storing(name, kernel.ok()?, (load.clone(), input), result);
            Some(Claim {
                absorbed,
                ..Claim::alone(name, Ok(call))
            })
        })
    }

    fn multiplication(&self, place: usize) -> Option<(Name, Multiplication)> {
        let node = &self.graph.nodes[place];
        match &node.kind {
            Kind::Convolution(call) => {
                let name = (Family::Conv2d, call.name);
                Some((name, self.convolve(name, node, call)))
            }
            Kind::Matmul => {
                let name = (Family::Matmul, "matmul");
                Some((name, self.matmul(name, node)))
            }
            _ => None,
        }
    }

    fn matmul(&self, name: Name, node: &Node) -> Multiplication {
        self.admit_alike(
            name,
            &Vec::from_iter(node.inputs.iter().chain(&node.outputs)),
        )?;
        self.defer_for_tensor_cores(self.limits.any_tensor_cores)?;
        let tf32 = self.config.tf32;
        Ok((Product::Matmul { tf32 }, node.inputs.clone()))
    }

    /// The call that stores the value of `load` as `result`. The product is that load's tensor at `input`.
    fn storing(
        &self,
        name: Name,
        (product, operands): (Product, Vec<TensorIr>),
        (mut load, input): (Load, usize),
        result: &TensorIr,
    ) -> KernelCall {
        let job = Job::Product {
            product,
            operands: operands.len(),
            input,
        };
        load.tensors.remove(input);
        load.tensors.splice(0..0, operands);
        let kind = (result, result.dtype);
        KernelCall::new(self.graph, name, kind, load, job, vec![Some(result)])
    }
}
