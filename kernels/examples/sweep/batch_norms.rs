//! The plans to try for the launches of a batch norm in training, on channels-last images.

use burn_jet_kernels::{
    Layout, Limits, View,
    batch_norm::{self, Channel, Terms},
    dtype::F32,
    map,
    transform::{Binary, Expression, Source},
};

use crate::{
    Candidate, Client,
    case::{Case, buffer},
    recorded,
};

pub fn candidates<'a>(client: &'a Client, limits: Limits, case: &Case) -> Vec<Candidate<'a>> {
    let (shape, dtype, is_rectified) = (&case.shape, case.dtype, case.parameters == [1]);
    let images = Layout::with_innermost(dtype, shape, 1);
    let channels = |dtype| Layout::row_major(dtype, &[1, shape[1], 1, 1]);
    let (mut e, mut tensors) = (Expression::default(), Vec::new());
    let mut read = |e: &mut Expression, layout: Layout| {
        tensors.push(layout);
        e.input(tensors.len() - 1)
    };

    let x = read(&mut e, images.clone());
    let mut terms = Terms::Moments;
    if case.operator != "batch_norm_moments" {
        let moments = [F32; 2].map(|dtype| read(&mut e, channels(dtype)));
        let parameters = [dtype; 2].map(|dtype| read(&mut e, channels(dtype)));
        let (channel, zero) = (Channel::new(&mut e, moments, 1e-5), e.constant(0.0));
        let y = channel.forward(&mut e, x, parameters);
        let y = e.round(y, dtype);
        let mut passed = match case.operator.as_str() {
            "batch_norm" => y,
            _ => read(&mut e, images.clone()),
        };
        if is_rectified {
            let is_shut = e.binary(Binary::LowerEqual, y, zero);
            passed = e.select(is_shut, zero, passed);
        }
        e.last(passed);
        if case.operator == "batch_norm_sums" {
            terms = Terms::Products(passed, channel.normalised(&mut e, x));
        } else if case.operator == "batch_norm_backward" {
            let sums = [F32; 2].map(|dtype| read(&mut e, channels(dtype)));
            let count = images.elements() / shape[1];
            channel.backward(&mut e, [x, passed, parameters[0]], sums, count);
        }
    }

    let view = |(at, layout): (usize, &Layout)| View {
        handle: buffer(client, layout, usize::from(at > 0)),
        layout: layout.clone(),
    };
    let views = Vec::from_iter(tensors.iter().enumerate().map(view));
    let handles = |views: Vec<View>| Vec::from_iter(views.into_iter().map(|view| view.handle));
    let source = Source {
        shape: shape.clone(),
        dtype,
        tensors,
        expression: e,
    };
    if case.operator.ends_with('s') {
        let problem = batch_norm::Problem::new(source, terms).expect("a valid case");
        let candidate = |plan| {
            let (problem, name) = (problem.clone(), format!("{plan:?}"));
            recorded(client, name, views.clone(), move |client, views| {
                batch_norm::launch(client, &limits, &problem, &plan, &handles(views), &[F32])
            })
        };
        return (sums(&problem, &limits, shape[1]).into_iter().map(candidate)).collect();
    }
    let problem = map::Problem::new(source, images).expect("a valid case");
    let candidate = |plan| {
        let (problem, name) = (problem.clone(), format!("{plan:?}"));
        recorded(client, name, views.clone(), move |client, views| {
            map::launch(client, &limits, &problem, &plan, &handles(views))
        })
    };
    maps(&problem, &limits).into_iter().map(candidate).collect()
}

/// Vectors, and how many of them are in flight.
const LOADS: [(usize, usize); 5] = [(8, 2), (8, 4), (4, 2), (4, 4), (4, 8)];

fn maps(problem: &map::Problem, limits: &Limits) -> Vec<map::Plan> {
    let mut plans = vec![map::plan(problem, limits)];
    for (vector, in_flight) in LOADS {
        plans.extend([1, 2, 4, 8, 16].map(|rounds| map::Plan::Straight {
            vector,
            in_flight,
            rounds,
        }));
    }
    plans.retain(|plan| plan.check(problem, limits).is_ok());
    plans
}

fn sums(problem: &batch_norm::Problem, limits: &Limits, channels: usize) -> Vec<batch_norm::Plan> {
    let mut plans = vec![batch_norm::plan(problem, limits)];
    for (vector, in_flight) in LOADS {
        let blocks = channels.div_ceil(vector * 32);
        plans.extend([1, 2, 3, 4].map(|cubes| batch_norm::Plan {
            vector,
            in_flight,
            width: channels.div_ceil(vector * blocks),
            splits: (cubes * limits.multiprocessors / blocks).max(1),
        }));
    }
    plans.retain(|plan| plan.check(problem, limits).is_ok());
    plans
}
