//! Eight threads share tensors, waiting ones too.

use std::{array, sync::Barrier, thread};

use burn::{
    prelude::*,
    tensor::{DType, IndexingUpdateOp, activation::softmax, module::conv2d, ops::ConvOptions},
};

use super::{
    compare::Tolerance,
    gradients::{Fused, gradient},
    harness::{allocated, device},
    tensors::{floats, random, read, values},
    waiting::{MEBIBYTE, mebibyte},
};
use crate::{
    Jet,
    reference::{Array, fold},
};

trials! {
    every_thread_may_be_the_last_to_hold_a_tensor,
    a_buffer_is_not_written_while_another_thread_has_yet_to_read_it,
    an_update_in_place_waits_for_another_threads_last_use,
    threads_take_gradients_through_shared_constants,
    a_tensor_is_freed_after_its_threads_have_ended,
}

const THREADS: usize = 8;
const F32: DType = DType::F32;

/// Gives each thread its number and a clone of `shared`, and starts them together.
fn on_each_thread<T: Clone + Send>(shared: T, work: impl Fn(usize, T) + Sync) {
    let clones: [T; THREADS] = array::repeat(shared);
    let (start, work) = (&Barrier::new(THREADS), &work);
    thread::scope(|scope| {
        for (number, clone) in clones.into_iter().enumerate() {
            scope.spawn(move || {
                start.wait();
                work(number, clone)
            });
        }
    });
}

fn every_thread_may_be_the_last_to_hold_a_tensor() {
    for round in 0..120 {
        let x = random(&[2, 3, 4, 5], -1.0, 1.0, F32, round);
        let input = floats::<4>(&x, F32);
        let twice = || floats::<4>(&Array::new(&[3, 1, 1, 1], [2.0; 3]), F32);
        let depthwise = ConvOptions::new([1; 2], [0; 2], [1; 2], 3);
        let (shared, expected) = match round % 4 {
            0 => (input, x),
            1 => (input * 2 + 1, x.map(|x| x * 2.0 + 1.0)),
            2 => (
                input.square().sum_dim(0),
                x.map(|x| x * x).reduce(&[0], fold::sum),
            ),
            _ => (
                conv2d(input, twice(), None, depthwise) - 1,
                x.map(|x| x * 2.0 - 1.0),
            ),
        };
        on_each_thread(shared, |number, x| {
            let (actual, expected) = match (number + round as usize / 4) % THREADS {
                0 => return drop(x),
                1 => (x, expected.clone()),
                2 => (x * 3, expected.map(|x| x * 3.0)),
                3 => (x.flip([3]).flip([3]), expected.clone()),
                4 => (x.max_dim(3), expected.reduce(&[3], fold::max)),
                5 => (x.clone() * x, expected.map(|x| x * x)),
                6 => (
                    x.swap_dims(2, 3) + 1,
                    expected.permute(&[0, 1, 3, 2]).map(|x| x + 1.0),
                ),
                _ => (softmax(x, 1), expected.softmax(1)),
            };
            Tolerance::of_sum(F32, 4, 3.0).check_case(&read(actual), &expected, (round, number));
        });
    }
}

fn a_buffer_is_not_written_while_another_thread_has_yet_to_read_it() {
    let x = random(&[4, 6], -1.0, 1.0, F32, 1);
    let in_place = |shared: Tensor<Jet, 2>| drop(read(shared + 1));
    let by_reuse = |shared: Tensor<Jet, 2>| {
        drop(shared);
        Jet::sync(&device()).unwrap();
        let others = [(); 64].map(|()| floats::<2>(&x.map(|_| 7.0), F32));
        others.into_iter().for_each(|other| drop(read(other)));
    };
    for write in [&in_place as &dyn Fn(_), &by_reuse] {
        let shared = floats::<2>(&x, F32);
        let lent = shared.clone();
        let reader = thread::spawn(move || lent.swap_dims(0, 1).flip([0]).flip([0]));
        let result = reader.join().unwrap().swap_dims(0, 1);
        write(shared);
        Tolerance::EXACT.check(&read(result), &x);
    }
}

/// A read, a kernel of ours and one of burn's each race with updates, the last of which may find the buffer its own.
fn an_update_in_place_waits_for_another_threads_last_use() {
    type Work = fn(Tensor<Jet, 2>) -> Tensor<Jet, 2>;
    let x = random(&[4, 8], -1.0, 1.0, F32, 1);
    let uses: [Work; 3] = [|x| x, |x| softmax(x, 1), |x| x.cumsum(1)];
    let updates: [Work; 3] = [
        |x| x * 3,
        |x| x.slice_fill([0..2, 0..8], 7.0),
        |x| {
            let (row, term) = (
                Tensor::zeros([1], &device()),
                Tensor::ones([1, 8], &device()),
            );
            x.select_assign(0, row, term, IndexingUpdateOp::Add)
        },
    ];
    let expected = uses.map(|work| read(work(floats(&x, F32))));
    for round in 0..270 {
        on_each_thread(floats::<2>(&x, F32), |number, shared| match number {
            0 => {
                let found = read(uses[round % 3](shared));
                Tolerance::EXACT.check_case(&found, &expected[round % 3], round);
            }
            _ => drop(read(updates[round / 3 % 3](shared))),
        });
    }
}

fn threads_take_gradients_through_shared_constants() {
    for round in 0..20 {
        let weights = random(&[4, 6], -1.0, 1.0, F32, round);
        let shared: Tensor<Jet, 2> = floats(&weights, F32) * 2;
        on_each_thread(shared, |number, shared| {
            let x = random(&[4, 6], -1.0, 1.0, F32, 100 + number as u64);
            let loss = |x: Tensor<Fused, 2>| (x.square() * Tensor::from_inner(shared)).sum();
            let expected = x.zip(&weights, |x, weight| 4.0 * x * weight);
            Tolerance::of(F32).check(&gradient(&x, F32, loss), &expected);
        });
    }
}

fn a_tensor_is_freed_after_its_threads_have_ended() {
    let in_use = || {
        Jet::sync(&device()).unwrap();
        allocated()
    };
    // On the CPU the whole heap counts, and other threads free a few bytes of it at any time.
    let halfway = in_use() + MEBIBYTE / 2;
    let tensor = thread::spawn(|| mebibyte(1.0).flip([0])).join().unwrap();
    on_each_thread(tensor.clone(), |_, x| assert_eq!(values(x.min()), [1.0]));
    assert!(in_use() > halfway);
    drop(tensor);
    assert!(in_use() < halfway);
}
