//! What each op of the table calls, and what its outputs must be.

mod conv;
mod inputs;
mod lanes;
mod loss;
mod norm;
mod reduce;
mod resnet;
mod resnet_reference;
mod softmax;

use anyhow::{Result, bail};
use burn::{
    backend::Autodiff,
    tensor::{
        BasicOps, Tensor,
        backend::{AutodiffBackend, Backend},
    },
};

use crate::{cases::Case, check::Expected, host::Host};
use inputs::Inputs;

/// A result on the device, of any rank and kind.
pub trait Output {
    fn read(self: Box<Self>) -> Host;
}

impl<B: Backend, const D: usize, K: BasicOps<B> + 'static> Output for Tensor<B, D, K> {
    fn read(self: Box<Self>) -> Host {
        Host::new(self.into_data())
    }
}

pub type Outputs = Vec<Box<dyn Output>>;

type Expect = Box<dyn FnOnce(&[Host]) -> Vec<Expected>>;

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

pub fn build<B: Backend>(case: &Case, device: &B::Device) -> Result<Workload> {
    let inputs = Inputs::<B>::new(&case.dtype, device)?;
    match case.op.as_str() {
        "softmax_masked" => softmax::masked(case, inputs),
        "softmax_train" => softmax::train(case, inputs),
        "mse" => loss::mse(case, inputs),
        "ce" => loss::cross_entropy(case, inputs, Pass::Forward),
        "ce_train" => loss::cross_entropy(case, inputs, Pass::Train),
        "bce" => loss::bce(case, inputs, loss::Input::Probabilities, Pass::Forward),
        "bce_train" => loss::bce(case, inputs, loss::Input::Probabilities, Pass::Train),
        "bce_logits" => loss::bce(case, inputs, loss::Input::Logits, Pass::Forward),
        "bce_logits_train" => loss::bce(case, inputs, loss::Input::Logits, Pass::Train),
        "layer_norm" => norm::layer(case, inputs),
        "rms_norm" => norm::rms(case, inputs),
        "group_norm" => norm::group(case, inputs),
        "conv" => conv::conv(case, inputs, Pass::Forward),
        "conv_train" => conv::conv(case, inputs, Pass::Train),
        "resnet18_infer" => resnet::infer(case, inputs),
        "resnet18_train" => resnet::train(case, inputs),
        "sum_chan" => reduce::channels(case, inputs),
        _ => match case.sizes()?.len() {
            1 => of_any_rank::<B, 1>(case, inputs),
            2 => of_any_rank::<B, 2>(case, inputs),
            3 => of_any_rank::<B, 3>(case, inputs),
            4 => of_any_rank::<B, 4>(case, inputs),
            rank => bail!("a shape has 1 to 4 axes, not {rank}"),
        },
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

fn leaf<B: Backend, const D: usize>(x: &Tensor<B, D>) -> Tensor<Autodiff<B>, D> {
    Tensor::from_inner(x.clone()).require_grad()
}

fn gradient<B: AutodiffBackend, const D: usize>(
    leaf: &Tensor<B, D>,
    gradients: &B::Gradients,
) -> Box<dyn Output> {
    Box::new(leaf.grad(gradients).expect("the loss depends on the leaf"))
}

/// A loss of `x`, and its gradient.
fn loss_and_gradient<B: Backend>(
    x: &Tensor<B, 2>,
    loss: impl FnOnce(Tensor<Autodiff<B>, 2>) -> Tensor<Autodiff<B>, 1>,
) -> Outputs {
    let x = leaf(x);
    // A bare leaf takes another route through softmax than a model's tensors do. A reshape to the
    // same shape makes it an inner node of the graph, and moves no data in either direction.
    let loss = loss(x.clone().reshape(x.dims()));
    let gradients = loss.backward();
    vec![Box::new(loss.inner()), gradient(&x, &gradients)]
}
