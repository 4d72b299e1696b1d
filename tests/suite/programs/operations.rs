//! Single operations. Each keeps values near 1, and away from its poles.

use burn::{
    prelude::*,
    tensor::{
        Slice,
        activation::{gelu, log_sigmoid, relu, sigmoid},
        module::{
            adaptive_avg_pool2d, avg_pool2d, conv_transpose2d, conv2d, interpolate, max_pool2d,
        },
        ops::{ConvOptions, ConvTransposeOptions, InterpolateMode, InterpolateOptions},
    },
};

use super::machine::{Machine, SMALL, Value};
use crate::suite::harness::limits;

// One that is listed twice is drawn twice as often.
pieces! {
    function, function, with_scalar, arithmetic, arithmetic, choice, reduction, reduction, extreme,
    permutation, permutation, reshape, part, enlargement, convolution, convolution, pooling, foreign,
    product,
}

fn function<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    match m.below(14) {
        0 => x.neg(),
        1 => x.abs(),
        2 => m.link(x.tanh()).exp(),
        3 => m.link(x.abs() + 0.5).sqrt(),
        4 => m.link(x.square() + 1).log(),
        5 => x.abs().log1p(),
        6 => sigmoid(x),
        7 | 8 => relu(x),
        // burn's own gradient is that of an approximation.
        9 if B::name(&x.device()).contains("ndarray") => {
            x.clone() * ((x / std::f64::consts::SQRT_2).erf() + 1) / 2
        }
        9 => gelu(x),
        10 => log_sigmoid(x),
        11 => x.clamp(-0.5, 0.75),
        12 => x.clamp_min(-0.25),
        _ => x.clone() + (x * 0.5).detach(),
    }
}

fn with_scalar<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let scalar = m.choose(&[1.0, -1.0, 2.0, 0.3]);
    match m.below(5) {
        0 => x + scalar,
        1 => x - scalar,
        2 => x * scalar,
        3 => x / scalar,
        _ => x.ones_like() * scalar * x,
    }
}

fn arithmetic<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let y = m.partner(&x);
    let (x, y) = if m.chance(0.3) { (y, x) } else { (x, y) };
    match m.below(4) {
        0 => x + y,
        1 => x - y,
        2 => x * y,
        _ => x / m.link(y.square() + 1),
    }
}

fn choice<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let y = m.partner(&x);
    let whole = y.clone().expand(x.dims());
    match m.below(4) {
        0 => x.mask_fill(y.greater_elem(0.1), -0.7),
        1 => x.mask_fill(whole.lower_elem(0.1).bool_not(), 2),
        2 => x.clone().mask_where(x.lower_elem(0.1), whole),
        _ => x * y.greater_elem(0.1).float(),
    }
}

fn reduction<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let axis = m.axis();
    let other = (axis + 1 + m.below(3)) % 4;
    let reduced = match m.below(7) {
        0 => x.clone().sum_dim(axis),
        1 => x.clone().mean_dim(axis),
        2 => m.link(x.clone().mean_dim(axis)).mean_dim(other),
        3 => x.clone().sum_dims(&[axis, other]) / 8,
        4 => x.clone().mean().unsqueeze(),
        5 => x.clone().var_bias(axis),
        _ => (x.clone().tanh() / 8 + 1).prod_dim(axis),
    };
    beside(m, x, reduced)
}

fn extreme<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let axis = m.axis();
    let reduced = match m.below(7) {
        0 => x.clone().max_dim(axis),
        1 => x.clone().min_dim(axis),
        2 => x.clone().max().unsqueeze(),
        3 => x.clone().max_abs_dim(axis),
        4 => x.clone().gather(axis, x.clone().argmin(axis)),
        5 => x.clone().greater_elem(0.6).any_dim(axis).float(),
        _ => {
            let (largest, place) = x.clone().max_dim_with_indices(axis);
            largest + place.float() / 8
        }
    };
    beside(m, x, reduced)
}

/// A reduction alone, or with its input again, so that programs do not dwindle to one element.
fn beside<B: Backend>(m: &mut Machine<B>, x: Value<B>, reduced: Value<B>) -> Value<B> {
    match m.chance(0.5) {
        true => x - m.link(reduced) * 0.5,
        false => reduced,
    }
}

fn permutation<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    match m.below(4) {
        0 => x.permute([0, 2, 3, 1]),
        1 => x.permute([0, 3, 1, 2]),
        2 => x.swap_dims(0, 1),
        _ => x.swap_dims(m.axis(), m.axis()),
    }
}

fn reshape<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let [a, b, c, d] = x.dims();
    x.reshape(m.choose(&[
        [a, b, c * d, 1],
        [a, b * c, 1, d],
        [1, a * b, c, d],
        [a, b * c * d, 1, 1],
        [b, a, d, c],
        [a, b, c, d],
    ]))
}

fn part<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let axis = m.axis();
    let len = x.dims()[axis];
    let start = m.below(len.div_ceil(2));
    let taken = len - start - m.below((len - start).div_ceil(2));
    let mut slices = [Slice::full(); 4];
    slices[axis] = Slice::from(start..start + taken);
    match m.below(6) {
        0 => x.flip([axis as isize]),
        2 => x.clone().flip([axis as isize, (axis as isize + 1) % 4]) - x * 0.5,
        3 => {
            slices[axis].step = m.choose(&[-2, -1, 2]);
            x.slice(slices)
        }
        1 => x.clone().slice_assign(slices, x.slice(slices) * 2),
        _ => x.slice(slices),
    }
}

fn enlargement<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let (axis, shape) = (m.axis(), x.dims());
    match m.below(3) {
        _ if x.shape().num_elements() > SMALL => x.mean_dim(axis),
        0 => x.expand(shape.map(|len| if len == 1 { 3 } else { len })),
        // burn's `Autodiff`, and so the reference, has the wrong gradient for a longer axis.
        1 if shape[axis] > 1 && B::ad_enabled(&x.device()) => Tensor::cat(vec![x.clone(), x], axis),
        1 => x.repeat_dim(axis, 2),
        _ => {
            let y = m.partner(&x).expand(shape);
            Tensor::cat(vec![x, y], axis)
        }
    }
}

pub fn convolution<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let (channels, is_small) = (x.dims()[1], x.shape().num_elements() <= SMALL);
    let (filters, kernel) = (m.choose(&[3, 4, 8]), m.choose(&[1, 3]));
    let (filters, groups) = m.choose(&[(filters, 1), (filters, 1), (channels, channels)]);
    let bias = m
        .chance(0.5)
        .then(|| m.input([1, 1, 1, filters]).flatten(0, 3));
    if is_small && m.chance(0.1) {
        let weight = m.input([channels, filters / groups, 2, 2]);
        let options = ConvTransposeOptions::new([2; 2], [0; 2], [0; 2], [1; 2], groups);
        return conv_transpose2d(x, weight, bias, options);
    }
    let weight = m.input([filters, channels / groups, kernel, kernel]);
    let options = ConvOptions::new([m.choose(&[1, 1, 2]); 2], [kernel / 2; 2], [1; 2], groups);
    conv2d(x, weight, bias, options)
}

fn pooling<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let [.., height, width] = x.dims();
    match m.below(4) {
        0 => max_pool2d(x, [3; 2], [2; 2], [1; 2], [1; 2], false),
        1 => avg_pool2d(x, [3; 2], [1; 2], [1; 2], true, false),
        2 if x.shape().num_elements() <= SMALL => {
            let nearest = InterpolateOptions::new(InterpolateMode::Nearest);
            interpolate(x, [2 * height, 2 * width], nearest)
        }
        _ => adaptive_avg_pool2d(x, [1, 1]),
    }
}

/// A matmul by new weights, or by the transpose of `x` itself.
fn product<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let [a, b, rows, depth] = x.dims();
    let other = match m.below(3) {
        0 if a * b * rows * rows <= SMALL => x.clone().transpose(),
        1 => m.input([a, b, 4, depth]).transpose(),
        _ => m.input([1, 1, depth, 4]),
    };
    // On tensor cores burn rounds to TF32, which the tolerance has no room for.
    match limits().any_tensor_cores {
        true => x,
        false => x.matmul(other) / (depth as f64).sqrt(),
    }
}

fn foreign<B: Backend>(m: &mut Machine<B>, x: Value<B>) -> Value<B> {
    let (axis, shape) = (m.axis(), x.dims());
    match m.chance(0.5) {
        true => x.select(axis, m.indices([3], shape[axis])),
        false => x.cumsum(axis) / 2,
    }
}
