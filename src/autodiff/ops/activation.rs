use burn_jet_kernels::{softmax::Form, transform::Unary};

use super::*;
use crate::{
    ops::{attention::gradient as attention, softmax::gradient as softmax},
    tape::Op,
};

impl<J: Base<Inner = B>, B: Inner, C: CheckpointStrategy> ActivationOps<Self> for Autodiff<J, C> {
    fn softmax(tensor: Tensor<B, C>, dim: usize) -> Tensor<B, C> {
        attention::softmax(tensor, dim)
    }

    fn log_softmax(tensor: Tensor<B, C>, dim: usize) -> Tensor<B, C> {
        softmax::call(tensor, dim, Form::LogSoftmax)
    }

    fn log_sigmoid(tensor: Tensor<B, C>) -> Tensor<B, C> {
        Op::Unary(Unary::LogSigmoid, Burn::<B, C>::log_sigmoid).record([tensor])
    }

    to_burn! {
        fn gelu(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn relu(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
        fn sigmoid(tensor: FloatTensor<Self>) -> FloatTensor<Self>;
    }
}
