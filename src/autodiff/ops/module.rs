use super::*;
use crate::ops::cross_entropy::chunked;
use crate::{
    ops::{
        attention::gradient as attention, layer_norm::gradient as layer_norm,
        matmul::gradient as matmul,
    },
    tape::leaves,
    workarounds::gradients::fourier,
};

/// Passes convolutions on to burn's `Autodiff`, with their parameters in their input's graph.
macro_rules! convolutions {
    ($($name:ident($options:ty);)*) => {$(
        fn $name(
            x: Tensor<B, C>,
            weight: Tensor<B, C>,
            bias: Option<Tensor<B, C>>,
            options: $options,
        ) -> Tensor<B, C> {
            tape::flush();
            leaves::join([&*x, &*weight].into_iter().chain(bias.as_deref()));
            below!($name(x, weight, bias, options))
        }
    )*};
}

impl<J: Base<Inner = B>, B: Inner, C: CheckpointStrategy> ModuleOps<Self> for Autodiff<J, C> {
    fn linear(x: Tensor<B, C>, weight: Tensor<B, C>, bias: Option<Tensor<B, C>>) -> Tensor<B, C> {
        let operands = [x, weight].into_iter().chain(bias).collect();
        chunked::linear(operands).unwrap_or_else(|operands| {
            tape::flush();
            Tensor::tracked(matmul::linear::<B, C>(leaves::values(operands)))
        })
    }

    fn layer_norm(
        tensor: Tensor<B, C>,
        gamma: Tensor<B, C>,
        beta: Option<Tensor<B, C>>,
        epsilon: f64,
    ) -> Tensor<B, C> {
        tape::flush();
        leaves::join([&*tensor, &*gamma].into_iter().chain(beta.as_deref()));
        let (tensor, gamma, beta) = (
            tensor.into_value(),
            gamma.into_value(),
            beta.map(Tensor::into_value),
        );
        Tensor::tracked(layer_norm::call::<B, C>(tensor, gamma, beta, epsilon))
    }

    fn attention(
        query: Tensor<B, C>,
        key: Tensor<B, C>,
        value: Tensor<B, C>,
        mask: Option<JetTensor<B>>,
        bias: Option<Tensor<B, C>>,
        options: AttentionModuleOptions,
    ) -> Tensor<B, C> {
        tape::flush();
        let (operands, bias) = (
            [query, key, value].map(Tensor::into_value),
            bias.map(Tensor::into_value),
        );
        Tensor::tracked(attention::call::<B, C>(operands, mask, bias, options))
    }

    fn rfft(signal: Tensor<B, C>, dim: usize, n: Option<usize>) -> (Tensor<B, C>, Tensor<B, C>) {
        tape::flush();
        let (real, imaginary) = fourier::rfft::<B, C>(signal.into_value(), dim, n);
        (Tensor::tracked(real), Tensor::tracked(imaginary))
    }

    fn irfft(
        real: Tensor<B, C>,
        imaginary: Tensor<B, C>,
        dim: usize,
        n: Option<usize>,
    ) -> Tensor<B, C> {
        step([real, imaginary], |parts| {
            fourier::irfft::<B, C>(parts, dim, n)
        })
    }

    convolutions! {
        conv1d(ConvOptions<1>);
        conv2d(ConvOptions<2>);
        conv3d(ConvOptions<3>);
        conv_transpose1d(ConvTransposeOptions<1>);
        conv_transpose2d(ConvTransposeOptions<2>);
        conv_transpose3d(ConvTransposeOptions<3>);
    }

    to_burn! {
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
        fn linear_x_backward(
            weight: FloatTensor<Self>, output_grad: FloatTensor<Self>,
        ) -> FloatTensor<Self>;
        fn linear_weight_backward(
            x: FloatTensor<Self>, output_grad: FloatTensor<Self>,
        ) -> FloatTensor<Self>;
        fn linear_bias_backward(output_grad: FloatTensor<Self>) -> FloatTensor<Self>;
        fn avg_pool2d(
            x: FloatTensor<Self>, kernel_size: [usize; 2], stride: [usize; 2],
            padding: [usize; 2], count_include_pad: bool, ceil_mode: bool,
        ) -> FloatTensor<Self>;
        fn max_pool2d(
            x: FloatTensor<Self>, kernel_size: [usize; 2], stride: [usize; 2],
            padding: [usize; 2], dilation: [usize; 2], ceil_mode: bool,
        ) -> FloatTensor<Self>;
        fn max_pool2d_with_indices(
            x: FloatTensor<Self>, kernel_size: [usize; 2], stride: [usize; 2],
            padding: [usize; 2], dilation: [usize; 2], ceil_mode: bool,
        ) -> MaxPool2dWithIndices<Self>;
        fn max_pool2d_with_indices_backward(
            x: FloatTensor<Self>, kernel_size: [usize; 2], stride: [usize; 2],
            padding: [usize; 2], dilation: [usize; 2], ceil_mode: bool,
            output_grad: FloatTensor<Self>, indices: IntTensor<Self>,
        ) -> MaxPool2dBackward<Self>;
        fn interpolate(
            x: FloatTensor<Self>, output_size: [usize; 2], options: InterpolateOptions,
        ) -> FloatTensor<Self>;
        fn avg_pool1d(
            x: FloatTensor<Self>, kernel_size: usize, stride: usize, padding: usize,
            count_include_pad: bool, ceil_mode: bool,
        ) -> FloatTensor<Self>;
        fn avg_pool1d_backward(
            x: FloatTensor<Self>, grad: FloatTensor<Self>, kernel_size: usize, stride: usize,
            padding: usize, count_include_pad: bool, ceil_mode: bool,
        ) -> FloatTensor<Self>;
        fn adaptive_avg_pool1d(x: FloatTensor<Self>, output_size: usize) -> FloatTensor<Self>;
        fn adaptive_avg_pool1d_backward(
            x: FloatTensor<Self>, grad: FloatTensor<Self>,
        ) -> FloatTensor<Self>;
        fn max_pool1d(
            x: FloatTensor<Self>, kernel_size: usize, stride: usize, padding: usize,
            dilation: usize, ceil_mode: bool,
        ) -> FloatTensor<Self>;
        fn max_pool1d_with_indices(
            x: FloatTensor<Self>, kernel_size: usize, stride: usize, padding: usize,
            dilation: usize, ceil_mode: bool,
        ) -> MaxPool1dWithIndices<Self>;
        fn max_pool1d_with_indices_backward(
            x: FloatTensor<Self>, kernel_size: usize, stride: usize, padding: usize,
            dilation: usize, ceil_mode: bool, output_grad: FloatTensor<Self>,
            indices: IntTensor<Self>,
        ) -> MaxPool1dBackward<Self>;
        fn ctc_loss(
            log_probs: FloatTensor<Self>, targets: IntTensor<Self>,
            input_lengths: IntTensor<Self>, target_lengths: IntTensor<Self>, blank: usize,
        ) -> FloatTensor<Self>;
        fn ctc_loss_backward(
            log_probs: FloatTensor<Self>, targets: IntTensor<Self>,
            input_lengths: IntTensor<Self>, target_lengths: IntTensor<Self>,
            grad_loss: FloatTensor<Self>, blank: usize,
        ) -> FloatTensor<Self>;
        fn conv3d_bias_backward(
            x: FloatTensor<Self>, bias: FloatTensor<Self>, output_grad: FloatTensor<Self>,
        ) -> FloatTensor<Self>;
        fn deform_conv2d_backward(
            x: FloatTensor<Self>, offset: FloatTensor<Self>, weight: FloatTensor<Self>,
            mask: Option<FloatTensor<Self>>, bias: Option<FloatTensor<Self>>,
            output_grad: FloatTensor<Self>, options: DeformConvOptions<2>,
        ) -> DeformConv2dBackward<Self>;
        fn has_ctc_loss_backward() -> bool;
        fn deform_conv2d(
            x: FloatTensor<Self>, offset: FloatTensor<Self>, weight: FloatTensor<Self>,
            mask: Option<FloatTensor<Self>>, bias: Option<FloatTensor<Self>>,
            options: DeformConvOptions<2>,
        ) -> FloatTensor<Self>;
        fn conv3d_x_backward(
            x: FloatTensor<Self>, weight: FloatTensor<Self>, output_grad: FloatTensor<Self>,
            options: ConvOptions<3>,
        ) -> FloatTensor<Self>;
        fn conv3d_weight_backward(
            x: FloatTensor<Self>, weight: FloatTensor<Self>, output_grad: FloatTensor<Self>,
            options: ConvOptions<3>,
        ) -> FloatTensor<Self>;
    }
}
