//! Elementwise work on floats, ints and bools runs as few kernels, and keeps its operands' layout.

use burn::{
    module::{Module, Param},
    optim::{AdamWConfig, GradientsParams, Optimizer},
    prelude::*,
    tensor::{DType, TensorData, activation::gelu},
};
use burn_jet::{Config, Family};

use super::{
    compare::{Tolerance, stored},
    gradients::Fused,
    harness::{IS_GPU, calls_of, device, plan},
    tensors::{floats, random, read, row, values},
};
use crate::Jet;

trials! {
    a_chain_of_floats_is_one_kernel,
    a_chain_of_ints_is_one_kernel_with_exact_constants for [DType::I32, DType::I64, DType::U32],
    narrow_ints_wrap_after_each_step for [DType::I8, DType::U8, DType::I16],
    doubles_keep_their_constants for [DType::F64],
    arithmetic_on_halves_does_not_round_its_scalar for [DType::F16, DType::BF16],
    a_scalar_may_lie_outside_the_range_of_f16 for [DType::F16],
    halves_are_compared_with_a_rounded_scalar for [DType::F16, DType::BF16],
    logic_joins_the_comparisons_behind_it,
    ints_and_floats_meet_without_losing_digits,
    values_that_are_needed_later_are_stored_on_the_way,
    an_optimiser_updates_a_parameter_in_one_kernel,
    a_transposed_operand_keeps_its_layout,
    slices_and_flips_are_not_copied,
    the_family_can_go_to_burn,
    what_is_passed_on_is_counted,
}

/// The result of `action`, and all its calls.
fn watched<T>(action: impl FnOnce() -> T) -> (T, Vec<String>) {
    calls_of(|_| true, action)
}

fn straight(operations: usize) -> String {
    let plural = if operations == 1 { "" } else { "s" };
    format!(
        "elementwise: jet: {}, {operations} operation{plural} on load",
        plan("straight")
    )
}

fn integers(values: &[i64], dtype: DType) -> Tensor<Jet, 1, Int> {
    Tensor::from_data(TensorData::from(values), (&device(), dtype))
}

fn exact(tensor: Tensor<Jet, 1, Int>) -> Vec<i64> {
    tensor.into_data().iter().collect()
}

fn a_chain_of_floats_is_one_kernel() {
    let (x, bias) = (row(&[-1.0, 0.0, 2.0], DType::F32), row(&[1.0], DType::F32));
    let (result, calls) = watched(|| values((gelu(x + bias) * 1000).round()));
    assert_eq!(
        (result, calls),
        (vec![0.0, 841.0, 2996.0], vec![straight(4)])
    );
}

fn a_chain_of_ints_is_one_kernel_with_exact_constants(dtype: DType) {
    let large = if dtype == DType::I64 {
        (1 << 53) + 1
    } else {
        (1 << 24) + 1
    };
    let x = integers(&[0, 1, 5, 12], dtype);
    let (result, calls) = watched(|| {
        let y = (x.clone() * 2 + large) % 1000 + x.bitwise_xor_scalar(6.elem());
        exact(
            y.bitwise_left_shift_scalar(1.elem())
                .bitwise_not()
                .bitwise_and_scalar(0xfff.elem()),
        )
    });
    let expected = [0, 1, 5, 12].map(|x: i64| !(((x * 2 + large) % 1000 + (x ^ 6)) << 1) & 0xfff);
    assert_eq!((result, calls), (expected.into(), vec![straight(8)]));
}

fn narrow_ints_wrap_after_each_step(dtype: DType) {
    let expected = match dtype {
        DType::I8 => 100i8.wrapping_mul(101).wrapping_mul(7) as i64,
        DType::U8 => 100u8.wrapping_mul(101).wrapping_mul(7).into(),
        _ => 100i16.wrapping_mul(101).wrapping_mul(7).into(),
    };
    assert_eq!(exact(integers(&[100], dtype) * 101 * 7 / 2), [expected / 2]);
}

fn doubles_keep_their_constants(dtype: DType) {
    let (result, calls) = watched(|| values((row(&[1.0], dtype) + 1e-12) * 1e300));
    assert_eq!(
        (result, calls),
        (vec![(1.0 + 1e-12) * 1e300], vec![straight(2)])
    );
}

fn arithmetic_on_halves_does_not_round_its_scalar(dtype: DType) {
    // These scalars would round to 1, and to an even number.
    let tiny = 2f64.powi(-13);
    let one = || row(&[1.0], dtype);
    assert_eq!(values(one() - (1.0 - tiny)), [tiny]);
    assert_eq!(values(-one() + (1.0 + tiny)), [tiny]);
    assert_eq!(values((-one()).powf_scalar(4097))[0].round(), -1.0);

    let (scalar, x) = (0.9f32, Vec::from_iter((128..256).map(f64::from)));
    let each = |f: fn(f32, f32) -> f32| {
        Vec::from_iter(x.iter().map(|&x| stored(f(x as f32, scalar).into(), dtype)))
    };
    assert_eq!(values(row(&x, dtype) * scalar), each(|x, s| x * s));
    assert_eq!(values(row(&x, dtype) / scalar), each(|x, s| x / s));
}

/// As in a scaled loss, a mean over a large count, and a mask that is added to scores.
fn a_scalar_may_lie_outside_the_range_of_f16(dtype: DType) {
    let x = |value| row(&[value, 0.0], dtype);
    assert_eq!(values(x(0.25) * 65536), [16384.0, 0.0]);
    assert_eq!(values(x(16384.0) / 65536), [0.25, 0.0]);
    assert_eq!(values(x(50_016.0).sum() / 100_032), [0.5]);
    assert_eq!(values(x(4096.0) * 2f64.powi(-26)), [2f64.powi(-14), 0.0]);
    assert_eq!(values(x(1.0) * -1e9), [f64::NEG_INFINITY, 0.0]);

    let leaf = Tensor::<Fused, 1>::from_inner(x(1.0)).require_grad();
    let gradients = ((leaf.clone() * 65536 / 131_072).sum() * 1024).backward();
    assert_eq!(values(leaf.grad(&gradients).unwrap()), [512.0; 2]);
}

fn halves_are_compared_with_a_rounded_scalar(dtype: DType) {
    let x = || row(&[0.1], dtype);
    assert_eq!(values(x().equal_elem(0.1)), [1.0]);
    assert_eq!(values(x() % 0.1), [0.0]);
}

fn logic_joins_the_comparisons_behind_it() {
    let x = integers(&[-3, 0, 4, 16_777_217], DType::I32);
    let (result, calls) = watched(|| {
        let inside = x.clone().greater_elem(-1).bool_and(x.clone().lower_elem(4));
        let chosen = inside.bool_or(x.clone().equal_elem(16_777_216)).bool_not();
        exact(x.mask_fill(chosen, -7))
    });
    assert_eq!((result, calls), (vec![-7, 0, -7, -7], vec![straight(7)]));
}

fn ints_and_floats_meet_without_losing_digits() {
    let (n, x) = (
        integers(&[16_777_216, 16_777_217], DType::I32),
        row(&[1.5, -2.5], DType::F32),
    );
    assert_eq!(
        values(x.clone().mask_fill(n.clone().equal_elem(16_777_217), 9)),
        [1.5, 9.0]
    );
    assert_eq!(
        values((n.clone() - 16_777_215).float() * x.clone()),
        [1.5, -5.0]
    );
    assert_eq!(exact((x * 3).int() + n), [16_777_220, 16_777_210]);
}

fn values_that_are_needed_later_are_stored_on_the_way() {
    let [a, b] = [[1.0, 2.0], [3.0, -5.0]].map(|values| row(&values, DType::F32));
    let (results, calls) = watched(|| {
        let sum = a + b;
        let is_negative = sum.clone().lower_elem(0);
        let last = sum.clone().mask_fill(is_negative.clone(), 0) * 2;
        [values(last), values(sum), values(is_negative)]
    });
    assert_eq!(results, [[8.0, 0.0], [4.0, -3.0], [0.0, 1.0]]);
    assert_eq!(calls, [straight(4) + ", 3 outputs"]);
}

#[derive(Module, Debug)]
struct Weights<B: Backend> {
    values: Param<Tensor<B, 1>>,
}

fn an_optimiser_updates_a_parameter_in_one_kernel() {
    let start = Tensor::<Fused, 1>::from_inner(row(&[1.0; 1024], DType::F32));
    let mut model = Weights {
        values: Param::from_tensor(start),
    };
    let mut optimiser = AdamWConfig::new().with_weight_decay(0.0).init();
    for step in 0..4 {
        let mut gradients = GradientsParams::new();
        gradients.register(model.values.id, row(&[3.0; 1024], DType::F32));
        let (updated, calls) = watched(|| optimiser.step(0.125, model, gradients));
        model = updated;
        // The first moments are multiples of the gradient, and are stored apart only by the report.
        assert!(
            step == 0 || calls.len() == 1 && calls[0].ends_with("3 outputs"),
            "{calls:?}"
        );
    }
    assert_eq!(
        values((model.values.val().inner() * 1000).round().max()),
        [500.0]
    );
}

fn a_transposed_operand_keeps_its_layout() {
    let x = random(&[40, 24], -1.0, 1.0, DType::F32, 1);
    let (turned, plain) = (floats::<2>(&x, DType::F32).transpose(), x.permute(&[1, 0]));
    let doubled = plain.map(|x| x * 2.0);
    let (result, calls) = watched(|| read((turned.clone() * 2).transpose()));
    Tolerance::EXACT.check(&result, &doubled.permute(&[1, 0]));
    assert_eq!(calls, [straight(1)]);
    // Operands that disagree give a row-major result.
    let (result, calls) = watched(|| read(turned + floats::<2>(&plain, DType::F32)));
    Tolerance::EXACT.check(&result, &doubled);
    assert_eq!(
        calls,
        [format!(
            "elementwise: jet: {}, 1 operation on load",
            plan("tiled")
        )]
    );
}

fn slices_and_flips_are_not_copied() {
    // On the CPU they are views, and no operations.
    let parts = usize::from(IS_GPU);
    let x = row(&[1.0, 2.0, 4.0, 8.0, 16.0, 32.0], DType::F32).reshape([2, 3]);
    let (result, calls) = watched(|| {
        let steps = x.clone().slice(s![.., 1..]) - x.clone().slice(s![..;-1, ..;2]);
        values(steps * 2)
    });
    assert_eq!(
        (result, calls),
        (
            vec![-12.0, -56.0, 30.0, 56.0],
            vec![straight(2 + 2 * parts)]
        )
    );
    let (result, calls) = watched(|| values(x.clone().flip([0, 1]) + x));
    assert_eq!(result, [33.0, 18.0, 12.0, 12.0, 18.0, 33.0]);
    assert_eq!(calls, [straight(1 + parts)]);
}

fn the_family_can_go_to_burn() {
    Config::default()
        .strict(true)
        .disable(Family::Elementwise)
        .install();
    let (result, calls) = watched(|| values(row(&[1.0, 2.0], DType::F32) * 3 + 1));
    assert_eq!(result, [4.0, 7.0]);
    assert_eq!(calls, ["elementwise: burn: the family is disabled"; 2]);
}

fn what_is_passed_on_is_counted() {
    Config::default().strict(true).install();
    let x = row(&[1.0, 2.0, 3.0, 4.0], DType::F32).reshape([2, 2]);
    let (result, calls) = watched(|| values(x.clone().matmul(x.clone().flip([0])).flip([1])));
    assert_eq!(result, [8.0, 5.0, 20.0, 13.0]);
    let (_, running) = watched(|| values(x.cumsum(0)));
    assert_eq!(running, ["cumsum: burn: not replaced"]);
    match IS_GPU {
        true => assert_eq!(calls, ["flip: jet: straight", "matmul: jet: streamed"]),
        false => assert_eq!(
            calls,
            [
                "copy: jet: for read",
                "read: jet: in tiles",
                "matmul: jet: gemm"
            ]
        ),
    }
}
