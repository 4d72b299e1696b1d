//! Softmax and log-softmax, in inference and in training.

use burn::tensor::{
    DType,
    DType::*,
    Tensor,
    activation::{log_softmax, softmax, softmin},
};
use burn_jet_plugin::report;

use super::{
    compare::Tolerance,
    harness::{FLOATS, routed},
    tensors::{floats, leaf, list, random, read},
};
use crate::reference::{Array, fold};

trials! {
    each_axis_and_width_takes_one_kernel for FLOATS,
    infinities_and_nan_stay_in_their_rows for FLOATS,
    a_large_maximum_does_not_swallow_the_log,
    a_denominator_beyond_f16_is_kept for [F16],
    a_scale_and_a_mask_are_applied_on_load,
    what_follows_does_not_break_the_chain,
    the_middle_values_can_be_kept,
    a_chain_that_only_resembles_it_is_computed_as_written,
    training_takes_the_kernel_and_gets_the_gradient,
    a_gradient_in_halves_survives_a_large_sum for [F16],
    a_large_divisor_has_a_gradient for [F16],
}

fn each_axis_and_width_takes_one_kernel(dtype: DType) {
    for (shape, axis) in [
        ([3, 5, 64], 2),
        ([3, 5, 64], 1),
        ([3, 5, 64], 0),
        ([1, 2, 5003], 2),
        ([2, 3, 1], 2),
    ] {
        let x = random(&shape, -4.0, 4.0, dtype, 1);
        let of = |name: &str, function: fn(Tensor<3>, usize) -> Tensor<3>| {
            routed(&[&format!("{name}: jet")], || {
                read(function(floats(&x, dtype), axis))
            })
        };
        let tolerance = Tolerance::of(dtype);
        tolerance.check_case(&of("softmax", softmax), &x.softmax(axis), (shape, axis));
        tolerance.check(&of("softmax", softmin), &x.map(|x| -x).softmax(axis));
        tolerance
            .or_within(2e-6)
            .check(&of("log_softmax", log_softmax), &x.log_softmax(axis));
    }
}

fn infinities_and_nan_stay_in_their_rows(dtype: DType) {
    let (low, nan) = (f64::NEG_INFINITY, f64::NAN);
    let rows = [[low, low, 0.0], [low; 3], [1.0, nan, 2.0], [5.0, 5.0, low]];
    let expected = [[0.0, 0.0, 1.0], [nan; 3], [nan; 3], [0.5, 0.5, 0.0]];
    let [x, expected] = [rows, expected].map(|rows| Array::new(&[4, 3], rows.concat()));
    let found = routed(&["softmax: jet"], || {
        read(softmax(floats::<2>(&x, dtype), 1))
    });
    Tolerance::EXACT.check(&found, &expected);
}

fn a_large_maximum_does_not_swallow_the_log() {
    let logs = read(log_softmax(floats::<1>(&list(&[-1e7; 3]), F32), 0));
    Tolerance::of(F32).check(&logs, &list(&[-(3f64.ln()); 3]));
}

fn a_denominator_beyond_f16_is_kept(dtype: DType) {
    let (zeros, expected) = (
        list(&vec![0.0; 1 << 17]),
        list(&vec![0.5f64.powi(17); 1 << 17]),
    );
    assert_eq!(read(softmax(floats::<1>(&zeros, dtype), 0)), expected);
    assert_eq!(read(softmax(leaf::<1>(&zeros, dtype), 0)), expected);
}

fn a_scale_and_a_mask_are_applied_on_load() {
    let (x, m) = (
        random(&[2, 4, 32], -9.0, 9.0, F32, 2),
        random(&[1, 4, 32], -1.0, 1.0, F32, 3),
    );
    let mask = floats::<3>(&m, F32).greater_elem(0.5);
    read(mask.clone());
    let found = routed(
        &["softmax: jet: rows in registers, 2 operations on load"],
        || {
            read(softmax(
                (floats::<3>(&x, F32) / 8.0).mask_fill(mask, -1e4),
                2,
            ))
        },
    );
    let scores = x.zip(&m, |x, m| if m > 0.5 { -1e4 } else { x / 8.0 });
    Tolerance::of(F32).check(&found, &scores.softmax(2));
}

fn what_follows_does_not_break_the_chain() {
    let (x, w) = (
        random(&[4, 32], -3.0, 3.0, F32, 4),
        random(&[4, 32], -1.0, 1.0, F32, 5),
    );
    let [scores, weights] = [&x, &w].map(|array| floats::<2>(array, F32));
    let found = routed(&["sum: jet", "softmax: jet", "softmax: jet"], || {
        read((softmax(softmax(scores, 0), 1) * weights).sum_dim(1))
    });
    let expected = x.softmax(0).softmax(1).zip(&w, |p, w| p * w);
    Tolerance::of_sum(F32, 32, 0.1).check(&found, &expected.reduce(&[1], fold::sum));
}

fn the_middle_values_can_be_kept() {
    let x = random(&[4, 32], -3.0, 3.0, F32, 6);
    let max = x.reduce(&[1], fold::max);
    let shifted = x.zip(&max, |x, max| x - max);
    let exponential = shifted.map(f64::exp);
    let sum = exponential.reduce(&[1], fold::sum);
    let expected = [max, shifted, exponential, sum.clone(), sum.map(f64::ln)];
    for kept in 0..1 << expected.len() {
        let mut held = Vec::new();
        let mut keep = |part: usize, tensor: Tensor<2>| {
            held.extend((kept >> part & 1 == 1).then(|| (part, tensor.clone())));
            tensor
        };
        let logs = routed(&["log_softmax: jet"], || {
            let x = floats::<2>(&x, F32);
            let max = keep(0, x.clone().max_dim(1));
            let shifted = keep(1, x - max);
            let exponential = keep(2, shifted.clone().exp());
            let sum = keep(3, exponential.sum_dim(1));
            read(shifted - keep(4, sum.log()))
        });
        let tolerance = Tolerance::of(F32).or_within(2e-6);
        tolerance.check(&logs, &x.log_softmax(1));
        for (part, tensor) in held {
            tolerance.check_case(&read(tensor), &expected[part], (kept, part));
        }
    }
}

fn a_chain_that_only_resembles_it_is_computed_as_written() {
    let arrays = [7, 8].map(|seed| random(&[8, 8], -2.0, 2.0, F32, seed));
    // Which tensor is searched, along which axis, and which is divided.
    for (searched, axis, divided) in [(1, 1, 0), (0, 0, 0), (0, 1, 1)] {
        let tensors = [0, 1].map(|at| floats::<2>(&arrays[at], F32));
        let before = burn_jet_plugin::report();
        let exponential = (tensors[0].clone() - tensors[searched].clone().max_dim(axis)).exp();
        let sum = exponential.clone().sum_dim(1);
        let found = read([exponential, tensors[1].clone()][divided].clone() / sum);
        let calls = burn_jet_plugin::report().since(&before);
        assert_eq!(calls.kernel_calls(burn_jet_plugin::Family::Softmax), 0);

        let max = arrays[searched].reduce(&[axis], fold::max);
        let exponential = arrays[0].zip(&max, |x, max| (x - max).exp());
        let sum = exponential.reduce(&[1], fold::sum);
        let expected = [&exponential, &arrays[1]][divided].zip(&sum, |a, b| a / b);
        Tolerance::of(F32).check_case(&found, &expected, (searched, axis, divided));
    }
}

fn training_takes_the_kernel_and_gets_the_gradient() {
    type Forms = (
        &'static str,
        fn(Tensor<2>, usize) -> Tensor<2>,
        fn(&Array, usize) -> Array,
    );
    let forms: [Forms; 2] = [
        ("softmax", softmax, Array::softmax),
        ("log_softmax", log_softmax, Array::log_softmax),
    ];
    let (x, w) = (
        random(&[3, 12], -3.0, 3.0, F32, 9),
        random(&[3, 12], -1.0, 1.0, F32, 10),
    );
    for (name, function, reference) in forms {
        // burn takes a leaf's maximum with its indices.
        for on_leaf in [false, true] {
            let (input, call) = (leaf::<2>(&x, F32), format!("{name}: jet"));
            let calls = &["argmax: jet", &call][usize::from(!on_leaf)..];
            let output = routed(calls, || {
                function(
                    if on_leaf {
                        input.clone()
                    } else {
                        input.clone() * 1.0
                    },
                    1,
                )
            });
            Tolerance::of(F32)
                .or_within(2e-6)
                .check(&read(output.clone()), &reference(&x, 1));

            let gradients = (output * leaf::<2>(&w, F32)).sum().backward();
            let expected = x.slopes(|x| fold::sum(&reference(x, 1).zip(&w, |y, w| y * w).values));
            let gradient = read(input.grad(&gradients).expect("a gradient"));
            Tolerance::of_sum(F32, 12, 2.0).check_case(&gradient, &expected, (name, on_leaf));
        }
    }
}

/// The weights are not centred, so that what flows through the sum is half of the gradient.
fn a_gradient_in_halves_survives_a_large_sum(dtype: DType) {
    let x = random(&[16, 4096], -1.0, 1.0, dtype, 11);
    let w = random(&[16, 4096], 0.0, 100.0, dtype, 12);
    let expected = x.softmax_gradient(1, &w);
    type Loss = fn(Tensor<2>, Tensor<2>) -> Tensor<1>;
    let losses: [Loss; 4] = [
        |x, w| (softmax(x, 1) * w).sum(),
        |x, w| (softmax(x * 2.0 * 0.5, 1) * w).sum(),
        |x, w| (softmax(x.transpose(), 0) * w.transpose()).sum(),
        |x, w| {
            let rows = softmax(x, 1).reshape([16, 1, 4096]);
            rows.matmul(w.reshape([16, 4096, 1])).sum()
        },
    ];
    // The second time, burn replays what it has found.
    for (form, loss) in losses.repeat(2).into_iter().enumerate() {
        let input = leaf::<2>(&x, dtype);
        let gradients = loss(input.clone(), leaf(&w, dtype)).backward();
        let found = read(input.grad(&gradients).expect("a gradient"));
        (Tolerance::of(dtype).or_within(1e-4)).check_case(&found, &expected, form);
    }
}

fn a_large_divisor_has_a_gradient(dtype: DType) {
    let a = random(&[8, 24], 1000.0, 2000.0, dtype, 13);
    let shapes = [[8, 24], [8, 1], [1, 24], [1, 1]];
    for (shape, is_tracked) in shapes.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let b = random(&shape, 300.0, 900.0, dtype, 14);
        let axes = Vec::from_iter((0..2).filter(|&axis| shape[axis] == 1));
        let expected = a.zip(&b, |a, b| -a / (b * b)).reduce(&axes, fold::sum);
        let divisor = leaf::<2>(&b, dtype);
        let dividend = leaf::<2>(&a, dtype).set_require_grad(is_tracked);
        let before = report();
        let gradients = (dividend / divisor.clone()).sum().backward();
        let found = read(divisor.grad(&gradients).expect("a gradient"));
        let calls = report().since(&before);
        let is_alone = (calls.rows().iter())
            .any(|row| row.operator == "div_backward" && row.route.to_string().starts_with("jet"));
        assert_eq!(is_alone, axes.is_empty(), "{shape:?}: {calls}");
        Tolerance::of(dtype).check_case(&found, &expected, (shape, is_tracked));
    }
}
