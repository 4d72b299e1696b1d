//! Transposed and one-dimensional convolutions, with their gradients.

use burn::{
    prelude::*,
    tensor::{
        DType,
        module::{conv_transpose1d, conv_transpose2d, conv1d},
        ops::{ConvOptions, ConvTransposeOptions},
    },
};
use burn_jet::Config;
use proptest::prelude::*;

use super::{
    compare::Tolerance,
    conv2d::shapes,
    gradients::{Fused, leaf},
    harness::{assert_panics, device, property, traced},
    tensors::{random, read, upload},
};
use crate::{
    Jet,
    reference::{Array, Convolution},
};

trials! {
    any_transposed_convolution_is_right,
    any_convolution_of_a_row_is_right,
    a_dilation_may_allow_more_output_padding_than_the_stride,
    bad_transposed_shapes_panic,
}

const F32: DType = DType::F32;

/// A layer's input, weights and bias, and the gradient of its output.
struct Layer([Array; 4]);

impl Layer {
    fn new(input: &[usize], sizes: &Convolution, output: &[usize]) -> Self {
        let shapes = [input, &sizes.weight(), &output[1..2], output];
        Self([0, 1, 2, 3].map(|at| random(shapes[at], -1.0, 1.0, F32, at as u64)))
    }

    /// Checks the output of the layer `name`, and the gradients of its input, weights and bias.
    /// With three axes, the height of 1 is left out.
    fn check<const D: usize>(
        &self,
        name: &str,
        expected: [Array; 3],
        layer: impl FnOnce(
            Tensor<Fused, D>,
            Tensor<Fused, D>,
            Option<Tensor<Fused, 1>>,
        ) -> Tensor<Fused, D>,
    ) {
        let in_rank = |array: &Array| {
            let kept = (0..4).filter(|&axis| D == 4 || axis != 2);
            Array::new(
                &Vec::from_iter(kept.map(|axis| array.shape[axis])),
                array.values.clone(),
            )
        };
        let [input, weight, bias, incoming] = &self.0;
        let [input, weight] = [input, weight].map(|array| leaf::<Fused, D>(&in_rank(array), F32));
        let bias = leaf::<Fused, 1>(bias, F32);
        Config::default().strict(true).tf32(false).install();
        let ((output, all), calls) = traced(|| {
            let output = layer(input.clone(), weight.clone(), Some(bias.clone()));
            (
                output.clone(),
                (output * upload(&in_rank(incoming), F32)).sum().backward(),
            )
        });
        for pass in ["", "_x_backward", "_weight_backward"] {
            let ours = |call: &String| call.starts_with(&format!("{name}{pass}: jet"));
            assert!(calls.iter().any(ours), "{calls:?}");
        }
        let tolerance =
            Tolerance::of_sum(F32, incoming.values.len().max(self.0[1].values.len()), 2.0);
        let actual = [
            output.inner(),
            input.grad(&all).unwrap(),
            weight.grad(&all).unwrap(),
        ];
        for (at, (actual, expected)) in actual.into_iter().zip(&expected).enumerate() {
            tolerance.check_case(&read(actual), &in_rank(expected), (name, at));
        }
        let sums = incoming
            .reduce(&[0, 2, 3], |values| values.iter().sum())
            .values;
        tolerance.check(
            &read(bias.grad(&all).unwrap()),
            &Array::new(&[sums.len()], sums),
        );
    }
}

/// The layer that makes the input of `sizes` from `source`, its results, and its output padding.
fn transposed(sizes: &Convolution, source: [usize; 4]) -> (Layer, [Array; 3], [usize; 2]) {
    let layer = Layer::new(&source, sizes, &sizes.input);
    let [input, weight, bias, incoming] = &layer.0;
    let expected = [
        sizes.input_gradient(input, weight, Some(bias)),
        sizes.apply_within(&source, incoming, weight, None),
        sizes.weight_gradient(incoming, input),
    ];
    let extra = [0, 1].map(|axis| {
        let reach = sizes.dilation[axis] * (sizes.kernel[axis] - 1) + 1;
        sizes.input[2 + axis] + 2 * sizes.padding[axis]
            - reach
            - (source[2 + axis] - 1) * sizes.stride[axis]
    });
    (layer, expected, extra)
}

fn check_transposed(sizes: &Convolution, source: [usize; 4]) {
    let (layer, expected, extra) = transposed(sizes, source);
    let options = ConvTransposeOptions::new(
        sizes.stride,
        sizes.padding,
        extra,
        sizes.dilation,
        sizes.groups,
    );
    layer.check("conv_transpose2d", expected, |x, w, b| {
        conv_transpose2d(x, w, b, options)
    });
}

fn any_transposed_convolution_is_right() {
    property(12, shapes(), |sizes| {
        check_transposed(&sizes, sizes.output())
    });
}

fn a_dilation_may_allow_more_output_padding_than_the_stride() {
    let sizes = Convolution {
        dilation: [3, 3],
        ..Convolution::plain([2, 3, 9, 9], 4, 2)
    };
    check_transposed(&sizes, [2, 4, 4, 5]);
}

fn any_convolution_of_a_row_is_right() {
    let row = |mut sizes: Convolution| {
        (
            sizes.input[2],
            sizes.kernel[0],
            sizes.stride[0],
            sizes.padding[0],
        ) = (1, 1, 1, 0);
        sizes
    };
    property(8, shapes().prop_map(row), |sizes| {
        let [stride, padding, dilation] =
            [sizes.stride, sizes.padding, sizes.dilation].map(|pair| [pair[1]]);
        let layer = Layer::new(&sizes.input, &sizes, &sizes.output());
        let [input, weight, bias, incoming] = &layer.0;
        let expected = [
            sizes.apply(input, weight, Some(bias)),
            sizes.input_gradient(incoming, weight, None),
            sizes.weight_gradient(input, incoming),
        ];
        let options = ConvOptions::new(stride, padding, dilation, sizes.groups);
        layer.check("conv1d", expected, |x, w, b| conv1d(x, w, b, options));

        let (layer, expected, [_, extra]) = transposed(&sizes, sizes.output());
        let options = ConvTransposeOptions::new(stride, padding, [extra], dilation, sizes.groups);
        layer.check("conv_transpose1d", expected, |x, w, b| {
            conv_transpose1d(x, w, b, options)
        });
    });
}

fn bad_transposed_shapes_panic() {
    let run = |padding, bias: usize| {
        let [input, weight] =
            [[1, 4, 2, 2], [4, 3, 2, 2]].map(|shape| Tensor::<Jet, 4>::ones(shape, &device()));
        let options = ConvTransposeOptions::new([1, 1], [padding; 2], [0, 0], [1, 1], 1);
        conv_transpose2d(
            input,
            weight,
            Some(Tensor::ones([bias], &device())),
            options,
        )
    };
    assert_panics(&["padding [2, 2] leaves nothing", "[1, 4, 2, 2]"], || {
        run(2, 3)
    });
    assert_panics(&["[4, 3, 2, 2]", "[4]"], || run(0, 4));
}
