//! `module::attention`. Under autodiff burn splits it, and a fuser sees only the parts.

use burn_backend::ops::AttentionModuleOptions;
use burn_jet_kernels::attention::{self as kernel, Pass, Problem, Scoring};

use super::{
    Claim, Fallback, Name, Router,
    call::{KernelCall, element},
    job::Job,
};
use crate::{Family, graph::Node};

impl Router<'_> {
    pub(super) fn attention(&self, place: usize, options: AttentionModuleOptions) -> Claim {
        let name = (Family::Attention, "attention");
        Claim::alone(name, self.attend(name, &self.graph.nodes[place], options))
    }

    fn attend(
        &self,
        name: Name,
        node: &Node,
        options: AttentionModuleOptions,
    ) -> Result<KernelCall, Fallback> {
        let (masks, mut floats): (Vec<_>, Vec<_>) =
            node.inputs.iter().partition(|input| input.dtype.is_bool());
        let has_bias = floats.len() > 3;
        floats.extend(&node.outputs);
        self.admit_alike(name, &floats)?;
        self.admit(name, &masks)?;

        let shapes = Vec::from_iter(node.inputs.iter().map(|input| self.graph.shape(input)));
        let scoring = Scoring::of_call(
            shapes[0][3],
            [options.scale, options.softcap],
            [!masks.is_empty(), has_bias],
            options.is_causal,
        );
        let operands = [0, 1, 2].map(|at| &shapes[at][..]);
        let dtype = element(node.inputs[0].dtype);
        let problem = scoring.and_then(|scoring| Problem::new(dtype, operands, scoring));
        let problem = problem.unwrap_or_else(|error| panic!("burn-jet: {}: {error}", name.1));
        let fits = problem.shapes()[3][..] == self.graph.shape(&node.outputs[0])
            && shapes[3..].iter().all(|shape| problem.spreads(shape));
        if !fits {
            return Err(Fallback::Missing("queries that broadcast"));
        }
        let plan = kernel::plan(&problem, Pass::Output, self.limits, self.config.tf32);
        let plan = plan.ok_or(Fallback::Missing("such large heads on this device"))?;
        self.defer_for_tensor_cores(self.limits.any_tensor_cores)?;
        self.defer_if(!plan.pays(&problem), "a few queries without tensor cores")?;
        let (job, inputs) = (Job::Attention(problem, plan), node.inputs.clone());
        Ok(KernelCall::plain(
            self.graph,
            name,
            inputs,
            job,
            &node.outputs,
        ))
    }
}
