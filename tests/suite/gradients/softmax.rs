//! Softmax, with attention's lead-in.

use burn::{
    prelude::*,
    tensor::{
        DType,
        activation::{log_softmax, softmax, softmin},
    },
};

use super::{F32, Fused, Split, dot, gradient, leaf, tolerance, with_steps};
use crate::{
    reference::Array,
    suite::{
        attention::mask,
        compare::Tolerance,
        harness::{FLOATS, plan, traced},
        tensors::{random, read, upload},
    },
};

trials! {
    softmax_on_any_axis_is_one_step for FLOATS,
    a_long_softmax_of_halves_has_its_gradient_under_burns_autodiff for [DType::F16],
    attentions_lead_in_is_part_of_the_step,
    a_learned_bias_in_the_lead_in_gets_its_gradient,
}

fn softmax_on_any_axis_is_one_step(dtype: DType) {
    type Case = (
        &'static str,
        fn(Tensor<Fused, 3>, usize) -> Tensor<Fused, 3>,
        fn(&Array, usize) -> Array,
    );
    let cases: [Case; 3] = [
        ("softmax", softmax, Array::softmax),
        ("log_softmax", log_softmax, Array::log_softmax),
        ("softmax", softmin, |x, axis| x.map(|x| -x).softmax(axis)),
    ];
    let (x, w) = (
        random(&[3, 4, 9], -2.0, 2.0, dtype, 1),
        random(&[3, 4, 9], -1.0, 1.0, dtype, 2),
    );
    for (name, function, reference) in cases {
        for axis in 0..3 {
            let loss = |x| (function(x, axis) * upload(&w, dtype)).sum();
            let actual = with_steps(&[name, &format!("{name}_backward")], || {
                gradient(&x, dtype, loss)
            });
            tolerance(dtype).check_case(
                &actual,
                &x.slopes(|x| dot(&reference(x, axis), &w)),
                (name, axis),
            );
        }
    }
}

/// The weights are not centred, so that what flows through the sum is half of the gradient.
fn a_long_softmax_of_halves_has_its_gradient_under_burns_autodiff(dtype: DType) {
    let x = random(&[4, 16384], -1.0, 1.0, dtype, 11);
    let w = random(&[4, 16384], 0.0, 10.0, dtype, 12);
    let expected = x.softmax_gradient(1, &w);
    let found = gradient::<Split, 2, 1>(&x, dtype, |x| (softmax(x, 1) * upload(&w, dtype)).sum());
    Tolerance::of(dtype)
        .or_within(4e-6)
        .check(&found, &expected);
}

fn attentions_lead_in_is_part_of_the_step() {
    let shape = [2, 2, 3, 7];
    let [x, w, bias] = [3, 4, 5].map(|seed| random(&shape, -4.0, 4.0, F32, seed));
    let kept = random(&shape, 0.0, 2.0, DType::I32, 6);
    let ((padding, padded), (future, hidden)) = (mask([2, 1, 1, 7], 7), mask([1, 1, 3, 7], 8));
    let (actual, calls) = traced(|| {
        gradient::<Fused, 4, 1>(&x, F32, |x| {
            let x = upload::<Fused, 4, Float>(&kept, F32) * (x / 4) * 2 + upload(&bias, F32);
            let x = x.mask_fill(padding, -1e4).mask_fill(future, -1e4);
            (softmax(x, 3) * upload(&w, F32)).sum()
        })
    });
    let softmaxes = Vec::from_iter(calls.iter().filter(|call| call.starts_with("softmax")));
    let expected = [
        format!(
            "softmax: jet: {}, 6 operations on load",
            plan("rows in registers")
        ),
        format!(
            "softmax_backward: jet: {}, 3 operations on load, 5 on store",
            plan("rows in registers")
        ),
    ];
    assert_eq!(softmaxes, expected.each_ref());
    let expected = x.slopes(|x| {
        let x = x
            .zip(&kept, |x, kept| x * kept / 2.0)
            .zip(&bias, |x, bias| x + bias);
        let masked = |x: f64, mask: f64| if mask == 1.0 { -1e4 } else { x };
        dot(&x.zip(&padded, masked).zip(&hidden, masked).softmax(3), &w)
    });
    tolerance(F32).check(&actual, &expected);
}

fn a_learned_bias_in_the_lead_in_gets_its_gradient() {
    let (x, w) = (
        random(&[4, 6], -2.0, 2.0, F32, 9),
        random(&[4, 6], -1.0, 1.0, F32, 10),
    );
    let bias = random(&[1, 6], -1.0, 1.0, F32, 11);
    let leaves = [&x, &bias].map(|array| leaf::<Fused, 2>(array, F32));
    let scores = (leaves[0].clone() / 2 + leaves[1].clone()) * 3;
    let gradients = (softmax(scores, 1) * upload(&w, F32)).sum().backward();
    let loss = |x: &Array, bias: &Array| {
        dot(
            &x.zip(bias, |x, bias| (x / 2.0 + bias) * 3.0).softmax(1),
            &w,
        )
    };
    let expected = [
        x.slopes(|x| loss(x, &bias)),
        bias.slopes(|bias| loss(&x, bias)),
    ];
    for (leaf, expected) in leaves.iter().zip(expected) {
        tolerance(F32).check(&read(leaf.grad(&gradients).unwrap()), &expected);
    }
}
