use burn::tensor::DType;
use burn_jet_kernels::{
    View,
    batch_norm::{Plan, Problem, Terms, launch, plan},
    dtype,
    transform::Source,
};

use super::{handles, layout, limit_variants, read, upload};
use crate::{
    reference::{Array, fold},
    suite::{
        compare::Tolerance,
        harness::{FLOATS, Skippable, launched, limits, widen_indices},
        tensors::random,
    },
};

trials! {
    every_plan_gives_the_moments_and_the_products for FLOATS,
    a_large_mean_or_an_outlier_costs_the_variance_no_digits,
    wide_indices_give_the_same,
}

const F32: DType = DType::F32;
const OTHERS: [usize; 2] = [0, 2];

fn run(problem: &Problem, plan: &Plan, views: &[View]) -> [Array; 2] {
    let [_, folded] = limit_variants();
    let results = launched(views, |client, views| {
        launch(
            client,
            &folded,
            problem,
            plan,
            &handles(&views),
            &[dtype::F32],
        )
    });
    [0, 1].map(|result| read(results[result].clone(), F32))
}

fn per_channel(x: &Array, fold: fn(&[f64]) -> f64) -> Array {
    Array::new(&x.shape[1..2], x.reduce(&OTHERS, fold).values)
}

pub fn moments(x: &Array) -> [Array; 2] {
    let squares = x.zip(&x.reduce(&OTHERS, fold::mean), |x, mean| (x - mean).powi(2));
    [x, &squares].map(|terms| per_channel(terms, fold::mean))
}

fn every_plan_gives_the_moments_and_the_products(dtype: DType) {
    let layouts = [
        ([3, 24, 211], [0, 2, 1], 0),
        ([2, 280, 19], [0, 2, 1], 8),
        ([5, 7, 301], [0, 2, 1], 1),
        ([2, 8, 9], [0, 1, 2], 0),
        ([1, 8, 1], [0, 2, 1], 0),
    ];
    for (shape, order, gap) in layouts {
        let [x, y] = [1, 2].map(|seed| random(&shape, -1.0, 2.0, dtype, seed));
        let views = [&x, &y].map(|array| upload(array, dtype, layout(dtype, &shape, &order, gap)));
        let mut source = Source::plain(views[0].layout.clone());
        let of_moments = Problem::new(source.clone(), Terms::Moments).unwrap();
        source.tensors.push(views[1].layout.clone());
        let terms = Terms::Products(source.expression.result(), source.expression.input(1));
        let of_products = Problem::new(source, terms).unwrap();
        let sums = [&x, &x.zip(&y, |x, y| x * y)].map(|terms| per_channel(terms, fold::sum));

        let cases = [
            (of_moments, &views[..1], moments(&x)),
            (of_products, &views[..], sums),
        ];
        for (problem, views, expected) in cases {
            let chosen = plan(&problem, &limits());
            let others = [(3, 1), (256, 2), (5, 300)].map(|(width, splits)| Plan {
                width,
                splits,
                ..chosen
            });
            for plan in others.into_iter().chain([chosen]) {
                let tolerance = Tolerance::of_sum(F32, shape[0] * shape[2], 4.0);
                for (actual, expected) in run(&problem, &plan, views).iter().zip(&expected) {
                    tolerance.check_case(actual, expected, (shape, plan));
                }
            }
        }
    }
}

fn a_large_mean_or_an_outlier_costs_the_variance_no_digits() {
    let shape = [2, 4, 5000];
    let noise = random(&shape, 9999.0, 10001.0, F32, 3);
    let x = Array::from_fn(&shape, |at| match at {
        [0, 1, 0] => 0.0,
        [_, 2, _] => 3.0,
        [1, 3, 7] => f64::NAN,
        _ => noise.at(at),
    });
    let view = upload(&x, F32, layout(F32, &shape, &[0, 2, 1], 0));
    let problem = Problem::new(Source::plain(view.layout.clone()), Terms::Moments).unwrap();
    let actual = run(&problem, &plan(&problem, &limits()), &[view]);
    for (actual, expected) in actual.iter().zip(&moments(&x)) {
        Tolerance::of(F32).check(actual, expected);
    }
}

fn wide_indices_give_the_same() -> Skippable {
    widen_indices()?;
    every_plan_gives_the_moments_and_the_products(DType::F16);
    Ok(())
}
