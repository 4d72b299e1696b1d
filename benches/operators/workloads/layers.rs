//! The layers of a network as f64 loops, over the tokens of one sequence or the pixels of one image.

use std::{array, f64::consts::SQRT_2, iter::zip};

use super::parameters::Parameters;
use crate::host::{Host, fold};

/// The width of an attention head.
pub const HEAD_WIDTH: usize = 64;
/// The default of burn's norms.
pub const EPSILON: f64 = 1e-5;
/// How many rows share one reading of a matrix.
const TILE: usize = 32;

/// A vector for each token or pixel.
pub type Rows = Vec<Vec<f64>>;

/// The rows of `part(0)`, …, `part(count - 1)`, each of which takes `cost` products.
fn joined(count: usize, cost: usize, part: impl Fn(usize) -> Rows + Sync) -> Rows {
    fold(count, cost, part, |mut rows, more| {
        rows.extend(more);
        rows
    })
}

fn add_scaled(sum: &mut [f64], factor: f64, terms: &[f64]) {
    zip(sum, terms).for_each(|(sum, term)| *sum += factor * term);
}

pub fn each(mut x: Rows, f: fn(f64) -> f64) -> Rows {
    x.iter_mut().flatten().for_each(|x| *x = f(*x));
    x
}

/// `f` of the elements of as many rows as both have.
pub fn paired(x: &Rows, y: &Rows, f: fn(f64, f64) -> f64) -> Rows {
    let row = |(x, y): (&Vec<f64>, &Vec<f64>)| zip(x, y).map(|(&x, &y)| f(x, y)).collect();
    zip(x, y).map(row).collect()
}

pub fn plus(x: &Rows, y: &Rows) -> Rows {
    paired(x, y, |x, y| x + y)
}

pub fn embedded(table: &Host, indices: impl IntoIterator<Item = usize>) -> Rows {
    let width = table.shape()[1];
    let row = |index| (0..width).map(|i| table.at(index * width + i)).collect();
    indices.into_iter().map(row).collect()
}

/// `x` times a matrix of so many `columns`, whose elements `weight` gives by row-major position.
pub fn product(x: &Rows, columns: usize, weight: impl Fn(usize) -> f64 + Sync) -> Rows {
    let depth = x[0].len();
    joined(x.len().div_ceil(TILE), TILE * depth * columns, |tile| {
        let x = &x[tile * TILE..x.len().min((tile + 1) * TILE)];
        let mut sums = vec![vec![0.0; columns]; x.len()];
        for step in 0..depth {
            let weights = Vec::from_iter((step * columns..(step + 1) * columns).map(&weight));
            zip(&mut sums, x).for_each(|(sum, x)| add_scaled(sum, x[step], &weights));
        }
        sums
    })
}

pub fn biased(x: &Rows, bias: &Host) -> Rows {
    plus(x, &vec![bias.to_vec(); x.len()])
}

/// A `Linear` without a bias.
pub fn projected(x: &Rows, weight: &Host) -> Rows {
    product(x, weight.shape()[1], |at| weight.at(at))
}

pub fn linear(x: &Rows, [weight, bias]: &[Host; 2]) -> Rows {
    biased(&projected(x, weight), bias)
}

pub fn layer_norm(x: &Rows, [gain, shift]: &[Host; 2]) -> Rows {
    let centred = |x: &Vec<f64>| {
        let mean = x.iter().sum::<f64>() / x.len() as f64;
        x.iter().map(|x| x - mean).collect()
    };
    biased(&rms_norm(&x.iter().map(centred).collect(), gain), shift)
}

pub fn rms_norm(x: &Rows, gain: &Host) -> Rows {
    let row = |x: &Vec<f64>| {
        let size = (x.iter().map(|x| x * x).sum::<f64>() / x.len() as f64 + EPSILON).sqrt();
        (0..x.len()).map(|i| x[i] / size * gain.at(i)).collect()
    };
    x.iter().map(row).collect()
}

/// The keys that a query attends to.
#[derive(Clone, Copy)]
pub enum Seen {
    All,
    /// Its own and those before it. The queries are those of the last tokens.
    Earlier,
}

pub fn attention([queries, keys, values]: &[Rows; 3], seen: Seen) -> Rows {
    let width = queries[0].len();
    joined(queries.len(), keys.len() * width, |at| {
        let keys = match seen {
            Seen::All => &keys[..],
            Seen::Earlier => &keys[..=keys.len() - queries.len() + at],
        };
        let mut mixed = vec![0.0; width];
        for start in (0..width).step_by(HEAD_WIDTH) {
            let head = || start..start + HEAD_WIDTH;
            let numerator = |key: &Vec<f64>| {
                let products = zip(&queries[at][head()], &key[head()]).map(|(q, k)| q * k);
                (products.sum::<f64>() / (HEAD_WIDTH as f64).sqrt()).exp()
            };
            let numerators = Vec::from_iter(keys.iter().map(numerator));
            let denominator: f64 = numerators.iter().sum();
            for (numerator, value) in zip(numerators, values) {
                add_scaled(&mut mixed[head()], numerator / denominator, &value[head()]);
            }
        }
        vec![mixed]
    })
}

/// Where an encoder's norms stand: before each branch, or after each residual sum.
#[derive(Clone, Copy, PartialEq)]
pub enum Norms {
    Before,
    After,
}

/// burn's `TransformerEncoder`, without dropout.
pub fn encoder(
    mut x: Rows,
    parameters: &mut Parameters,
    layers: usize,
    norms: Norms,
    seen: Seen,
) -> Rows {
    for _ in 0..layers {
        let [query, key, value, output, inner, outer, first, second] =
            array::from_fn(|_| parameters.take());
        let attend = |x: &Rows| {
            let operands = [&query, &key, &value].map(|map| linear(x, map));
            linear(&attention(&operands, seen), &output)
        };
        let feed = |x: &Rows| linear(&each(linear(x, &inner), gelu), &outer);
        if norms == Norms::Before {
            // In this order burn applies the second norm first.
            x = plus(&x, &attend(&layer_norm(&x, &second)));
            x = plus(&x, &feed(&layer_norm(&x, &first)));
        } else {
            x = layer_norm(&plus(&x, &attend(&x)), &first);
            x = layer_norm(&plus(&x, &feed(&x)), &second);
        }
    }
    x
}

pub fn silu(x: f64) -> f64 {
    x / (1.0 + (-x).exp())
}

/// With the error function of Abramowitz and Stegun's formula 7.1.26, which errs by 1.5e-7.
pub fn gelu(x: f64) -> f64 {
    const TERMS: [f64; 5] = [
        1.061405429,
        -1.453152027,
        1.421413741,
        -0.284496736,
        0.254829592,
    ];
    let z = x.abs() / SQRT_2;
    let t = 1.0 / (1.0 + 0.3275911 * z);
    let erf = 1.0 - TERMS.iter().fold(0.0, |sum, term| (sum + term) * t) * (-z * z).exp();
    x * (1.0 + erf.copysign(x)) / 2.0
}
