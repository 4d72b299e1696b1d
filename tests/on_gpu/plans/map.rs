use burn::tensor::DType;
use burn_jet_kernels::{
    Error, Layout, View,
    map::{Plan, Problem, Span, launch, launch_into, plan},
    transform::{Binary, Source},
};
use proptest::{prelude::*, sample::select};

use super::{handles, layout, limit_variants, read, upload};
use crate::{
    reference::Array,
    suite::{
        compare::Tolerance,
        harness::{FLOATS, Skippable, client, element, launched, limits, property, widen_indices},
        tensors::random,
    },
};

const COPIED: [DType; 6] = [
    DType::F32,
    DType::F16,
    DType::BF16,
    DType::U8,
    DType::I32,
    DType::I64,
];

trials! {
    any_layout_is_copied_to_any_other for COPIED,
    every_plan_evaluates_mixed_layouts for FLOATS,
    earlier_steps_are_stored_too_in_their_own_types for FLOATS,
    a_unit_keeps_to_its_image for FLOATS,
    an_output_may_lie_over_a_tensor_of_its_layout,
    a_part_is_copied_into_a_part,
    slices_and_flips_are_read_where_they_lie for [DType::F32, DType::F16, DType::U8],
    a_bad_plan_or_problem_is_refused,
    wide_indices_give_the_same,
}

fn run(problem: &Problem, plan: &Plan, views: &[View], dtype: DType) -> Array {
    let [_, folded] = limit_variants();
    let mut outputs = launched(views, |client, views| {
        launch(client, &folded, problem, plan, &handles(&views))
    });
    read(outputs.remove(0), dtype)
}

fn any_layout_is_copied_to_any_other(dtype: DType) {
    let shape = prop::collection::vec(select(&[1, 3, 8, 16, 33, 80][..]), 3);
    let order = || Just(vec![0, 1, 2]).prop_shuffle();
    let cases = (shape, order(), order(), select(&[0, 1, 16][..]));
    property(16, cases, |(shape, from, to, gap)| {
        let x = random(&shape, 0.0, 100.0, dtype, 1);
        let view = upload(&x, dtype, layout(dtype, &shape, &from, gap));
        let source = Source::plain(view.layout.clone());
        let problem = Problem::new(source, layout(dtype, &shape, &to, 0)).unwrap();
        let plan = plan(&problem, &limits());
        Tolerance::EXACT.check_case(&run(&problem, &plan, &[view], dtype), &x, plan);
    });
}

/// A tensor in the output's order, two transposed ones, and one for each channel and each image.
fn every_plan_evaluates_mixed_layouts(dtype: DType) {
    let (last, first) = ([0, 2, 1], [0, 1, 2]);
    for (shape, turned) in [
        ([2, 72, 136], first),
        ([3, 5, 67], first),
        ([2, 24, 50], last),
    ] {
        let [images, channels, _] = shape;
        let tensors = [
            (shape, last, dtype),
            (shape, turned, dtype),
            (shape, turned, DType::F32),
            ([1, channels, 1], first, DType::F32),
            ([images, 1, 1], first, dtype),
        ];
        let (mut arrays, mut views) = (Vec::new(), Vec::new());
        for (seed, (shape, order, dtype)) in (1..).zip(tensors) {
            arrays.push(random(&shape, -1.0, 1.0, dtype, seed));
            let placed = layout(dtype, &shape, &order, 0);
            views.push(upload(&arrays[arrays.len() - 1], dtype, placed));
        }
        let (mut source, mut expected) =
            (Source::plain(views[0].layout.clone()), arrays[0].clone());
        for place in 1..views.len() {
            source.tensors.push(views[place].layout.clone());
            let (so_far, next) = (source.expression.result(), source.expression.input(place));
            source.expression.binary(Binary::Sub, next, so_far);
            expected = arrays[place].zip(&expected, |next, so_far| next - so_far);
        }
        let problem = Problem::new(source, layout(dtype, &shape, &last, 0)).unwrap();

        let straight =
            [(1, 8, 1), (2, 1, 3), (4, 4, 2)].map(|(vector, in_flight, rounds)| Plan::Straight {
                vector,
                in_flight,
                rounds,
            });
        let tiled = [([1, 1], [16, 32]), ([4, 1], [256, 4]), ([2, 4], [4, 256])]
            .map(|(vectors, sides)| Plan::Tiled { vectors, sides });
        let chosen = plan(&problem, &limits());
        assert_eq!(matches!(chosen, Plan::Tiled { .. }), turned == first);
        let fits = |plan: &Plan| plan.check(&problem, &limits()).is_ok();
        for plan in straight
            .into_iter()
            .chain(tiled)
            .filter(fits)
            .chain([chosen])
        {
            let actual = run(&problem, &plan, &views, dtype);
            Tolerance::of_sum(dtype, 5, 1.0).check_case(&actual, &expected, (shape, plan));
        }
    }
}

/// Beside a tensor with a value for each image and channel.
fn a_unit_keeps_to_its_image(dtype: DType) {
    let order = [0, 2, 1];
    for shape @ [images, channels, _] in [[3, 8, 32], [2, 20, 301], [5, 3, 33]] {
        let arrays = [(shape, dtype), ([images, channels, 1], DType::F32)]
            .map(|(shape, dtype)| (random(&shape, -1.0, 1.0, dtype, 1), dtype));
        let views = (arrays.each_ref())
            .map(|(x, dtype)| upload(x, *dtype, layout(*dtype, &x.shape, &order, 0)));
        let mut source = Source::plain(views[0].layout.clone());
        source.tensors.push(views[1].layout.clone());
        let (x, mean) = (source.expression.result(), source.expression.input(1));
        source.expression.binary(Binary::Sub, x, mean);
        let problem = Problem::new(source, layout(dtype, &shape, &order, 0)).unwrap();
        let expected = arrays[0].0.zip(&arrays[1].0, |x, mean| x - mean);
        let slow = Plan::Straight {
            vector: 1,
            in_flight: 2,
            rounds: 3,
        };
        for plan in [plan(&problem, &limits()), slow] {
            let actual = run(&problem, &plan, &views, dtype);
            Tolerance::of_sum(dtype, 2, 1.0).check_case(&actual, &expected, (shape, plan));
        }
    }
}

fn an_output_may_lie_over_a_tensor_of_its_layout() {
    let (shape, order) = ([6, 40], [0, 1]);
    let alike = layout(DType::F32, &shape, &order, 0);
    let mut source = Source::plain(alike.clone());
    source.tensors.extend([
        layout(DType::F16, &shape, &order, 0),
        layout(DType::F32, &shape, &order, 8),
        layout(DType::F32, &[1, 40], &order, 0),
        alike.clone(),
        alike.clone(),
    ]);
    let mut spans = vec![Vec::new(); 4];
    spans.push(vec![span(0, 6, 1), span(39, 40, -1)]);
    let further = vec![(source.expression.result(), element(DType::BF16))];
    let problem = Problem::of_parts(source.clone(), &spans, alike.clone()).unwrap();
    let problem = problem.storing(further);
    assert_eq!(
        problem.overwritable(&plan(&problem, &limits())),
        [(0, 0), (5, 0), (1, 1)]
    );

    // A tile is read by other units than those that write it.
    source.tensors[1] = layout(DType::F32, &shape, &[1, 0], 0);
    let problem = Problem::new(source, alike).unwrap();
    assert_eq!(problem.overwritable(&plan(&problem, &limits())), []);
}

fn earlier_steps_are_stored_too_in_their_own_types(dtype: DType) {
    let shape = [3, 40, 72];
    for (order, is_tiled) in [([0, 1, 2], false), ([0, 2, 1], true)] {
        let x = random(&shape, -1.0, 1.0, dtype, 1);
        let view = upload(&x, dtype, layout(dtype, &shape, &order, 0));
        let mut source = Source::plain(view.layout.clone());
        let steps = &mut source.expression;
        let (input, zero) = (steps.result(), steps.constant(0.0));
        let (tripled, sign) = (
            steps.scaled(input, 3.0),
            steps.binary(Binary::Lower, input, zero),
        );
        steps.select(sign, input, zero);
        let further = [(tripled, DType::F32), (sign, DType::U32)];
        let problem = Problem::new(source, layout(dtype, &shape, &[0, 1, 2], 0)).unwrap();
        let problem = problem.storing(further.map(|(step, dtype)| (step, element(dtype))).into());
        let plan = plan(&problem, &limits());
        assert_eq!(matches!(plan, Plan::Tiled { .. }), is_tiled);
        let outputs = launched(&[view], |client, views| {
            launch(client, &limits(), &problem, &plan, &handles(&views))
        });
        let expected = [
            (dtype, x.map(|x| x.min(0.0))),
            (DType::F32, x.map(|x| f64::from(x as f32 * 3.0))),
            (DType::U32, x.map(|x| f64::from(x < 0.0))),
        ];
        assert_eq!(outputs.len(), expected.len());
        for (output, (dtype, expected)) in outputs.into_iter().zip(expected) {
            Tolerance::EXACT.check_case(&read(output, dtype), &expected, (plan, dtype));
        }
    }
}

fn a_part_is_copied_into_a_part() {
    const F32: DType = DType::F32;
    let (shape, part) = ([9, 24], [9, 8]);
    for (order, from, to) in [
        ([0, 1], 4, 12),
        ([0, 1], 3, 12),
        ([0, 1], 4, 5),
        ([1, 0], 5, 8),
    ] {
        let [x, y] = [1, 2].map(|seed| random(&shape, -1.0, 1.0, F32, seed));
        let source = upload(&x, F32, layout(F32, &shape, &order, 0));
        let target = upload(&y, F32, layout(F32, &shape, &[0, 1], 0));
        let written_part = Layout {
            shape: part.to_vec(),
            ..target.layout.clone()
        };
        let whole = Source {
            shape: part.to_vec(),
            ..Source::plain(source.layout.clone())
        };
        let spans = [vec![span(from, part[1], 1)]];
        let problem = Problem::of_parts(whole, &spans, written_part).unwrap();
        let problem = problem.stored_from(to);
        let plan = plan(&problem, &limits());
        launched(&[source, target.clone()], |client, views| {
            let (sources, target) = (handles(&views[..1]), handles(&views[1..]));
            launch_into(client, &limits(), &problem, &plan, &sources, &target)?;
            Ok(Vec::new())
        });
        let expected = Array::from_fn(&shape, |at| match (to..to + part[1]).contains(&at[1]) {
            true => x.at(&[at[0], at[1] - to + from]),
            false => y.at(at),
        });
        Tolerance::EXACT.check_case(&read(target, F32), &expected, (order, from, to));
    }
}

fn span(first: usize, len: usize, step: isize) -> Span {
    Span { first, len, step }
}

fn slices_and_flips_are_read_where_they_lie(dtype: DType) {
    let (shape, whole) = ([3, 8, 16], [7, 20, 40]);
    let spans = |len: usize| {
        let of = move |(lowest, step): (usize, isize)| {
            let reach = (len - 1) * step.unsigned_abs();
            span(lowest + if step < 0 { reach } else { 0 }, len, step)
        };
        (
            select(&[0, 0, 1, 2][..]),
            select(&[1, 1, -1, -1, 2, -2][..]),
        )
            .prop_map(of)
    };
    let orders = select(vec![[0, 1, 2], [0, 1, 2], [0, 2, 1]]);
    property(24, (shape.map(spans), orders), |(spans, order)| {
        let (x, y) = (
            random(&whole, 0.0, 50.0, dtype, 1),
            random(&shape, 0.0, 50.0, dtype, 2),
        );
        let views = [
            upload(&x, dtype, layout(dtype, &whole, &order, 0)),
            upload(&y, dtype, layout(dtype, &shape, &[0, 1, 2], 0)),
        ];
        let mut source = Source::plain(views[1].layout.clone());
        source.tensors.insert(0, views[0].layout.clone());
        let (part, other) = (source.expression.result(), source.expression.input(1));
        source.expression.binary(Binary::Add, part, other);
        let problem = Problem::of_parts(source, &[spans.into()], views[1].layout.clone()).unwrap();
        let plan = plan(&problem, &limits());
        if order[2] == 2 && spans[2].step.abs() == 1 {
            assert!(
                matches!(plan, Plan::Straight { vector: 4.., .. }),
                "{plan:?}"
            );
        }
        let expected = Array::from_fn(&shape, |at| {
            let index =
                |axis: usize| spans[axis].first as isize + at[axis] as isize * spans[axis].step;
            x.at(&[0, 1, 2].map(|axis| index(axis) as usize)) + y.at(at)
        });
        Tolerance::of(dtype).check_case(&run(&problem, &plan, &views, dtype), &expected, plan);
    });
}

fn wide_indices_give_the_same() -> Skippable {
    widen_indices()?;
    any_layout_is_copied_to_any_other(DType::U8);
    every_plan_evaluates_mixed_layouts(DType::F16);
    a_part_is_copied_into_a_part();
    slices_and_flips_are_read_where_they_lie(DType::F32);
    Ok(())
}

fn a_bad_plan_or_problem_is_refused() {
    let placed = layout(DType::F32, &[4, 6], &[0, 1], 0);
    let view = upload(
        &random(&[4, 6], 0.0, 1.0, DType::F32, 1),
        DType::F32,
        placed.clone(),
    );
    let source = Source::plain(placed.clone());
    let other = Problem::new(source.clone(), placed.permuted(&[1, 0]));
    assert!(matches!(other, Err(Error::Problem(_))));

    for spans in [span(5, 6, 1), span(4, 6, -1)] {
        let refusal = Problem::of_parts(source.clone(), &[vec![spans]], placed.clone());
        assert!(refusal.unwrap_err().to_string().contains("past an axis"));
    }

    let (problem, handles) = (Problem::new(source, placed).unwrap(), [view.handle]);
    let refusal = |problem: &Problem, plan: Plan| {
        let launched = launch(&client(), &limits(), problem, &plan, &handles);
        launched.unwrap_err().to_string()
    };
    let (vectors, sides) = ([1, 1], [32, 32]);
    assert!(refusal(&problem, Plan::Tiled { vectors, sides }).contains("transposed"));
    let beyond = problem.stored_from(1 << 20);
    assert!(refusal(&beyond, plan(&beyond, &limits())).contains("its buffer has"));
}
