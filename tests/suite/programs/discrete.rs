//! Stretches of work on ints and bools, between floats.

use burn::{prelude::*, tensor::DType};

use super::machine::{Machine, Value};

pieces! {
    integers, logic,
}

type Ints<B> = Tensor<B, 4, Int>;
type Bools<B> = Tensor<B, 4, Bool>;

/// Integers from 0 to 9 that broadcast to `shape`, now and then a transposed view.
fn operand<B: Backend>(m: &mut Machine<B>, shape: [usize; 4]) -> Ints<B> {
    let [a, b, c, d] = shape.map(|len| m.mostly(len, 1));
    match m.chance(0.3) {
        true => m.indices([a, b, d, c], 10).swap_dims(2, 3),
        false => m.indices([a, b, c, d], 10),
    }
}

fn integer_step<B: Backend>(m: &mut Machine<B>, n: Ints<B>) -> Ints<B> {
    let (other, axis) = (operand(m, n.dims()), m.axis());
    match m.below(12) {
        0 => n + other,
        1 => n * other - 3,
        2 => n / (other + 1),
        3 => n.remainder_scalar(7),
        4 => n.clamp(-2, 5).neg(),
        5 => n.abs().bitwise_xor_scalar(5.elem()),
        6 => n
            .bitwise_and_scalar(6.elem())
            .bitwise_left_shift_scalar(1.elem()),
        7 => n.clone().mask_fill(n.greater(other), 2),
        8 => n.clone() - n.max_dim(axis),
        9 => n.clone() + n.sum_dim(axis).remainder_scalar(3),
        10 => n.flip([axis as isize]),
        _ => (n.float() * 1.5).int().cast(DType::I32),
    }
}

fn integers<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let mut n = match m.below(3) {
        0 => (x.clone().tanh() * 3.3).int().cast(DType::I32),
        1 => x.clone().greater_elem(0.1).int().cast(DType::I32),
        _ => m.indices(x.dims(), 10),
    };
    for _ in 0..1 + m.below(4) {
        n = integer_step(m, n);
        if m.chance(0.2) {
            m.link(n.clone().float() / 64);
        }
    }
    match m.chance(0.5) {
        true => x + (n.float() / 16).tanh(),
        false => x.mask_fill(n.lower_elem(3), 0.3),
    }
}

/// A mask that broadcasts to `x`.
fn mask<B: Backend>(m: &mut Machine<B>, x: &Value<B>) -> Bools<B> {
    match m.chance(0.5) {
        true => m.partner(x).lower_elem(0.2),
        false => operand(m, x.dims()).greater_elem(4),
    }
}

fn logic<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let mut holds = x.clone().greater_elem(0.1);
    for _ in 0..1 + m.below(3) {
        let (other, axis) = (mask(m, &x), m.axis());
        holds = match m.below(6) {
            0 => holds.bool_and(other),
            1 => holds.bool_or(other),
            2 => holds.bool_xor(other),
            3 => holds.clone().bool_and(holds.all_dim(axis).bool_not()),
            4 => holds.flip([axis as isize]),
            _ => holds.bool_not(),
        };
        if m.chance(0.2) {
            m.link(holds.clone().float());
        }
    }
    match m.below(3) {
        0 => x.mask_fill(holds, -0.4),
        1 => x.clone().mask_where(holds, x * 0.5),
        _ => x * holds.int().float(),
    }
}
