//! Convolutions, their gradients in the input and the weights, and the concatenation of their results.

use burn_backend::DType;
use burn_jet_kernels::conv2d::{Pass, Plan, Problem, four, plan};

use super::{
    Claim, Fallback, Name, Router,
    call::{KernelCall, element},
    job::{Job, Product},
    products::Multiplication,
};
use crate::{
    Family,
    graph::{Convolution, Kind, Node},
};

/// With so few channels, burn gains nothing from tensor cores: on an H100 through Vulkan, ResNet's
/// first layer takes it three times as long in f16.
const STEM: usize = 4;

impl Router<'_> {
    pub(super) fn convolve(&self, name: Name, node: &Node, call: &Convolution) -> Multiplication {
        let (inputs, pass) = (&node.inputs, call.pass);
        self.admit_alike(name, &Vec::from_iter(inputs.iter().chain(&node.outputs)))?;
        if !call.is_even {
            return Err(Fallback::Missing("padding that differs between two sides"));
        }
        let dtype = inputs[0].dtype;
        let [input, weight] = [0, 1].map(|at| four(&self.graph.shape(&inputs[at])));
        let problem = match call.extra {
            Some(extra) => Problem::transposed(element(dtype), input, weight, call.options, extra),
            None => Problem::new(element(dtype), input, weight, call.options),
        };
        let problem = problem.unwrap_or_else(|error| panic!("burn-jet: {}: {error}", name.1));
        let problem = problem.with_pass(pass);
        let plan = plan(&problem, self.limits, self.config.tf32);
        if plan.check(&problem, self.limits).is_err() {
            return Err(Fallback::Missing("a device with such small cubes"));
        }

        let theirs = match dtype {
            DType::F32 => self.limits.any_tf32_cores && self.config.tf32,
            _ => self.limits.any_tensor_cores && !(pass == Pass::Output && input[1] <= STEM),
        };
        let dense = matches!(plan, Plan::Gemm { .. });
        self.defer_for_tensor_cores(theirs && dense)?;

        let operands = match pass {
            _ if call.is_forward() => inputs.clone(),
            Pass::InputGradient => vec![inputs[2].clone(), inputs[1].clone()],
            _ => vec![inputs[0].clone(), inputs[2].clone()],
        };
        let product = Product::Conv2d {
            problem: Box::new(problem),
            plan,
            keeps_weights: !self.config.is_disabled(Family::Layout),
        };
        Ok((product, operands))
    }

    /// The concatenation at `place`, if a part comes from a convolution. burn's would not be channels-last.
    pub(super) fn cat(&self, place: usize, axis: usize) -> Option<Claim> {
        let (graph, name) = (self.graph, (Family::Layout, "cat"));
        let Node {
            inputs, outputs, ..
        } = &graph.nodes[place];
        let host = |input| graph.nodes[graph.producer(input)?].host;
        let mut hosts = inputs.iter().filter_map(host);
        hosts.find(|&at| matches!(graph.nodes[at].kind, Kind::Convolution(_)))?;
        let admitted = self.admit_alike(name, &Vec::from_iter(inputs.iter().chain(outputs)));
        let call = |()| KernelCall::plain(graph, name, inputs.clone(), Job::Cat(axis), outputs);
        Some(Claim::alone(name, admitted.map(call)))
    }
}
