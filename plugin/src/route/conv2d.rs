//! conv2d, and its gradients in the input and the weights.

use burn_backend::DType;
use burn_ir::Conv2dOptionsIr;
use burn_jet_kernels::conv2d::{Options, Pass, Plan, Problem, plan};

use super::{Fallback, Name, Router, call::element, job::Product, products::Multiplication};
use crate::{Family, graph::Node};

/// With so few channels, burn gains nothing from tensor cores: on an H100 through Vulkan, ResNet's
/// first layer takes it three times as long in f16.
const STEM: usize = 4;

impl Router<'_> {
    pub(super) fn conv2d(
        &self,
        node: &Node,
        pass: Pass,
        options: &Conv2dOptionsIr,
    ) -> (Name, Multiplication) {
        let operator = match pass {
            Pass::Output => "conv2d",
            Pass::InputGradient => "conv2d_x_backward",
            Pass::WeightGradient => "conv2d_weight_backward",
        };
        let name = (Family::Conv2d, operator);
        (name, self.convolve(name, node, pass, options))
    }

    fn convolve(
        &self,
        name: Name,
        Node {
            inputs, outputs, ..
        }: &Node,
        pass: Pass,
        options: &Conv2dOptionsIr,
    ) -> Multiplication {
        self.admit_alike(name, &Vec::from_iter(inputs.iter().chain(outputs)))?;
        let dtype = inputs[0].dtype;
        if options
            .padding
            .iter()
            .any(|(before, after)| before != after)
        {
            return Err(Fallback::Missing("padding that differs between two sides"));
        }
        let options = Options {
            stride: options.stride,
            padding: options.padding.map(|(before, _)| before),
            dilation: options.dilation,
            groups: options.groups,
        };
        let [input, weight] =
            [0, 1].map(|at| self.graph.shape(&inputs[at]).try_into().expect("four axes"));
        let problem = Problem::new(element(dtype), input, weight, options);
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
            Pass::Output => inputs.clone(),
            Pass::InputGradient => vec![inputs[2].clone(), inputs[1].clone()],
            Pass::WeightGradient => vec![inputs[0].clone(), inputs[2].clone()],
        };
        Ok((Product::Conv2d(Box::new(problem), plan), operands))
    }
}
