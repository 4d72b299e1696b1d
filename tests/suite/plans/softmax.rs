use burn::tensor::DType;
use burn_jet_kernels::{
    Direction, Limits,
    softmax::{Form, Plan, Problem, Registers, launch, plan},
    transform::Source,
};

use super::{layout, limit_variants, read, upload};
use crate::{
    reference::{Array, fold},
    suite::{
        compare::Tolerance,
        harness::{FLOATS, client, limits},
        tensors::random,
    },
};

trials! {
    every_plan_gives_softmax_and_its_statistics for FLOATS,
    chosen_plans_are_right_around_each_threshold,
}

fn check(
    input: &Array,
    dtype: DType,
    gap: usize,
    axis: usize,
    form: Form,
    limits: &Limits,
    plans: impl Fn(&Problem) -> Vec<Plan>,
) {
    let view = upload(input, dtype, layout(dtype, &input.shape, &[0, 1], gap));
    let problem = Problem::new(Source::plain(view.layout.clone()), axis, form, true).unwrap();
    let max = input.reduce(&[axis], fold::max);
    let sum = input
        .zip(&max, |x, max| (x - max).exp())
        .reduce(&[axis], fold::sum);
    let (expected, tolerance) = match form {
        Form::Softmax => (input.softmax(axis), Tolerance::of(dtype)),
        Form::LogSoftmax => (input.log_softmax(axis), Tolerance::of_sum(dtype, 1, 1.0)),
    };
    for plan in plans(&problem) {
        let output = launch(
            &client(),
            limits,
            &problem,
            &plan,
            std::slice::from_ref(&view.handle),
        )
        .unwrap();
        let case = (plan, limits.plane);
        tolerance.check_case(&read(output.values, dtype), &expected, case);
        for (view, expected) in output.statistics.unwrap().into_iter().zip([&max, &sum]) {
            Tolerance::of(dtype).check_case(&read(view, dtype), expected, case);
        }
    }
}

fn every_plan_gives_softmax_and_its_statistics(dtype: DType) {
    let cases = [
        ([19, 56], 8, 1, Form::Softmax),
        ([56, 40], 0, 0, Form::LogSoftmax),
    ];
    for (shape, gap, axis, form) in cases {
        // One row of -inf alone, one with a NaN, and one with a single finite value at its end.
        let noise = random(&shape, -4.0, 4.0, dtype, 5);
        let input = Array::from_fn(&shape, |at| match (at[1 - axis], at[axis]) {
            (1, _) | (3, ..55) => f64::NEG_INFINITY,
            (2, 17) => f64::NAN,
            _ => noise.at(at),
        });
        for limits in limit_variants() {
            check(&input, dtype, gap, axis, form, &limits, |problem| {
                let mut plans = vec![Plan::ThreePass];
                for direction in [Direction::Rows, Direction::Columns] {
                    for (vector, held, lanes) in
                        [(1, 1, 64), (1, 4, 16), (4, 4, 4), (4, 4, 16), (4, 4, 256)]
                    {
                        let plan = Registers {
                            direction,
                            vector,
                            held,
                            units: 256,
                            lanes,
                        };
                        plans.extend(plan.check(problem, &limits).map(|()| Plan::Registers(plan)));
                    }
                }
                assert!(plans.len() >= 7);
                plans
            });
        }
    }
}

fn chosen_plans_are_right_around_each_threshold() {
    for len in [
        1, 2, 15, 16, 17, 512, 516, 4096, 4097, 4100, 8196, 32767, 32768, 32772,
    ] {
        for (shape, axis) in [([3, len], 1), ([len, 4], 0)] {
            let input = random(&shape, -4.0, 4.0, DType::F32, 6);
            check(
                &input,
                DType::F32,
                0,
                axis,
                Form::Softmax,
                &limits(),
                |problem| vec![plan(problem, &limits())],
            );
        }
    }
}
