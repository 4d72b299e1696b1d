//! `burn_jet::Autodiff` builds the graph that burn's would, whatever a program keeps or shares.

use std::thread;

use burn::{
    backend::{Autodiff, NdArray},
    prelude::*,
    tensor::{
        DType,
        activation::{log_sigmoid, log_softmax, softmax},
        backend::AutodiffBackend,
    },
};

use super::{
    compare::Tolerance,
    gradients::{Balanced, Fused, gradient, layer_norm, leaf},
    harness::{allocated, assert_panics, by_kernels, device},
    tensors::{random, read, row, upload},
};
use crate::{Jet, reference::Array};

trials! {
    shared_and_detached_links_match_ndarray,
    two_backward_passes_on_one_input_agree,
    without_a_gradient_nothing_is_saved,
    a_softmax_saves_its_output_alone,
    a_chain_may_end_on_another_thread,
    mismatched_operands_panic_at_the_call,
}

const F32: DType = DType::F32;

fn input(seed: u64) -> Array {
    random(&[5, 6], 0.1, 0.9, F32, seed)
}

fn graphs<B: AutodiffBackend>() -> Vec<Array> {
    let constant = |seed| upload::<B, 2, Float>(&input(seed), F32);
    let picks = || upload::<B, 2, Int>(&random(&[5, 1], 0.0, 6.0, DType::I32, 9), DType::I32);
    let of = |loss: &dyn Fn(Tensor<B, 2>) -> Tensor<B, 2>| {
        gradient(&input(1), F32, |x| (loss(x) * constant(2)).sum())
    };
    let shared = |start: &dyn Fn(Tensor<B, 2>) -> Tensor<B, 2>,
                  rest: &dyn Fn(Tensor<B, 2>) -> Tensor<B, 2>| {
        of(&|x| {
            let link = start(x);
            rest(link.clone()) + link.square()
        })
    };
    vec![
        shared(&|x| x / 3, &|link| softmax(link * 2, 1)),
        shared(&|x| log_softmax(x, 1), &|link| link.gather(1, picks())),
        shared(&|x| softmax(x, 0), &|link| link),
        of(&|x| softmax((x.clone() * 2).detach() + x, 1)),
        of(&|x| softmax(x.clone() * x, 1)),
        of(&|x| softmax(constant(3) / x, 1)),
        of(&|x| softmax(constant(3) - x, 1)),
        of(&|x| softmax(x.mean_dim(0) * constant(3), 1)),
        of(&|x| {
            softmax(
                x * constant(3) * constant(4) / constant(5) * constant(6) * constant(7),
                1,
            )
        }),
        of(&|x| log_softmax(x.clone(), 1).detach().gather(1, picks()) * x),
        of(&|x| log_softmax(x, 0).gather(1, picks())),
        of(&|x| (constant(3).neg() + 1) * x.clone() - log_sigmoid((x * 1).detach())),
        of(&|x| {
            let (x, t) = (x.mean_dim(0), constant(3));
            (t.neg() + 1) * x.clone() - log_sigmoid(x)
        }),
        of(&|x| {
            let (log, t) = (x.clone().log(), constant(3));
            (t.clone() - 1) * x.neg().log1p().clamp_min(-100.0) - t * log.clone().clamp_min(-100.0)
                + log
        }),
    ]
}

fn shared_and_detached_links_match_ndarray() {
    let expected = graphs::<Autodiff<NdArray>>();
    for ours in [graphs::<Fused>(), graphs::<Balanced>()] {
        for (case, (actual, expected)) in ours.iter().zip(&expected).enumerate() {
            Tolerance::of_sum(F32, 30, 4.0).check_case(actual, expected, case);
        }
    }
}

fn two_backward_passes_on_one_input_agree() {
    let x = leaf::<Fused, 2>(&input(1), F32);
    let pass = || {
        read(
            x.grad(&softmax(x.clone() * 2, 1).square().sum().backward())
                .unwrap(),
        )
    };
    let first = pass();
    assert!(first.values.iter().any(|&slope| slope.abs() > 0.01));
    assert_eq!(pass(), first);
}

fn without_a_gradient_nothing_is_saved() {
    let x = upload::<Fused, 2, Float>(&input(1), F32);
    let largest = by_kernels(&["max", "softmax"], || {
        read(softmax(x.clone() / 2, 1).max_dim(1))
    });
    assert_eq!(largest.shape, [5, 1]);
    assert!(!(x.clone() * 2).is_require_grad() && (x * 2).require_grad().is_require_grad());
}

fn a_softmax_saves_its_output_alone() {
    const BYTES: u64 = 1 << 20;
    let in_use = || {
        Jet::sync(&device()).unwrap();
        allocated()
    };
    let x = leaf::<Fused, 2>(&random(&[512, 512], -1.0, 1.0, F32, 3), F32);
    // On the CPU the whole heap counts, and other threads free a few bytes of it at any time.
    let before = in_use();
    let saved = || (in_use() + BYTES / 2 - before) / BYTES;
    let loss = softmax(x.clone().flip([0]) / 8 + 1, 1).max();
    assert_eq!(saved(), 1);
    drop(loss.backward());
    let picks = upload(&Array::new(&[512, 1], [3.0; 512]), DType::I32);
    let loss = log_softmax(x, 1).gather(1, picks).mean();
    assert_eq!(saved(), 0);
    drop(loss.backward());
}

fn a_chain_may_end_on_another_thread() {
    fn of<B: AutodiffBackend>() -> Array {
        gradient::<B, 2, 1>(&input(1), F32, |x| {
            let scaled = x / 2;
            thread::spawn(|| softmax(scaled, 1).square().sum())
                .join()
                .unwrap()
        })
    }
    Tolerance::of_sum(F32, 6, 1.0).check(&of::<Fused>(), &of::<Autodiff<NdArray>>());
}

fn mismatched_operands_panic_at_the_call() {
    let x = || Tensor::<Fused, 1>::from_inner(row(&[1.0, 2.0], F32));
    assert_panics(&["f32 and f16"], || {
        x() * Tensor::from_inner(row(&[1.0, 2.0], DType::F16))
    });
    let long = || Tensor::<Fused, 1>::from_inner(row(&[1.0; 3], F32));
    assert_panics(&["[2]", "[3]"], || x().mask_fill(long().equal_elem(1), 0));
    assert_panics(&["[2]", "[3]"], || layer_norm(x(), long(), None, 1e-5));
}
