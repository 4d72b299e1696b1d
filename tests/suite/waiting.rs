//! An operation that waits means what it would at its call, and keeps little memory alive.

use std::{sync::Barrier, thread};

use burn::{prelude::*, tensor::DType};

use super::{
    gradients::Fused,
    harness::{allocated, assert_panics, by_kernels, device, traced},
    tensors::{floats, read, row, values},
};
use crate::{Jet, reference::Array};

trials! {
    a_dropped_result_runs_nothing_and_a_held_one_runs_once,
    sync_computes_what_is_still_held,
    nothing_stays_allocated_after_its_tensors_are_gone,
    kept_indices_do_not_keep_their_inputs,
    logged_losses_do_not_keep_their_inputs,
    a_waiting_value_is_stored_once_it_alone_keeps_its_inputs,
    a_growing_chain_leads_to_few_kernels,
    chains_of_any_length_are_right,
    tensors_move_between_threads,
    mismatched_operands_panic_at_the_call,
}

fn a_dropped_result_runs_nothing_and_a_held_one_runs_once() {
    let x = row(&[1.0, 2.0, 3.0], DType::F32);
    by_kernels(&[], || drop(x.clone().sum()));
    let uses = by_kernels(&["sum"], || {
        let sum = x.sum();
        [
            values(sum.clone()),
            values(sum.clone() + 1),
            values(sum % 5),
        ]
    });
    assert_eq!(uses, [[6.0], [7.0], [1.0]]);
}

fn bytes_in_use() -> u64 {
    Jet::sync(&device()).unwrap();
    allocated()
}

pub const MEBIBYTE: u64 = 1 << 20;

pub fn mebibyte(value: f64) -> Tensor<Jet, 1> {
    row(&vec![value; MEBIBYTE as usize / 4], DType::F32)
}

fn sync_computes_what_is_still_held() {
    let x = mebibyte(1.0);
    let before = bytes_in_use();
    // The sum computes `doubled` on load, so only the `sync` can be what computes it.
    let doubled = x.clone() * 2;
    assert_eq!(values(doubled.clone().sum()), [MEBIBYTE as f64 / 2.0]);
    assert!(bytes_in_use() > before + MEBIBYTE / 2);
    assert_eq!(values(doubled.min()), [2.0]);
}

fn nothing_stays_allocated_after_its_tensors_are_gone() {
    let before = bytes_in_use();
    for _ in 0..3 {
        let x = mebibyte(1.0).reshape([512, 512]);
        let centred = x.clone() - x.clone().mean_dim(1);
        let spread = (centred.clone().square().mean_dim(1) + 1).sqrt();
        let (largest, _) =
            burn::tensor::activation::softmax(centred / spread, 1).max_dim_with_indices(1);
        assert_eq!(values(largest.sum()), [1.0]);
        read(x);
    }
    assert!(bytes_in_use() < before + MEBIBYTE);
}

/// The memory in use after a read, which, unlike a `sync`, lets values go on waiting.
fn bytes_after_a_read() -> u64 {
    assert_eq!(values(row(&[2.0], DType::F32)), [2.0]);
    allocated()
}

fn kept_indices_do_not_keep_their_inputs() {
    let before = bytes_in_use();
    let kept = Vec::from_iter((0..4).map(|_| mebibyte(1.0).max_dim_with_indices(0).1));
    // The indices wait for the maxima while those are in use.
    let (largest, place) = mebibyte(1.0).max_dim_with_indices(0);
    let unused = largest + 1;
    drop(unused.clone().sum());
    drop(unused);
    assert!(bytes_after_a_read() < before + MEBIBYTE);
    assert_eq!(
        values(Tensor::cat([kept, vec![place]].concat(), 0)),
        [0.0; 5]
    );
}

fn logged_losses_do_not_keep_their_inputs() {
    let losses: [fn(Tensor<Fused, 1>) -> Tensor<Fused, 1>; 2] =
        [|x| x.square().mean(), |x| x.var_mean(0).1 * 2];
    for loss_of in losses {
        let (before, mut log) = (bytes_in_use(), Vec::new());
        for _ in 0..50 {
            let loss = loss_of(Tensor::from_inner(mebibyte(2.0)).require_grad());
            (loss.clone() / 4).backward();
            log.push(loss.inner());
        }
        assert!(allocated() < before + 4 * MEBIBYTE);
        assert_eq!(values(Tensor::cat(log, 0)), [4.0; 50]);
    }
}

fn a_waiting_value_is_stored_once_it_alone_keeps_its_inputs() {
    let before = bytes_in_use();
    let terms = [1.0, 2.0, 3.0].map(mebibyte);
    let sum = terms[0].clone() + terms[1].clone() + terms[2].clone();
    assert!(bytes_after_a_read() < before + 4 * MEBIBYTE);
    drop(terms);
    assert!(bytes_after_a_read() < before + 2 * MEBIBYTE);
    assert_eq!(values(sum.max()), [6.0]);
}

fn a_growing_chain_leads_to_few_kernels() {
    let mut x = row(&[1.0; 1024], DType::F32);
    let (_, mut calls) = traced(|| {
        for step in 1..=20 {
            x = x.clone() + 1;
            assert_eq!(values(x.clone().mean()), [f64::from(1 + step)]);
        }
    });
    calls.dedup();
    assert!(calls.len() <= 2, "{calls:?}");
}

fn chains_of_any_length_are_right() {
    let mut total = row(&[0.0; 8], DType::F32);
    let mut sums = Vec::new();
    for _ in 0..3000 {
        total = total + 1;
        // A sum that is never used keeps `total` from being settled.
        drop(total.clone().sum());
    }
    for _ in 0..100 {
        total = total + row(&[1.0; 8], DType::F32);
        sums.push(total.clone().max());
    }
    assert_eq!(
        values(Tensor::cat(sums, 0)),
        Vec::from_iter((3001..=3100).map(f64::from))
    );
}

fn tensors_move_between_threads() {
    let numbers = Array::new(&[2, 2], [1.0, 4.0, 3.0, 2.0]);
    let made_here = (floats::<2>(&numbers, DType::F32) * 2).sum_dim(1);
    let made_there = thread::spawn(move || (made_here + 1).max()).join().unwrap();
    assert_eq!(values(made_there), [11.0]);

    // Both threads may come to compute the pair, and to let go of its input, at the same moment.
    for _ in 0..500 {
        let (largest, place) = floats::<2>(&numbers, DType::F32).max_dim_with_indices(1);
        let start = Barrier::new(2);
        thread::scope(|scope| {
            scope.spawn(|| {
                start.wait();
                assert_eq!(values(place), [1.0, 0.0]);
            });
            start.wait();
            assert_eq!(values(largest), [4.0, 3.0]);
        });
    }
}

fn mismatched_operands_panic_at_the_call() {
    let (wide, narrow) = (row(&[1.0, 2.0], DType::F32), row(&[1.0, 2.0], DType::F16));
    assert_panics(&["f32 and f16"], || wide.clone() * narrow);
    let mask = row(&[1.0, 0.0, 1.0], DType::F32).equal_elem(1);
    assert_panics(&["[2]", "[3]"], || wide.clone().mask_fill(mask, 0));
    assert_eq!(values(wide.sum()), [3.0]);
}
