//! Calls that come again, whose launches are then repeated from a recording.

use std::cell::Cell;

use burn::tensor::{
    DType,
    DType::*,
    Tensor,
    activation::{relu, softmax},
    module::{attention, conv2d, max_pool2d},
    ops::{ConvOptions, MaxPoolOptions},
    s,
};
use burn_jet_kernels::{Layout, View, map};
use cubecl::{client::Client, server::Handle};

use super::{
    harness::{FLOATS, client, device_limits, element, ours},
    plans,
    tensors::{drawn, floats, ints, list, random, read},
};
use crate::replay::Replay;

trials! {
    a_recording_takes_the_place_of_the_call,
    every_call_keeps_its_bits for FLOATS,
    every_gradient_keeps_its_bits,
}

/// More than it takes until a call is replayed.
const ROUNDS: usize = 4;

fn a_recording_takes_the_place_of_the_call() {
    let (mut replay, calls) = (Replay::default(), Cell::new(0));
    let rows = Layout::row_major(element(F32), &[6, 8]);
    // Of all but the first row, through a buffer between two launches.
    let copy_twice = |client: &Client, mut inputs: Vec<Handle>| {
        calls.set(calls.get() + 1);
        let (handle, layout) = (inputs.remove(0).offset_start(32), rows.clone());
        let columns = plans::layout(F32, &[6, 8], &[1, 0], 0);
        let (between, _) = map::copy(&client, &device_limits(), View { handle, layout }, columns)?;
        Ok(vec![
            map::copy(&client, &device_limits(), between, rows.clone())?.0,
        ])
    };
    for round in 0..2 * ROUNDS {
        // The input itself starts within its buffer.
        let x = random(&[7 + round, 8], -1.0, 1.0, F32, round as u64);
        let whole = plans::upload(&x, F32, Layout::row_major(element(F32), &x.shape));
        let input = whole.handle.offset_start(32 * round as u64);
        // SAFETY: each input has 7 rows, which are aligned.
        let copy = unsafe { replay.launch(client(), vec![input], copy_twice) };
        let found = plans::read(copy.unwrap().remove(0), F32);
        assert_eq!(found.values, x.values[8 * (round + 1)..]);
    }
    assert_eq!(calls.get(), 3, "two launches and the recording");
}

/// `call` takes two sets of values by turns, and then the first in another layout. Its first result for each
/// is of a plain launch.
#[track_caller]
fn check(name: &str, dtype: DType, call: impl Fn(Tensor<4>) -> Vec<f64>) {
    let [a, b] = drawn([&[2, 16, 16, 16]; 2], dtype);
    let swapped = floats::<4>(&a.permute(&[0, 1, 3, 2]), dtype).swap_dims(2, 3);
    let [a, b] = [&a, &b].map(|values| floats::<4>(values, dtype));
    for x in [&a, &b, &swapped] {
        read(x.clone());
    }
    let first = [&a, &b].map(|x| call(x.clone()));
    assert_ne!(first[0], first[1], "{name}");
    for _ in 0..ROUNDS {
        assert!([&a, &b].map(|x| call(x.clone())) == first, "{name}");
    }
    let plain = call(swapped.clone());
    let is_near = |(x, y): (&f64, &f64)| (x - y).abs() <= 0.02 * y.abs().max(1.0);
    assert!(plain.iter().zip(&first[0]).all(is_near), "{name}");
    for _ in 0..ROUNDS {
        assert!(call(swapped.clone()) == plain, "{name}");
    }
}

fn convolve(x: Tensor<4>, weights: Tensor<4>) -> Tensor<4> {
    let options = ConvOptions::new([1; 2], [1; 2], [1; 2], 1);
    relu(conv2d(x, weights, None, options))
}

fn every_call_keeps_its_bits(dtype: DType) {
    ours();
    let [weights, matrix] = drawn([&[64, 16, 3, 3], &[1, 1, 16, 64]], dtype);
    let (kept, matrix) = (floats::<4>(&weights, dtype), floats::<4>(&matrix, dtype));
    let calls: [(&str, &dyn Fn(Tensor<4>) -> Tensor<4>); 11] = [
        ("sum", &|x| x.exp().sum().unsqueeze()),
        ("max", &|x| x.max_dim_with_indices(2).0),
        ("softmax", &|x| softmax(x, 3)),
        ("variance", &|x| x.var(1)),
        ("matmul", &|x| x.matmul(matrix.clone()).tanh()),
        ("kept weights", &|x| convolve(x, kept.clone())),
        ("new weights", &|x| convolve(x, floats(&weights, dtype))),
        ("cat", &|x| {
            Tensor::cat(vec![x.clone(), convolve(x, kept.clone())], 1)
        }),
        ("attention", &|x| {
            attention(x.clone(), x.clone(), x, None, None, Default::default())
        }),
        ("pooling", &|x| max_pool2d(x, MaxPoolOptions::new([2; 2]))),
        ("select of a slice", &|x| {
            x.slice(s![1..]).select(1, ints(&list(&[3.0, 0.0, 3.0])))
        }),
    ];
    for (name, call) in calls {
        check(name, dtype, |x| read(call(x)).values);
    }
}

fn every_gradient_keeps_its_bits() {
    ours();
    let [weights] = drawn([&[8, 16, 3, 3]], F32);
    check("a step", F32, |x| {
        let [x, weights] = [x, floats(&weights, F32)].map(|x| x.autodiff().require_grad());
        let hidden = convolve(x.clone(), weights.clone());
        let pooled = max_pool2d(hidden, MaxPoolOptions::new([2; 2]));
        let gradients = softmax(pooled, 1).square().sum().backward();
        let gradient = |leaf: Tensor<4>| read(leaf.grad(&gradients).expect("a gradient")).values;
        [x, weights].map(gradient).concat()
    });
}
