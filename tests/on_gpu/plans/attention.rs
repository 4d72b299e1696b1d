//! Forces attention's plans, forward and backward.

#![cfg_attr(plugin, allow(unused, reason = "the plugin has no backward pass"))]

use burn::tensor::DType;
#[cfg(not(plugin))]
use burn_jet_kernels::attention::{Saved, backward};
use burn_jet_kernels::{
    View,
    attention::{Change, Cores, Pass, Plan, Problem, SEED_LEN, Scoring, bernoulli, forward, plans},
};
use libtest_mimic::Trial;

use super::{layout, read, upload};
use crate::{
    reference::{Array, fold},
    suite::{
        compare::Tolerance,
        harness::{FLOATS, Skippable, element, launched, limits, trial, widen_indices},
        tensors::random,
    },
};

/// A change of the scores, with its tensor's shape.
#[derive(Debug, Clone, Copy)]
enum Step {
    Scale(f32),
    Tanh,
    /// With the share to keep.
    Drop(f32),
    Times([usize; 4]),
    Plus([usize; 4]),
    /// Where the function of the position holds.
    Fill(f32, [usize; 4], fn(&[usize]) -> bool),
}

#[derive(Debug, Clone)]
struct Case {
    /// The batch and the heads of the keys and the values. The queries have two of each.
    shared: [usize; 2],
    queries: usize,
    keys: usize,
    depths: [usize; 2],
    steps: Vec<Step>,
    is_causal: bool,
    /// The share of the weights that dropout keeps.
    thinning: Option<f32>,
    /// How many tiles of each pass are tried.
    tiles: usize,
}

fn cases() -> [(&'static str, Case); 11] {
    let plain = |queries, keys, depths, steps| Case {
        shared: [2, 2],
        queries,
        keys,
        depths,
        steps,
        is_causal: false,
        thinning: None,
        tiles: 1,
    };
    let scale = Step::Scale(0.25);
    let causal = |case| Case {
        is_causal: true,
        ..case
    };
    // A window, in which one query sees nothing, and then padding.
    let window = |at: &[usize]| at[2].abs_diff(at[3]) > 20 || at[0] == 1 && at[2] == 140;
    let masks = vec![
        scale,
        Step::Times([2, 2, 150, 170]),
        Step::Fill(-1e4, [2, 1, 150, 170], window),
        Step::Fill(-1e4, [2, 1, 1, 170], |at| at[3] > 100 + 60 * at[0]),
    ];
    let capped = vec![
        scale,
        Step::Tanh,
        Step::Scale(3.0),
        Step::Fill(f32::NEG_INFINITY, [1, 2, 37, 45], |at| {
            at[2] == 5 || (at[1] + at[2] + at[3]) % 3 == 0
        }),
        Step::Plus([1, 2, 37, 45]),
    ];
    [
        (
            "tiles",
            Case {
                tiles: usize::MAX,
                ..causal(plain(141, 150, [32, 24], vec![scale]))
            },
        ),
        ("causal", causal(plain(150, 70, [64, 64], vec![scale]))),
        ("masked", plain(150, 170, [16, 16], masks)),
        (
            "biased",
            Case {
                shared: [2, 1],
                ..causal(plain(37, 45, [7, 33], capped))
            },
        ),
        ("deep", plain(20, 70, [128, 128], vec![Step::Scale(0.1)])),
        (
            "grouped",
            Case {
                shared: [1, 1],
                tiles: usize::MAX,
                ..plain(70, 270, [72, 128], vec![Step::Scale(0.1)])
            },
        ),
        // Its rows leave out whole tiles, but for the one query that sees nothing.
        (
            "narrowed",
            plain(
                270,
                300,
                [16, 16],
                vec![
                    scale,
                    Step::Fill(-1e9, [2, 1, 270, 300], |at| {
                        at[3] > at[2] || at[0] == 1 && at[2] == 7
                    }),
                    Step::Fill(-1e9, [1, 2, 1, 300], |at| at[1] == 1 && at[3] % 50 == 20),
                ],
            ),
        ),
        (
            "shut",
            plain(
                130,
                300,
                [8, 8],
                vec![Step::Fill(f32::NEG_INFINITY, [2, 1, 130, 300], |at| {
                    at[3] < 140 || at[0] == 1 && at[2] < 128
                })],
            ),
        ),
        (
            "dropped",
            Case {
                thinning: Some(0.6),
                ..plain(
                    140,
                    150,
                    [16, 16],
                    vec![
                        Step::Scale(0.5),
                        Step::Drop(0.75),
                        Step::Scale(1.25),
                        Step::Fill(-1e4, [2, 1, 1, 150], |at| at[3] > 140 - 30 * at[0]),
                    ],
                )
            },
        ),
        ("decoding", plain(1, 700, [64, 64], vec![scale])),
        ("deepest", plain(17, 20, [256, 200], vec![Step::Scale(0.1)])),
    ]
}

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for cores in [
        Cores::Plain,
        Cores::Mma,
        #[cfg(not(plugin))]
        Cores::Wgmma,
    ] {
        let kind = format!("{cores:?}").to_lowercase();
        for (name, case) in cases() {
            for dtype in FLOATS.into_iter().filter(|&dtype| case.suits(cores, dtype)) {
                // A tile's faults do not depend on which 16 bits it takes, nor on any without tensor cores.
                let is_alike = dtype == DType::F16 || dtype == DType::BF16 && cores == Cores::Plain;
                let has_own_tiles = name == "tiles" || cores.is_wgmma();
                let case = Case {
                    tiles: if is_alike || !has_own_tiles {
                        1
                    } else {
                        case.tiles
                    },
                    ..case.clone()
                };
                let name = format!("plans::attention::{name}::{kind}::{}", dtype.name());
                trials.push(trial(name, Some(dtype), move || case.check(dtype, cores)));
            }
        }
        trials.push(trial(
            format!("plans::attention::wide_indices::{kind}"),
            None,
            move || {
                widen_indices()?;
                let wanted = if cores.is_wgmma() {
                    "narrowed"
                } else {
                    "masked"
                };
                let (_, case) = cases()
                    .into_iter()
                    .find(|(name, _)| *name == wanted)
                    .unwrap();
                case.check(DType::F16, cores)
            },
        ));
    }
    trials
}

/// That of the dropout which keeps this share.
fn seed(keep: f32) -> View {
    let values = Array::new(&[SEED_LEN], [keep.into(), 0.3]);
    upload(
        &values,
        DType::F32,
        layout(DType::F32, &[SEED_LEN], &[0], 0),
    )
}

/// Its draws, as the kernel that stores them has them.
fn draws(keep: f32, shape: &[usize]) -> Array {
    let kind = (shape.try_into().unwrap(), element(DType::F32));
    let mut draws = launched(&[seed(keep)], |client, seed| {
        Ok(vec![bernoulli(client, &limits(), &seed[0], keep, kind)?])
    });
    read(draws.remove(0), DType::F32)
}

impl Step {
    fn change(&self) -> Change {
        match *self {
            Self::Scale(factor) => Change::Scale(factor.into()),
            Self::Tanh => Change::Tanh,
            Self::Drop(keep) => Change::Drop(keep.into()),
            Self::Times(_) => Change::Times,
            Self::Plus(_) => Change::Plus,
            Self::Fill(value, ..) => Change::Fill(value.into()),
        }
    }

    fn tensor(&self, dtype: DType) -> Option<(Array, DType)> {
        match *self {
            Self::Times(shape) | Self::Plus(shape) => {
                Some((random(&shape, -1.0, 1.0, dtype, 5), dtype))
            }
            Self::Fill(_, shape, holds) => {
                Some((Array::from_fn(&shape, |at| holds(at).into()), DType::U32))
            }
            _ => None,
        }
    }

    /// The scores after it, and their slopes in those before.
    fn apply(&self, scores: &Array, dtype: DType) -> [Array; 2] {
        let other = match (self, self.tensor(dtype)) {
            (Self::Drop(keep), _) => draws(*keep, &scores.shape),
            (_, tensor) => tensor.map_or_else(|| scores.clone(), |tensor| tensor.0),
        };
        let both = |score: f64, other: f64| match *self {
            Self::Scale(factor) => [score * f64::from(factor), factor.into()],
            Self::Tanh => [score.tanh(), 1.0 - score.tanh().powi(2)],
            Self::Times(_) | Self::Drop(_) => [score * other, other],
            Self::Plus(_) => [score + other, 1.0],
            Self::Fill(value, ..) if other == 1.0 => [value.into(), 0.0],
            Self::Fill(..) => [score, 1.0],
        };
        [0, 1].map(|at| scores.zip(&other, |score, other| both(score, other)[at]))
    }
}

impl Case {
    /// Whether there is a kernel to test. Beyond a few tiles, one dtype does for the narrower ones.
    fn suits(&self, cores: Cores, dtype: DType) -> bool {
        match cores {
            #[cfg(not(plugin))]
            Cores::Wgmma => {
                let is_simple =
                    |step: &Step| matches!(step, Step::Scale(_) | Step::Drop(_) | Step::Fill(..));
                dtype != DType::F32 && self.depths[0] <= 128 && self.steps.iter().all(is_simple)
            }
            Cores::Mma => self.keys < 256 || dtype == DType::BF16,
            Cores::Plain => self.keys < 256,
        }
    }

    /// The output, and the gradients in the queries, the keys, the values and the scores.
    fn expected(&self, [q, k, v, gradient]: &[Array; 4], dtype: DType) -> [Array; 5] {
        let turned = |array: &Array| array.permute(&[0, 1, 3, 2]);
        let mut scores = q.matmul(&turned(k));
        let mut slopes = scores.map(|_| 1.0);
        for step in &self.steps {
            let [after, own] = step.apply(&scores, dtype);
            (scores, slopes) = (after, slopes.zip(&own, |a, b| a * b));
        }
        let scores = Array::from_fn(&scores.shape, |at| {
            let is_later = self.is_causal && at[3] + self.queries > at[2] + self.keys;
            if is_later {
                f64::NEG_INFINITY
            } else {
                scores.at(at)
            }
        });
        let weights = scores
            .softmax(3)
            .map(|weight| if weight.is_nan() { 0.0 } else { weight });
        let kept = self
            .thinning
            .map(|keep| draws(keep, &weights.shape).map(|draw| draw * f64::from(keep.recip())));
        let thinned = |array: Array| {
            kept.iter()
                .fold(array, |array, kept| array.zip(kept, |a, b| a * b))
        };
        let output = thinned(weights.clone()).matmul(v);
        let products = output.zip(gradient, |a, b| a * b).reduce(&[3], fold::sum);
        let of_scores = (thinned(gradient.matmul(&turned(v))).zip(&products, |a, b| a - b))
            .zip(&weights, |a, b| a * b);
        let of_products = of_scores.zip(&slopes, |a, b| a * b);
        let of_values = turned(&thinned(weights)).matmul(gradient);
        [
            output,
            of_products.matmul(k),
            turned(&of_products).matmul(q),
            of_values,
            of_scores,
        ]
    }

    fn check(&self, dtype: DType, cores: Cores) -> Skippable {
        let (mut limits, [depth, width], [batch, heads]) = (limits(), self.depths, self.shared);
        match cores {
            Cores::Mma if !limits.tensor_cores => return Err("the device has no tensor cores"),
            #[cfg(not(plugin))]
            Cores::Wgmma if !limits.tma => return Err("the device has no wgmma"),
            // Each cube takes several works in turn.
            _ => limits.multiprocessors = 3,
        }
        let shapes = [
            [2, 2, self.queries, depth],
            [batch, heads, self.keys, depth],
            [batch, heads, self.keys, width],
            [2, 2, self.queries, width],
        ];
        let arrays = [0, 1, 2, 3].map(|at| random(&shapes[at], -1.0, 1.0, dtype, at as u64));
        let [output, gradients @ ..] = self.expected(&arrays, dtype);
        // As a projection leaves them, pitched, compact, and with the last axis outside.
        let lies = [
            ([0, 2, 1, 3], 0),
            ([0, 1, 2, 3], 8),
            ([0, 1, 2, 3], 0),
            ([0, 1, 3, 2], 0),
        ];
        let [q, k, v, gradient] = [0, 1, 2, 3].map(|at| {
            upload(
                &arrays[at],
                dtype,
                layout(dtype, &shapes[at], &lies[at].0, lies[at].1),
            )
        });
        let tensors = self.steps.iter().filter_map(|step| step.tensor(dtype));
        let tensors = tensors.map(|(array, dtype)| {
            upload(&array, dtype, layout(dtype, &array.shape, &[0, 1, 2, 3], 1))
        });
        let shares = self.steps.iter().filter_map(|step| match step {
            Step::Drop(keep) => Some(*keep),
            _ => None,
        });
        let seeds = shares.chain(self.thinning).map(seed);
        let inputs = Vec::from_iter([q, k, v].into_iter().chain(tensors).chain(seeds));
        let scoring = Scoring {
            changes: self.steps.iter().map(Step::change).collect(),
            is_causal: self.is_causal,
            unseeing: 0.0.into(),
            thinning: self.thinning.map(|keep| [keep.into(), keep.recip().into()]),
        };
        let problem = Problem::new(
            element(dtype),
            [&shapes[0], &shapes[1], &shapes[2]],
            scoring,
        )
        .unwrap();
        let [outputs, queries, keys] = [Pass::Output, Pass::Queries, Pass::Keys]
            .map(|pass| Vec::from_iter(plans(&problem, pass, &limits, cores).take(self.tiles)));
        if [&outputs, &queries, &keys]
            .iter()
            .any(|plans| plans.is_empty())
        {
            return Err("the device has no room for such heads");
        }
        // Weights and slopes are rounded for tensor cores, and so is the output that the slopes depend on.
        let tolerance = |expected: &Array| {
            let size = expected
                .values
                .iter()
                .fold(0.0, |most, value| value.abs().max(most));
            match (dtype, cores != Cores::Plain) {
                (DType::F32, false) => Tolerance::of_sum(dtype, self.keys, 2.0),
                (DType::F32, true) => Tolerance::of_rounded_sum(dtype, DType::F16, 4, size),
                _ => Tolerance::of_rounded_sum(dtype, dtype, 4, size),
            }
        };

        let split = Plan {
            splits: Some(3),
            ..outputs[0]
        };
        let mut saved = Vec::new();
        for plan in outputs.into_iter().chain([split]) {
            let launch = |client: &_, views: Vec<_>| {
                Ok(forward(client, &limits, &problem, &plan, &views)?.values)
            };
            saved = launched(&inputs, launch);
            tolerance(&output).check_case(&read(saved[0].clone(), dtype), &output, (self, plan));
        }
        let all = Vec::from_iter(inputs.into_iter().chain(saved).chain([gradient]));
        let wanted = [
            true,
            true,
            true,
            matches!(self.steps.last(), Some(Step::Plus(_))),
        ];
        #[cfg(not(plugin))]
        for turn in 0..queries.len().max(keys.len()) {
            let plans = [&queries, &keys].map(|plans| plans[turn % plans.len()]);
            let results = launched(&all, |client, views| {
                let (inputs, [output, totals, gradient]) = views.split_last_chunk().unwrap();
                let tensors = (
                    inputs,
                    Saved {
                        output,
                        totals,
                        gradient,
                    },
                );
                Ok(backward(client, &limits, &problem, &plans, tensors, wanted)?.values)
            });
            assert_eq!(results.len(), 3 + usize::from(wanted[3]));
            for (at, result) in results.into_iter().enumerate() {
                tolerance(&gradients[at]).check_case(
                    &read(result, dtype),
                    &gradients[at],
                    (at, self, plans),
                );
            }
        }
        Ok(())
    }
}
