use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_jet_kernels::{softmax::Form, transform::Unary};

use crate::{
    autodiff::{Autodiff, Burn, Op, Tensor, softmax},
    backend::{Inner, Jet, shared::*},
};

impl<B: Inner, C: CheckpointStrategy> ActivationOps<Self> for Autodiff<Jet<B>, C> {
    fn softmax(tensor: Tensor<B, C>, dim: usize) -> Tensor<B, C> {
        softmax::call(tensor, dim, Form::Softmax)
    }

    fn log_softmax(tensor: Tensor<B, C>, dim: usize) -> Tensor<B, C> {
        softmax::call(tensor, dim, Form::LogSoftmax)
    }

    fn log_sigmoid(tensor: Tensor<B, C>) -> Tensor<B, C> {
        Op::Unary(Unary::LogSigmoid, tensor, Burn::<B, C>::log_sigmoid).defer()
    }

    pass_on! {
        to Burn<B, C>;
        fn gelu(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn relu(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn sigmoid(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
    }
}
