use burn::tensor::DType;
use burn_jet_kernels::{
    View,
    index::{
        self, Form,
        scatter::{self, Plan, Update},
    },
    sort,
};

use super::{layout, limit_variants, read, upload};
use crate::{
    reference::Array,
    suite::{
        compare::{Tolerance, stored},
        harness::{Skippable, element, launched, limits, property, widen_indices},
    },
};

const DTYPES: [DType; 5] = [DType::F32, DType::F16, DType::BF16, DType::I32, DType::I64];

trials! {
    every_form_and_plan_agrees_with_the_reference for DTYPES,
    every_update_counts_every_term,
    indices_of_any_type_are_checked for [DType::I64, DType::U32, DType::I8],
    sorts_agree_with_the_reference for DTYPES,
    sorts_of_any_length_agree_with_the_reference,
    wide_indices_agree_too,
}

/// Small whole numbers, whose sums are exact in any order.
fn whole(shape: &[usize], low: f64, high: f64, seed: u64) -> Array {
    Array::random(shape, low, high, seed).map(f64::floor)
}

/// `array` row-major and pitched by a vector, or else with its axes reversed.
fn view(array: &Array, dtype: DType, reversed: bool) -> View {
    let mut order = Vec::from_iter(0..array.shape.len());
    if reversed {
        order.reverse();
    }
    upload(array, dtype, layout(dtype, &array.shape, &order, 8))
}

fn check(form: Form, table: &Array, indices: &Array, dtypes: [DType; 2], updates: &[Update]) {
    let [dtype, index] = dtypes;
    let picked = table.gather(form, indices, 7.0);
    let terms = whole(&picked.shape, -2.0, 3.0, 3);
    for (reversed, limits) in [false, true].into_iter().zip(limit_variants()) {
        let case = (form, &table.shape, &indices.shape, reversed);
        let (own, at) = (view(table, dtype, reversed), view(indices, index, reversed));
        let mut found = launched(&[own, at.clone()], |client, views| {
            let operands = [&views[0], &views[1]];
            Ok(vec![index::gather(client, &limits, form, operands, 7.0)?])
        });
        Tolerance::EXACT.check_case(&read(found.remove(0), dtype), &picked, case);

        let plans = [Plan::Serial, Plan::Sorted { chunk: 3 }];
        for (&update, plan) in updates.iter().flat_map(|u| plans.map(|plan| (u, plan))) {
            let [own, added] = [table, &terms].map(|array| view(array, dtype, reversed));
            let views = [own, at.clone(), added];
            let layouts = views.each_ref().map(|view| view.layout.clone());
            let problem = scatter::Problem::new(form, layouts, update).unwrap();
            launched(&views, |client, views| {
                let operands = [&views[0], &views[1], &views[2]];
                scatter::launch(client, &limits, &problem, plan, operands)?;
                Ok(Vec::new())
            });
            Tolerance::EXACT.check_case(
                &read(views[0].clone(), dtype),
                &table.scatter(form, indices, &terms, update),
                (case, update, plan),
            );
        }
    }
}

/// Some indices of each lie out of range, on both sides.
fn every_form_and_plan_agrees_with_the_reference(dtype: DType) {
    let table = whole(&[4, 3, 16], -9.0, 9.0, 1);
    let all: [(Form, &[usize], f64); 6] = [
        (Form::Slices(0), &[37], 5.0),
        (Form::Elements(1), &[4, 20, 16], 4.0),
        (Form::Points, &[5, 7, 2], 4.0),
        (Form::Slices(2), &[70], 17.0),
        (Form::Elements(2), &[4, 3, 1], 17.0),
        (Form::Points, &[40, 3], 4.0),
    ];
    for &(form, shape, end) in &all[..if dtype == DType::F32 { 6 } else { 2 }] {
        let indices = whole(shape, -1.0, end, 2);
        check(form, &table, &indices, [dtype, DType::I32], &[Update::Add]);
    }
}

fn every_update_counts_every_term() {
    let mut table = whole(&[5, 4], -2.0, 3.0, 1);
    table.values[1] = f64::NAN;
    let updates = [Update::Assign, Update::Mul, Update::Min, Update::Max];
    let indices = whole(&[29, 1], 0.0, 3.0, 2);
    check(
        Form::Points,
        &table,
        &indices,
        [DType::F32, DType::I32],
        &updates,
    );
}

/// The low 32 bits of a huge index name an element.
fn indices_of_any_type_are_checked(index: DType) {
    let far = match index {
        DType::I64 => [2f64.powi(32) + 1.0, -(2f64.powi(32))],
        DType::U32 => [2f64.powi(31), 2f64.powi(32) - 1.0],
        _ => [-128.0, -1.0],
    };
    let indices = Array::new(&[5], [1.0, far[0], 127.0, far[1], 1.0]);
    let table = whole(&[300, 4], -9.0, 9.0, 1);
    check(
        Form::Slices(0),
        &table,
        &indices,
        [DType::F32, index],
        &[Update::Add],
    );
}

fn check_sort(x: &Array, dtype: DType, axis: usize, descending: bool, keep: usize) {
    let problem = sort::Problem {
        axis,
        descending,
        keep,
        positions: element(DType::I32),
    };
    let input = view(x, dtype, descending);
    let results = launched(&[input], |client, views| {
        sort::launch(client, &limits(), &problem, &views[0]).map(Vec::from)
    });
    let [values, order] = <[View; 2]>::try_from(results).unwrap();
    let expected = x.sorted(axis, descending, keep);
    let case = (&x.shape, &problem);
    Tolerance::EXACT.check_case(&read(values, dtype), &expected[0], case);
    Tolerance::EXACT.check_case(&read(order, DType::I32), &expected[1], case);
}

fn sorts_agree_with_the_reference(dtype: DType) {
    let mut x = whole(&[2, 530, 3], -40.0, 40.0, 1).map(|x| stored(x, dtype));
    if dtype.is_float() {
        let specials = [f64::NAN, f64::INFINITY, -f64::NAN, f64::NEG_INFINITY, -0.0];
        (x.values.iter_mut().step_by(53).zip(specials.iter().cycle())).for_each(|(x, s)| *x = *s);
    }
    check_sort(&x, dtype, 1, false, 530);
    check_sort(&x, dtype, 1, true, 11);
}

fn sorts_of_any_length_agree_with_the_reference() {
    let check = |len: usize, keep: usize, descending| {
        let x = whole(&[3, len], 0.0, 50.0, len as u64);
        check_sort(&x, DType::F32, 1, descending, keep.min(len));
    };
    for len in [1, 2, 8, 9, 64, 65, 4097] {
        check(len, len, false);
    }
    let cases = (1..700usize, 1..90usize, proptest::bool::ANY);
    property(24, cases, |(len, keep, descending)| {
        check(len, keep, descending)
    });
}

fn wide_indices_agree_too() -> Skippable {
    widen_indices()?;
    every_form_and_plan_agrees_with_the_reference(DType::F16);
    sorts_agree_with_the_reference(DType::F32);
    Ok(())
}
