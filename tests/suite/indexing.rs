//! Lookups, scatters and sorts through burn's API, at their edges.

use burn::{
    nn::loss::CrossEntropyLossConfig,
    prelude::*,
    tensor::{
        DType,
        IndexingUpdateOp::{Add, Mul},
        backend::AutodiffBackend,
        module::{conv2d, embedding},
        ops::ConvOptions,
    },
};
use burn_jet::{Config, Family};

use super::{
    compare::Tolerance,
    gradients::{Fused, Split, gradient, weighted_gradient},
    harness::{assert_panics, calls_of, device},
    tensors::{floats, random, read, row, upload, values},
};
use crate::{Jet, reference::Array};

trials! {
    topk_takes_a_flattened_convolution,
    topk_has_a_gradient,
    scatter_nd_takes_points_in_a_grid,
    every_term_of_a_frequent_index_counts,
    halves_are_summed_in_f32 for [DType::F16, DType::BF16],
    a_product_of_terms_has_a_gradient_at_zero,
    a_scatter_leaves_other_holders_their_values,
    an_index_out_of_range_touches_no_element,
    a_class_out_of_range_spoils_only_its_row_of_probabilities,
    values_that_do_not_fit_are_named,
    the_report_shows_them_and_they_can_be_handed_back,
}

const F32: DType = DType::F32;

#[track_caller]
fn check<const D: usize>(tensor: Tensor<Jet, D>, expected: &[f64]) {
    let expected = Array::new(&tensor.dims(), expected.iter().copied());
    Tolerance::EXACT.check(&read(tensor), &expected);
}

fn topk_takes_a_flattened_convolution() {
    let x = row(&[0.0, 1.0, 2.0, 3.0], F32).reshape([1, 1, 2, 2]);
    let filters = row(&[1.0, 10.0], F32).reshape([2, 1, 1, 1]);
    let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
    let flat = conv2d(x, filters, None, options).flatten::<3>(2, 3);
    assert_eq!(values(flat.clone().topk(2, 2)), [3.0, 2.0, 30.0, 20.0]);
    assert_eq!(values(flat.argtopk(2, 2)), [3.0, 2.0, 3.0, 2.0]);
}

fn topk_has_a_gradient() {
    let slopes = weighted_gradient(&[3.0, 8.0, 1.0, 5.0], &[1.0, 2.0], |x| x.topk(2, 0));
    assert_eq!(slopes, [0.0, 1.0, 0.0, 2.0]);
}

fn scatter_nd_takes_points_in_a_grid() {
    let points = Tensor::<Jet, 3, Int>::from_ints([[[4], [0]], [[5], [2]]], &device());
    let terms = row(&[10.0, 20.0, 30.0, 40.0], F32).reshape([2, 2]);
    let table = row(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], F32);
    check(
        table.scatter_nd(points, terms, Add),
        &[21.0, 2.0, 43.0, 4.0, 15.0, 36.0],
    );
}

fn every_term_of_a_frequent_index_counts() {
    const TERMS: usize = 150_000;
    let indices = Tensor::<Jet, 1, Int>::arange(0..TERMS as i64, &device()) % 2;
    let (table, ones) = (row(&[1.0, 2.0, 3.0], F32), Tensor::ones([TERMS], &device()));
    let all = [
        table.clone().scatter(0, indices.clone(), ones.clone(), Add),
        table
            .clone()
            .select_assign(0, indices.clone(), ones.clone(), Add),
        table.scatter_nd(indices.reshape([TERMS, 1]), ones, Add),
    ];
    for sums in all {
        check(sums, &[75_001.0, 75_002.0, 3.0]);
    }
}

fn halves_are_summed_in_f32(dtype: DType) {
    let indices = Tensor::zeros([4096], &device());
    let sums = row(&[0.0], dtype).select_assign(0, indices, row(&[1.0; 4096], dtype), Add);
    check(sums, &[4096.0]);
}

fn a_product_of_terms_has_a_gradient_at_zero() {
    let slopes = weighted_gradient(&[3.0, 0.0, 5.0, 0.0, 0.0], &[1.0, 1.0], |terms| {
        let points = Tensor::<Fused, 2, Int>::from_ints([[0], [0], [0], [1], [1]], &device());
        Tensor::<Fused, 1>::from_floats([2.0, 7.0], &device()).scatter_nd(points, terms, Mul)
    });
    assert_eq!(slopes, [0.0, 30.0, 0.0, 0.0, 0.0]);
}

/// The same call runs in place, and then on a tensor that is held, repeated, or its own terms.
fn a_scatter_leaves_other_holders_their_values() {
    let at = || Tensor::<Jet, 1, Int>::from_ints([1, 1], &device());
    let add = |x: Tensor<Jet, 1>| x.scatter(0, at(), row(&[10.0, 20.0], F32), Add);
    check(add(row(&[1.0, 2.0], F32)), &[1.0, 32.0]);
    let held = row(&[1.0, 2.0], F32);
    check(add(held.clone()), &[1.0, 32.0]);
    check(add(held.clone().reshape([1, 2]).reshape([2])), &[1.0, 32.0]);
    check(add(row(&[1.0], F32).expand([2])), &[1.0, 31.0]);
    check(held.clone().scatter(0, at(), held, Add), &[1.0, 5.0]);
}

fn an_index_out_of_range_touches_no_element() {
    const NAN: f64 = f64::NAN;
    let array = Array::new(&[2, 2], [1.0, 2.0, 3.0, 4.0]);
    let table = || floats::<2>(&array, F32);
    for bad in [2, -1, i32::MAX, i32::MIN] {
        fn ints<B: Backend>(bad: i32) -> Tensor<B, 1, Int> {
            Tensor::from_ints([bad, 1], &Default::default())
        }
        check(table().gather(1, ints(bad).reshape([2, 1])), &[NAN, 4.0]);
        check(table().select(0, ints(bad)), &[NAN, NAN, 3.0, 4.0]);
        check(
            embedding(table(), ints(bad).reshape([1, 2])),
            &[NAN, NAN, 3.0, 4.0],
        );
        check(table().gather_nd::<2, 1>(ints(bad).reshape([1, 2])), &[NAN]);
        check(row(&[5.0, 6.0], F32).gather(0, ints(bad)), &[0.0, 6.0]);

        let column = row(&[10.0, 20.0], F32).reshape([2, 1]);
        check(
            table().scatter(1, ints(bad).reshape([2, 1]), column, Add),
            &[1.0, 2.0, 3.0, 24.0],
        );
        check(
            table().select_assign(0, ints(bad), table(), Add),
            &[1.0, 2.0, 6.0, 8.0],
        );

        let slopes = |loss: &dyn Fn(Tensor<Fused, 2>) -> Tensor<Fused, 1>| {
            gradient(&array, F32, loss).values
        };
        assert_eq!(
            slopes(&|x| x.gather(1, ints(bad).reshape([2, 1])).sum()),
            [0.0, 0.0, 0.0, 1.0]
        );
        assert_eq!(
            slopes(&|x| x.select(1, ints(bad)).sum()),
            [0.0, 1.0, 0.0, 1.0]
        );
        assert_eq!(
            slopes(&|x| embedding(x, ints(bad).reshape([2, 1])).sum()),
            [0.0, 0.0, 1.0, 1.0]
        );
        assert_eq!(
            slopes(&|x| x.gather_nd::<2, 1>(ints(bad).reshape([1, 2])).sum()),
            [0.0; 4]
        );
    }
}

fn a_class_out_of_range_spoils_only_its_row_of_probabilities() {
    fn check<B: AutodiffBackend>() {
        let probabilities = Array::new(&[2, 3], [0.25, 0.25, 0.5, 0.5, 0.25, 0.25]);
        for pad_tokens in [None, Some(vec![3])] {
            let is_padding = pad_tokens.is_some();
            let module = CrossEntropyLossConfig::new().with_logits(false);
            let module = module
                .with_pad_tokens(pad_tokens)
                .init::<B>(&Default::default());
            let loss = |x| module.forward(x, Tensor::from_ints([3, 1], &Default::default()));
            assert_eq!(
                values(loss(upload(&probabilities, F32)))[0].is_nan(),
                !is_padding
            );
            assert_eq!(
                gradient(&probabilities, F32, loss).values,
                [0.0, 0.0, 0.0, 0.0, -2.0, 0.0]
            );
        }
    }
    check::<Fused>();
    check::<Split>();
}

fn values_that_do_not_fit_are_named() {
    let table = Tensor::<Jet, 2>::zeros([2, 3], &device());
    let (at, terms) = (
        Tensor::zeros([1], &device()),
        Tensor::ones([1, 4], &device()),
    );
    assert_panics(&["[1, 3]", "[1, 4]"], || {
        table.select_assign(0, at, terms, Add)
    });
}

fn the_report_shows_them_and_they_can_be_handed_back() {
    let x = floats::<2>(&random(&[4, 6], -1.0, 1.0, F32, 1), F32);
    let run = || {
        let order = x.clone().argsort(1);
        let twice = x
            .clone()
            .scatter(1, order.clone(), x.clone().gather(1, order), Add);
        read(twice.topk(2, 1))
    };
    let routes = |by: &str| {
        let (result, calls) = calls_of(|family| family == Family::Index, run);
        let expected = ["gather", "scatter", "sort", "topk"].map(|name| format!("{name}: {by}"));
        assert_eq!(calls.len(), 4, "{calls:?}");
        assert!(
            calls
                .iter()
                .zip(&expected)
                .all(|(call, start)| call.starts_with(start)),
            "{calls:?}"
        );
        result
    };
    let ours = routes("jet");
    Config::default().disable(Family::Index).install();
    assert_eq!(routes("burn"), ours);
}
