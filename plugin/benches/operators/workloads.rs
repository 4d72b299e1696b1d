//! What each case calls. `benches/cases.tsv` describes the ops.

use anyhow::{Result, bail, ensure};
use burn::{
    nn::loss::{BinaryCrossEntropyLossConfig, CrossEntropyLossConfig},
    tensor::{
        DType, Device, Distribution, Int, Tensor, TensorData,
        activation::{log_softmax, softmax},
        kind::Basic,
        module::{conv2d, layer_norm},
        ops::ConvOptions,
    },
};

use crate::cases::Case;

/// Holds a result, and reads it.
pub type Output = Box<dyn FnOnce() -> Result<TensorData>>;
pub type Workload = Box<dyn Fn() -> Vec<Output>>;

fn output<const D: usize, K: Basic + 'static>(tensor: Tensor<D, K>) -> Output {
    Box::new(move || Ok(tensor.try_into_data()?))
}

fn single<const D: usize, K: Basic + 'static>(
    call: impl Fn() -> Tensor<D, K> + 'static,
) -> Workload {
    Box::new(move || vec![output(call())])
}

/// Makes the inputs of a case, and runs it with or without their gradients.
struct Inputs {
    device: Device,
    dtype: DType,
    trains: bool,
}

impl Inputs {
    fn uniform<const D: usize>(&self, shape: [usize; D], low: f64, high: f64) -> Tensor<D> {
        Tensor::random(
            shape,
            Distribution::Uniform(low, high),
            (&self.device, self.dtype),
        )
    }

    fn targets<const D: usize>(&self, shape: [usize; D], classes: usize) -> Tensor<D, Int> {
        Tensor::random(
            shape,
            Distribution::Uniform(0.0, classes as f64),
            &self.device,
        )
    }

    fn loss<const D: usize, const N: usize>(
        &self,
        inputs: [Tensor<D>; N],
        loss: impl Fn([Tensor<D>; N]) -> Tensor<1> + 'static,
    ) -> Workload {
        if !self.trains {
            return single(move || loss(inputs.clone()));
        }
        Box::new(move || {
            let leaves = inputs.clone().map(|input| input.detach().require_grad());
            let gradients = loss(leaves.clone()).backward();
            let gradient = |leaf: Tensor<D>| output(leaf.grad(&gradients).expect("a gradient"));
            leaves.map(gradient).into()
        })
    }
}

pub fn build(case: &Case, device: &Device) -> Result<Workload> {
    let dtype = match &case.dtype[..] {
        "f32" | "bool" => DType::F32,
        "f16" => DType::F16,
        "bf16" => DType::BF16,
        other => bail!("no workload has the dtype {other}"),
    };
    ensure!(
        device.supports_dtype(dtype),
        "the device has no {}",
        case.dtype
    );
    let trains = case.op.ends_with("_train");
    let device = if trains {
        device.clone().autodiff()
    } else {
        device.clone()
    };
    let inputs = Inputs {
        device,
        dtype,
        trains,
    };
    match (case.op.trim_end_matches("_train"), case.sizes()?.len()) {
        ("conv", _) => convolution(case, &inputs),
        (op @ ("ce" | "bce" | "bce_logits" | "mse" | "layer_norm"), _) => {
            of_rows(op, case, &inputs)
        }
        (op, 1) => of_rank::<1>(op, case, &inputs),
        (op, 2) => of_rank::<2>(op, case, &inputs),
        (op, 3) => of_rank::<3>(op, case, &inputs),
        (op, _) => of_rank::<4>(op, case, &inputs),
    }
}

fn of_rank<const D: usize>(op: &str, case: &Case, inputs: &Inputs) -> Result<Workload> {
    let shape = case.dims::<D>()?;
    let (low, high) = if op == "prod_dim" {
        (0.98, 1.02)
    } else {
        (-1.0, 2.0)
    };
    let x = inputs.uniform(shape, low, high);
    let along = |call: fn(Tensor<D>, usize) -> Tensor<D>| -> Result<Workload> {
        let (x, axis) = (x.clone(), case.axis()?);
        Ok(single(move || call(x.clone(), axis)))
    };
    Ok(match op {
        "sum_all" => single(move || x.clone().sum()),
        "max_all" => single(move || x.clone().max()),
        "sum_chan" => single(move || x.clone().sum_dims(&[0, 2, 3])),
        "sum_dim" => along(Tensor::sum_dim)?,
        "max_dim" => along(Tensor::max_dim)?,
        "prod_dim" => along(Tensor::prod_dim)?,
        "var" => along(Tensor::var)?,
        "log_softmax" => along(log_softmax)?,
        "softmax" if !inputs.trains => along(softmax)?,
        "softmax" => {
            let (weights, axis) = (inputs.uniform(shape, -1.0, 1.0), case.axis()?);
            inputs.loss([x], move |[x]| (softmax(x, axis) * weights.clone()).sum())
        }
        "argmax" => {
            let axis = case.axis()?;
            single(move || x.clone().argmax(axis))
        }
        "any_dim" => {
            let (mask, axis) = (x.greater_elem(1.9995), case.axis()?);
            single(move || mask.clone().any_dim(axis))
        }
        "softmax_masked" => {
            let shared = std::array::from_fn(|axis| if axis == 1 { 1 } else { shape[axis] });
            let mask = inputs.uniform(shared, 0.0, 1.0).lower_elem(0.25);
            single(move || softmax((x.clone() / 8).mask_fill(mask.clone(), -1e4), D - 1))
        }
        _ => bail!("no workload has the op {}", case.op),
    })
}

fn of_rows(op: &str, case: &Case, inputs: &Inputs) -> Result<Workload> {
    let shape @ [rows, columns] = case.dims()?;
    let x = inputs.uniform(shape, 0.01, 0.99);
    Ok(match op {
        "ce" => {
            let module = CrossEntropyLossConfig::new().init(&inputs.device);
            let targets = inputs.targets([rows], columns);
            inputs.loss([x], move |[x]| module.forward(x, targets.clone()))
        }
        "mse" => {
            let targets = inputs.uniform(shape, -1.0, 1.0);
            inputs.loss([x], move |[x]| (x - targets.clone()).square().mean())
        }
        "layer_norm" => {
            let [scale, shift] = [(); 2].map(|()| inputs.uniform([columns], -1.0, 1.0));
            single(move || layer_norm(x.clone(), scale.clone(), Some(shift.clone()), 1e-5))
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
