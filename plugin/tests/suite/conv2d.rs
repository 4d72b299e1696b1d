//! conv2d and its three gradients.

use burn::tensor::{DType, DType::*, Tensor, module::conv2d, ops::ConvOptions};
use burn_jet_plugin::Config;

use super::{
    compare::Tolerance,
    harness::{FLOATS, assert_panics, has_foreign_tensor_cores, routed},
    tensors::{floats, leaf, random, read},
};
use crate::reference::{Array, Convolution, fold};

trials! {
    every_pass_is_right_on_either_layout for FLOATS,
    a_long_weight_gradient_is_summed_in_f32 for [F16],
    cores_that_we_cannot_use_are_left_to_burn_but_for_a_stem for [F16],
    layers_follow_each_other,
    unequal_padding_goes_to_burn,
    doubles_go_to_burn for [F64],
    filters_that_groups_do_not_divide_are_named,
}

pub(super) fn options(sizes: &Convolution) -> ConvOptions<2> {
    ConvOptions::new(sizes.stride, sizes.padding, sizes.dilation, sizes.groups)
}

fn cases() -> [Convolution; 6] {
    let plain = Convolution::plain;
    [
        plain([2, 2, 10, 10], 5, 3),
        plain([1, 104, 14, 14], 208, 1),
        Convolution {
            stride: [4, 3],
            ..plain([2, 3, 9, 12], 4, 2)
        },
        Convolution {
            groups: 4,
            dilation: [2, 1],
            padding: [1, 1],
            ..plain([2, 4, 8, 7], 8, 3)
        },
        Convolution {
            groups: 2,
            kernel: [1, 3],
            stride: [1, 2],
            padding: [2, 4],
            ..plain([1, 6, 5, 6], 4, 1)
        },
        Convolution {
            padding: [1, 1],
            ..plain([2, 32, 6, 6], 24, 3)
        },
    ]
}

fn every_pass_is_right_on_either_layout(dtype: DType) {
    Config::default().strict(true).tf32(false).install();
    for (sizes, channels_last) in cases()
        .into_iter()
        .flat_map(|case| [(case, false), (case, true)])
    {
        let shapes = [
            &sizes.input[..],
            &sizes.weight(),
            &[sizes.filters],
            &sizes.output(),
        ];
        let [x, w, b, g] = [0, 1, 2, 3].map(|at| random(shapes[at], -1.0, 1.0, dtype, at as u64));
        let (there, back) = match channels_last {
            true => ([0, 2, 3, 1], [0, 3, 1, 2]),
            false => ([0, 1, 2, 3], [0, 1, 2, 3]),
        };
        let (input, weight, bias) = (
            leaf::<4>(&x.permute(&there), dtype),
            leaf::<4>(&w, dtype),
            leaf::<1>(&b, dtype),
        );
        let output = routed(&["conv2d: jet"], || {
            conv2d(
                input.clone().permute(back),
                weight.clone(),
                Some(bias.clone()),
                options(&sizes),
            )
        });
        let calls = [
            "sum: jet",
            "sum: jet",
            "conv2d_weight_backward: jet",
            "conv2d_x_backward: jet",
        ];
        let gradients = routed(&calls, || {
            (output.clone() * leaf::<4>(&g, dtype).set_require_grad(false))
                .sum()
                .backward()
        });

        let gradient = |tensor: Tensor<4>| read(tensor.grad(&gradients).expect("a gradient"));
        let per_filter = Array::new(&[sizes.filters], g.reduce(&[0, 2, 3], fold::sum).values);
        let results = [
            (read(output), sizes.apply(&x, &w, Some(&b))),
            (
                gradient(input).permute(&back),
                sizes.input_gradient(&g, &w, None),
            ),
            (gradient(weight), sizes.weight_gradient(&x, &g)),
            (read(bias.grad(&gradients).expect("a gradient")), per_filter),
        ];
        for (pass, (found, expected)) in results.iter().enumerate() {
            Tolerance::of_sum(dtype, 100, 1.0).check_case(
                found,
                expected,
                (sizes, channels_last, pass),
            );
        }
    }
}

fn a_long_weight_gradient_is_summed_in_f32(dtype: DType) {
    let sizes = Convolution {
        groups: 8,
        padding: [1, 1],
        ..Convolution::plain([64, 8, 56, 56], 8, 3)
    };
    let shapes = [sizes.input, sizes.weight(), sizes.output()];
    let [x, w, g] = [0, 1, 2].map(|at| random(&shapes[at], -1.0, 1.0, dtype, at as u64));
    let fixed = |values| leaf::<4>(values, dtype).set_require_grad(false);
    let weight = leaf::<4>(&w, dtype);
    let output = conv2d(fixed(&x), weight.clone(), None, options(&sizes));
    let gradients = (output * fixed(&g)).sum().backward();
    let found = read(weight.grad(&gradients).expect("a gradient"));
    Tolerance::of_sum(dtype, 64 * 56 * 56, 10.0).check(&found, &sizes.weight_gradient(&x, &g));
}

fn cores_that_we_cannot_use_are_left_to_burn_but_for_a_stem(dtype: DType) {
    let dense = match has_foreign_tensor_cores() {
        true => "conv2d: burn: ours is not known to be faster",
        false => "conv2d: jet: implicit GEMM",
    };
    for (channels, kernel, route) in [(3, 7, "conv2d: jet: implicit GEMM"), (32, 3, dense)] {
        let sizes = Convolution::plain([2, channels, 16, 16], 16, kernel);
        let [x, w] = [sizes.input, sizes.weight()].map(|shape| random(&shape, 0.0, 0.2, dtype, 8));
        let (input, weight) = (floats(&x, dtype), floats(&w, dtype));
        let found = routed(&[route], || {
            read(conv2d(input, weight, None, options(&sizes)))
        });
        let tolerance = Tolerance::of_rounded_sum(dtype, dtype, 300, 4.0);
        tolerance.check(&found, &sizes.apply(&x, &w, None));
    }
}

fn layers_follow_each_other() {
    let sizes = Convolution {
        padding: [1, 1],
        ..Convolution::plain([2, 8, 6, 6], 8, 3)
    };
    let (x, w) = (
        random(&sizes.input, -1.0, 1.0, F32, 4),
        random(&sizes.weight(), -0.3, 0.3, F32, 5),
    );
    let layer =
        |x| burn::tensor::activation::relu(conv2d(x, floats(&w, F32), None, options(&sizes))) * 0.5;
    let reference = |x: &Array| sizes.apply(x, &w, None).map(|y| y.max(0.0) * 0.5);
    let calls = ["mean: jet", "conv2d: jet", "conv2d: jet"];
    let found = routed(&calls, || read(layer(layer(floats(&x, F32))).mean_dim(3)));
    let expected = reference(&reference(&x)).reduce(&[3], fold::mean);
    Tolerance::of_sum(F32, 72, 1.0).check(&found, &expected);
}

fn unequal_padding_goes_to_burn() {
    let (x, w) = (
        Array::new(&[1, 1, 1, 2], [1.0, 2.0]),
        Array::new(&[1, 1, 1, 2], [10.0, 1.0]),
    );
    let options = ConvOptions::new_with_padding([1; 2], [(0, 0), (0, 1)], [1; 2], 1);
    let found = routed(&["conv2d: burn: no kernel for padding"], || {
        read(conv2d(floats(&x, F32), floats(&w, F32), None, options))
    });
    assert_eq!(found.values, [12.0, 20.0]);
}

fn doubles_go_to_burn(dtype: DType) {
    let sizes = Convolution::plain([1, 1, 3, 3], 1, 2);
    let [x, w] = [sizes.input, sizes.weight()].map(|shape| random(&shape, -1.0, 1.0, dtype, 7));
    let found = routed(&["conv2d: burn: no kernel for f64"], || {
        read(conv2d(
            floats(&x, dtype),
            floats(&w, dtype),
            None,
            options(&sizes),
        ))
    });
    Tolerance::of(dtype).check(&found, &sizes.apply(&x, &w, None));
}

fn filters_that_groups_do_not_divide_are_named() {
    let of = |shape: [usize; 4]| floats::<4>(&random(&shape, 0.0, 1.0, F32, 6), F32);
    let grouped = |groups| ConvOptions::new([1; 2], [0; 2], [1; 2], groups);
    assert_panics(&["[3, 2, 1, 1]"], || {
        read(conv2d(of([1, 4, 2, 2]), of([3, 2, 1, 1]), None, grouped(2)))
    });
}
