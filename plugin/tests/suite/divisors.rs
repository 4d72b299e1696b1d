//! Gradients in divisors of f16, wherever burn ends its runs among their steps.

use burn::tensor::{DType, DType::*};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    compare::Tolerance,
    harness::routed,
    tensors::{floats, leaf, random, read},
};
use crate::reference::{Array, fold};

trials! {
    random_programs_have_the_gradients_of_f32 for [F16],
    other_squares_and_quotients_are_burns for [F16],
}

/// The seeds of programs in which one run ends with a square, and another divides by it.
const CUT_AT_THE_SQUARE: [u64; 2] = [20, 81];

/// The gradient in each divisor of a seeded program. Its values stay near 1 and its divisors near
/// 2000, so f16 holds neither a divisor's square nor the quotient by that. No terms cancel.
fn gradients(seed: u64, dtype: DType) -> Vec<Array> {
    let mut choices = StdRng::seed_from_u64(seed);
    let mut pick = |count: usize| choices.random_range(0..count);
    let near = |shape: [usize; 2], size: f64| {
        leaf::<2>(&random(&shape, 0.9 * size, 1.1 * size, F16, seed), dtype)
    };
    let mut held = Vec::from_iter((0..1 + pick(6)).map(|_| near([8, 8], 1.0)));
    let mut divisors = Vec::new();
    for _ in 0..2 + pick(14) {
        let other = held[pick(held.len())].clone();
        let x = held.swap_remove(pick(held.len()));
        if pick(3) == 0 {
            held.push(x.clone());
        }
        held.push(match pick(10) {
            0 => x.sqrt(),
            1 => (x + other) * 0.5,
            2 => x.matmul(other).sqrt() * 0.35,
            3 => x.transpose(),
            4 => (x.mean_dim(1) * other).sqrt(),
            _ => {
                let b = near([[8, 8], [8, 1], [1, 1]][pick(3)], 2000.0);
                divisors.push(b.clone());
                let b = match pick(4) {
                    0 => b + other.detach(),
                    1 => b.mean_dim(1),
                    _ => b,
                };
                let x = if pick(4) == 0 { x.detach() } else { x };
                x / b * 2000.0
            }
        });
    }
    let total = held.into_iter().reduce(|a, b| a + b).expect("a tensor");
    let gradients = (total * 4.0).sum().backward();
    let found = divisors.iter().filter_map(|b| b.grad(&gradients));
    found.map(read).collect()
}

fn random_programs_have_the_gradients_of_f32(dtype: DType) {
    for seed in (0..8).chain(CUT_AT_THE_SQUARE) {
        let [found, expected] = [dtype, F32].map(|dtype| gradients(seed, dtype));
        assert_eq!(found.len(), expected.len());
        for (divisor, (found, expected)) in found.iter().zip(&expected).enumerate() {
            // Each of the program's operations rounds.
            let bound = 0.01 * fold::max(&expected.map(f64::abs).values);
            (Tolerance::of(dtype).or_within(bound)).check_case(found, expected, (seed, divisor));
        }
    }
}

fn other_squares_and_quotients_are_burns(dtype: DType) {
    let x = random(&[8, 8], 1.0, 2.0, dtype, 1);
    let tensor = || floats::<2>(&x, dtype);
    let square = routed(&[], || read(tensor().square()));
    Tolerance::of(dtype).check(&square, &x.map(|x| x * x));
    let quotient = routed(&[], || read(tensor() / tensor()));
    Tolerance::of(dtype).check(&quotient, &x.map(|_| 1.0));
}
