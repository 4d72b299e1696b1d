//! The cases of one operator or loss.

use anyhow::{Result, bail};
use burn::{
    nn::loss::{BinaryCrossEntropyLossConfig, CrossEntropyLossConfig},
    tensor::{
        Float, Int, Tensor,
        activation::{log_softmax, softmax},
        kind::Ordered,
        module::conv2d,
        ops::ConvOptions,
    },
};

use super::{Inputs, Workload, norms, output, single};
use crate::cases::Case;

pub(super) fn build(op: &str, case: &Case, inputs: &Inputs) -> Result<Workload> {
    match (op, case.sizes()?.len()) {
        ("conv", _) => convolution(case, inputs),
        ("ce" | "ce_smoothed" | "bce" | "bce_logits" | "mse", _) => of_rows(op, case, inputs),
        (_, 1) => of_rank::<1>(op, case, inputs),
        (_, 2) => of_rank::<2>(op, case, inputs),
        (_, 3) => of_rank::<3>(op, case, inputs),
        _ => of_rank::<4>(op, case, inputs),
    }
}

fn of_rank<const D: usize>(op: &str, case: &Case, inputs: &Inputs) -> Result<Workload> {
    if let "layer_norm" | "rms_norm" | "group_norm" | "group_norm_channels_last" = op {
        return norms::build::<D>(op, case, inputs);
    }
    let shape = case.dims::<D>()?;
    let (low, high) = match op {
        "prod_dim" => (0.98, 1.02),
        _ => (-1.0, 1.0),
    };
    let reversed: [usize; D] = std::array::from_fn(|axis| D - 1 - axis);
    let (op, x) = match op.strip_suffix("_permuted") {
        Some(op) => {
            let stored = inputs.uniform(reversed.map(|axis| shape[axis]), low, high);
            (op, stored.permute(reversed))
        }
        None => (op, inputs.uniform(shape, low, high)),
    };
    if case.dtype == "i32" {
        return ordered::<D, Int>(op, case, (x * 100).int());
    }
    let along = |call: fn(Tensor<D>, usize) -> Tensor<D>| -> Result<Workload> {
        let (x, axis) = (x.clone(), case.axis()?);
        Ok(single(move || call(x.clone(), axis)))
    };
    Ok(match op {
        "var" => along(Tensor::var)?,
        "l2_norm" => along(|x, axis| x.square().sum_dim(axis).sqrt())?,
        "exp_sum_dim" => along(|x, axis| x.exp().sum_dim(axis))?,
        "log_softmax" => along(log_softmax)?,
        "softmax" if !inputs.trains => along(softmax)?,
        "softmax" => {
            let (weights, axis) = (inputs.uniform(shape, -1.0, 1.0), case.axis()?);
            inputs.loss([x], move |[x]| (softmax(x, axis) * weights.clone()).sum())
        }
        "mul_sum_dim" => {
            let (y, axis) = (inputs.uniform(shape, -1.0, 1.0), case.axis()?);
            single(move || (x.clone() * y.clone()).sum_dim(axis))
        }
        "any_dim" => {
            let (mask, axis) = (x.greater_elem(0.9997), case.axis()?);
            single(move || mask.clone().any_dim(axis))
        }
        "all_dim" => {
            let (mask, axis) = (x.lower_elem(0.9997), case.axis()?);
            single(move || mask.clone().all_dim(axis))
        }
        "softmax_masked" => {
            let shared = std::array::from_fn(|axis| if axis == 1 { 1 } else { shape[axis] });
            let mask = inputs.uniform(shared, 0.0, 1.0).lower_elem(0.25);
            single(move || softmax((x.clone() / 8).mask_fill(mask.clone(), -1e4), D - 1))
        }
        _ => ordered::<D, Float>(op, case, x)?,
    })
}

/// The calls that integers have too.
fn ordered<const D: usize, K: Ordered + 'static>(
    op: &str,
    case: &Case,
    x: Tensor<D, K>,
) -> Result<Workload> {
    let axis = match case.params.is_empty() {
        true => 0,
        false => case.axis()?,
    };
    let call: fn(Tensor<D, K>, usize) -> Vec<_> = match op {
        "sum_all" => |x, _| vec![output(x.sum())],
        "mean_all" => |x, _| vec![output(x.mean())],
        "max_all" => |x, _| vec![output(x.max())],
        "min_all" => |x, _| vec![output(x.min())],
        "max_abs_all" => |x, _| vec![output(x.max_abs())],
        "sum_chan" => |x, _| vec![output(x.sum_dims(&[0, 2, 3]))],
        "sum_dim" => |x, axis| vec![output(x.sum_dim(axis))],
        "mean_dim" => |x, axis| vec![output(x.mean_dim(axis))],
        "prod_dim" => |x, axis| vec![output(x.prod_dim(axis))],
        "max_dim" => |x, axis| vec![output(x.max_dim(axis))],
        "min_dim" => |x, axis| vec![output(x.min_dim(axis))],
        "max_abs_dim" => |x, axis| vec![output(x.max_abs_dim(axis))],
        "argmax" => |x, axis| vec![output(x.argmax(axis))],
        "argmin" => |x, axis| vec![output(x.argmin(axis))],
        "max_dim_with_indices" => |x, axis| {
            let (values, indices) = x.max_dim_with_indices(axis);
            vec![output(values), output(indices)]
        },
        "add" => |x, _| vec![output(x.clone() + x)],
        "flip" => |x, _| vec![output(x.flip([1]))],
        _ => bail!("no workload has the op {}", case.op),
    };
    Ok(Box::new(move || call(x.clone(), axis)))
}

fn of_rows(op: &str, case: &Case, inputs: &Inputs) -> Result<Workload> {
    let shape @ [rows, columns] = case.dims()?;
    let x = inputs.uniform(shape, 0.01, 0.99);
    Ok(match op {
        "ce" | "ce_smoothed" => {
            let smoothing = (op == "ce_smoothed").then_some(0.1);
            let config = CrossEntropyLossConfig::new().with_smoothing(smoothing);
            let module = config.init(&inputs.device);
            let targets = inputs.targets([rows], columns);
            inputs.loss([x], move |[x]| module.forward(x, targets.clone()))
        }
        "mse" => {
            let targets = inputs.uniform(shape, -1.0, 1.0);
            inputs.loss([x], move |[x]| (x - targets.clone()).square().mean())
        }
        _ => {
            let config = BinaryCrossEntropyLossConfig::new().with_logits(op == "bce_logits");
            let (module, targets) = (config.init(&inputs.device), inputs.targets(shape, 2));
            inputs.loss([x], move |[x]| module.forward(x, targets.clone()))
        }
    })
}

fn convolution(case: &Case, inputs: &Inputs) -> Result<Workload> {
    let [images, channels, height, width] = case.dims()?;
    let [filters, kernel, stride, padding, groups] = case.params()?;
    let options = ConvOptions::new([stride; 2], [padding; 2], [1; 2], groups);
    let x = match channels {
        ..=3 => inputs.uniform([images, channels, height, width], -1.0, 1.0),
        _ => inputs
            .uniform([images, height, width, channels], -1.0, 1.0)
            .permute([0, 3, 1, 2]),
    };
    let weight = inputs.uniform([filters, channels / groups, kernel, kernel], -1.0, 1.0);
    if !inputs.trains {
        return Ok(single(move || {
            conv2d(x.clone(), weight.clone(), None, options.clone())
        }));
    }
    let [rows, columns] = [height, width].map(|len| (len + 2 * padding - kernel) / stride + 1);
    let factors = inputs.uniform([images, filters, rows, columns], -1.0, 1.0);
    Ok(inputs.loss([x, weight], move |[x, weight]| {
        (conv2d(x, weight, None, options.clone()) * factors.clone()).sum()
    }))
}
