//! What each op of the table calls, and what its outputs must be.

mod attention;
mod conv;
mod empty;
mod images;
mod index;
mod inputs;
mod interpolate;
mod lanes;
mod layers;
mod logits;
mod loss;
mod models;
mod norm;
mod norm_train;
mod parameters;
mod pool;
mod product;
mod reduce;
mod softmax;
mod steps;
mod strided;
mod transformer;

use anyhow::{Result, bail};
use burn::{
    backend::Autodiff,
    tensor::{
        BasicOps, Float, Int, Tensor,
        backend::{AutodiffBackend, Backend},
    },
};

use burn_cubecl::CubeRuntime;

use crate::{
    cases::Case,
    check::{Expected, Reference},
    host::Host,
};
use inputs::Inputs;
pub use {inputs::dtype_named, models::Network, parameters::Cast, steps::Llama};

/// A result on the device, of any rank and kind.
pub trait Output {
    fn bytes(&self) -> usize;
    fn read(self: Box<Self>) -> Host;
}

impl<B: Backend, const D: usize, K: BasicOps<B> + 'static> Output for Tensor<B, D, K> {
    fn bytes(&self) -> usize {
        self.shape().num_elements() * self.dtype().size()
    }

    fn read(self: Box<Self>) -> Host {
        Host::new(self.into_data())
    }
}

pub type Outputs = Vec<Box<dyn Output>>;

pub type Expect = Box<dyn FnOnce(&[Host]) -> Vec<Expected>>;

/// What a case's time is set against.
pub enum Work {
    /// One read of the inputs and one write of the outputs.
    Traffic {
        input_bytes: usize,
    },
    Flops(f64),
    /// A whole model, of which only the time is given.
    Model,
}

/// A case with its inputs on the device.
pub struct Workload {
    pub call: Box<dyn FnMut() -> Outputs>,
    /// Given the outputs of the first call, says what each must be.
    pub expect: Expect,
    pub work: Work,
}

impl Workload {
    fn new(
        work: Work,
        call: impl FnMut() -> Outputs + 'static,
        expect: impl FnOnce(&[Host]) -> Vec<Expected> + 'static,
    ) -> Self {
        Self {
            call: Box::new(call),
            expect: Box::new(expect),
            work,
        }
    }

    /// A workload with one output.
    fn single<T: Output + 'static>(
        work: Work,
        call: impl Fn() -> T + 'static,
        expect: impl FnOnce() -> Expected + 'static,
    ) -> Self {
        Self::new(work, move || vec![Box::new(call())], |_| vec![expect()])
    }
}

pub fn build<A: AutodiffBackend, R: CubeRuntime>(
    case: &Case,
    device: &A::Device,
) -> Result<Workload> {
    let inputs = Inputs::<A::InnerBackend>::new(&case.dtype, device)?;
    if let Some(op) = case.op.strip_suffix("_split") {
        return with_losses::<Autodiff<A::InnerBackend>>(op, case, inputs);
    }
    match case.op.as_str() {
        op if op == "softmax_train" || op.starts_with("ce") || op.starts_with("bce") => {
            with_losses::<A>(op, case, inputs)
        }
        "empty_op" => empty::custom_op::<R>(case),
        "softmax_masked" => softmax::masked(case, inputs),
        "mse" => loss::mse(case, inputs),
        "layer_norm" => norm::layer(case, inputs),
        "rms_norm" => norm::rms(case, inputs),
        "group_norm" | "group_norm_channels_last" => norm::group(case, inputs),
        "layer_norm_train" | "rms_norm_train" | "group_norm_train" => {
            norm_train::train::<A>(case, inputs)
        }
        "conv" | "conv_input" | "conv_weights" | "conv_train" => conv::conv::<A>(case, inputs),
        op if first_word(op) == "product" => product::product(case, inputs),
        op if first_word(op) == "attention" => attention::attend::<A>(case, inputs),
        "linear_gelu" | "linear_gelu_quantized" => product::with_gelu(case, inputs),
        "linear_train" => product::train::<A>(case, inputs),
        "transformer_train" => transformer::train::<A>(case, inputs),
        "gpt_train" => steps::gpt::<A>(case, inputs),
        "vit_train" => steps::vit::<A>(case, inputs),
        "bert_train" => steps::bert::<A>(case, inputs),
        "llama_train" => steps::llama::<A>(case, inputs),
        "llama_decode" => steps::decode(case, inputs),
        "diffusion_train" => steps::diffusion::<A>(case, inputs),
        "convnext_train" => steps::convnext::<A>(case, inputs),
        "max_pool" | "max_pool_train" | "avg_pool" | "avg_pool_train" => {
            pool::pool::<A>(case, inputs)
        }
        op if ["nearest", "bilinear", "bicubic"].contains(&first_word(op)) => {
            interpolate::interpolate(case, inputs)
        }
        "embedding" | "embedding_train" => index::embed::<A>(case, inputs),
        "gather" | "scatter_add" => index::along_axis(case, inputs),
        "scatter_nd_add" => index::scatter_rows(case, inputs),
        "topk" | "sort" => index::largest(case, inputs),
        op if op.ends_with("_infer") => models::infer(case, inputs),
        op if op.ends_with("_train") => training::<A>(case, device, |whole| whole),
        op if ["permute", "flip", "add", "matmul"].contains(&first_word(op)) => {
            match inputs.dtype.is_float() {
                true => strided::build::<_, Float>(case, inputs),
                false => strided::build::<_, Int>(case, inputs),
            }
        }
        "sum_chan" => reduce::channels(case, inputs),
        _ => match case.sizes()?.len() {
            1 => of_any_rank::<_, 1>(case, inputs),
            2 => of_any_rank::<_, 2>(case, inputs),
            3 => of_any_rank::<_, 3>(case, inputs),
            4 => of_any_rank::<_, 4>(case, inputs),
            rank => bail!("a shape has 1 to 4 axes, not {rank}"),
        },
    }
}

/// A network's training step, on as many of the case's images as `batch` asks for each time.
pub fn training<A: AutodiffBackend>(
    case: &Case,
    device: &A::Device,
    batch: impl FnMut(usize) -> usize + 'static,
) -> Result<Workload> {
    models::train::<A>(case, Inputs::new(&case.dtype, device)?, Box::new(batch))
}

fn first_word(op: &str) -> &str {
    op.split_once('_').map_or(op, |(first, _)| first)
}

/// The losses, and the gradients that either `Autodiff` can be timed on.
fn with_losses<A: AutodiffBackend>(
    op: &str,
    case: &Case,
    inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let (name, pass) = match op.strip_suffix("_train") {
        Some(name) => (name, Pass::Train),
        None => (op, Pass::Forward),
    };
    match (name, pass) {
        ("softmax", Pass::Train) => softmax::train::<A>(case, inputs),
        ("ce", _) => loss::cross_entropy::<A>(case, inputs, pass, None),
        ("ce_smoothed", Pass::Forward) => loss::cross_entropy::<A>(case, inputs, pass, Some(0.1)),
        ("bce", _) => loss::bce::<A>(case, inputs, loss::Input::Probabilities, pass),
        ("bce_logits", _) => loss::bce::<A>(case, inputs, loss::Input::Logits, pass),
        _ => bail!("there is no op `{}`", case.op),
    }
}

fn of_any_rank<B: Backend, const D: usize>(case: &Case, inputs: Inputs<B>) -> Result<Workload> {
    match case.op.as_str() {
        "softmax" => softmax::forward::<B, D>(case, inputs, false),
        "log_softmax" => softmax::forward::<B, D>(case, inputs, true),
        _ => reduce::build::<B, D>(case, inputs),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    /// The forward pass under `Autodiff`, and the gradients.
    Train,
}

fn leaf<A: AutodiffBackend, const D: usize>(x: &Tensor<A::InnerBackend, D>) -> Tensor<A, D> {
    Tensor::from_inner(x.clone()).require_grad()
}

fn gradient<B: AutodiffBackend, const D: usize>(
    leaf: &Tensor<B, D>,
    gradients: &B::Gradients,
) -> Box<dyn Output> {
    Box::new(leaf.grad(gradients).expect("the loss depends on the leaf"))
}

/// `(f(x) * m).sum()` and its gradient, which must be `expect`. `f` only picks and scales elements
/// of `x`, so the loss is the sum of `x` times that gradient, and checks all of its elements.
fn weighted_sum<A: AutodiffBackend, const D: usize, const E: usize>(
    work: Work,
    (x, host_x): (Tensor<A::InnerBackend, D>, Host),
    m: Tensor<A::InnerBackend, E>,
    f: impl Fn(Tensor<A, D>) -> Tensor<A, E> + 'static,
    expect: impl FnOnce(&Host) -> Expected + 'static,
) -> Workload {
    let call = move || -> Outputs {
        let x = leaf::<A, D>(&x);
        let loss = (f(x.clone()) * Tensor::from_inner(m.clone())).sum();
        let gradients = loss.backward();
        vec![Box::new(loss.inner()), gradient(&x, &gradients)]
    };
    Workload::new(work, call, move |outputs| {
        let loss = Reference::sum(host_x.elements(), |i| host_x.at(i) * outputs[1].at(i));
        vec![
            Expected::scalar("loss", host_x.dtype(), loss),
            expect(&host_x),
        ]
    })
}
