//! What leads to attention's softmax is applied as that loads.

use burn::{
    backend::{Autodiff, NdArray},
    nn::attention::{MhaInput, MultiHeadAttentionConfig},
    prelude::*,
    tensor::{DType, activation::softmax},
};

use super::{
    compare::{Tolerance, stored},
    harness::{FLOATS, device, plan, traced},
    tensors::{floats, random, read, upload},
};
use crate::{Jet, reference::Array};

trials! {
    the_whole_lead_in_is_applied_on_load for FLOATS,
    burns_attention_has_one_kernel_between_its_matmuls,
    a_lead_in_that_is_kept_is_still_right,
}

pub fn mask<B: Backend, const D: usize>(
    shape: [usize; D],
    seed: u64,
) -> (Tensor<B, D, Bool>, Array) {
    let draws = random(&shape, 0.0, 4.0, DType::I32, seed);
    let mask = upload::<B, D, Int>(&draws, DType::I32).equal_elem(0);
    (mask, draws.map(|draw| f64::from(draw == 0.0)))
}

/// The result of `action`, which must be one softmax that applies `operations` on load.
#[track_caller]
fn with_lead_in<T>(operations: usize, action: impl FnOnce() -> T) -> T {
    let (result, calls) = traced(action);
    let described = format!("{}, {operations} operations on load", plan("in registers"));
    assert!(
        calls.len() == 1 && calls[0].starts_with("softmax") && calls[0].ends_with(&described),
        "{calls:?}"
    );
    result
}

fn the_whole_lead_in_is_applied_on_load(dtype: DType) {
    for keys in [64, 77] {
        let shape = [2, 3, 5, keys];
        let scores = random(&shape, -9.0, 9.0, dtype, 1);
        let kept = random(&shape, 0.0, 2.0, DType::I32, 2);
        let bias = random(&[1, 3, 5, keys], -1.0, 1.0, dtype, 3);
        let (padding, padded) = mask([2, 1, 1, keys], 4);
        let (future, hidden) = mask([1, 1, 5, keys], 5);
        let actual = with_lead_in(6, || {
            let x =
                floats::<4>(&scores, dtype) / 8 * floats(&kept, dtype) * 2 + floats(&bias, dtype);
            read(softmax(
                x.mask_fill(padding, -1e4)
                    .mask_fill(future, f32::NEG_INFINITY),
                3,
            ))
        });
        let expected = scores
            .zip(&kept, |x, kept| x / 4.0 * kept)
            .zip(&bias, |x, bias| stored(x + bias, dtype))
            .zip(&padded, |x, padded| if padded == 1.0 { -1e4 } else { x })
            .zip(
                &hidden,
                |x, hidden| if hidden == 1.0 { f64::NEG_INFINITY } else { x },
            );
        Tolerance::of(dtype).check(&actual, &expected.softmax(3));
    }
}

fn attend<B: Backend>(dropout: f64) -> Array {
    let config = MultiHeadAttentionConfig::new(8, 2).with_dropout(dropout);
    let initializer = burn::nn::Initializer::Constant { value: 0.25 };
    let attention = config
        .with_initializer(initializer)
        .init::<B>(&Default::default());
    let x = upload(&random(&[3, 6, 8], -1.0, 1.0, DType::F32, 6), DType::F32);
    let input = MhaInput::self_attn(x)
        .mask_pad(mask([3, 6], 7).0)
        .mask_attn(mask([3, 6, 6], 8).0);
    read(attention.forward(input).weights)
}

fn burns_attention_has_one_kernel_between_its_matmuls() {
    // burn's matmul may round to TF32.
    let tolerance = Tolerance::of_rounded_sum(DType::F32, DType::F16, 8, 1.0);
    tolerance.check(
        &with_lead_in(3, || attend::<Jet>(0.1)),
        &attend::<NdArray>(0.1),
    );
    Jet::seed(&device(), 1);
    let dropped = with_lead_in(5, || attend::<Autodiff<Jet>>(0.5));
    let sums = dropped.reduce(&[3], crate::reference::fold::sum);
    Tolerance::of(DType::F32).check(&sums, &sums.map(|_| 1.0));
}

fn a_lead_in_that_is_kept_is_still_right() {
    let scores = random(&[4, 9], -9.0, 9.0, DType::F32, 9);
    let scaled = floats::<2>(&scores, DType::F32) / 8;
    let weights = softmax(scaled.clone(), 1);
    let expected = scores.map(|x| x / 8.0);
    Tolerance::of(DType::F32).check(&read(weights), &expected.softmax(1));
    assert_eq!(read(scaled), expected);
}
