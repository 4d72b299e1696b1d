use burn_jet_kernels::conv2d::Pass;

use crate::{
    backend::{Inner, Jet, shared::*},
    deferred::{JetTensor, Layer},
    route::{
        self,
        conv2d::{Call, bias_gradient, transposed_input},
        layout::arithmetic,
        pool::{self, Images},
    },
};

/// A convolution in `$n` dimensions, and its gradients.
macro_rules! convolution {
    ($n:literal: $output:ident, $input:ident, $weights:ident) => {
        fn $output(
            x: JetTensor<B>,
            weight: JetTensor<B>,
            bias: Option<JetTensor<B>>,
            options: ConvOptions<$n>,
        ) -> JetTensor<B> {
            let call = Call::plain(stringify!($output), Pass::Output, [&x, &weight], &options);
            call.run([x, weight], bias, |[x, weight], bias| {
                B::$output(x, weight, bias, options)
            })
        }

        fn $input(
            x: JetTensor<B>,
            weight: JetTensor<B>,
            gradient: JetTensor<B>,
            options: ConvOptions<$n>,
        ) -> JetTensor<B> {
            let pass = Pass::InputGradient;
            let call = Call::plain(stringify!($input), pass, [&x, &weight], &options);
            arithmetic::keep(&gradient);
            call.run([gradient, weight], None, |[gradient, weight], _| {
                B::$input(x.into_ready(), weight, gradient, options)
            })
        }

        fn $weights(
            x: JetTensor<B>,
            weight: JetTensor<B>,
            gradient: JetTensor<B>,
            options: ConvOptions<$n>,
        ) -> JetTensor<B> {
            let pass = Pass::WeightGradient;
            let call = Call::plain(stringify!($weights), pass, [&x, &weight], &options);
            arithmetic::keep(&gradient);
            call.run([x, gradient], None, |[x, gradient], _| {
                B::$weights(x, weight.into_ready(), gradient, options)
            })
        }
    };
}

/// The same for a transposed one, whose input and output trade places.
macro_rules! transposed {
    ($n:literal: $output:ident, $input:ident, $weights:ident) => {
        fn $output(
            x: JetTensor<B>,
            weight: JetTensor<B>,
            bias: Option<JetTensor<B>>,
            options: ConvTransposeOptions<$n>,
        ) -> JetTensor<B> {
            let pass = Pass::InputGradient;
            let call = Call::transposed(stringify!($output), pass, x.dims(), &weight, &options);
            call.run([x, weight], bias, |[x, weight], bias| {
                B::$output(x, weight, bias, options)
            })
        }

        fn $input(
            weight: JetTensor<B>,
            gradient: JetTensor<B>,
            options: ConvTransposeOptions<$n>,
        ) -> JetTensor<B> {
            let x = transposed_input(gradient.dims(), weight.dims(), &options);
            let call = Call::transposed(stringify!($input), Pass::Output, &x, &weight, &options);
            arithmetic::keep(&gradient);
            call.run([gradient, weight], None, |[gradient, weight], _| {
                B::$input(weight, gradient, options)
            })
        }

        fn $weights(
            x: JetTensor<B>,
            weight: JetTensor<B>,
            gradient: JetTensor<B>,
            options: ConvTransposeOptions<$n>,
        ) -> JetTensor<B> {
            let pass = Pass::WeightGradient;
            let call = Call::transposed(stringify!($weights), pass, x.dims(), &weight, &options);
            arithmetic::keep(&gradient);
            call.run([gradient, x], None, |[gradient, x], _| {
                B::$weights(x, weight.into_ready(), gradient, options)
            })
        }
    };
}

/// Bias gradients are sums, and go by the settings of the reductions.
macro_rules! bias_gradients {
    ($($name:ident),*) => {$(
        fn $name(_: JetTensor<B>, _: JetTensor<B>, gradient: JetTensor<B>) -> JetTensor<B> {
            bias_gradient(gradient)
        }
    )*};
}

/// Passes on calls whose results burn writes channels-last.
macro_rules! pass_on_images {
    (to $below:ty; $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)*) => {$(
        fn $name($($argument: $type),*) -> $result {
            Self::flush();
            <$result as Images>::channels_last(call_below!($below, $name($($argument),*)))
        }
    )*};
}

impl<B: Inner> ModuleOps<Self> for Jet<B> {
    convolution!(1: conv1d, conv1d_x_backward, conv1d_weight_backward);
    convolution!(2: conv2d, conv2d_x_backward, conv2d_weight_backward);
    transposed!(1: conv_transpose1d, conv_transpose1d_x_backward, conv_transpose1d_weight_backward);
    transposed!(2: conv_transpose2d, conv_transpose2d_x_backward, conv_transpose2d_weight_backward);
    bias_gradients!(
        conv1d_bias_backward,
        conv2d_bias_backward,
        conv_transpose1d_bias_backward,
        conv_transpose2d_bias_backward
    );

    fn layer_norm(
        tensor: JetTensor<B>,
        gamma: JetTensor<B>,
        beta: Option<JetTensor<B>>,
        epsilon: f64,
    ) -> JetTensor<B> {
        match route::layer_norm::is_fused(&tensor, &gamma, beta.as_ref()) {
            true => route::layer_norm::forward(tensor, gamma, beta, epsilon, false).0,
            false => route::layer_norm::by_parts(tensor, gamma, beta, epsilon),
        }
    }

    fn avg_pool2d_backward(
        x: JetTensor<B>,
        gradient: JetTensor<B>,
        kernel: [usize; 2],
        stride: [usize; 2],
        padding: [usize; 2],
        count_padding: bool,
        ceil: bool,
    ) -> JetTensor<B> {
        pool::average_gradient(x, gradient, |x, gradient| {
            B::avg_pool2d_backward(x, gradient, kernel, stride, padding, count_padding, ceil)
        })
    }

    fn adaptive_avg_pool2d(x: JetTensor<B>, output_size: [usize; 2]) -> JetTensor<B> {
        pool::adaptive(x, output_size)
    }

    fn adaptive_avg_pool2d_backward(x: JetTensor<B>, gradient: JetTensor<B>) -> JetTensor<B> {
        pool::adaptive_gradient(x, gradient)
    }

    fn interpolate_backward(
        x: JetTensor<B>,
        gradient: JetTensor<B>,
        _: [usize; 2],
        options: InterpolateOptions,
    ) -> JetTensor<B> {
        pool::interpolation_gradient(x, gradient, options)
    }

    shared_module!(B, pass_on_images);
}
