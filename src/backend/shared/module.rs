/// The module methods that both wrappers pass on to the backend below them. `$images` is the
/// macro for those whose results burn writes channels-last.
macro_rules! shared_module {
    ($below:ty, $images:ident) => {
        pass_on_quietly! {
            to $below;
            fn has_ctc_loss_backward() -> bool;
        }

        $images! {
            to $below;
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
        }

        pass_on! {
            to $below;
            fn deform_conv2d(
                x: FloatTensor<Self>, offset: FloatTensor<Self>, weight: FloatTensor<Self>,
                mask: Option<FloatTensor<Self>>, bias: Option<FloatTensor<Self>>,
                options: DeformConvOptions<2>,
            ) -> FloatTensor<Self>;
            fn deform_conv2d_backward(
                x: FloatTensor<Self>, offset: FloatTensor<Self>, weight: FloatTensor<Self>,
                mask: Option<FloatTensor<Self>>, bias: Option<FloatTensor<Self>>,
                output_grad: FloatTensor<Self>, options: DeformConvOptions<2>,
            ) -> DeformConv2dBackward<Self>;
            fn conv3d(
                x: FloatTensor<Self>, weight: FloatTensor<Self>, bias: Option<FloatTensor<Self>>,
                options: ConvOptions<3>,
            ) -> FloatTensor<Self>;
            fn conv3d_x_backward(
                x: FloatTensor<Self>, weight: FloatTensor<Self>, output_grad: FloatTensor<Self>,
                options: ConvOptions<3>,
            ) -> FloatTensor<Self>;
            fn conv3d_weight_backward(
                x: FloatTensor<Self>, weight: FloatTensor<Self>, output_grad: FloatTensor<Self>,
                options: ConvOptions<3>,
            ) -> FloatTensor<Self>;
            fn conv3d_bias_backward(
                x: FloatTensor<Self>, bias: FloatTensor<Self>, output_grad: FloatTensor<Self>,
            ) -> FloatTensor<Self>;
            fn conv_transpose3d(
                x: FloatTensor<Self>, weight: FloatTensor<Self>, bias: Option<FloatTensor<Self>>,
                options: ConvTransposeOptions<3>,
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
            fn attention(
                query: FloatTensor<Self>, key: FloatTensor<Self>, value: FloatTensor<Self>,
                mask: Option<BoolTensor<Self>>, attn_bias: Option<FloatTensor<Self>>,
                options: AttentionModuleOptions,
            ) -> FloatTensor<Self>;
            fn ctc_loss(
                log_probs: FloatTensor<Self>, targets: IntTensor<Self>,
                input_lengths: IntTensor<Self>, target_lengths: IntTensor<Self>, blank: usize,
            ) -> FloatTensor<Self>;
            fn ctc_loss_backward(
                log_probs: FloatTensor<Self>, targets: IntTensor<Self>,
                input_lengths: IntTensor<Self>, target_lengths: IntTensor<Self>,
                grad_loss: FloatTensor<Self>, blank: usize,
            ) -> FloatTensor<Self>;
            fn rfft(
                signal: FloatTensor<Self>, dim: usize, n: Option<usize>,
            ) -> (FloatTensor<Self>, FloatTensor<Self>);
            fn irfft(
                spectrum_re: FloatTensor<Self>, spectrum_im: FloatTensor<Self>, dim: usize,
                n: Option<usize>,
            ) -> FloatTensor<Self>;
        }
    };
}
