//! Products and linear layers through burn's API, with what follows them.

use burn::{
    backend::autodiff::checkpoint::strategy::BalancedCheckpointing,
    nn::RotaryEncodingConfig,
    prelude::*,
    tensor::{
        DType::{self, F32},
        activation::{gelu, relu},
        backend::AutodiffBackend,
        module::linear,
        s,
    },
};
use burn_jet::{Autodiff, Config, Family};
use proptest::sample::select;

use super::{
    compare::{Tolerance, stored},
    harness::{
        FLOATS, IS_GPU, Skippable, allocated, assert_panics, calls_of, device, limits, property,
    },
    tensors::{floats, random, read, upload, values},
};
use crate::{
    Jet,
    reference::{Array, erf, fold},
};

trials! {
    any_sizes_and_orders_are_right for FLOATS,
    a_bias_an_activation_a_residual_and_a_cast_cost_no_pass for FLOATS,
    a_value_on_the_way_is_a_further_output,
    fusing_changes_no_bit for FLOATS,
    slices_flips_and_expansions_are_read_in_place,
    a_linear_layer_has_one_product_for_each_gradient for FLOATS,
    a_wide_layers_input_gradient_takes_the_activations_on_store,
    a_wide_layer_gives_any_of_its_gradients,
    a_deep_sum_repeats_bit_for_bit_and_stays_in_f32,
    without_tf32_every_digit_counts,
    a_nan_reaches_its_row_alone for FLOATS,
    a_waiting_product_lets_go_of_its_operands_at_the_next,
    gelu_rounds_once for FLOATS,
    the_gradient_of_gelu_rounds_once for FLOATS,
    a_product_of_two_dtypes_has_the_first,
    a_rotary_encoding_keeps_every_digit,
    bad_shapes_panic_at_the_call,
    the_family_can_go_to_burn,
}

/// The result of `action`, and the names of all its operators but the reads.
fn operators<T>(action: impl FnOnce() -> T) -> (T, Vec<String>) {
    let (result, calls) = calls_of(|_| true, action);
    let name =
        |call: &String| String::from(call.split_once(": jet").map_or(&call[..], |call| call.0));
    let is_read = |call: &&String| call.contains("read");
    (
        result,
        calls
            .iter()
            .filter(|call| !is_read(call))
            .map(name)
            .collect(),
    )
}

fn on_gpu() -> Skippable {
    IS_GPU
        .then_some(())
        .ok_or("the CPU's products take no epilogue")
}

/// For a product of this `depth`, whose f32 may be rounded to TF32.
fn tolerance(dtype: DType, depth: usize) -> Tolerance {
    match dtype == F32 && limits().tensor_cores {
        true => Tolerance::of_rounded_sum(dtype, DType::F16, depth, 1.0),
        false => Tolerance::of_sum(dtype, depth, 2.0),
    }
}

fn draw(shape: &[usize], dtype: DType, seed: u64) -> Array {
    random(shape, -1.0, 1.0, dtype, seed)
}

fn any_sizes_and_orders_are_right(dtype: DType) {
    let len = || select(vec![1usize, 2, 7, 17, 64, 130, 200]);
    let case = (
        [len(), len(), len()],
        [1..4usize, 0..2],
        [proptest::bool::ANY; 2],
    );
    property(12, case, |(sizes, [batch, shared], transposed)| {
        let batches = [batch, if shared == 1 { 1 } else { batch }];
        let arrays =
            [0, 1].map(|at| draw(&[batches[at], sizes[at], sizes[at + 1]], dtype, at as u64));
        let [a, b] = [0, 1].map(|at| match transposed[at] {
            true => floats::<3>(&arrays[at].permute(&[0, 2, 1]), dtype).transpose(),
            false => floats(&arrays[at], dtype),
        });
        tolerance(dtype, sizes[1]).check(&read(a.matmul(b)), &arrays[0].matmul(&arrays[1]));
    });
}

/// The input, the weights, the bias and a residual of a linear layer.
fn layer(rows: usize, dtype: DType) -> [Array; 4] {
    let shapes = [&[2, rows, 96][..], &[96, 136], &[136], &[2, rows, 136]];
    [0, 1, 2, 3].map(|at| draw(shapes[at], dtype, at as u64))
}

fn biased([x, weight, bias, _]: &[Array; 4]) -> Array {
    let bias = Array::new(&[1, 1, 136], bias.values.clone());
    let product = x.matmul(&Array::new(&[1, 96, 136], weight.values.clone()));
    product.zip(&bias, |product, bias| product + bias)
}

type Layer = (
    Tensor<Jet, 3>,
    Tensor<Jet, 2>,
    Tensor<Jet, 1>,
    Tensor<Jet, 3>,
);

fn uploaded([x, weight, bias, residual]: &[Array; 4], dtype: DType) -> Layer {
    (
        floats(x, dtype),
        floats(weight, dtype),
        floats(bias, dtype),
        floats(residual, dtype),
    )
}

fn a_bias_an_activation_a_residual_and_a_cast_cost_no_pass(dtype: DType) -> Skippable {
    on_gpu()?;
    for rows in [1, 70] {
        let arrays = layer(rows, dtype);
        let (x, weight, bias, residual) = uploaded(&arrays, dtype);
        let (result, calls) =
            operators(|| read((gelu(linear(x, weight, Some(bias))) + residual).cast(F32)));
        assert_eq!(calls, ["matmul"]);
        let expected = biased(&arrays).zip(&arrays[3], |x, residual| {
            x * (1.0 + erf(x / 2f64.sqrt())) / 2.0 + residual
        });
        // Each step is rounded, at sizes of up to about ten.
        let rounded = if dtype == F32 && limits().tensor_cores {
            DType::F16
        } else {
            dtype
        };
        Tolerance::of_rounded_sum(dtype, rounded, 96, 1.5).check(&result, &expected);
    }
    Ok(())
}

fn a_value_on_the_way_is_a_further_output() -> Skippable {
    on_gpu()?;
    let arrays = layer(70, F32);
    let (x, weight, bias, _) = uploaded(&arrays, F32);
    let ((after, before), calls) = operators(|| {
        let before = linear(x, weight, Some(bias));
        (read(relu(before.clone())), read(before))
    });
    assert_eq!(calls, ["matmul"]);
    tolerance(F32, 96).check(&before, &biased(&arrays));
    assert_eq!(after, before.map(|value| value.max(0.0)));
    Ok(())
}

fn fusing_changes_no_bit(dtype: DType) {
    let (x, weight, _, residual) = uploaded(&layer(70, dtype), dtype);
    let product = || linear(x.clone(), weight.clone(), None);
    let apart = floats::<3>(&read(product()), dtype) + residual.clone();
    assert_eq!(read(product() + residual), read(apart));
}

fn slices_flips_and_expansions_are_read_in_place() {
    let (a, b) = (draw(&[3, 150, 168], F32, 1), draw(&[1, 136, 152], F32, 2));
    let (x, y) = (floats::<3>(&a, F32), floats::<3>(&b, F32));
    let part = Array::from_fn(&[2, 140, 152], |at| {
        a.at(&[at[0] + 1, at[1] + 3, at[2] + 12])
    });
    let (result, calls) = operators(|| {
        let y = y.clone().expand([2, 136, 152]).transpose();
        read(x.clone().slice(s![1.., 3..143, 12..164]).matmul(y))
    });
    assert_eq!(calls, ["matmul"]);
    tolerance(F32, 152).check(&result, &part.matmul(&b.permute(&[0, 2, 1])));

    let (result, calls) = operators(|| {
        read(
            y.clone()
                .matmul(x.clone().slice(s![1.., 3..143, 12..164]).transpose()),
        )
    });
    assert_eq!(calls, ["matmul"]);
    tolerance(F32, 152).check(&result, &b.matmul(&part.permute(&[0, 2, 1])));

    // A flip that a kernel cannot read is copied, with the same result.
    for (axis, rows) in [(0, 2), (1, 2), (2, 2), (0, 150), (1, 150), (2, 150)] {
        let shape = [3, rows, 136];
        let a = draw(&shape, F32, 3);
        let flipped = Array::from_fn(&shape, |at| {
            let mut at = at.to_vec();
            at[axis] = shape[axis] - 1 - at[axis];
            a.at(&at)
        });
        let x = floats::<3>(&a, F32);
        let (result, calls) = operators(|| read(x.flip([axis as isize]).matmul(y.clone())));
        assert!(rows > 2 || calls == ["matmul"], "{calls:?}");
        tolerance(F32, 136).check_case(&result, &flipped.matmul(&b), (axis, rows));
    }
}

fn a_linear_layer_has_one_product_for_each_gradient(dtype: DType) {
    let [x, weight, bias, gradient] = layer(70, dtype);
    let input = upload::<Autodiff<Jet>, 3, Float>(&x, dtype).require_grad();
    let weights = upload::<Autodiff<Jet>, 2, Float>(&weight, dtype).require_grad();
    let biases = upload::<Autodiff<Jet>, 1, Float>(&bias, dtype);
    let ((of_input, of_weights), calls) = operators(|| {
        let output = linear(input.clone(), weights.clone(), Some(biases));
        let gradients = (output * upload(&gradient, dtype)).sum().backward();
        (
            read(input.grad(&gradients).unwrap()),
            read(weights.grad(&gradients).unwrap()),
        )
    });
    let count = |name: &str| calls.iter().filter(|call| *call == name).count();
    assert_eq!([count("matmul"), count("sum")], [3, 1], "{calls:?}");
    let turned = Array::new(&[1, 96, 136], weight.values).permute(&[0, 2, 1]);
    tolerance(dtype, 136).check(&of_input, &gradient.matmul(&turned));
    let [x, gradient] = [x, gradient].map(|all| Array::new(&[140, all.shape[2]], all.values));
    tolerance(dtype, 140).check(&of_weights, &x.permute(&[1, 0]).matmul(&gradient));
}

fn a_wide_layers_input_gradient_takes_the_activations_on_store() -> Skippable {
    on_gpu()?;
    let [x, weight, gradient] = [[6, 24], [24, 512], [6, 512]].map(|shape| draw(&shape, F32, 1));
    let [input, weights] =
        [&x, &weight].map(|own| upload::<Autodiff<Jet>, 2, Float>(own, F32).require_grad());
    let loss = (linear(relu(input.clone()), weights, None) * upload(&gradient, F32)).sum();
    let (found, calls) = operators(|| read(input.grad(&loss.backward()).unwrap()));
    let count = |name: &str| calls.iter().filter(|call| *call == name).count();
    // The one elementwise launch stores the incoming gradient.
    assert_eq!([count("matmul"), count("elementwise")], [2, 1], "{calls:?}");
    let expected = gradient
        .matmul(&weight.permute(&[1, 0]))
        .zip(&x, |g, x| g * f64::from(x > 0.0));
    tolerance(F32, 512).check(&found, &expected);
    Ok(())
}

fn a_wide_layer_gives_any_of_its_gradients() {
    any_of_the_gradients::<Autodiff<Jet>>();
    any_of_the_gradients::<Autodiff<Jet, BalancedCheckpointing>>();
}

fn any_of_the_gradients<B: AutodiffBackend>() {
    let [x, weight, gradient] = [[6, 24], [24, 512], [6, 512]].map(|shape| draw(&shape, F32, 2));
    let expected = [
        gradient
            .matmul(&weight.permute(&[1, 0]))
            .map(|slope| 2.0 * slope),
        x.map(|x| 2.0 * x).permute(&[1, 0]).matmul(&gradient),
        gradient.reduce(&[0], fold::sum),
    ];
    for wanted in 1..8 {
        let is_wanted = |at: usize| wanted >> at & 1 == 1;
        let leaves = [(0, &x), (1, &weight), (2, &expected[2])]
            .map(|(at, own)| upload::<B, 2, Float>(own, F32).set_require_grad(is_wanted(at)));
        let [input, weights, bias] = leaves.clone();
        let output = linear(input * 2, weights, Some(bias.squeeze()));
        let all = (output * upload(&gradient, F32)).sum().backward();
        for at in (0..3).filter(|&at| is_wanted(at)) {
            let found = read(leaves[at].grad(&all).unwrap());
            tolerance(F32, 512).check_case(&found, &expected[at], (wanted, at));
        }
    }
}

fn a_deep_sum_repeats_bit_for_bit_and_stays_in_f32() {
    const F16: DType = DType::F16;
    for rows in [1, 40] {
        // The sum of either half is past the range of f16.
        let sign = |at: &[usize]| if at[1] < 4096 { 100.0 } else { -100.0 };
        let (a, b) = (
            Array::from_fn(&[rows, 8192], sign),
            random(&[8192, 24], 0.5, 1.0, F16, 1),
        );
        let product = || read(floats::<2>(&a, F16).matmul(floats(&b, F16)));
        let first = product();
        Tolerance::of_sum(F16, 8192, 1e5).check(&first, &a.matmul(&b));
        (0..3).for_each(|_| assert_eq!(product(), first));
    }
}

fn without_tf32_every_digit_counts() {
    Config::default().tf32(false).install();
    let (a, b) = (draw(&[160, 144], F32, 1), draw(&[144, 136], F32, 2));
    let result = read(floats::<2>(&a, F32).matmul(floats(&b, F32)));
    Tolerance::of_sum(F32, 144, 2.0).check(&result, &a.matmul(&b));
}

fn a_nan_reaches_its_row_alone(dtype: DType) {
    let (mut a, mut b) = (draw(&[130, 131], dtype, 1), draw(&[131, 133], dtype, 2));
    (a.values[131], b.values[133]) = (f64::NAN, f64::INFINITY);
    let result = read(floats::<2>(&a, dtype).matmul(floats(&b, dtype)));
    tolerance(dtype, 131).check(&result, &a.matmul(&b));
}

fn a_waiting_product_lets_go_of_its_operands_at_the_next() {
    let (column, before) = (floats::<2>(&draw(&[512, 1], F32, 1), F32), allocated());
    let product = |_| Tensor::<Jet, 2>::ones([512, 512], &device()).matmul(column.clone());
    let products = Vec::from_iter((0..10).map(product));
    assert!(allocated().saturating_sub(before) < 2 << 20);
    assert_eq!(read(products[0].clone()), read(products[9].clone()));
}

fn gelu_rounds_once(dtype: DType) {
    let steps = (-400..400).map(|step| f64::from(step) / 50.0);
    let x = steps.chain([1e-20, 60000.0, -60000.0, f64::INFINITY, f64::NAN]);
    let x = Array::new(&[805], x.map(|x| stored(x, dtype)));
    let expected = x.map(|x| x * (1.0 + erf(x / 2f64.sqrt())) / 2.0);
    // As in PyTorch, the far tail is lost to the sum with 1.
    (Tolerance::of(dtype).or_within(1e-6)).check(&read(gelu(floats::<1>(&x, dtype))), &expected);
}

fn the_gradient_of_gelu_rounds_once(dtype: DType) {
    let steps = (-400..400).map(|step| f64::from(step) / 50.0);
    let x = steps.chain([60000.0, -60000.0, f64::NAN]);
    let x = Array::new(&[803], x.map(|x| stored(x, dtype)));
    let density = |x: f64| (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt();
    let expected = x.map(|x| (1.0 + erf(x / 2f64.sqrt())) / 2.0 + x * density(x));
    let input = upload::<Autodiff<Jet>, 1, Float>(&x, dtype).require_grad();
    let found = read(input.grad(&gelu(input.clone()).sum().backward()).unwrap());
    Tolerance::of(dtype)
        .or_within(1e-6)
        .check(&found, &expected);
}

fn a_product_of_two_dtypes_has_the_first() {
    for (first, second) in [(DType::F16, F32), (F32, DType::F16)] {
        let (a, b) = (draw(&[5, 24], first, 1), draw(&[24, 8], second, 2));
        let product = floats::<2>(&a, first).matmul(floats(&b, second));
        assert_eq!(product.dtype(), first);
        tolerance(first, 24).check(&read(product), &a.matmul(&b));
    }
}

fn a_rotary_encoding_keeps_every_digit() {
    // At the first position it turns nothing.
    let x = draw(&[8192, 1, 1, 64], F32, 1);
    let encoding = RotaryEncodingConfig::new(1, 64).init::<Jet>(&device());
    assert_eq!(read(encoding.forward(floats::<4>(&x, F32))), x);
}

fn bad_shapes_panic_at_the_call() {
    let ones = |shape: [usize; 3]| Tensor::<Jet, 3>::ones(shape, &device());
    assert_panics(&["[2, 3, 4]", "[3, 4, 5]"], || {
        ones([2, 3, 4]).matmul(ones([3, 4, 5]))
    });
    let weight = Tensor::ones([5, 6], &device());
    assert_panics(&["[2, 3, 4]", "5, 6]"], || {
        linear(ones([2, 3, 4]), weight, None)
    });
}

fn the_family_can_go_to_burn() {
    Config::default()
        .strict(true)
        .disable(Family::Matmul)
        .install();
    let x = floats::<2>(&Array::new(&[2, 2], [1.0, 2.0, 3.0, 4.0]), F32);
    let (result, calls) = operators(|| values(x.clone().matmul(x)));
    assert_eq!(result, [7.0, 10.0, 15.0, 22.0]);
    assert_eq!(calls, ["matmul: burn: the family is disabled"]);
}
