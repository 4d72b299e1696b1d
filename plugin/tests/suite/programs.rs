//! Seeded programs that keep, drop and overwrite tensors between the pieces of our chains.

use std::{env, ops::Range};

use burn::tensor::{DType::F32, Tensor};
use burn_jet_plugin::{Config, Family, report};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    compare::Tolerance,
    tensors::{floats, random, read},
};
use crate::reference::{Array, fold};

trials! {
    random_programs_match_f64_loops,
}

/// The seeds of programs in which burn fuses a swap with another shape, or a view whose axis of
/// length 1 has a small stride.
const THIN_VIEWS: [u64; 3] = [1396, 1557, 2287];

/// A tensor, and what it should hold.
type Pair = (Tensor<2>, Array);

struct Program {
    random: StdRng,
    held: Vec<Pair>,
    listing: Vec<String>,
}

impl Program {
    /// A held tensor. Its last use lets burn overwrite it.
    fn operand(&mut self) -> Pair {
        let at = self.random.random_range(0..self.held.len());
        let last = self.held.len() > 2 && self.random.random_bool(0.6);
        self.listing
            .push(format!("{} {at}", if last { "take" } else { "copy" }));
        match last {
            true => self.held.remove(at),
            false => self.held[at].clone(),
        }
    }

    /// The middle of a chain, where the program may keep a value or do something else.
    fn pass(&mut self, pair: Pair) -> Pair {
        if self.random.random_bool(0.15) {
            self.listing.push("keep".into());
            self.held.push(pair.clone());
        }
        if self.random.random_bool(0.1) {
            self.step(0..7);
        }
        pair
    }

    fn step(&mut self, choices: Range<usize>) {
        let (choice, axis) = (
            self.random.random_range(choices),
            self.random.random_range(0..2usize),
        );
        self.listing.push(format!("step {choice} along {axis}"));
        let (x, a) = self.operand();
        let result = match choice {
            0 => return,
            1 => (x * -0.5, a.map(|a| a * -0.5)),
            2 => (x.tanh(), a.map(f64::tanh)),
            3 => (x.atan(), a.map(f64::atan)),
            4 => (x.swap_dims(0, 1), a.permute(&[1, 0])),
            5 | 6 => {
                let (y, b) = self.operand();
                (x - y, a.zip(&b, |a, b| a - b))
            }
            7 => (x.mean_dim(axis), a.reduce(&[axis], fold::mean)),
            8 => (x.max_dim(axis), a.reduce(&[axis], fold::max)),
            9 => (
                x.abs().min().reshape([1, 1]),
                a.map(f64::abs).reduce(&[0, 1], fold::min),
            ),
            10 | 11 => self.softmax((x, a), axis, choice == 10),
            12 | 13 => self.norm((x, a), axis),
            16.. => self.product((x, a)),
            _ => {
                let (_, (variance, v)) = self.variance((x, a), axis);
                (variance * 0.5, v.map(|v| v * 0.5))
            }
        };
        self.held.push(result);
    }

    /// Its product with another tensor or with its transpose, and the work that a kernel may apply on store.
    fn product(&mut self, (x, a): Pair) -> Pair {
        let (y, b) = match self.operand() {
            (y, b) if b.shape[0] == a.shape[1] => (y, b),
            _ => (x.clone().swap_dims(0, 1), a.permute(&[1, 0])),
        };
        let (product, p) = self.pass((x.matmul(y), a.matmul(&b)));
        let (scaled, s) = self.pass((product * 0.125, p.map(|p| p * 0.125)));
        let (z, c) = self.operand();
        (scaled.tanh() - z, s.zip(&c, |s, c| s.tanh() - c))
    }

    /// The centred values, and their variance.
    fn variance(&mut self, (x, a): Pair, axis: usize) -> (Pair, Pair) {
        let (mean, m) = self.pass((x.clone().mean_dim(axis), a.reduce(&[axis], fold::mean)));
        let (centred, c) = self.pass((x - mean, a.zip(&m, |a, m| a - m)));
        let (square, s) = self.pass((centred.clone().square(), c.map(|c| c * c)));
        let variance = self.pass((square.mean_dim(axis), s.reduce(&[axis], fold::mean)));
        ((centred, c), variance)
    }

    fn norm(&mut self, pair: Pair, axis: usize) -> Pair {
        let ((centred, c), (variance, v)) = self.variance(pair, axis);
        (
            centred / (variance + 1.0).sqrt(),
            c.zip(&v, |c, v| c / (v + 1.0).sqrt()),
        )
    }

    fn softmax(&mut self, (x, a): Pair, axis: usize, log: bool) -> Pair {
        let (max, m) = self.pass((x.clone().max_dim(axis), a.reduce(&[axis], fold::max)));
        let (shifted, s) = self.pass((x - max, a.zip(&m, |a, m| a - m)));
        let (exponential, e) = self.pass((shifted.clone().exp(), s.map(f64::exp)));
        let (sum, t) = self.pass((
            exponential.clone().sum_dim(axis),
            e.reduce(&[axis], fold::sum),
        ));
        match log {
            true => (shifted - sum.log(), s.zip(&t, |s, t| s - t.ln())),
            false => (exponential / sum, e.zip(&t, |e, t| e / t)),
        }
    }
}

/// `BURN_JET_TEST_PROGRAMS=first..end` chooses other seeds.
fn seeds() -> Range<u64> {
    let range = env::var("BURN_JET_TEST_PROGRAMS").unwrap_or("0..100".into());
    let (first, end) = range.split_once("..").expect("first..end");
    first.parse().expect("a number")..end.parse().expect("a number")
}

fn random_programs_match_f64_loops() {
    let before = report();
    for seed in seeds().chain(THIN_VIEWS) {
        Config::default()
            .strict(seed % 2 == 0)
            .tf32(false)
            .install();
        let input = |at| {
            let array = random(&[8, 8], -2.0, 2.0, F32, 3 * seed + at);
            (floats(&array, F32), array)
        };
        let mut program = Program {
            random: StdRng::seed_from_u64(seed),
            held: (0..3).map(input).collect(),
            listing: Vec::new(),
        };
        // Those seeds are of programs without a variance of its own. Only strict mode keeps a product in full f32.
        let kinds = if THIN_VIEWS.contains(&seed) {
            14
        } else if seed % 2 == 0 {
            20
        } else {
            16
        };
        (0..8).for_each(|_| program.step(0..kinds));
        for (tensor, expected) in program.held {
            let case = (seed, &program.listing);
            Tolerance::of(F32)
                .or_within(2e-4)
                .check_case(&read(tensor), &expected, case);
        }
    }
    let calls = report().since(&before);
    for family in [Family::Softmax, Family::Reduce, Family::Matmul] {
        assert!(calls.kernel_calls(family) > 0, "{calls}");
    }
}
