use burn_jet_kernels::softmax::Form;

use super::*;
use crate::{
    ops::{activation, attention, softmax},
    workarounds::activations,
};

impl<B: Inner> ActivationOps<Self> for Jet<B> {
    fn softmax(tensor: JetTensor<B>, dim: usize) -> JetTensor<B> {
        attention::pattern::softmax(tensor, dim)
    }

    fn log_softmax(tensor: JetTensor<B>, dim: usize) -> JetTensor<B> {
        softmax::call(tensor, dim, Form::LogSoftmax)
    }

    elementwise! {
        log_sigmoid(x) => Elementwise::Unary(Unary::LogSigmoid);
    }

    fn gelu(tensor: JetTensor<B>) -> JetTensor<B> {
        activation::gelu(tensor)
    }

    fn sigmoid(tensor: JetTensor<B>) -> JetTensor<B> {
        activations::sigmoid::<Self>(tensor)
    }

    fn log_sigmoid_backward(x: JetTensor<B>, gradient: JetTensor<B>) -> JetTensor<B> {
        activations::log_sigmoid_backward::<Self>(x, gradient)
    }

    fn gelu_backward(x: JetTensor<B>, gradient: JetTensor<B>) -> JetTensor<B> {
        activation::gelu_backward(x, gradient)
    }
}
