use burn_jet_kernels::{conv2d::Pass, pool::Filter};

use super::*;
use crate::{
    ops::{
        attention,
        conv2d::{Convolution, bias_gradient, transposed_input},
        layer_norm, matmul,
        pool::Pooling,
    },
    workarounds::{
        deformable,
        halves::{self, narrowed, wide, widened},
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
            let call =
                Convolution::plain(stringify!($output), Pass::Output, [&x, &weight], &options);
            call.run([x, weight], bias, |[x, weight], bias| {
                by_burn!($output(x, weight, bias, options))
            })
        }

        fn $input(
            x: JetTensor<B>,
            weight: JetTensor<B>,
            gradient: JetTensor<B>,
            options: ConvOptions<$n>,
        ) -> JetTensor<B> {
            let pass = Pass::InputGradient;
            let call = Convolution::plain(stringify!($input), pass, [&x, &weight], &options);
            gradient.compute_channels_last();
            call.run([gradient, weight], None, |[gradient, weight], _| {
                by_burn!($input(x, weight, gradient, options))
            })
        }

        fn $weights(
            x: JetTensor<B>,
            weight: JetTensor<B>,
            gradient: JetTensor<B>,
            options: ConvOptions<$n>,
        ) -> JetTensor<B> {
            let pass = Pass::WeightGradient;
            let call = Convolution::plain(stringify!($weights), pass, [&x, &weight], &options);
            gradient.compute_channels_last();
            call.run([x, gradient], None, |[x, gradient], _| {
                by_burn!($weights(x, weight, gradient, options))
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
            let call =
                Convolution::transposed(stringify!($output), pass, x.dims(), &weight, &options);
            call.run([x, weight], bias, |[x, weight], bias| {
                by_burn!($output(x, weight, bias, options))
            })
        }

        fn $input(
            weight: JetTensor<B>,
            gradient: JetTensor<B>,
            options: ConvTransposeOptions<$n>,
        ) -> JetTensor<B> {
            let x = transposed_input(gradient.dims(), weight.dims(), &options);
            let call =
                Convolution::transposed(stringify!($input), Pass::Output, &x, &weight, &options);
            gradient.compute_channels_last();
            call.run([gradient, weight], None, |[gradient, weight], _| {
                by_burn!($input(weight, gradient, options))
            })
        }

        fn $weights(
            x: JetTensor<B>,
            weight: JetTensor<B>,
            gradient: JetTensor<B>,
            options: ConvTransposeOptions<$n>,
        ) -> JetTensor<B> {
            let pass = Pass::WeightGradient;
            let call =
                Convolution::transposed(stringify!($weights), pass, x.dims(), &weight, &options);
            gradient.compute_channels_last();
            call.run([gradient, x], None, |[gradient, x], _| {
                by_burn!($weights(x, weight, gradient, options))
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

/// The poolings whose sizes have the type `$size`, which `$axes` makes an array, and their gradients.
macro_rules! poolings {
    (
        $size:ty, $axes:expr;
        $average:ident, $average_backward:ident, $adaptive:ident, $adaptive_backward:ident,
        $max:ident, $with_indices:ident -> $both:ident, $max_backward:ident -> $gradient:ident
    ) => {
        fn $average(
            x: JetTensor<B>,
            size: $size,
            stride: $size,
            padding: $size,
            counts_padding: bool,
            ceil: bool,
        ) -> JetTensor<B> {
            let window = [size, stride, padding].map($axes);
            Pooling::average(stringify!($average), x.dims(), window, counts_padding, ceil)
                .output(x, |x| {
                    by_burn!($average(x, size, stride, padding, counts_padding, ceil))
                })
        }

        fn $average_backward(
            x: JetTensor<B>,
            gradient: JetTensor<B>,
            size: $size,
            stride: $size,
            padding: $size,
            counts_padding: bool,
            ceil: bool,
        ) -> JetTensor<B> {
            let window = [size, stride, padding].map($axes);
            Pooling::average(
                stringify!($average_backward),
                x.dims(),
                window,
                counts_padding,
                ceil,
            )
            .gradient(gradient, None, |gradient, _| {
                by_burn!($average_backward(
                    x,
                    gradient,
                    size,
                    stride,
                    padding,
                    counts_padding,
                    ceil
                ))
            })
        }

        fn $adaptive(x: JetTensor<B>, size: $size) -> JetTensor<B> {
            Pooling::adaptive(stringify!($adaptive), x.dims(), &$axes(size))
                .output(x, |x| by_burn!($adaptive(x, size)))
        }

        fn $adaptive_backward(x: JetTensor<B>, gradient: JetTensor<B>) -> JetTensor<B> {
            Pooling::adaptive(
                stringify!($adaptive_backward),
                x.dims(),
                &gradient.dims()[2..],
            )
            .gradient(gradient, None, |gradient, _| {
                by_burn!($adaptive_backward(x, gradient))
            })
        }

        fn $max(
            x: JetTensor<B>,
            size: $size,
            stride: $size,
            padding: $size,
            dilation: $size,
            ceil: bool,
        ) -> JetTensor<B> {
            let window = [size, stride, padding, dilation].map($axes);
            Pooling::windows(stringify!($max), Filter::Max, x.dims(), window, ceil).output(x, |x| {
                by_burn!($max(x, size, stride, padding, dilation, ceil))
            })
        }

        fn $with_indices(
            x: JetTensor<B>,
            size: $size,
            stride: $size,
            padding: $size,
            dilation: $size,
            ceil: bool,
        ) -> $both<Self> {
            let window = [size, stride, padding, dilation].map($axes);
            let call = Pooling::windows(stringify!($max), Filter::Max, x.dims(), window, ceil);
            let [output, indices] = call.with_places(x, |x| {
                let both: $both<Self> =
                    by_burn!($with_indices(x, size, stride, padding, dilation, ceil));
                [both.output, both.indices]
            });
            $both::new(output, indices)
        }

        fn $max_backward(
            x: JetTensor<B>,
            size: $size,
            stride: $size,
            padding: $size,
            dilation: $size,
            ceil: bool,
            gradient: JetTensor<B>,
            indices: JetTensor<B>,
        ) -> $gradient<Self> {
            let (name, window) = (stringify!($max_backward), [size, stride, padding, dilation]);
            let call = Pooling::windows(name, Filter::Max, x.dims(), window.map($axes), ceil);
            $gradient::new(call.gradient(gradient, Some(indices), |gradient, indices| {
                let at = indices.expect("they were given");
                let all: $gradient<Self> = by_burn!($max_backward(
                    x, size, stride, padding, dilation, ceil, gradient, at
                ));
                all.x_grad
            }))
        }
    };
}

impl<B: Inner> ModuleOps<Self> for Jet<B> {
    convolution!(1: conv1d, conv1d_x_backward, conv1d_weight_backward);
    convolution!(2: conv2d, conv2d_x_backward, conv2d_weight_backward);
    transposed!(1: conv_transpose1d, conv_transpose1d_x_backward, conv_transpose1d_weight_backward);
    transposed!(2: conv_transpose2d, conv_transpose2d_x_backward, conv_transpose2d_weight_backward);
    bias_gradients!(
        conv1d_bias_backward,
        conv2d_bias_backward,
        conv3d_bias_backward,
        conv_transpose1d_bias_backward,
        conv_transpose2d_bias_backward
    );

    fn conv3d(
        x: JetTensor<B>,
        weight: JetTensor<B>,
        bias: Option<JetTensor<B>>,
        options: ConvOptions<3>,
    ) -> JetTensor<B> {
        let steps = [options.stride, options.padding, options.dilation];
        empty::convolution([&x, &weight], &bias, steps).unwrap_or_else(|| {
            halves::convolution([x, weight], bias, |[x, weight], bias| {
                pass_on!(conv3d(x, weight, bias, options))
            })
        })
    }

    fn conv3d_x_backward(
        x: JetTensor<B>,
        weight: JetTensor<B>,
        gradient: JetTensor<B>,
        options: ConvOptions<3>,
    ) -> JetTensor<B> {
        empty::product(&[&x, &gradient], || x.shape()).unwrap_or_else(|| {
            halves::convolution([x, weight, gradient], None, |[x, weight, gradient], _| {
                pass_on!(conv3d_x_backward(x, weight, gradient, options))
            })
        })
    }

    fn conv3d_weight_backward(
        x: JetTensor<B>,
        weight: JetTensor<B>,
        gradient: JetTensor<B>,
        options: ConvOptions<3>,
    ) -> JetTensor<B> {
        empty::product(&[&weight, &gradient], || weight.shape()).unwrap_or_else(|| {
            halves::convolution([x, weight, gradient], None, |[x, weight, gradient], _| {
                pass_on!(conv3d_weight_backward(x, weight, gradient, options))
            })
        })
    }

    fn conv_transpose3d(
        x: JetTensor<B>,
        weight: JetTensor<B>,
        bias: Option<JetTensor<B>>,
        options: ConvTransposeOptions<3>,
    ) -> JetTensor<B> {
        empty::conv_transpose3d([&x, &weight], &bias, &options).unwrap_or_else(|| {
            halves::convolution([x, weight], bias, |[x, weight], bias| {
                pass_on!(conv_transpose3d(x, weight, bias, options))
            })
        })
    }

    fn deform_conv2d_backward(
        x: JetTensor<B>,
        offset: JetTensor<B>,
        weight: JetTensor<B>,
        mask: Option<JetTensor<B>>,
        bias: Option<JetTensor<B>>,
        gradient: JetTensor<B>,
        options: DeformConvOptions<2>,
    ) -> DeformConv2dBackward<Self> {
        let operands = [&x, &offset, &weight, &gradient];
        if let Some(zeros) = empty::deform_conv2d_backward(operands, [&mask, &bias]) {
            return zeros;
        }
        let gather = |operands| index::gather(Form::Elements(3), operands, 0.0);
        let mended =
            deformable::gradients(operands.map(Clone::clone), mask.clone(), &options, gather);
        let mut all: DeformConv2dBackward<Self> = pass_on!(deform_conv2d_backward(
            x, offset, weight, mask, bias, gradient, options
        ));
        (all.offset_grad, all.mask_grad) = mended;
        all
    }

    fn layer_norm(
        tensor: JetTensor<B>,
        gamma: JetTensor<B>,
        beta: Option<JetTensor<B>>,
        epsilon: f64,
    ) -> JetTensor<B> {
        match layer_norm::is_fused(&tensor, &gamma, beta.as_ref()) {
            true => layer_norm::call(tensor, gamma, beta, epsilon),
            false => layer_norm::by_parts(tensor, gamma, beta, epsilon),
        }
    }

    poolings! {
        usize, |size| [size];
        avg_pool1d, avg_pool1d_backward, adaptive_avg_pool1d, adaptive_avg_pool1d_backward,
        max_pool1d, max_pool1d_with_indices -> MaxPool1dWithIndices,
        max_pool1d_with_indices_backward -> MaxPool1dBackward
    }

    poolings! {
        [usize; 2], |sizes: [usize; 2]| sizes;
        avg_pool2d, avg_pool2d_backward, adaptive_avg_pool2d, adaptive_avg_pool2d_backward,
        max_pool2d, max_pool2d_with_indices -> MaxPool2dWithIndices,
        max_pool2d_with_indices_backward -> MaxPool2dBackward
    }

    fn interpolate(x: JetTensor<B>, size: [usize; 2], options: InterpolateOptions) -> JetTensor<B> {
        Pooling::interpolation("interpolate", x.dims(), size, &options)
            .output(x, |x| by_burn!(interpolate(x, size, options)))
    }

    fn interpolate_backward(
        x: JetTensor<B>,
        gradient: JetTensor<B>,
        size: [usize; 2],
        options: InterpolateOptions,
    ) -> JetTensor<B> {
        let call = Pooling::interpolation("interpolate_backward", x.dims(), size, &options);
        call.gradient(gradient, None, |_, _| unreachable!("it never goes to burn"))
    }

    fn ctc_loss(
        log_probs: JetTensor<B>,
        targets: JetTensor<B>,
        inputs: JetTensor<B>,
        lengths: JetTensor<B>,
        blank: usize,
    ) -> JetTensor<B> {
        doubles::check("ctc_loss", &log_probs);
        let targets = empty::ctc_targets(targets);
        empty::result(&log_probs, inputs.dims())
            .unwrap_or_else(|| pass_on!(ctc_loss(log_probs, targets, inputs, lengths, blank)))
    }

    fn ctc_loss_backward(
        log_probs: JetTensor<B>,
        targets: JetTensor<B>,
        inputs: JetTensor<B>,
        lengths: JetTensor<B>,
        gradient: JetTensor<B>,
        blank: usize,
    ) -> JetTensor<B> {
        let targets = empty::ctc_targets(targets);
        empty::result(&log_probs, log_probs.dims()).unwrap_or_else(|| {
            pass_on!(ctc_loss_backward(
                log_probs, targets, inputs, lengths, gradient, blank
            ))
        })
    }

    fn rfft(signal: JetTensor<B>, dim: usize, n: Option<usize>) -> (JetTensor<B>, JetTensor<B>) {
        doubles::check("rfft", &signal);
        let (dtype, len) = (signal.dtype(), n.unwrap_or(signal.dims()[dim]));
        if let Some(zeros) = empty::transformed(&signal, dim, len / 2 + 1) {
            return (zeros.clone(), zeros);
        }
        let signal = widened(signal);
        let (real, imaginary) = pass_on!(rfft(signal, dim, n));
        (narrowed(real, dtype), narrowed(imaginary, dtype))
    }

    fn irfft(
        real: JetTensor<B>,
        imaginary: JetTensor<B>,
        dim: usize,
        n: Option<usize>,
    ) -> JetTensor<B> {
        doubles::check("irfft", &real);
        let len = n.unwrap_or(2 * real.dims()[dim].saturating_sub(1));
        empty::transformed(&real, dim, len).unwrap_or_else(|| {
            wide(real, |real| {
                let imaginary = widened(imaginary);
                pass_on!(irfft(real, imaginary, dim, n))
            })
        })
    }

    fn attention(
        query: JetTensor<B>,
        key: JetTensor<B>,
        value: JetTensor<B>,
        mask: Option<JetTensor<B>>,
        bias: Option<JetTensor<B>>,
        options: AttentionModuleOptions,
    ) -> JetTensor<B> {
        empty::attention([&query, &value])
            .unwrap_or_else(|| attention::call([query, key, value], [mask, bias], options))
    }

    fn linear_weight_backward(x: JetTensor<B>, gradient: JetTensor<B>) -> JetTensor<B> {
        matmul::weight_gradient(x, gradient)
    }

    fn has_ctc_loss_backward() -> bool {
        Below::<B>::has_ctc_loss_backward()
    }

    fn deform_conv2d(
        x: JetTensor<B>,
        offset: JetTensor<B>,
        weight: JetTensor<B>,
        mask: Option<JetTensor<B>>,
        bias: Option<JetTensor<B>>,
        options: DeformConvOptions<2>,
    ) -> JetTensor<B> {
        let others = [Some(&offset), Some(&weight), mask.as_ref(), bias.as_ref()];
        check::one_dtype("deform_conv2d", &x, others);
        let steps = [options.stride, options.padding, options.dilation];
        empty::convolution([&x, &weight], &bias, steps)
            .unwrap_or_else(|| pass_on!(deform_conv2d(x, offset, weight, mask, bias, options)))
    }
}
