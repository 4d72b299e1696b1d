//! What each case calls. `benches/cases.tsv` describes the ops.

#[path = "../../../../benches/operators/workloads/models/blocks.rs"]
mod blocks;
mod models;
mod networks;
mod norms;
mod operators;
mod products;

use anyhow::{Result, bail, ensure};
use burn::tensor::{DType, Device, Distribution, Int, Tensor, TensorData, kind::Basic};

use self::networks::{MobileNetV2, ResNet};
use crate::cases::Case;

/// Holds a result, and reads it.
pub type Output = Box<dyn FnOnce() -> Result<TensorData>>;
pub type Workload = Box<dyn FnMut() -> Vec<Output>>;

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
    /// Whether the values are drawn in that dtype, and then computed with in f32.
    widens: bool,
    trains: bool,
}

impl Inputs {
    fn uniform<const D: usize>(&self, shape: [usize; D], low: f64, high: f64) -> Tensor<D> {
        let values = Distribution::Uniform(low, high);
        self.typed(Tensor::random(shape, values, (&self.device, self.dtype)))
    }

    fn typed<const D: usize>(&self, values: Tensor<D>) -> Tensor<D> {
        let rounded = values.cast(self.dtype);
        match self.widens {
            true => rounded.cast(DType::F32),
            false => rounded,
        }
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

pub fn build(case: &Case, device: &Device, widens: bool) -> Result<Workload> {
    let dtype = match &case.dtype[..] {
        // These are made from floats.
        "f32" | "bool" | "i32" => DType::F32,
        "f16" => DType::F16,
        "bf16" => DType::BF16,
        other => bail!("no workload has the dtype {other}"),
    };
    ensure!(
        device.supports_dtype(dtype),
        "the device has no {}",
        case.dtype
    );
    // 0.22 has one autodiff.
    let op = case.op.trim_end_matches("_split");
    let trains = op.ends_with("_train");
    let inputs = Inputs {
        device: match trains {
            true => device.clone().autodiff(),
            false => device.clone(),
        },
        dtype,
        widens,
        trains,
    };
    let device = &inputs.device;
    match op.trim_end_matches("_train").trim_end_matches("_infer") {
        "resnet18" => models::classifier(ResNet::new([2; 4], 1, device), case, &inputs),
        "resnet50" => models::classifier(ResNet::new([3, 4, 6, 3], 4, device), case, &inputs),
        "mobilenet_v2" => models::classifier(MobileNetV2::new(device), case, &inputs),
        "unet" => models::unet(case, &inputs),
        "transformer" => models::transformer(case, &inputs),
        op @ ("product_nn" | "product_nt" | "product_tn") => products::matmul(op, case, &inputs),
        "linear_gelu" => products::linear_gelu(case, &inputs),
        op @ ("attention" | "attention_decode") => products::attention(op, case, &inputs),
        op => operators::build(op, case, &inputs),
    }
}
