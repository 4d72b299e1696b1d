//! burn's normalisation modules, and `(norm(x) * m).sum()` with its gradients.

use anyhow::Result;
use burn::{
    module::Param,
    nn::{GroupNormConfig, LayerNormConfig, RmsNormConfig},
    tensor::Tensor,
};

use super::{Inputs, Workload, output, single};
use crate::cases::Case;

pub(super) fn build<const D: usize>(op: &str, case: &Case, inputs: &Inputs) -> Result<Workload> {
    let shape = case.dims::<D>()?;
    let x = match op.ends_with("_channels_last") {
        true => {
            let mut stored = shape;
            stored[1..].rotate_left(1);
            inputs.uniform(stored, -0.5, 1.5).movedim(D - 1, 1)
        }
        false => inputs.uniform(shape, -0.5, 1.5),
    };
    let is_grouped = op.starts_with("group_norm");
    let (channels, device) = (shape[if is_grouped { 1 } else { D - 1 }], &inputs.device);
    let mut parameters = Vec::new();
    let mut parameter = || {
        let parameter = Param::from_tensor(inputs.uniform([channels], 0.5, 1.5));
        parameters.push(parameter.val());
        parameter
    };
    let norm: Box<dyn Fn(Tensor<D>) -> Tensor<D>> = match op {
        "rms_norm" => {
            let mut norm = RmsNormConfig::new(channels).init(device);
            norm.gamma = parameter();
            Box::new(move |x| norm.forward(x))
        }
        "layer_norm" => {
            let mut norm = LayerNormConfig::new(channels).init(device);
            (norm.gamma, norm.beta) = (parameter(), Some(parameter()));
            Box::new(move |x| norm.forward(x))
        }
        _ => {
            let [groups] = case.params()?;
            let mut norm = GroupNormConfig::new(groups, channels).init(device);
            (norm.gamma, norm.beta) = (Some(parameter()), Some(parameter()));
            Box::new(move |x| norm.forward(x))
        }
    };
    if !inputs.trains {
        return Ok(single(move || norm(x.clone())));
    }
    // With `x` in it, the gradient's terms through the moments are as large as the rest.
    let m = inputs.uniform(shape, -1.0, 1.0) + x.clone();
    Ok(Box::new(move || {
        let x = x.clone().detach().require_grad();
        let gradients = (norm(x.clone()) * m.clone()).sum().backward();
        let mut outputs = vec![output(x.grad(&gradients).expect("a gradient"))];
        let gradient = |leaf: &Tensor<1>| output(leaf.grad(&gradients).expect("a gradient"));
        outputs.extend(parameters.iter().map(gradient));
        outputs
    }))
}
