//! Matmul, and the work that it and a convolution apply on store.

use burn::{
    nn::{BatchNormConfig, PaddingConfig2d, conv::Conv2dConfig},
    tensor::{
        DType,
        DType::*,
        Tensor,
        activation::{gelu, relu},
        module::{conv2d, linear},
        ops::ConvOptions,
        s,
    },
};
use burn_jet_plugin::{Config, Family};

use super::{
    compare::Tolerance,
    harness::{FLOATS, device, has_foreign_tensor_cores, ours, routed},
    tensors::{drawn, floats, leaf, random, read},
};
use crate::reference::{Array, Convolution, erf, fold};

trials! {
    views_and_batches_are_multiplied for FLOATS,
    a_result_of_odd_width_serves_burns_operators,
    a_linear_layer_takes_its_activation_and_residual_on_store for FLOATS,
    a_product_that_the_program_keeps_is_stored,
    an_operand_that_is_overwritten_meanwhile_is_read_first,
    a_reshaped_bias_may_be_kept_or_overwritten_meanwhile,
    an_operand_in_halves_may_be_a_divisor_on_store for [F16],
    a_convolution_is_rounded_before_a_cast for [F16],
    a_linear_layer_has_its_gradients,
    a_convolution_takes_its_norm_residual_and_activation_on_store,
    cores_that_we_cannot_use_are_left_to_burn,
    a_disabled_family_and_doubles_go_to_burn for [F64],
}

fn views_and_batches_are_multiplied(dtype: DType) {
    ours();
    for [rows, depth, columns] in [[1, 300, 40], [5, 7, 3], [70, 130, 90]] {
        let [a, b] = drawn([&[2, rows + 1, depth], &[1, columns, depth]], dtype);
        let found = routed(&["matmul: jet"], || {
            let left = floats::<3>(&a, dtype).slice(s![.., 1.., ..]);
            read(left.matmul(floats::<3>(&b, dtype).swap_dims(1, 2)))
        });
        let left = Array::from_fn(&[2, rows, depth], |at| a.at(&[at[0], at[1] + 1, at[2]]));
        let expected = left.matmul(&b.permute(&[0, 2, 1]));
        Tolerance::of_sum(dtype, depth, 2.0).check_case(&found, &expected, rows);
    }
}

/// Its rows have a pitch.
fn a_result_of_odd_width_serves_burns_operators() {
    ours();
    let [a, b] = drawn([&[6, 9], &[9, 67]], F32);
    let (expected, tolerance) = (a.matmul(&b), Tolerance::of_sum(F32, 9, 2.0));
    let product = || floats::<2>(&a, F32).matmul(floats(&b, F32));
    tolerance.check(&read(product().atan()), &expected.map(f64::atan));
    let flat = Array::new(&[402], expected.values.clone());
    tolerance.check(&read(product().reshape([402])), &flat);
    tolerance.check(&read(product().swap_dims(0, 1)), &expected.permute(&[1, 0]));
}

fn a_linear_layer_takes_its_activation_and_residual_on_store(dtype: DType) {
    ours();
    let [x, w, b] = drawn([&[40, 40], &[40, 40], &[40]], dtype);
    let (input, weight, bias) = (floats::<2>(&x, dtype), floats(&w, dtype), floats(&b, dtype));
    let found = routed(&["matmul: jet: streamed, 7 on store"], || {
        read(gelu(linear(input.clone(), weight, Some(bias))) + input)
    });
    let before = x
        .matmul(&w)
        .zip(&Array::new(&[1, 40], b.values), |y, b| y + b);
    let expected = before.zip(&x, |y, x| 0.5 * y * (1.0 + erf(y / 2f64.sqrt())) + x);
    Tolerance::of_rounded_sum(dtype, dtype, 16, 4.0).check(&found, &expected);
}

fn a_product_that_the_program_keeps_is_stored() {
    ours();
    let [a, b] = drawn([&[4, 9], &[9, 6]], F32);
    let product = floats::<2>(&a, F32).matmul(floats(&b, F32));
    let (doubled, tolerance) = (product.clone() * 2.0, Tolerance::of_sum(F32, 9, 2.0));
    tolerance.check(&read(doubled), &a.matmul(&b).map(|x| x * 2.0));
    tolerance.check(&read(product), &a.matmul(&b));
}

fn an_operand_that_is_overwritten_meanwhile_is_read_first() {
    ours();
    let [a, b] = drawn([&[8, 8], &[8, 8]], F32);
    let left = floats::<2>(&a, F32);
    let product = left.clone().matmul(floats(&b, F32));
    let changed = left + 100.0;
    let (halved, tolerance) = (product * 0.5, Tolerance::of_sum(F32, 8, 2.0));
    tolerance.check(&read(halved), &a.matmul(&b).map(|x| x * 0.5));
    tolerance.check(&read(changed), &a.map(|x| x + 100.0));
}

fn a_reshaped_bias_may_be_kept_or_overwritten_meanwhile() {
    ours();
    let [a, b, c] = drawn([&[8, 8], &[8, 8], &[8]], F32);
    let (as_row, tolerance) = (
        Array::new(&[1, 8], c.values.clone()),
        Tolerance::of_sum(F32, 8, 2.0),
    );
    for (keeps, overwrites) in [(true, false), (false, true), (false, false)] {
        let (left, right, bias) = (floats::<2>(&a, F32), floats(&b, F32), floats::<1>(&c, F32));
        let product = left.matmul(right);
        let row = bias.clone().reshape([1, 8]);
        let kept = keeps.then(|| row.clone());
        let changed = overwrites.then(|| bias + 100.0);
        tolerance.check(
            &read(product + row),
            &a.matmul(&b).zip(&as_row, |y, c| y + c),
        );
        kept.into_iter()
            .for_each(|row| tolerance.check(&read(row), &as_row));
        changed
            .into_iter()
            .for_each(|it| tolerance.check(&read(it), &c.map(|c| c + 100.0)));
    }
}

/// Such a square also has a copy in f32.
fn an_operand_in_halves_may_be_a_divisor_on_store(dtype: DType) {
    ours();
    let [x, w] = [1, 2].map(|seed| random(&[8, 8], 1.0, 2.0, dtype, seed));
    let (input, squares) = (floats::<2>(&x, dtype), x.map(|x| x * x));
    let weights = floats(&w, dtype);
    let found = routed(
        &["div_backward: jet", "matmul: jet: streamed, 2 on store"],
        || {
            let square = input.clone() * input;
            read(square.clone().matmul(weights) / square + 1.0)
        },
    );
    let expected = squares
        .matmul(&w)
        .zip(&squares, |sum, square| sum / square + 1.0);
    Tolerance::of_rounded_sum(dtype, dtype, 8, 30.0).check(&found, &expected);
}

fn a_convolution_is_rounded_before_a_cast(dtype: DType) {
    ours();
    let x = floats::<4>(&Array::new(&[1, 2, 1, 2], [2048.0, 4e4, 1.0, 4e4]), dtype);
    let ones = floats(&Array::new(&[1, 2, 1, 1], [1.0; 2]), dtype);
    let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
    let found = routed(&["conv2d: jet: direct, 1 on store"], || {
        read(conv2d(x, ones, None, options).cast(F32))
    });
    assert_eq!(found.values, [2048.0, f64::INFINITY]);
}

fn a_linear_layer_has_its_gradients() {
    ours();
    let [x, w, b, g] = drawn([&[12, 20], &[20, 7], &[7], &[12, 7]], F32);
    let (input, weight, bias) = (leaf::<2>(&x, F32), leaf::<2>(&w, F32), leaf::<1>(&b, F32));
    let before = burn_jet_plugin::report();
    let output = linear(input.clone(), weight.clone(), Some(bias.clone()));
    let all = (output * floats(&g, F32)).backward();
    let tolerance = Tolerance::of_sum(F32, 20, 2.0);
    let turned = |array: &Array| array.permute(&[1, 0]);
    tolerance.check(&read(input.grad(&all).unwrap()), &g.matmul(&turned(&w)));
    tolerance.check(&read(weight.grad(&all).unwrap()), &turned(&x).matmul(&g));
    let sums = Array::new(&[7], g.reduce(&[0], fold::sum).values);
    tolerance.check(&read(bias.grad(&all).unwrap()), &sums);
    let calls = burn_jet_plugin::report().since(&before);
    assert_eq!(calls.kernel_calls(Family::Matmul), 3, "{calls}");
}

fn a_convolution_takes_its_norm_residual_and_activation_on_store() {
    ours();
    let sizes = Convolution {
        padding: [1, 1],
        ..Convolution::plain([2, 8, 6, 6], 8, 3)
    };
    let config = Conv2dConfig::new([8, 8], [3, 3]).with_padding(PaddingConfig2d::Same);
    let convolution = config.init(&device());
    let norm = BatchNormConfig::new(8).with_epsilon(3.0).init(&device());
    let (w, b) = (
        read(convolution.weight.val()),
        read(convolution.bias.as_ref().unwrap().val()),
    );
    let [x] = drawn([&sizes.input], F32);
    let block = |input: Tensor<4>| relu(norm.forward(convolution.forward(input.clone())) + input);
    // The first pass also makes the norm's parameters.
    read(block(floats(&x, F32)));
    let hosted = "conv2d: jet: direct, 9 on store";
    let found = routed(&[hosted; 2], || read(block(block(floats(&x, F32)))));
    let block = |x: &Array| {
        sizes
            .apply(x, &w, Some(&b))
            .zip(x, |y, x| (y / 2.0 + x).max(0.0))
    };
    Tolerance::of_sum(F32, 72, 2.0).check(&found, &block(&block(&x)));
}

fn cores_that_we_cannot_use_are_left_to_burn() {
    let [a, b] = drawn([&[4, 9], &[9, 6]], F32);
    let route = match has_foreign_tensor_cores() {
        true => "matmul: burn: ours is not known to be faster",
        false => "matmul: jet",
    };
    let found = routed(&[route], || {
        read(floats::<2>(&a, F32).matmul(floats(&b, F32)) + 1.0)
    });
    Tolerance::of_rounded_sum(F32, F16, 9, 1.0).check(&found, &a.matmul(&b).map(|x| x + 1.0));
}

fn a_disabled_family_and_doubles_go_to_burn(dtype: DType) {
    let [a, b] = drawn([&[4, 9], &[9, 6]], F32);
    let product = |dtype| read(floats::<2>(&a, dtype).matmul(floats(&b, dtype)) + 1.0);
    let doubles = routed(&["matmul: burn: no kernel for f64"], || product(dtype));
    Config::default().disable(Family::Matmul).install();
    let singles = routed(&["matmul: burn: the family is disabled"], || product(F32));
    for found in [doubles, singles] {
        Tolerance::of_rounded_sum(F32, F16, 9, 1.0).check(&found, &a.matmul(&b).map(|x| x + 1.0));
    }
}
