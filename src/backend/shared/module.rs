/// The module methods that both wrappers pass on to the backend below them.
macro_rules! shared_module {
    ($layer:ident, $below:ty) => {
        pass_on_quietly! {
            to $below;
            fn has_ctc_loss_backward() -> bool;
        }

        pass_on_unless! {
            $layer, in_order, to $below;
            fn deform_conv2d(
                x: FloatTensor<Self>, offset: FloatTensor<Self>, weight: FloatTensor<Self>,
                mask: Option<FloatTensor<Self>>, bias: Option<FloatTensor<Self>>,
                options: DeformConvOptions<2>,
            ) -> FloatTensor<Self>,
                unless empty::convolution(
                    [&x, &weight], &bias, [options.stride, options.padding, options.dilation],
                );
            fn conv3d_x_backward(
                x: FloatTensor<Self>, weight: FloatTensor<Self>, output_grad: FloatTensor<Self>,
                options: ConvOptions<3>,
            ) -> FloatTensor<Self>,
                unless empty::product(&[&x, &output_grad], || x.shape());
            fn conv3d_weight_backward(
                x: FloatTensor<Self>, weight: FloatTensor<Self>, output_grad: FloatTensor<Self>,
                options: ConvOptions<3>,
            ) -> FloatTensor<Self>,
                unless empty::product(&[&weight, &output_grad], || weight.shape());
            fn attention(
                query: FloatTensor<Self>, key: FloatTensor<Self>, value: FloatTensor<Self>,
                mask: Option<BoolTensor<Self>>, attn_bias: Option<FloatTensor<Self>>,
                options: AttentionModuleOptions,
            ) -> FloatTensor<Self>,
                unless empty::attention([&query, &value]);
        }
    };
}
