use burn_autodiff::checkpoint::strategy::CheckpointStrategy;

use crate::{
    autodiff::{Autodiff, Burn, Tensor, layer_norm},
    backend::{Inner, Jet, shared::*},
    deferred::Layer,
};

impl<B: Inner, C: CheckpointStrategy> ModuleOps<Self> for Autodiff<Jet<B>, C> {
    fn layer_norm(
        tensor: Tensor<B, C>,
        gamma: Tensor<B, C>,
        beta: Option<Tensor<B, C>>,
        epsilon: f64,
    ) -> Tensor<B, C> {
        Self::flush();
        let (tensor, gamma, beta) = (
            tensor.into_ready(),
            gamma.into_ready(),
            beta.map(Tensor::into_ready),
        );
        Tensor::ready(layer_norm::call::<B, C>(tensor, gamma, beta, epsilon))
    }

    pass_on! {
        to Burn<B, C>;
        fn conv2d(
            x: FloatTensor<Self>, weight: FloatTensor<Self>, bias: Option<FloatTensor<Self>>,
            options: ConvOptions<2>,
        ) -> FloatTensor<Self>;
        fn conv1d(
            x: FloatTensor<Self>, weight: FloatTensor<Self>, bias: Option<FloatTensor<Self>>,
            options: ConvOptions<1>,
        ) -> FloatTensor<Self>;
        fn conv_transpose1d(
            x: FloatTensor<Self>, weight: FloatTensor<Self>, bias: Option<FloatTensor<Self>>,
            options: ConvTransposeOptions<1>,
        ) -> FloatTensor<Self>;
        fn conv_transpose2d(
            x: FloatTensor<Self>, weight: FloatTensor<Self>, bias: Option<FloatTensor<Self>>,
            options: ConvTransposeOptions<2>,
        ) -> FloatTensor<Self>;
        fn avg_pool2d_backward(
            x: FloatTensor<Self>, grad: FloatTensor<Self>, kernel_size: [usize; 2],
            stride: [usize; 2], padding: [usize; 2], count_include_pad: bool, ceil_mode: bool,
        ) -> FloatTensor<Self>;
        fn adaptive_avg_pool2d(
            x: FloatTensor<Self>, output_size: [usize; 2],
        ) -> FloatTensor<Self>;
        fn adaptive_avg_pool2d_backward(
            x: FloatTensor<Self>, grad: FloatTensor<Self>,
        ) -> FloatTensor<Self>;
        fn interpolate_backward(
            x: FloatTensor<Self>, grad: FloatTensor<Self>, output_size: [usize; 2],
            options: InterpolateOptions,
        ) -> FloatTensor<Self>;
        fn embedding(weights: FloatTensor<Self>, indices: IntTensor<Self>) -> FloatTensor<Self>;
        fn embedding_backward(
            weights: FloatTensor<Self>, output_grad: FloatTensor<Self>, indices: IntTensor<Self>,
        ) -> FloatTensor<Self>;
        fn linear(
            x: FloatTensor<Self>, weight: FloatTensor<Self>, bias: Option<FloatTensor<Self>>,
        ) -> FloatTensor<Self>;
        fn linear_x_backward(
            weight: FloatTensor<Self>, output_grad: FloatTensor<Self>,
        ) -> FloatTensor<Self>;
        fn linear_weight_backward(
            x: FloatTensor<Self>, output_grad: FloatTensor<Self>,
        ) -> FloatTensor<Self>;
        fn linear_bias_backward(output_grad: FloatTensor<Self>) -> FloatTensor<Self>;
    }

    shared_module!(Burn<B, C>, pass_on);
}
