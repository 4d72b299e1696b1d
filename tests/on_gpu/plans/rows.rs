use burn::tensor::DType;
use burn_jet_kernels::{
    Direction, Error, Layout, Limits, View,
    layer_norm::LayerNorm,
    loss::{Bce, CrossEntropy},
    rows::{Output, Plan, Problem, launch, plan},
    softmax::{self, Form},
    transform::{Binary, Expression, Source},
    variance::Variance,
};
use proptest::{prelude::*, sample::select};

use super::{handles, layout, limit_variants, read, upload};
use crate::{
    reference::{self, Array, fold},
    suite::{
        compare::{Tolerance, stored},
        harness::{FLOATS, Skippable, element, launched, limits, property, widen_indices},
        tensors::random,
    },
};

trials! {
    every_plan_gives_softmax_and_its_totals for FLOATS,
    every_plan_picks_a_smoothed_cross_entropy for [DType::F32, DType::BF16],
    every_plan_normalises_a_layer,
    every_plan_gives_one_result_for_each_row,
    every_plan_gives_a_variance_of_any_level,
    every_plan_gives_the_gradients,
    any_plan_takes_any_view for [DType::F32, DType::F16],
    chosen_plans_are_right_around_each_threshold,
    a_bad_plan_or_problem_is_refused,
    wide_indices_give_the_same,
}

/// Tensors on the device, and an expression that has read the first.
struct Case {
    source: Source,
    views: Vec<View>,
}

impl Case {
    fn new(input: &Array, dtype: DType, order: &[usize], gap: usize) -> Self {
        let view = upload(input, dtype, layout(dtype, &input.shape, order, gap));
        Self {
            source: Source::plain(view.layout.clone()),
            views: vec![view],
        }
    }

    /// Adds a compact tensor, and returns its place.
    fn with(&mut self, array: &Array, dtype: DType) -> usize {
        let view = upload(
            array,
            dtype,
            Layout::row_major(element(dtype), &array.shape),
        );
        self.source.tensors.push(view.layout.clone());
        self.views.push(view);
        self.views.len() - 1
    }

    fn expression(&mut self) -> &mut Expression {
        &mut self.source.expression
    }

    fn along(&self, axis: usize) -> Problem {
        Problem::new(self.source.clone(), axis).unwrap()
    }

    fn run(&self, problem: &Problem, plan: &Plan, limits: &Limits) -> Output {
        let mut totals = launched(&self.views, |client, views| {
            let output = launch(client, limits, problem, plan, &handles(&views))?;
            Ok([output.values].into_iter().chain(output.totals).collect())
        });
        let values = totals.remove(0);
        Output { values, totals }
    }

    /// Checks the result of every kind of plan.
    fn check(&self, problem: &Problem, dtype: DType, tolerance: Tolerance, expected: &Array) {
        let limits = limit_variants()[0];
        for plan in plans(problem, &limits) {
            let actual = read(self.run(problem, &plan, &limits).values, dtype);
            tolerance.check_case(&actual, expected, plan);
        }
    }
}

/// Plans that hold all of a row, part of it and none, in one cube and in several.
fn plans(problem: &Problem, limits: &Limits) -> Vec<Plan> {
    let chosen = plan(problem, limits);
    let kinds = [
        (128, 3, 0, 1),
        (16, 2, 2, 1),
        (16, 0, 2, 1),
        (64, 0, 2, 1),
        (16, 0, 2, 3),
        (16, 0, 2, 40),
    ];
    let plan = |(lanes, held, in_flight, splits)| Plan {
        units: 128,
        lanes,
        held,
        in_flight,
        splits,
        ..chosen
    };
    let mut plans = Vec::from_iter(kinds.map(plan));
    plans.retain(|plan| plan.check(problem, limits).is_ok());
    assert!(plans.len() >= 5);
    plans
}

/// Aligned rows, unaligned ones, pitched ones, and columns: shape, gap and axis.
const MATRICES: [([usize; 2], usize, usize); 4] = [
    ([6, 344], 0, 1),
    ([9, 341], 0, 1),
    ([6, 339], 5, 1),
    ([83, 24], 8, 0),
];

fn softmax_of(input: &Array, axis: usize, form: Form, dtype: DType) -> (Array, Tolerance) {
    match form {
        Form::Softmax => (input.softmax(axis), Tolerance::of(dtype)),
        Form::LogSoftmax => (input.log_softmax(axis), Tolerance::of_sum(dtype, 1, 1.0)),
    }
}

fn every_plan_gives_softmax_and_its_totals(dtype: DType) {
    let forms = [
        Form::LogSoftmax,
        Form::Softmax,
        Form::Softmax,
        Form::LogSoftmax,
    ];
    for (at, ((shape, gap, axis), form)) in MATRICES.into_iter().zip(forms).enumerate() {
        // Rows of -inf alone, with a NaN, with one finite value at either end, and with +inf.
        let noise = random(&shape, -4.0, 4.0, dtype, 5);
        let input = Array::from_fn(&shape, |at| match (at[1 - axis], at[axis]) {
            (1, _) | (4, 1..) => f64::NEG_INFINITY,
            (2, 17) => f64::NAN,
            (3, position) if position + 1 < shape[axis] => f64::NEG_INFINITY,
            (5, 60) => f64::INFINITY,
            _ => noise.at(at),
        });
        let mut case = Case::new(&input, dtype, &[0, 1], gap);
        softmax::forward(case.expression(), form, element(dtype));
        let problem = case.along(axis).with_totals(element(DType::F32));
        let max = input.reduce(&[axis], fold::max);
        let sum = input
            .zip(&max, |x, max| (x - max).exp())
            .reduce(&[axis], fold::sum);
        let (expected, tolerance) = softmax_of(&input, axis, form, dtype);
        let limits = limit_variants()[at % 2];
        assert!(plan(&problem, &limits).vector >= 4);
        for plan in plans(&problem, &limits) {
            let Output { values, totals } = case.run(&problem, &plan, &limits);
            tolerance.check_case(&read(values, dtype), &expected, plan);
            for (view, expected) in totals.into_iter().zip([&max, &sum]) {
                Tolerance::of(DType::F32).check_case(&read(view, DType::F32), expected, plan);
            }
        }
    }
}

/// A class for each row along `axis`: the first, the last, two out of range, and others.
fn classes(shape: [usize; 2], axis: usize) -> Array {
    let (mut rows, len) = (shape, shape[axis] as f64);
    rows[axis] = 1;
    Array::from_fn(&rows, |at| match at[1 - axis] {
        0 => 0.0,
        1 => len - 1.0,
        2 => len,
        3 => -1.0,
        row => (row as f64 * 37.0) % len,
    })
}

fn every_plan_picks_a_smoothed_cross_entropy(dtype: DType) {
    for (shape, gap, axis) in [MATRICES[1], MATRICES[3]] {
        let logits = random(&shape, -4.0, 4.0, dtype, 6);
        let mut per_class = [1; 2];
        per_class[axis] = shape[axis];
        let (targets, weights) = (classes(shape, axis), random(&per_class, 0.5, 2.0, dtype, 7));
        let mut case = Case::new(&logits, dtype, &[0, 1], gap);
        let (picks, weight) = (case.with(&targets, DType::I32), case.with(&weights, dtype));
        case.expression().pick_by(picks);
        let formula = CrossEntropy {
            classes: shape[axis],
            smoothing: 0.25,
        };
        formula.forward(case.expression(), Some(weight), element(dtype));
        let expected = reference::cross_entropy(&logits, axis, &targets, &weights, 0.25);
        let problem = Problem::picked(case.source.clone(), axis).unwrap();
        case.check(&problem, dtype, Tolerance::of(dtype), &expected);
    }
}

fn every_plan_normalises_a_layer() {
    for (shape, gap, axis) in [MATRICES[2], MATRICES[3]] {
        let input = random(&shape, 100.0, 104.0, DType::F32, 8);
        let mut case = Case::new(&input, DType::F32, &[0, 1], gap);
        let x = case.expression().result();
        LayerNorm {
            len: shape[axis],
            epsilon: 0.01,
            is_centred: true,
        }
        .forward(case.expression(), x);
        let tolerance = Tolerance::of_sum(DType::F32, 1, 100.0);
        case.check(
            &case.along(axis),
            DType::F32,
            tolerance,
            &input.normalised(axis, 0.01),
        );
    }
}

fn every_plan_gives_one_result_for_each_row() {
    for (shape, gap, axis) in [MATRICES[1], MATRICES[3]] {
        let input = random(&shape, 1.0, 2.0, DType::F32, 9);
        let mut case = Case::new(&input, DType::F32, &[0, 1], gap);
        let e = case.expression();
        let (x, sum) = (e.result(), e.row_sum(e.result()));
        let share = e.binary(Binary::Div, x, sum);
        let square = e.binary(Binary::Mul, share, share);
        e.row_sum(square);
        let sums = input.reduce(&[axis], fold::sum);
        let squares = input.zip(&sums, |x, sum| (x / sum).powi(2));
        let problem = Problem::first(case.source.clone(), axis).unwrap();
        let expected = squares.reduce(&[axis], fold::sum);
        case.check(&problem, DType::F32, Tolerance::of(DType::F32), &expected);
    }
}

fn every_plan_gives_a_variance_of_any_level() {
    for (shape, gap, axis) in [MATRICES[1], MATRICES[3]] {
        // Rows far from 0, with a drift, with an outlier first, with a NaN, and with an infinity.
        let noise = random(&shape, -1.0, 1.0, DType::F32, 12);
        let input = Array::from_fn(&shape, |at| {
            let level = match (at[1 - axis], at[axis]) {
                (0, _) => 1000.0,
                (1, position) => position as f64,
                (2, 0) => 1e6,
                (3, 17) => f64::NAN,
                (4, 60) => f64::INFINITY,
                _ => 0.0,
            };
            stored(level + noise.at(at), DType::F32)
        });
        let mut case = Case::new(&input, DType::F32, &[0, 1], gap);
        let (x, len) = (case.expression().result(), shape[axis]);
        Variance { len, is_mean: true }.forward(case.expression(), x);
        let squares = input.zip(&input.reduce(&[axis], fold::mean), |x, mean| {
            (x - mean).powi(2)
        });
        let problem = Problem::first(case.source.clone(), axis).unwrap();
        let (tolerance, expected) = (
            Tolerance::of_sum(DType::F32, 1, 10.0),
            squares.reduce(&[axis], fold::mean),
        );
        case.check(&problem, DType::F32, tolerance, &expected);
    }
}

fn every_plan_gives_the_gradients() {
    const F32: DType = DType::F32;
    let tolerance = Tolerance::of_sum(F32, 100, 1.0);
    for (shape, gap, axis) in [([5, 67], 0, 1), ([35, 8], 0, 0)] {
        let (x, g) = (
            random(&shape, -2.0, 2.0, F32, 9),
            random(&shape, -1.0, 1.0, F32, 10),
        );
        let slopes = |function: &dyn Fn(&Array) -> Array| {
            x.slopes(|x| fold::sum(&function(x).zip(&g, |y, g| y * g).values))
        };
        let read_all = |case: &mut Case, arrays: [&Array; 2]| {
            arrays.map(|array| {
                let tensor = case.with(array, F32);
                case.expression().input(tensor)
            })
        };
        let start = |first: &Array| {
            let mut case = Case::new(first, F32, &[0, 1], gap);
            let (first, gradient) = (case.expression().result(), case.with(&g, F32));
            let gradient = case.expression().input(gradient);
            (case, first, gradient)
        };

        for form in [Form::Softmax, Form::LogSoftmax] {
            let function = |x: &Array| softmax_of(x, axis, form, F32).0;
            let (mut case, y, gradient) = start(&function(&x));
            softmax::backward(case.expression(), form, y, gradient, element(F32));
            case.check(&case.along(axis), F32, tolerance, &slopes(&function));
        }

        let (mut case, input, gradient) = start(&x);
        let centred = x.zip(&x.reduce(&[axis], fold::mean), |x, mean| (x - mean).powi(2));
        let totals = read_all(
            &mut case,
            [
                &x.reduce(&[axis], fold::sum),
                &centred.reduce(&[axis], fold::sum),
            ],
        );
        let norm = LayerNorm {
            len: shape[axis],
            epsilon: 0.01,
            is_centred: true,
        };
        norm.backward(case.expression(), input, &totals, gradient);
        case.check(
            &case.along(axis),
            F32,
            tolerance,
            &slopes(&|x| x.normalised(axis, 0.01)),
        );

        let mut case = Case::new(&x, F32, &[0, 1], gap);
        let (logit, max) = (case.expression().result(), x.reduce(&[axis], fold::max));
        let sum = x
            .zip(&max, |x, max| (x - max).exp())
            .reduce(&[axis], fold::sum);
        let totals = read_all(&mut case, [&max, &sum]);
        let targets = classes(shape, axis).map(|class| class.rem_euclid(shape[axis] as f64));
        let picks = case.with(&targets, DType::I32);
        case.expression().pick_by(picks);
        let loss = CrossEntropy {
            classes: shape[axis],
            smoothing: 0.25,
        };
        loss.gradient(case.expression(), logit, totals, None, element(F32));
        let ones = Array::new(&[1, 1], [1.0]);
        let expected = x.slopes(|x| {
            fold::sum(&reference::cross_entropy(x, axis, &targets, &ones, 0.25).values)
        });
        case.check(&case.along(axis), F32, tolerance, &expected);

        let (mut case, logit, target) = start(&x);
        Bce {
            logits: true,
            ..Bce::default()
        }
        .gradient(case.expression(), logit, target, None);
        let expected = x.slopes(|x| fold::sum(&x.zip(&g, reference::bce_with_logits).values));
        case.check(
            &Problem::elementwise(case.source.clone()).unwrap(),
            F32,
            tolerance,
            &expected,
        );
    }
}

fn any_plan_takes_any_view(dtype: DType) {
    let lens = select(vec![1, 2, 3, 8, 13, 16, 70]);
    let views = prop::collection::vec(lens, 1..=3).prop_flat_map(|shape| {
        let axes = Vec::from_iter(0..shape.len());
        (Just(shape), Just(axes.clone()).prop_shuffle(), select(axes))
    });
    let choices = (
        select(vec![0, 0, 1, 2, 8]),
        select(vec![Form::Softmax, Form::LogSoftmax]),
        any::<prop::sample::Index>(),
        0..2usize,
    );
    property(
        24,
        (views, choices),
        |((shape, order, axis), (gap, form, choice, variant))| {
            let input = random(&shape, -5.0, 5.0, dtype, 11);
            let mut case = Case::new(&input, dtype, &order, gap);
            softmax::forward(case.expression(), form, element(dtype));
            let (problem, limits) = (case.along(axis), limit_variants()[variant]);
            let plan = *choice.get(&plans(&problem, &limits));
            let (expected, tolerance) = softmax_of(&input, axis, form, dtype);
            let actual = read(case.run(&problem, &plan, &limits).values, dtype);
            tolerance.check_case(&actual, &expected, plan);
        },
    );
}

fn chosen_plans_are_right_around_each_threshold() {
    let lens = [
        1, 2, 15, 16, 17, 31, 33, 128, 132, 768, 772, 4097, 6144, 6148, 32767, 32768, 32772, 98304,
        98308,
    ];
    for len in lens {
        for (shape, axis) in [([3, len], 1), ([len, 4], 0)] {
            let input = random(&shape, -4.0, 4.0, DType::F32, 6);
            let mut case = Case::new(&input, DType::F32, &[0, 1], 0);
            softmax::forward(case.expression(), Form::Softmax, element(DType::F32));
            let problem = case.along(axis);
            let plan = plan(&problem, &limits());
            let actual = read(case.run(&problem, &plan, &limits()).values, DType::F32);
            Tolerance::of(DType::F32).check_case(&actual, &input.softmax(axis), plan);
        }
    }
}

fn wide_indices_give_the_same() -> Skippable {
    widen_indices()?;
    every_plan_gives_softmax_and_its_totals(DType::F16);
    every_plan_picks_a_smoothed_cross_entropy(DType::F32);
    every_plan_normalises_a_layer();
    every_plan_gives_the_gradients();
    Ok(())
}

fn a_bad_plan_or_problem_is_refused() {
    let mut case = Case::new(&Array::new(&[2, 66], [0.0; 132]), DType::F32, &[0, 1], 0);
    softmax::forward(case.expression(), Form::Softmax, element(DType::F32));
    let problem = case.along(1);
    let good = plan(&problem, &limits());
    let bad = [
        Plan { lanes: 1, ..good },
        Plan { held: 0, ..good },
        Plan { splits: 2, ..good },
        Plan {
            direction: Direction::Columns,
            ..good
        },
    ];
    for plan in bad {
        assert!(
            matches!(plan.check(&problem, &limits()), Err(Error::Plan(_))),
            "{plan:?}"
        );
    }
    for problem in [
        Problem::picked(case.source.clone(), 1),
        Problem::elementwise(case.source),
    ] {
        assert!(matches!(problem, Err(Error::Problem(_))));
    }
}
