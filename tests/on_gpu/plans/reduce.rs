use burn::tensor::DType;
use burn_jet_kernels::{
    Direction, Error, Layout, Limits, View,
    reduce::{Output, Plan, Problem, Reduction, launch, plan},
    transform::{Binary, Source},
};
use proptest::{
    prelude::*,
    sample::{select, subsequence},
};

use super::{handles, layout, limit_variants, read, upload};
use crate::{
    reference::{Array, fold},
    suite::{
        compare::Tolerance,
        harness::{
            FLOATS, Skippable, assert_panics, client, element, launched, limits, property,
            widen_indices,
        },
        tensors::random,
    },
};

trials! {
    every_plan_sums for FLOATS,
    every_plan_finds_the_first_extreme for [DType::F32, DType::F16, DType::I32],
    any_plan_reduces_any_view for [DType::F32, DType::BF16, DType::I32],
    long_odd_rows_are_reduced_in_segments for FLOATS,
    odd_rows_are_read_over_their_pitch_only_where_there_is_room for FLOATS,
    tensors_of_different_pitch_are_combined for FLOATS,
    chosen_plans_are_right_around_each_threshold,
    a_buffer_of_more_than_2_to_the_32_elements_is_read_to_its_end,
    a_bad_plan_or_buffer_is_refused,
    wide_indices_give_the_same,
}

fn run(problem: &Problem, plan: &Plan, limits: &Limits, view: &View) -> Output {
    run_on_all(problem, plan, limits, std::slice::from_ref(view))
}

fn run_on_all(problem: &Problem, plan: &Plan, limits: &Limits, views: &[View]) -> Output {
    let mut outputs = launched(views, |client, views| {
        let Output { values, indices } = launch(client, limits, problem, plan, &handles(&views))?;
        Ok([values].into_iter().chain(indices).collect())
    });
    Output {
        values: outputs.remove(0),
        indices: outputs.pop(),
    }
}

/// Plans of every kind that suit `problem`.
fn plans(problem: &Problem, limits: &Limits) -> Vec<Plan> {
    let chosen = plan(problem, limits);
    let mut plans = Vec::new();
    for direction in [Direction::Rows, Direction::Columns] {
        for vector in [1, chosen.vector] {
            for lanes in [1, 4, 32, 256] {
                for splits in [1, 3, 70] {
                    plans.push(Plan {
                        direction,
                        vector,
                        lanes,
                        splits,
                        in_flight: 4,
                        ..chosen
                    });
                }
            }
        }
    }
    plans.retain(|plan| plan.check(problem, limits).is_ok());
    assert!(plans.len() >= 24);
    plans
}

/// Aligned rows, unaligned ones, pitched ones, and columns: shape, gap and axis.
const MATRICES: [([usize; 2], usize, usize); 4] = [
    ([5, 1104], 0, 1),
    ([9, 1101], 0, 1),
    ([3, 1099], 5, 1),
    ([301, 24], 8, 0),
];

fn every_plan_sums(dtype: DType) {
    for (shape, gap, axis) in MATRICES {
        let input = random(&shape, -1.0, 1.0, dtype, 1);
        let view = upload(&input, dtype, layout(dtype, &shape, &[0, 1], gap));
        let source = Source::plain(view.layout.clone());
        let problem = Problem::new(source, &[axis], Reduction::Sum, element(dtype)).unwrap();
        let expected = input.reduce(&[axis], fold::sum);
        for limits in limit_variants() {
            for plan in plans(&problem, &limits) {
                let actual = read(run(&problem, &plan, &limits, &view).values, dtype);
                Tolerance::of_sum(dtype, shape[axis], 1.0).check_case(
                    &actual,
                    &expected,
                    (plan, limits.plane),
                );
            }
        }
    }
}

fn every_plan_finds_the_first_extreme(dtype: DType) {
    for (shape, gap, axis) in MATRICES {
        // Few values, so that there are many ties; one output of the lowest value alone, one with
        // the maximum again at its very end, and one with two NaN.
        let lowest = if dtype.is_float() {
            f64::NEG_INFINITY
        } else {
            f64::from(i32::MIN)
        };
        let noise = Array::random(&shape, 0.0, 60.0, 2);
        let input = Array::from_fn(&shape, |at| match (at[1 - axis], at[axis]) {
            (0, _) => lowest,
            (1, position) if position == 200 || position == shape[axis] - 1 => 70.0,
            (2, 150 | 290) if dtype.is_float() => f64::NAN,
            _ => noise.at(at).floor(),
        });
        let view = upload(&input, dtype, layout(dtype, &shape, &[0, 1], gap));
        let source = Source::plain(view.layout.clone());
        let problem = Problem::indexed(source, axis, Reduction::Max, element(DType::I32)).unwrap();
        let expected = [fold::max, fold::argmax].map(|fold| input.reduce(&[axis], fold));
        for limits in limit_variants() {
            for plan in plans(&problem, &limits) {
                let Output { values, indices } = run(&problem, &plan, &limits, &view);
                let case = (plan, limits.plane);
                Tolerance::EXACT.check_case(&read(values, dtype), &expected[0], case);
                Tolerance::EXACT.check_case(
                    &read(indices.unwrap(), DType::I32),
                    &expected[1],
                    case,
                );
            }
        }
    }
}

fn any_plan_reduces_any_view(dtype: DType) {
    type Fold = fn(&[f64]) -> f64;
    let reductions: Vec<(Reduction, Fold)> = vec![
        (Reduction::Sum, fold::sum),
        (Reduction::Mean, fold::mean),
        (Reduction::Max, fold::max),
        (Reduction::Min, fold::min),
        (Reduction::Any, fold::any),
        (Reduction::All, fold::all),
    ];
    let lens = select(vec![1, 2, 3, 4, 8, 13, 16, 33]);
    let views = prop::collection::vec(lens, 1..=4).prop_flat_map(|shape| {
        let axes = Vec::from_iter(0..shape.len());
        (
            Just(shape),
            Just(axes.clone()).prop_shuffle(),
            subsequence(axes.clone(), 1..=axes.len()),
        )
    });
    let choices = (
        select(vec![0, 0, 1, 8]),
        select(reductions),
        any::<prop::sample::Index>(),
        0..2usize,
    );
    property(
        32,
        (views, choices),
        |((shape, order, axes), (gap, (reduction, fold), choice, variant))| {
            let input = Array::random(&shape, -20.0, 20.0, 3).map(f64::trunc);
            let view = upload(&input, dtype, layout(dtype, &shape, &order, gap));
            let problem = Problem::new(
                Source::plain(view.layout.clone()),
                &axes,
                reduction,
                element(dtype),
            )
            .unwrap();
            let limits = limit_variants()[variant];
            let plan = *choice.get(&plans(&problem, &limits));
            let expected = input.reduce(&axes, fold);
            let expected = if dtype.is_float() {
                expected
            } else {
                expected.map(f64::trunc)
            };
            let actual = read(run(&problem, &plan, &limits, &view).values, dtype);
            Tolerance::of(dtype).check_case(&actual, &expected, plan);
        },
    );
}

fn long_odd_rows_are_reduced_in_segments(dtype: DType) {
    let cases = [
        ([3, 5, 601], 0, &[0, 2][..]),
        ([3, 5, 601], 7, &[0, 1, 2]),
        ([1, 8200, 257], 7, &[0, 1, 2]),
    ];
    // The last has rows that are long enough in f32 alone, and so many that they take vectors too.
    for (shape, gap, axes) in cases
        .into_iter()
        .filter(|(shape, ..)| shape[2] * dtype.size() >= 1024)
    {
        let input = random(&shape, -1.0, 1.0, dtype, 5);
        let view = upload(&input, dtype, layout(dtype, &shape, &[0, 1, 2], gap));
        let problem = Problem::new(
            Source::plain(view.layout.clone()),
            axes,
            Reduction::Mean,
            element(dtype),
        )
        .unwrap();
        let chosen = plan(&problem, &limits());
        assert!(chosen.vector >= 4);
        for plan in [
            chosen,
            Plan {
                splits: 2,
                ..chosen
            },
        ] {
            let actual = read(run(&problem, &plan, &limits(), &view).values, dtype);
            Tolerance::of_sum(dtype, 1, 1.0).check_case(
                &actual,
                &input.reduce(axes, fold::mean),
                plan,
            );
        }
    }
}

fn odd_rows_are_read_over_their_pitch_only_where_there_is_room(dtype: DType) {
    for (width, gap) in [(3, 5), (13, 3), (201, 7)] {
        // The last of 41 rows gives the first 40 their room, as the pitch of an allocation does.
        let all = random(&[41, width], -1.0, 1.0, dtype, 6);
        let mut view = upload(&all, dtype, layout(dtype, &all.shape, &[0, 1], gap));
        let handles = [view.handle.clone()];
        let reduce = |view: &View, problem: Result<Problem, Error>| {
            let problem = problem.unwrap().over_pitch(&handles);
            let plan = plan(&problem, &limits());
            (plan.vector, run(&problem, &plan, &limits(), view))
        };
        let source = |view: &View| Source::plain(view.layout.clone());
        let mean = |view: &View, axes: &[usize]| {
            let problem = Problem::new(source(view), axes, Reduction::Mean, element(dtype));
            reduce(view, problem)
        };
        assert_eq!(mean(&view, &[0]).0, 1);

        view.layout.shape[0] = 40;
        let input = Array::from_fn(&[40, width], |at| all.at(at));
        for axes in [&[0][..], &[1], &[0, 1]] {
            let (vector, output) = mean(&view, axes);
            assert!(vector >= 4);
            let expected = input.reduce(axes, fold::mean);
            Tolerance::of_sum(dtype, 1, 1.0).check(&read(output.values, dtype), &expected);
        }
        for axis in [0, 1] {
            let problem =
                Problem::indexed(source(&view), axis, Reduction::Min, element(DType::I32));
            let Output { values, indices } = reduce(&view, problem).1;
            assert_eq!(read(values, dtype), input.reduce(&[axis], fold::min));
            let indices = read(indices.unwrap(), DType::I32);
            assert_eq!(indices, input.reduce(&[axis], fold::argmin));
        }
    }
}

fn tensors_of_different_pitch_are_combined(dtype: DType) {
    for (width, gaps, axis) in [(601, [7, 0], 1), (601, [0, 7], 1), (64, [0, 1], 0)] {
        let [a, b] = [7, 8].map(|seed| random(&[9, width], -1.0, 1.0, dtype, seed));
        let views = [(&a, gaps[0]), (&b, gaps[1])]
            .map(|(array, gap)| upload(array, dtype, layout(dtype, &array.shape, &[0, 1], gap)));
        let mut source = Source::plain(views[0].layout.clone());
        source.tensors.push(views[1].layout.clone());
        let (x, y) = (source.expression.result(), source.expression.input(1));
        source.expression.binary(Binary::Mul, x, y);
        let problem = Problem::new(source, &[axis], Reduction::Sum, element(dtype)).unwrap();
        let plan = plan(&problem, &limits());
        assert!(plan.vector >= 4);
        let output = run_on_all(&problem, &plan, &limits(), &views);
        let expected = a.zip(&b, |a, b| a * b).reduce(&[axis], fold::sum);
        Tolerance::of_sum(dtype, width, 1.0).check(&read(output.values, dtype), &expected);
    }
}

fn chosen_plans_are_right_around_each_threshold() {
    let lens = (0..=17).flat_map(|power| [(1 << power) + 1, 1 << power, (2 << power) - 1]);
    for len in lens {
        for (shape, axis) in [([3, len], 1), ([len, 4], 0)] {
            // Whole numbers, so that an element counted twice or never shows at any length.
            let input = Array::random(&shape, 1.0, 9.0, 4).map(f64::trunc);
            let view = upload(
                &input,
                DType::F32,
                Layout::row_major(element(DType::F32), &shape),
            );
            let source = Source::plain(view.layout.clone());
            let problem =
                Problem::new(source, &[axis], Reduction::Sum, element(DType::F32)).unwrap();
            let plan = plan(&problem, &limits());
            let actual = read(run(&problem, &plan, &limits(), &view).values, DType::F32);
            Tolerance::EXACT.check_case(&actual, &input.reduce(&[axis], fold::sum), plan);
        }
    }
}

fn a_buffer_of_more_than_2_to_the_32_elements_is_read_to_its_end() -> Skippable {
    let len = (1 << 32) + 1001;
    if !limits().wide_addresses || client().properties().memory.max_page_size < 2 * len as u64 {
        return Err("the device has no room for 2^32 elements");
    }
    let mut bytes = vec![0u8; len];
    bytes[len - 500] = 7;
    let layout = Layout::row_major(element(DType::U8), &[len]);
    let view = View {
        handle: client().create_from_slice(&bytes),
        layout,
    };
    let problem = Problem::indexed(
        Source::plain(view.layout.clone()),
        0,
        Reduction::Max,
        element(DType::I64),
    )
    .unwrap();
    let Output { values, indices } = run(&problem, &plan(&problem, &limits()), &limits(), &view);
    assert_eq!(read(values, DType::U8).values, [7.0]);
    assert_eq!(
        read(indices.unwrap(), DType::I64).values,
        [(len - 500) as f64]
    );
    Ok(())
}

fn wide_indices_give_the_same() -> Skippable {
    widen_indices()?;
    every_plan_sums(DType::F16);
    every_plan_finds_the_first_extreme(DType::F32);
    any_plan_reduces_any_view(DType::I32);
    long_odd_rows_are_reduced_in_segments(DType::F32);
    tensors_of_different_pitch_are_combined(DType::F32);
    Ok(())
}

fn a_bad_plan_or_buffer_is_refused() {
    let f32 = element(DType::F32);
    let sum = |shape: &[usize], axis| {
        Problem::new(
            Source::plain(Layout::row_major(f32, shape)),
            &[axis],
            Reduction::Sum,
            f32,
        )
    };
    let problem = sum(&[4, 6], 0).unwrap();
    let good = plan(&problem, &limits());
    let attempt = |plan: Plan, bytes| {
        launch(
            &client(),
            &limits(),
            &problem,
            &plan,
            &[client().empty(bytes)],
        )
    };
    assert!(matches!(
        attempt(Plan { vector: 4, ..good }, 96),
        Err(Error::Plan(_))
    ));
    assert!(matches!(
        attempt(Plan { lanes: 3, ..good }, 96),
        Err(Error::Plan(_))
    ));
    assert_panics(&["spans 96 bytes", "has 92"], || attempt(good, 92).unwrap());
    assert_panics(&["[4, 6] has no axis 2"], || sum(&[4, 6], 2).unwrap());
}
