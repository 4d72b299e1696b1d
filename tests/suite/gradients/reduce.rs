//! Reductions, and `layer_norm`.

use burn::{prelude::*, tensor::DType};

use super::{Balanced, F32, Fused, dot, gradient, layer_norm, leaf, tolerance, with_steps};
use crate::{
    Jet,
    reference::{Array, fold},
    suite::{
        attention::mask,
        compare::Tolerance,
        harness::{FLOATS, by_kernels, device, plan, traced},
        tensors::{random, read, upload},
    },
};

trials! {
    layer_norm_has_all_three_gradients for FLOATS,
    an_extreme_sends_its_gradient_to_the_lowest_index,
    a_product_is_right_with_zeros_and_negatives,
    any_and_all_reach_the_kernels,
    the_gradient_of_a_mean_is_applied_on_load,
    a_result_that_a_mask_broadcasts_gets_its_whole_gradient,
}

fn layer_norm_has_all_three_gradients(dtype: DType) {
    let (x, w) = (
        random(&[2, 3, 21], 1.0, 5.0, dtype, 18),
        random(&[2, 3, 21], -1.0, 1.0, dtype, 19),
    );
    let [gain, shift] = [20, 21].map(|seed| random(&[21], 0.5, 1.5, dtype, seed));
    let output = |x: &Array, gain: &Array, shift: &Array| {
        let [gain, shift] = [gain, shift].map(|row| Array::new(&[1, 1, 21], row.values.clone()));
        x.normalised(2, 1e-3)
            .zip(&gain, |x, gain| x * gain)
            .zip(&shift, |x, shift| x + shift)
    };
    let inferred = by_kernels(&["layer_norm"], || {
        read(layer_norm::<Jet, 3>(
            upload(&x, dtype),
            upload(&gain, dtype),
            Some(upload(&shift, dtype)),
            1e-3,
        ))
    });
    Tolerance::of_sum(dtype, 21, 1.0).check(&inferred, &output(&x, &gain, &shift));

    let input = leaf::<Balanced, 3>(&x, dtype);
    let parameters = [&gain, &shift].map(|row| leaf::<Balanced, 1>(row, dtype));
    let gradients = with_steps(&["layer_norm", "layer_norm_backward"], || {
        let y = layer_norm(
            input.clone() * 1,
            parameters[0].clone(),
            Some(parameters[1].clone()),
            1e-3,
        );
        (y * upload(&w, dtype)).sum().backward()
    });
    let expected = x.slopes(|x| dot(&output(x, &gain, &shift), &w));
    tolerance(dtype).check(&read(input.grad(&gradients).unwrap()), &expected);
    let expected = [
        gain.slopes(|gain| dot(&output(&x, gain, &shift), &w)),
        shift.slopes(|shift| dot(&output(&x, &gain, shift), &w)),
    ];
    for (parameter, expected) in parameters.iter().zip(&expected) {
        tolerance(dtype).check(&read(parameter.grad(&gradients).unwrap()), expected);
    }
    let of_gain_alone = gradient::<Fused, 1, 1>(&gain, dtype, |gain| {
        (layer_norm::<Fused, 3>(upload(&x, dtype), gain, None, 1e-3) * upload(&w, dtype)).sum()
    });
    tolerance(dtype).check(&of_gain_alone, &expected[0]);
}

fn an_extreme_sends_its_gradient_to_the_lowest_index() {
    type Case = (fn(Tensor<Fused, 2>) -> Tensor<Fused, 1>, [f64; 6]);
    let cases: [Case; 6] = [
        (|x| x.max_dim(1).sum() * 2, [0.0, 2.0, 0.0, 2.0, 0.0, 0.0]),
        (
            |x| x.min_dim(0).square().sum(),
            [2.0, 0.0, 0.0, 0.0, -14.0, 4.0],
        ),
        (
            |x| x.transpose().max_dim_with_indices(0).0.mean(),
            [0.0, 0.5, 0.0, 0.5, 0.0, 0.0],
        ),
        (|x| x.max(), [0.0, 1.0, 0.0, 0.0, 0.0, 0.0]),
        (|x| x.min(), [0.0, 0.0, 0.0, 0.0, 1.0, 0.0]),
        (|x| x.max_abs(), [0.0, 0.0, 0.0, 0.0, -1.0, 0.0]),
    ];
    let x = Array::new(&[2, 3], [1.0, 5.0, 5.0, 2.0, -7.0, 2.0]);
    for (case, (loss, expected)) in cases.into_iter().enumerate() {
        let (actual, calls) = traced(|| gradient(&x, F32, loss));
        assert!(
            calls
                .iter()
                .any(|call| call.starts_with("extreme_backward: jet")),
            "{calls:?}"
        );
        assert_eq!(actual.values, expected, "case {case}");
    }
}

fn a_product_is_right_with_zeros_and_negatives() {
    let x = leaf::<Fused, 1>(&Array::new(&[2], [-2.0, 3.0]), F32);
    let product = x.clone().prod();
    assert_eq!(
        read(x.grad(&product.backward()).unwrap()).values,
        [3.0, -2.0]
    );
    assert_eq!(read(product).values, [-6.0]);

    let x = Array::new(&[3, 3], [-2.0, 3.0, 0.5, 4.0, 0.0, -1.0, 0.0, 2.0, 0.0]);
    for axis in [0, 1] {
        let actual = gradient::<Fused, 2, 1>(&x, F32, |x| (x.prod_dim(axis) + 1).square().sum());
        let loss = |x: &Array| {
            fold::sum(
                &x.reduce(&[axis], fold::prod)
                    .map(|p| (p + 1.0).powi(2))
                    .values,
            )
        };
        tolerance(F32).check_case(&actual, &x.slopes(loss), axis);
    }
    let x = Array::new(&[2, 2], [-2.0, 0.0, 4.0, 0.5]);
    assert_eq!(
        gradient::<Fused, 2, 1>(&x, F32, Tensor::prod).values,
        [0.0, -4.0, 0.0, 0.0]
    );
}

fn any_and_all_reach_the_kernels() {
    let x = leaf::<Fused, 2>(&Array::new(&[2, 2], [0.0, 3.0, 0.0, 0.0]), F32);
    let results = by_kernels(&["all", "all", "any", "any"], || {
        let (any, all) = (read(x.clone().any_dim(1)), read(x.clone().int().all()));
        [
            any,
            all,
            read(x.clone().greater_elem(1).any()),
            read(x.clone().equal_elem(0).all_dim(0)),
        ]
    });
    assert_eq!(
        results.map(|result| result.values),
        [vec![1.0, 0.0], vec![0.0], vec![1.0], vec![1.0, 0.0]]
    );
}

fn the_gradient_of_a_mean_is_applied_on_load() {
    let (x, scale) = (
        random(&[4, 3, 5], -1.0, 1.0, F32, 22),
        Array::new(&[1, 3, 1], [1.0; 3]),
    );
    let (actual, calls) =
        traced(|| gradient::<Fused, 3, 1>(&scale, F32, |scale| (scale * upload(&x, F32)).mean()));
    let sums = Vec::from_iter(calls.iter().filter(|call| call.starts_with("sum")));
    assert_eq!(
        sums,
        [&format!("sum: jet: {}, 3 operations on load", plan("rows"))]
    );
    tolerance(F32).check(&actual, &x.reduce(&[0, 2], fold::sum).map(|sum| sum / 60.0));

    // burn's operators get its values when they need them.
    let through_burn = gradient::<Fused, 3, 1>(&x, F32, |x| {
        let product = x.clone().matmul(Tensor::ones([4, 5, 2], &device()));
        product.sum_dim(1).mean() + x.reshape([60]).sum()
    });
    tolerance(F32).check(&through_burn, &x.map(|_| 1.25));
}

fn a_result_that_a_mask_broadcasts_gets_its_whole_gradient() {
    type Case = (fn(Tensor<Fused, 2>) -> Tensor<Fused, 2>, fn(&[f64]) -> f64);
    let cases: [Case; 4] = [
        (|x| x.sum_dim(1), fold::sum),
        (|x| x.mean_dim(1), fold::mean),
        (|x| x.max_dim(1), fold::max),
        (|x| x.prod_dim(1), fold::prod),
    ];
    let x = random(&[3, 4], 0.5, 2.0, F32, 24);
    for (case, (reduce, fold)) in cases.into_iter().enumerate() {
        let (mask, masked) = mask([3, 6], 25);
        let actual = gradient::<Fused, 2, 1>(&x, F32, |x| reduce(x).mask_fill(mask, 0).sum());
        let expected = x.slopes(|x| dot(&x.reduce(&[1], fold), &masked.map(|m| 1.0 - m)));
        tolerance(F32).check_case(&actual, &expected, case);
    }
}
