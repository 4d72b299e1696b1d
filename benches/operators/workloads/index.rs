//! Embeddings, gathers and scatters at random indices, and the largest values of each row.

use std::{array, collections::BTreeMap};

use anyhow::{Result, ensure};
use burn::tensor::{
    IndexingUpdateOp, Tensor,
    backend::{AutodiffBackend, Backend},
    module::embedding,
};

use super::{
    Work, Workload,
    inputs::{CENTRED, Inputs, LOGITS},
    weighted_sum,
};
use crate::{
    cases::Case,
    check::{Expected, Reference, positions},
    host::Host,
};

pub fn embed<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let (shape @ [batch, length, width], [vocabulary]) = (case.dims()?, case.params()?);
    let (table, host_table) = inputs.float([vocabulary, width], CENTRED);
    let (tokens, host_tokens) = inputs.targets([batch, length], vocabulary);
    // Only the rows that are picked have to be read.
    let picked_bytes = batch * length * width * inputs.dtype.size();
    let input_bytes = host_tokens.bytes() + picked_bytes;
    let place = in_rows(host_tokens, width);
    if case.op == "embedding" {
        return Ok(Workload::single(
            Work::Traffic { input_bytes },
            move || unfused(embedding(table.clone(), tokens.clone())),
            move || gathered(&host_table, &shape, place),
        ));
    }
    let (m, host_m) = inputs.float(shape, CENTRED);
    let input_bytes = input_bytes + host_m.bytes();
    Ok(weighted_sum::<A, 2, 3>(
        Work::Traffic { input_bytes },
        (table, host_table),
        m,
        move |table| embedding(table, Tensor::from_inner(tokens.clone())),
        move |table| scattered(table.shape(), |_| 0.0, &host_m, place),
    ))
}

/// `gather` or `scatter`, with an index for each element.
pub fn along_axis<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    let (shape @ [_, width], [axis, count]) = (case.dims()?, case.params()?);
    ensure!(axis < 2, "the shape has no axis {axis}");
    let mut picked = shape;
    picked[axis] = count;
    let (x, host_x) = inputs.float(shape, CENTRED);
    let (indices, host_indices) = inputs.targets(picked, shape[axis]);
    // Only the elements that a gather picks have to be read.
    let input_bytes = host_indices.bytes() + host_indices.elements() * inputs.dtype.size();
    let place = move |i: usize| match axis {
        0 => host_indices.at(i) as usize * width + i % width,
        _ => i / count * width + host_indices.at(i) as usize,
    };
    if case.op == "gather" {
        return Ok(Workload::single(
            Work::Traffic { input_bytes },
            move || unfused(x.clone().gather(axis, indices.clone())),
            move || gathered(&host_x, &picked, place),
        ));
    }
    let (values, host_values) = inputs.float(picked, CENTRED);
    let add = IndexingUpdateOp::Add;
    Ok(Workload::single(
        inputs.traffic(),
        move || {
            x.clone()
                .scatter(axis, indices.clone(), values.clone(), add)
        },
        move || scattered(&shape, |i| host_x.at(i), &host_values, place),
    ))
}

/// `scatter_nd`, with an index for each row.
pub fn scatter_rows<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    let (shape @ [height, width], [count]) = (case.dims()?, case.params()?);
    let (x, host_x) = inputs.float(shape, CENTRED);
    let (rows, host_rows) = inputs.targets([count, 1], height);
    let (values, host_values) = inputs.float([count, width], CENTRED);
    let (place, add) = (in_rows(host_rows, width), IndexingUpdateOp::Add);
    Ok(Workload::single(
        inputs.traffic(),
        move || x.clone().scatter_nd(rows.clone(), values.clone(), add),
        move || scattered(&shape, |i| host_x.at(i), &host_values, place),
    ))
}

/// `topk` or `sort_descending` of each row.
pub fn largest<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    let (shape @ [rows, width], sorts) = (case.dims()?, case.op == "sort");
    let [kept] = if sorts { [width] } else { case.params()? };
    let (x, host) = inputs.float(shape, LOGITS);
    let call = move || match sorts {
        true => x.clone().sort_descending(1),
        false => x.clone().topk(kept, 1),
    };
    Ok(Workload::single(inputs.traffic(), call, move || {
        let mut sorted = host.to_vec();
        for row in sorted.chunks_mut(width) {
            row.sort_unstable_by(|a, b| b.total_cmp(a));
        }
        let element = |i| Reference::exact(sorted[i / kept * width + i % kept]);
        Expected::sampled("values", host.dtype(), &[rows, kept], 1, element)
    }))
}

/// burn would fuse a batch of like lookups, and read their operands once. It cannot fuse this view.
fn unfused<B: Backend, const D: usize>(x: Tensor<B, D>) -> Tensor<B, D> {
    let reversed: [usize; D] = array::from_fn(|axis| D - 1 - axis);
    x.permute(reversed).permute(reversed)
}

/// The place in a table of each element of the `rows` that are picked from it.
fn in_rows(rows: Host, width: usize) -> impl Fn(usize) -> usize {
    move |i| rows.at(i / width) as usize * width + i % width
}

fn gathered(table: &Host, shape: &[usize], place: impl Fn(usize) -> usize) -> Expected {
    let element = |i| Reference::exact(table.at(place(i)));
    Expected::sampled("result", table.dtype(), shape, 1, element)
}

/// `start`, with each of `values` added at its place. Half of the samples are such places.
fn scattered(
    shape: &[usize],
    start: impl Fn(usize) -> f64,
    values: &Host,
    place: impl Fn(usize) -> usize,
) -> Expected {
    let hit = positions(values.elements(), 1).into_iter().map(&place);
    let sampled = hit.chain(positions(shape.iter().product(), 1));
    let mut terms = BTreeMap::from_iter(sampled.map(|at| (at, vec![start(at)])));
    for i in 0..values.elements() {
        if let Some(terms) = terms.get_mut(&place(i)) {
            terms.push(values.at(i));
        }
    }
    let sum = |(at, terms): (usize, Vec<f64>)| (at, Reference::sum(terms.len(), |i| terms[i]));
    Expected::new(
        "sums",
        values.dtype(),
        shape,
        terms.into_iter().map(sum).collect(),
    )
}
