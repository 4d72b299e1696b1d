//! burn's loss modules, unchanged.

use burn::{
    nn::loss::{BinaryCrossEntropyLossConfig, CrossEntropyLossConfig},
    tensor::{DType, DType::*, Int, Tensor, activation::log_softmax},
};

use super::{
    compare::Tolerance,
    harness::{FLOATS, device, routed},
    tensors::{floats, ints, leaf, list, random, read},
};
use crate::reference::{Array, bce, bce_with_logits, cross_entropy, fold};

trials! {
    cross_entropy_reads_its_logits_once for FLOATS,
    a_class_out_of_range_gives_nan_for_its_row,
    cross_entropy_trains,
    losses_in_a_row_all_take_our_kernels,
    binary_cross_entropy_is_one_kernel,
    each_log_is_clamped,
    binary_cross_entropy_trains,
    terms_of_many_kept_tensors_are_stored,
    another_floor_is_not_the_loss,
}

fn classes() -> Array {
    list(&[3.0, 0.0, 36.0, 11.0, 11.0])
}

fn mean_cross_entropy(logits: &Array) -> Array {
    let targets = Array::new(&[5, 1], classes().values);
    let losses = cross_entropy(logits, 1, &targets, &Array::new(&[1, 1], [1.0]), 0.0);
    losses.reduce_all(fold::mean)
}

fn by_module(logits: Tensor<2>, targets: Tensor<1, Int>) -> Tensor<1> {
    CrossEntropyLossConfig::new()
        .init(&logits.device())
        .forward(logits, targets)
}

fn cross_entropy_reads_its_logits_once(dtype: DType) {
    let x = random(&[5, 37], -4.0, 4.0, dtype, 1);
    let loss = routed(&["mean: jet", "cross_entropy: jet"], || {
        read(by_module(floats(&x, dtype), ints(&classes())))
    });
    Tolerance::of_rounded_sum(dtype, dtype, 1, 8.0).check(&loss, &mean_cross_entropy(&x));
}

fn a_class_out_of_range_gives_nan_for_its_row() {
    let (x, picks) = (
        Array::new(&[3, 2], [0.0; 6]),
        Array::new(&[3, 1], [2.0, 1.0, -1.0]),
    );
    let picked = routed(&["cross_entropy: jet"], || {
        let picks = ints(&picks);
        read(log_softmax(floats::<2>(&x, F32), 1).gather(1, picks))
    });
    Tolerance::of(F32).check(
        &picked,
        &Array::new(&[3, 1], [f64::NAN, 0.5f64.ln(), f64::NAN]),
    );
}

fn cross_entropy_trains() {
    let x = random(&[5, 37], -4.0, 4.0, F32, 2);
    let logits = leaf::<2>(&x, F32);
    let loss = routed(&["mean: jet", "cross_entropy: jet"], || {
        by_module(logits.clone() * 1.0, ints(&classes()))
    });
    let gradient = read(logits.grad(&loss.backward()).expect("a gradient"));
    Tolerance::of(F32).check(&read(loss), &mean_cross_entropy(&x));
    Tolerance::of(F32)
        .or_within(1e-7)
        .check(&gradient, &x.slopes(|x| mean_cross_entropy(x).values[0]));
}

fn binary(input: Tensor<1>, targets: &Array, logits: bool) -> Tensor<1> {
    let config = BinaryCrossEntropyLossConfig::new().with_logits(logits);
    config.init(&device()).forward(input, ints(targets))
}

/// Whether the input is a logit, the input, and the formula.
type Form = (bool, Array, fn(f64, f64) -> f64);

fn forms() -> ([Form; 2], Array) {
    let forms: [Form; 2] = [
        (false, random(&[61], 0.01, 0.99, F32, 3), bce),
        (true, random(&[61], -6.0, 6.0, F32, 4), bce_with_logits),
    ];
    (forms, random(&[61], 0.0, 2.0, I32, 5))
}

/// In a search that spanned several of them, burn found no order, and fused nothing.
fn losses_in_a_row_all_take_our_kernels() {
    const COUNT: usize = 12;
    let logits = random(&[5, 37], -4.0, 4.0, F32, 9);
    let config = CrossEntropyLossConfig::new().with_smoothing(Some(0.25));
    let (module, x) = (config.init(&device()), floats::<2>(&logits, F32));
    let targets: Tensor<1, Int> = ints(&classes());
    let calls =
        ["mean: jet", "sum: jet", "log_softmax: jet", "scatter: jet"].map(|call| [call; COUNT]);
    let losses = routed(calls.as_flattened(), || {
        [(); COUNT].map(|()| module.forward(x.clone(), targets.clone()))
    });
    let (targets, weights) = (
        Array::new(&[5, 1], classes().values),
        Array::new(&[1, 37], [1.0; 37]),
    );
    let expected = cross_entropy(&logits, 1, &targets, &weights, 0.25).reduce_all(fold::mean);
    for loss in losses {
        Tolerance::of(F32).check(&read(loss), &expected);
    }
}

fn binary_cross_entropy_is_one_kernel() {
    let (forms, targets) = forms();
    for (logits, x, formula) in forms {
        let calls = [if logits {
            "bce_with_logits: jet"
        } else {
            "bce: jet"
        }];
        let loss = routed(&calls, || read(binary(floats(&x, F32), &targets, logits)));
        Tolerance::of(F32).check(&loss, &x.zip(&targets, formula).reduce_all(fold::mean));
    }
}

fn each_log_is_clamped() {
    let probabilities = floats(&list(&[1.0, 0.0, 1.0, 0.0]), F32);
    assert_eq!(
        read(binary(probabilities, &list(&[1.0, 0.0, 0.0, 1.0]), false)).values,
        [50.0]
    );
}

fn binary_cross_entropy_trains() {
    let gradient = |x: &Array, targets: &Array, logits| {
        let input = leaf::<1>(x, F32);
        let gradients = binary(input.clone(), targets, logits).backward();
        read(input.grad(&gradients).expect("a gradient"))
    };
    let (forms, targets) = forms();
    let tolerance = Tolerance::of(F32).or_within(1e-7);
    for (logits, x, formula) in forms {
        let expected = x.slopes(|x| fold::mean(&x.zip(&targets, formula).values));
        tolerance.check_case(&gradient(&x, &targets, logits), &expected, logits);
    }
    let found = gradient(
        &list(&[100.0, -100.0, 0.0, 0.0]),
        &list(&[0.0, 1.0, 0.0, 1.0]),
        true,
    );
    tolerance.check(&found, &list(&[0.25, -0.25, 0.125, -0.125]));
}

fn terms_of_many_kept_tensors_are_stored() {
    let x = random(&[100], -1.0, 1.0, F32, 3);
    let (input, before) = (floats::<1>(&x, F32), burn_jet_plugin::report());
    let kept = [1.0, 2.0, 3.0].map(|shift| input.clone() + shift);
    let [a, b, c] = kept.clone();
    let found = read((a * b + c).mean());
    let calls = burn_jet_plugin::report().since(&before);
    assert_eq!(calls.rows()[0].route.to_string(), "jet: rows");
    let terms = x.map(|x| (x + 1.0) * (x + 2.0) + x + 3.0);
    Tolerance::of(F32).check(&found, &terms.reduce_all(fold::mean));
}

/// burn reuses one claimed run for both floors.
fn another_floor_is_not_the_loss() {
    let (p, t) = (list(&[0.0, 0.25]), list(&[1.0, 0.0]));
    for (floor, call) in [
        (-100.0, "bce: jet"),
        (-50.0, "mean: jet"),
        (-100.0, "bce: jet"),
    ] {
        let [p, t] = [&p, &t].map(|array| floats::<1>(array, F32));
        let loss = routed(&[call], || {
            let miss = (t.clone() - 1.0) * p.clone().neg().log1p().clamp_min(floor);
            read((miss - t * p.log().clamp_min(floor)).mean())
        });
        Tolerance::of(F32).check(&loss, &list(&[(-floor - 0.75f64.ln()) / 2.0]));
    }
}
