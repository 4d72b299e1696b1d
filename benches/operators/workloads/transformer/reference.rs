//! What the language model must give for one sequence without dropout, from f64 loops.

use std::{f64::consts::SQRT_2, iter::zip};

use super::model::HEAD_WIDTH;
use crate::{
    check::Reference,
    host::{Host, fold},
};

/// That of burn's `TransformerEncoderConfig`.
const EPSILON: f64 = 1e-5;
/// A layer has six linear maps and two norms, each with a weight and a bias.
const PER_LAYER: usize = 16;

/// A vector for each token.
type Rows = Vec<Vec<f64>>;

/// The features that the head reads. `parameters` are in the order in which burn visits them.
pub fn features(parameters: &[Host], tokens: &[usize]) -> Rows {
    let [words, places, layers @ .., _, _] = parameters else {
        panic!("the model has two embeddings and a head")
    };
    let width = words.shape()[1];
    let mut x = rows(tokens.len(), width, |place| {
        let sum = |i| words.at(tokens[place] * width + i) + places.at(place * width + i);
        (0..width).map(sum).collect()
    });
    for layer in layers.chunks(PER_LAYER) {
        let layer = Vec::from_iter(layer.iter().map(Host::to_vec));
        let [query, key, value, output, inner, outer, first, second] = layer.as_chunks().0 else {
            panic!("a layer has {PER_LAYER} parameters")
        };
        let mixed = attention([query, key, value].map(|map| linear(&x, map)));
        x = normalised_sum(&x, &linear(&mixed, output), first);
        let mut hidden = linear(&x, inner);
        hidden.iter_mut().flatten().for_each(|x| *x = gelu(*x));
        x = normalised_sum(&x, &linear(&hidden, outer), second);
    }
    x
}

/// The logit of `class`, from one token's features.
pub fn logit(parameters: &[Host], features: &[f64], class: usize) -> Reference {
    let [.., weight, bias] = parameters else {
        panic!("the model has a head")
    };
    let term = |i: usize| match features.get(i) {
        Some(feature) => feature * weight.at(i * bias.elements() + class),
        None => bias.at(class),
    };
    Reference::sum(features.len() + 1, term)
}

/// `row(0)`, …, `row(count - 1)`, each of which takes `cost` products.
fn rows(count: usize, cost: usize, row: impl Fn(usize) -> Vec<f64> + Sync) -> Rows {
    let join = |mut rows: Rows, more| {
        rows.extend(more);
        rows
    };
    fold(count, cost, |at| vec![row(at)], join)
}

fn add_scaled(sum: &mut [f64], factor: f64, terms: &[f64]) {
    zip(sum, terms).for_each(|(sum, term)| *sum += factor * term);
}

fn linear(x: &Rows, [weight, bias]: &[Vec<f64>; 2]) -> Rows {
    rows(x.len(), weight.len(), |at| {
        let mut sum = bias.clone();
        for (&x, weights) in zip(&x[at], weight.chunks(bias.len())) {
            add_scaled(&mut sum, x, weights);
        }
        sum
    })
}

/// Each token attends to itself and to those before it.
fn attention([queries, keys, values]: [Rows; 3]) -> Rows {
    let width = queries[0].len();
    rows(queries.len(), queries.len() * width, |at| {
        let mut mixed = vec![0.0; width];
        for start in (0..width).step_by(HEAD_WIDTH) {
            let head = || start..start + HEAD_WIDTH;
            let numerator = |key: &Vec<f64>| {
                let products = zip(&queries[at][head()], &key[head()]).map(|(q, k)| q * k);
                (products.sum::<f64>() / (HEAD_WIDTH as f64).sqrt()).exp()
            };
            let numerators = Vec::from_iter(keys[..=at].iter().map(numerator));
            let denominator: f64 = numerators.iter().sum();
            for (numerator, value) in zip(numerators, &values) {
                add_scaled(&mut mixed[head()], numerator / denominator, &value[head()]);
            }
        }
        mixed
    })
}

fn normalised_sum(x: &Rows, y: &Rows, [gain, shift]: &[Vec<f64>; 2]) -> Rows {
    rows(x.len(), gain.len(), |at| {
        let sum = Vec::from_iter(zip(&x[at], &y[at]).map(|(x, y)| x + y));
        let mean = sum.iter().sum::<f64>() / sum.len() as f64;
        let variance = sum.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / sum.len() as f64;
        let scaled = |i: usize| (sum[i] - mean) / (variance + EPSILON).sqrt() * gain[i] + shift[i];
        (0..sum.len()).map(scaled).collect()
    })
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
