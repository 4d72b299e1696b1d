//! Parameters reach burn's tape at their first use, and must behave as if they had been there all along.

use burn::{
    backend::{Autodiff, NdArray},
    prelude::*,
    tensor::{
        backend::AutodiffBackend,
        module::{conv2d, linear},
        ops::ConvOptions,
    },
};

use super::{Balanced, F32, Fused, layer_norm, leaf};
use crate::{
    reference::Array,
    suite::{
        compare::Tolerance,
        harness::{allocated, device},
        tensors::{random, read, upload},
        waiting::MEBIBYTE,
    },
};

trials! {
    losses_that_share_a_graph_each_have_their_backward_pass,
    parameters_serve_several_layers_and_passes,
    a_leaf_is_known_as_one_before_its_first_use,
    a_copy_from_before_require_grad_finds_the_gradient,
    a_dropped_pass_is_freed_by_the_next_backward_pass,
}

fn drawn<B: AutodiffBackend, const D: usize>(shape: [usize; D], seed: u64) -> Tensor<B, D> {
    leaf(&random(&shape, -1.0, 1.0, F32, seed), F32)
}

/// A tracked tensor that is no leaf.
fn hidden<B: AutodiffBackend, const D: usize>(shape: [usize; D]) -> Tensor<B, D> {
    drawn(shape, 99).tanh()
}

fn slope<B: AutodiffBackend, const D: usize>(x: &Tensor<B, D>, all: &B::Gradients) -> Array {
    read(x.grad(all).expect("the loss depends on it"))
}

macro_rules! check_against_ndarray {
    ($program:ident) => {{
        let expected = $program::<Autodiff<NdArray>>();
        for actual in [$program::<Fused>(), $program::<Balanced>()] {
            for (actual, expected) in actual.iter().zip(&expected) {
                Tolerance::of_sum(F32, 1000, 1.0).check(actual, expected);
            }
        }
    }};
}

fn losses_that_share_a_graph_each_have_their_backward_pass() {
    fn program<B: AutodiffBackend>() -> [Array; 2] {
        let weights = [1, 2].map(|seed| drawn::<B, 2>([3, 4], seed));
        let loss = |weight| linear(hidden([2, 3]), weight, None).tanh().sum();
        let losses = weights.clone().map(loss);
        read(losses[0].clone() + losses[1].clone());
        [0, 1].map(|at| slope(&weights[at], &losses[at].backward()))
    }
    check_against_ndarray!(program);
}

fn parameters_serve_several_layers_and_passes() {
    fn program<B: AutodiffBackend>() -> Vec<Array> {
        let (filters, weight) = (drawn::<B, 4>([2, 2, 1, 1], 1), drawn::<B, 2>([4, 4], 2));
        let [bias, gain, scale] = [3, 4, 5].map(|seed| drawn::<B, 1>([4], seed));
        let pass = |_| {
            let mut x = hidden([2, 2, 3, 4]);
            for _ in 0..2 {
                let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
                x = conv2d(x, filters.clone(), None, options);
                x = linear(x, weight.clone(), Some(bias.clone()));
                x = scale.clone().unsqueeze() * layer_norm(x, gain.clone(), None, 0.1);
            }
            let all = x.tanh().sum().backward();
            let rows = [&bias, &gain, &scale].map(|row| slope(row, &all));
            rows.into_iter()
                .chain([slope(&filters, &all), slope(&weight, &all)])
        };
        (0..2).flat_map(pass).collect()
    }
    check_against_ndarray!(program);
}

fn a_leaf_is_known_as_one_before_its_first_use() {
    let [used, unused] = [1, 2].map(|seed| drawn::<Fused, 1>([3], seed));
    assert!(used.is_require_grad() && used.clone().require_grad().is_require_grad());
    assert!(!used.clone().reshape([1, 3]).is_require_grad());
    let all = (hidden([3]) * used.clone()).sum().backward();
    assert!(used.is_require_grad() && unused.grad(&all).is_none());
    assert!(
        !drawn::<Fused, 1>([3], 3)
            .set_require_grad(false)
            .is_require_grad()
    );
    let alone = drawn::<Fused, 1>([1], 4);
    assert_eq!(slope(&alone, &alone.backward()).values, [1.0]);
}

fn a_copy_from_before_require_grad_finds_the_gradient() {
    fn program<B: AutodiffBackend>() -> [Array; 1] {
        let plain = upload::<B, 1, Float>(&random(&[3], -1.0, 1.0, F32, 1), F32);
        let loss = (hidden([3]) * plain.clone().require_grad()).sum();
        [slope(&plain, &loss.backward())]
    }
    check_against_ndarray!(program);
}

fn a_dropped_pass_is_freed_by_the_next_backward_pass() {
    let (start, weight) = (drawn::<Fused, 1>([1], 1), drawn::<Fused, 1>([1], 2));
    let values = Array::random(&[MEBIBYTE as usize / 4], -1.0, 1.0, 3);
    let before = allocated();
    let large = Tensor::from_floats(&values.values[..], &device());
    read((start.clone() * large * weight.clone()).sum());
    assert!(allocated() >= before + MEBIBYTE, "the tape holds it");
    drop((hidden([1]) * weight).backward());
    assert!(allocated() < before + MEBIBYTE / 2);
}
