//! A cross-entropy of a large linear layer's logits takes the rows in chunks.

use burn::{
    nn::loss::CrossEntropyLossConfig,
    prelude::*,
    tensor::{DType, backend::AutodiffBackend, module::linear},
};
use burn_jet::Family;

use super::{Balanced, F32, Fused, leaf};
use crate::{
    reference::Array,
    suite::{
        compare::Tolerance,
        harness::{FLOATS, allocated, calls_of, device},
        tensors::{random, read, upload},
    },
};

trials! {
    chunks_give_the_loss_and_every_gradient for FLOATS,
    smoothing_weights_and_padding_are_kept,
    a_loss_that_is_read_first_has_the_same_bits,
    logits_that_the_program_holds_are_computed_once,
    a_loss_without_a_backward_pass_lets_go_of_its_input,
}

/// The sequences, their length and the features. The rows make two chunks, of different lengths.
const INPUT: [usize; 3] = [3, 700, 2];
const ROWS: usize = INPUT[0] * INPUT[1];
const CLASSES: usize = 8192;
/// Rows repeat with this period, so that the reference takes few.
const PERIOD: usize = 7;
const PAD: usize = 5;

fn operands(dtype: DType) -> [Array; 3] {
    let rows = random(&[PERIOD, 2], -1.0, 1.0, dtype, 1);
    let x = Array::from_fn(&INPUT, |at| {
        rows.at(&[(at[0] * INPUT[1] + at[1]) % PERIOD, at[2]])
    });
    [
        x,
        random(&[2, CLASSES], -2.0, 2.0, dtype, 2),
        random(&[CLASSES], -1.0, 1.0, dtype, 3),
    ]
}

fn target(row: usize) -> usize {
    row * row % 11
}

fn class_weight(class: usize) -> f64 {
    0.5 + (class % 4) as f64 / 4.0
}

/// The sum of the rows' losses and its gradients. A `rich` loss is smoothed, weighted and padded, and is their mean.
fn expected(dtype: DType, rich: bool) -> [Array; 4] {
    let [x, weights, bias] = operands(dtype);
    let (smoothing, weight) = (0.25 * f64::from(rich), |class| {
        if rich { class_weight(class) } else { 1.0 }
    });
    let scale = if rich {
        (0..ROWS).map(target).map(weight).sum::<f64>().recip()
    } else {
        1.0
    };
    let [mut of_x, mut of_weights, mut of_bias] = [&x, &weights, &bias].map(|it| it.map(|_| 0.0));
    let mut loss = 0.0;
    for first in (0..11 * PERIOD).filter(|&row| !rich || target(row) != PAD) {
        let (own, alike) = (
            &x.values[2 * first..][..2],
            (first..ROWS).step_by(11 * PERIOD),
        );
        let of = |class: usize| [0, CLASSES].map(|row| weights.values[row + class]);
        let logit = |class| own[0] * of(class)[0] + own[1] * of(class)[1] + bias.values[class];
        let log_sum = (0..CLASSES)
            .map(|class| logit(class).exp())
            .sum::<f64>()
            .ln();
        let share = |class| {
            let hit = f64::from(class == target(first));
            scale * weight(class) * (hit * (1.0 - smoothing) + smoothing / CLASSES as f64)
        };
        let (all, count) = ((0..CLASSES).map(share).sum::<f64>(), alike.len() as f64);
        let mut back = [0.0; 2];
        for class in 0..CLASSES {
            let slope = all * (logit(class) - log_sum).exp() - share(class);
            loss += count * share(class) * (log_sum - logit(class));
            of_bias.values[class] += count * slope;
            for feature in 0..2 {
                of_weights.values[feature * CLASSES + class] += count * slope * own[feature];
                back[feature] += slope * of(class)[feature];
            }
        }
        alike.for_each(|row| of_x.values[2 * row..][..2].copy_from_slice(&back));
    }
    [Array::new(&[1], [loss]), of_x, of_weights, of_bias]
}

fn loss<B: Backend>(logits: Tensor<B, 3>, rich: bool) -> Tensor<B, 1> {
    let targets = Array::from_fn(&[ROWS], |at| target(at[0]) as f64);
    let config = match rich {
        true => CrossEntropyLossConfig::new()
            .with_smoothing(Some(0.25))
            .with_pad_tokens(Some(vec![PAD]))
            .with_weights(Some(
                (0..CLASSES)
                    .map(|class| class_weight(class) as f32)
                    .collect(),
            )),
        false => CrossEntropyLossConfig::new(),
    };
    let (criterion, targets) = (config.init(&logits.device()), upload(&targets, DType::I32));
    // A mean's gradients would be too small for f16.
    criterion.forward(logits.flatten(0, 1), targets) * if rich { 1 } else { ROWS as i32 }
}

/// The loss and its gradients, and how many products they have taken. `between` sees the logits and the loss.
fn step<B: AutodiffBackend>(
    (dtype, rich): (DType, bool),
    keeps_logits: bool,
    between: impl FnOnce(&Tensor<B, 1>),
) -> ([Array; 4], usize) {
    let [x, weights, bias] = operands(dtype);
    let (x, weights, bias) = (
        leaf::<B, 3>(&x, dtype),
        leaf(&weights, dtype),
        leaf(&bias, dtype),
    );
    let step = || {
        let logits = linear(x.clone(), weights.clone(), Some(bias.clone()));
        let _kept = keeps_logits.then(|| logits.clone());
        let loss = loss(logits, rich);
        between(&loss);
        let gradients = loss.backward();
        let of_x = read(x.grad(&gradients).unwrap());
        let [of_weights, of_bias] = [
            read(weights.grad(&gradients).unwrap()),
            read(bias.grad(&gradients).unwrap()),
        ];
        [read(loss), of_x, of_weights, of_bias]
    };
    let (results, calls) = calls_of(|family| family == Family::Matmul, step);
    (results, calls.len())
}

fn compare(actual: &[Array; 4], (dtype, rich): (DType, bool)) {
    let terms = if dtype == F32 { DType::F16 } else { dtype };
    for (case, (actual, expected)) in actual.iter().zip(expected(dtype, rich)).enumerate() {
        let size = expected
            .values
            .iter()
            .fold(0.0, |most, x| x.abs().max(most));
        Tolerance::of_rounded_sum(dtype, terms, 4, size).check_case(actual, &expected, case);
    }
}

fn chunks_give_the_loss_and_every_gradient(dtype: DType) {
    let (actual, products) = step::<Fused>((dtype, false), false, |_| ());
    assert_eq!(products, 2 * 3);
    compare(&actual, (dtype, false));
}

fn smoothing_weights_and_padding_are_kept() {
    let (actual, products) = step::<Balanced>((F32, true), false, |_| ());
    assert_eq!(products, 2 * 3);
    compare(&actual, (F32, true));
}

fn a_loss_that_is_read_first_has_the_same_bits() {
    let mut early = Vec::new();
    let (actual, products) = step::<Fused>((F32, false), false, |loss| {
        early = read(loss.clone()).values
    });
    assert_eq!(products, 2 * 4);
    let (late, _) = step::<Fused>((F32, false), false, |_| ());
    assert_eq!(early, late[0].values);
    assert!(actual.iter().zip(&late).all(|(a, b)| a.values == b.values));
}

fn logits_that_the_program_holds_are_computed_once() {
    let (actual, products) = step::<Fused>((F32, false), true, |_| ());
    assert_eq!(products, 3);
    compare(&actual, (F32, false));
}

fn a_loss_without_a_backward_pass_lets_go_of_its_input() {
    // burn drops the steps that nothing leads to at the next backward pass. A `sync` would compute the loss.
    let in_use = || {
        let _ = leaf::<Fused, 1>(&Array::new(&[1], [1.0]), F32)
            .exp()
            .backward();
        read(Tensor::<Fused, 1>::zeros([1], &device()).exp().sum());
        allocated()
    };
    let ([x, weights, bias], before) = (operands(F32), in_use());
    let logits = linear(
        leaf::<Fused, 3>(&x, F32),
        leaf(&weights, F32),
        Some(leaf(&bias, F32)),
    );
    let logged = loss(logits, false).inner();
    assert!(in_use() < before + 4 * CLASSES as u64);
    Tolerance::of_rounded_sum(F32, DType::F16, 1, 2e4)
        .check(&read(logged), &expected(F32, false)[0]);
}
