//! `ops::bce`: what burn's module lacks.

use burn::{prelude::*, tensor::DType};
use burn_jet::{
    Config, Family,
    ops::{BceOptions, Sum, Unreduced, bce},
};

use super::{
    compare::Tolerance,
    harness::{FLOATS, assert_panics, by_kernels, without},
    tensors::{floats, random, read, row, upload, values},
};
use crate::{
    Jet,
    reference::{Array, fold},
};

trials! {
    every_option_is_one_call for FLOATS,
    a_disabled_family_gives_the_same_loss,
    hard_targets_are_exact_at_every_size_of_loss,
    the_fast_mode_keeps_its_bound,
    an_epsilon_below_the_precision_of_f32_still_clamps,
    the_same_input_gives_the_same_bits,
    bad_arguments_panic,
}

/// One choice of the options.
#[derive(Debug, Clone)]
pub struct Choice {
    pub logits: bool,
    epsilon: Option<f32>,
    /// None, one for all classes, or one for each of three.
    weights: Vec<f64>,
}

impl Choice {
    pub fn all() -> Vec<Self> {
        let choices = [
            (false, None, vec![]),
            (false, Some(0.125), vec![3.0]),
            (false, None, vec![0.5, 2.0, 4.0]),
            (true, None, vec![]),
            (true, None, vec![0.5, 2.0, 4.0]),
        ];
        Vec::from(choices.map(|(logits, epsilon, weights)| Self {
            logits,
            epsilon,
            weights,
        }))
    }

    pub fn options<B: Backend>(&self, dtype: DType) -> BceOptions<B> {
        let mut options = BceOptions::default().logits(self.logits);
        if let Some(epsilon) = self.epsilon {
            options = options.epsilon(epsilon);
        }
        match self.weights[..] {
            [] => options,
            [weight] => options.pos_weight(weight as f32),
            _ => options.pos_weights(upload(&Array::new(&[3], self.weights.clone()), dtype)),
        }
    }

    /// An input and targets, of which the first rows are 0 or 1.
    pub fn inputs(&self, rows: usize, dtype: DType) -> (Array, Array) {
        let (low, high) = if self.logits {
            (-6.0, 6.0)
        } else {
            (0.01, 0.99)
        };
        let soft = random(&[rows, 3], 0.0, 1.0, dtype, 2);
        let target = |at: &[usize]| {
            if at[0] < rows / 2 {
                soft.at(at).round()
            } else {
                soft.at(at)
            }
        };
        (
            random(&[rows, 3], low, high, dtype, 1),
            Array::from_fn(&[rows, 3], target),
        )
    }

    pub fn elements(&self, x: &Array, t: &Array) -> Array {
        let log = |p: f64| p.max(self.epsilon.map_or(0.0, f64::from)).ln().max(-100.0);
        Array::from_fn(&x.shape, |at| {
            let (p, q) = match self.logits {
                true => (
                    1.0 / (1.0 + (-x.at(at)).exp()),
                    1.0 / (1.0 + x.at(at).exp()),
                ),
                false => (x.at(at), 1.0 - x.at(at)),
            };
            let weight = self.weights.iter().cycle().nth(at[1]).unwrap_or(&1.0);
            -weight * t.at(at) * log(p) - (1.0 - t.at(at)) * log(q)
        })
    }

    pub fn name(&self) -> &'static str {
        if self.logits {
            "bce_with_logits"
        } else {
            "bce"
        }
    }
}

fn every_option_is_one_call(dtype: DType) {
    for choice in Choice::all() {
        let (x, t) = choice.inputs(100, dtype);
        let expected = choice.elements(&x, &t);
        let (x, t) = (|| floats::<2>(&x, dtype), || floats(&t, dtype));
        let check = |loss: &dyn Fn() -> Array, expected: Array| {
            let actual = by_kernels(&[choice.name()], loss);
            Tolerance::of_sum(dtype, 1, 1.0).check_case(&actual, &expected, &choice);
        };
        let options = || choice.options(dtype);
        check(
            &|| read(bce(x(), t(), options())),
            expected.reduce_all(fold::mean),
        );
        check(
            &|| read(bce(x(), t(), options().fast(true).reduction(Sum))),
            expected.reduce_all(fold::sum),
        );
        check(
            &|| read(bce(x(), t(), options().reduction(Unreduced))),
            expected,
        );
    }
}

fn a_disabled_family_gives_the_same_loss() {
    Config::default().disable(Family::Loss).install();
    for choice in Choice::all() {
        let (x, t) = choice.inputs(10, DType::F32);
        let options = choice.options(DType::F32).reduction(Unreduced);
        let actual = without(Family::Loss, || {
            read(bce(
                floats::<2>(&x, DType::F32),
                floats(&t, DType::F32),
                options,
            ))
        });
        Tolerance::of_sum(DType::F32, 1, 1.0).check_case(
            &actual,
            &choice.elements(&x, &t),
            &choice,
        );
    }
}

/// Probabilities from 2^-120 up to the last before 1, each with both targets, and their losses.
fn wide_range() -> (Vec<f64>, Vec<f64>, Array) {
    let small = (1..=960).map(|step| f64::from(2f32.powf(-step as f32 / 8.0)));
    let large = small
        .clone()
        .take(8 * 23)
        .map(|p| f64::from((1.0 - p) as f32));
    let p = Vec::from_iter(small.chain(large));
    let losses = p
        .iter()
        .map(|p| -p.ln())
        .chain(p.iter().map(|p| -(-p).ln_1p()));
    let targets = [vec![1.0; p.len()], vec![0.0; p.len()]].concat();
    (p.repeat(2), targets, Array::new(&[2 * p.len()], losses))
}

fn elements(x: &[f64], t: &[f64], options: BceOptions<Jet>) -> Array {
    read(bce(
        row(x, DType::F32),
        row(t, DType::F32),
        options.reduction(Unreduced),
    ))
}

fn hard_targets_are_exact_at_every_size_of_loss() {
    let (p, t, expected) = wide_range();
    Tolerance::FEW_BITS.check(&elements(&p, &t, BceOptions::default()), &expected);
}

fn the_fast_mode_keeps_its_bound() {
    let bound = Tolerance::FEW_BITS.or_within(1e-6);
    let (p, t, expected) = wide_range();
    bound.check(
        &elements(&p, &t, BceOptions::default().fast(true)),
        &expected,
    );
    let logits = Array::from_fn(&[400], |at| at[0] as f64 / 4.0 - 50.0);
    let actual = elements(
        &logits.values,
        &[1.0; 400],
        BceOptions::default().logits(true).fast(true),
    );
    bound.check(&actual, &logits.map(|x| (-x).exp().ln_1p()));
}

fn an_epsilon_below_the_precision_of_f32_still_clamps() {
    let (p, t, clamped) = ([1.0, 0.0, 1.0, 0.0], [0.0, 1.0, 1.0, 0.0], -(1e-8f64.ln()));
    for fast in [false, true] {
        let actual = elements(&p, &t, BceOptions::default().epsilon(1e-8).fast(fast));
        Tolerance::of(DType::F32).check(&actual, &Array::new(&[4], [clamped, clamped, 0.0, 0.0]));
        assert_eq!(
            elements(&p, &t, BceOptions::default().fast(fast)).values,
            [100.0, 100.0, 0.0, 0.0]
        );
    }
}

fn the_same_input_gives_the_same_bits() {
    let (x, t) = Choice::all()[0].inputs(100_000, DType::F32);
    let (x, t) = (floats::<2>(&x, DType::F32), floats::<2>(&t, DType::F32));
    let loss = || {
        values(bce(
            x.clone(),
            t.clone(),
            BceOptions::default().reduction(Sum),
        ))
    };
    let first = loss();
    (0..10).for_each(|_| assert_eq!(loss(), first));
}

fn bad_arguments_panic() {
    let (p, options) = (|| row(&[0.5; 3], DType::F32), BceOptions::<Jet>::default);
    assert_panics(&["[3]", "[1]"], || {
        bce(p(), row(&[1.0], DType::F32), options())
    });
    assert_panics(&["f32 and f16"], || {
        bce(p(), row(&[1.0; 3], DType::F16), options())
    });
    assert_panics(&["[2]", "[3]"], || {
        bce(p(), p(), options().pos_weights(row(&[1.0; 2], DType::F32)))
    });
    assert_panics(&["epsilon", "0.5", "-1"], || options().epsilon(-1.0));
    assert_panics(&["weight", "NaN"], || options().pos_weight(f32::NAN));
    assert_panics(&["epsilon", "logits"], || {
        bce(p(), p(), options().logits(true).epsilon(0.1))
    });
}
