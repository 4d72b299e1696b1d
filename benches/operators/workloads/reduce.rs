//! Reductions: whole, along an axis, and with a transform of their input.

use std::{array, f64::consts::LN_2};

use anyhow::{Result, bail, ensure};
use burn::tensor::{DType, Distribution, Element, Float, Int, Tensor, backend::Backend, linalg};
use burn_backend::tensor::Ordered;

use super::{
    Output, Workload,
    inputs::{CENTRED, Inputs},
    lanes::{Lane, Lanes},
};
use crate::{
    cases::Case,
    check::{Expected, Reference},
    host::{Host, fold, total},
};

/// What a lane of a tensor reduces to.
type Reduce = fn(&Host, Lane) -> Reference;

/// A reduction case, apart from its dtype.
struct Problem<'a, const D: usize> {
    op: &'a str,
    shape: [usize; D],
    /// The axes as they lie in memory, outermost first.
    order: [usize; D],
    axis: usize,
    lanes: Lanes,
}

pub fn build<B: Backend, const D: usize>(case: &Case, inputs: Inputs<B>) -> Result<Workload> {
    let shape = case.dims::<D>()?;
    let (op, order) = match case.op.strip_suffix("_permuted") {
        Some(op) => (op, array::from_fn(|place| D - 1 - place)),
        None => (case.op.as_str(), array::from_fn(|place| place)),
    };
    let (axis, lanes) = if op.ends_with("_all") {
        (0, Lanes::whole(&shape))
    } else {
        let axis = case.axis()?;
        (axis, Lanes::along(&shape, axis))
    };
    let problem = Problem {
        op,
        shape,
        order,
        axis,
        lanes,
    };
    match op {
        _ if inputs.dtype.is_bool() => logical(problem, inputs),
        _ if inputs.dtype.is_int() => numeric::<B, D, Int>(problem, inputs),
        "var" | "l2_norm" | "exp_sum_dim" => transformed(problem, inputs),
        "mul_sum_dim" => Ok(product_sum(problem, inputs)),
        _ => numeric::<B, D, Float>(problem, inputs),
    }
}

fn numeric<B: Backend, const D: usize, K>(
    problem: Problem<D>,
    mut inputs: Inputs<B>,
) -> Result<Workload>
where
    K: Ordered<B> + 'static,
    K::Elem: Element,
{
    let Problem {
        op,
        shape,
        order,
        axis,
        lanes,
    } = problem;
    let dtype = inputs.dtype;
    // Normal values have few ties at their extremes, so a search that skips a part is found out.
    let searches = op.contains("max") || op.contains("min");
    let values = match (searches, dtype.is_int()) {
        (true, true) => Distribution::Normal(0.0, 1e6),
        (true, false) => Distribution::Normal(0.0, 1.0),
        (false, true) => Distribution::Uniform(-100.0, 100.0),
        (false, false) if op == "prod_dim" => Distribution::Uniform(0.98, 1.02),
        (false, false) => CENTRED,
    };
    let (x, host) = inputs.stored::<D, K>(shape, order, values);

    if op == "max_dim_with_indices" {
        return Ok(Workload::new(
            inputs.traffic(),
            move || {
                let (values, indices) = x.clone().max_dim_with_indices(axis);
                vec![Box::new(values), Box::new(indices)]
            },
            move |_| {
                vec![
                    lanes.reduced("values", dtype, |lane| max(&host, lane)),
                    lanes.reduced("indices", DType::I32, |lane| argmax(&host, lane)),
                ]
            },
        ));
    }

    type Reducer<T> = fn(T, usize) -> Box<dyn Output>;
    let (call, reduce): (Reducer<Tensor<B, D, K>>, Reduce) = match op {
        "sum_all" => (|x, _| Box::new(x.sum()), sum),
        "mean_all" => (|x, _| Box::new(x.mean()), mean),
        "max_all" => (|x, _| Box::new(x.max()), max),
        "min_all" => (|x, _| Box::new(x.min()), min),
        "max_abs_all" => (|x, _| Box::new(x.max_abs()), max_abs),
        "sum_dim" => (|x, axis| Box::new(x.sum_dim(axis)), sum),
        "mean_dim" => (|x, axis| Box::new(x.mean_dim(axis)), mean),
        "prod_dim" => (|x, axis| Box::new(x.prod_dim(axis)), prod),
        "max_dim" => (|x, axis| Box::new(x.max_dim(axis)), max),
        "min_dim" => (|x, axis| Box::new(x.min_dim(axis)), min),
        "max_abs_dim" => (|x, axis| Box::new(x.max_abs_dim(axis)), max_abs),
        "argmax" => (|x, axis| Box::new(x.argmax(axis)), argmax),
        "argmin" => (|x, axis| Box::new(x.argmin(axis)), argmin),
        _ => bail!("there is no op `{op}` on {dtype:?}"),
    };
    let result = if op.starts_with("arg") {
        DType::I32
    } else {
        dtype
    };
    Ok(Workload::new(
        inputs.traffic(),
        move || vec![call(x.clone(), axis)],
        move |_| vec![lanes.reduced("result", result, |lane| reduce(&host, lane))],
    ))
}

fn transformed<B: Backend, const D: usize>(
    problem: Problem<D>,
    mut inputs: Inputs<B>,
) -> Result<Workload> {
    let Problem {
        op,
        shape,
        order,
        axis,
        lanes,
    } = problem;
    type Reducer<T> = fn(T, usize) -> T;
    let (call, reduce): (Reducer<Tensor<B, D>>, Reduce) = match op {
        "var" => (Tensor::var, variance),
        "l2_norm" => (linalg::l2_norm, l2_norm),
        "exp_sum_dim" => (|x, axis| x.exp().sum_dim(axis), exp_sum),
        _ => bail!("`{op}` is no reduction with a transform"),
    };
    let (x, host) = inputs.stored(shape, order, CENTRED);
    Ok(Workload::single(
        inputs.traffic(),
        move || call(x.clone(), axis),
        move || lanes.reduced("result", host.dtype(), |lane| reduce(&host, lane)),
    ))
}

fn product_sum<B: Backend, const D: usize>(problem: Problem<D>, mut inputs: Inputs<B>) -> Workload {
    let Problem {
        shape,
        order,
        axis,
        lanes,
        ..
    } = problem;
    let (a, host_a) = inputs.stored::<D, Float>(shape, order, CENTRED);
    let (b, host_b) = inputs.stored::<D, Float>(shape, order, CENTRED);
    Workload::single(
        inputs.traffic(),
        move || (a.clone() * b.clone()).sum_dim(axis),
        move || {
            let product = |position| host_a.at(position) * host_b.at(position);
            lanes.reduced("result", host_a.dtype(), |lane| {
                Reference::sum(lane.len, |step| product(lane.position(step)))
            })
        },
    )
}

fn logical<B: Backend, const D: usize>(
    problem: Problem<D>,
    mut inputs: Inputs<B>,
) -> Result<Workload> {
    let Problem {
        op,
        shape,
        order,
        axis,
        lanes,
    } = problem;
    ensure!(order.is_sorted(), "a bool input cannot be permuted");
    // At this density, half of the lanes come out true.
    let rare = LN_2 / lanes.length() as f64;
    type Reducer<T> = fn(T, usize) -> T;
    let (call, reduce, share): (Reducer<_>, Reduce, f64) = match op {
        "any_dim" => (Tensor::any_dim, max, rare),
        "all_dim" => (Tensor::all_dim, min, 1.0 - rare),
        _ => bail!("there is no op `{op}` on bool"),
    };
    let (x, host) = inputs.mask(shape, share);
    Ok(Workload::single(
        inputs.traffic(),
        move || call(x.clone(), axis),
        move || lanes.reduced("result", host.dtype(), |lane| reduce(&host, lane)),
    ))
}

/// The sum over every axis but the channels', as in the gradient of a convolution's bias.
pub fn channels<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    let shape @ [batch, channels, height, width] = case.dims()?;
    let (x, host) = inputs.float(shape, CENTRED);
    let area = height * width;
    Ok(Workload::single(
        inputs.traffic(),
        move || x.clone().sum_dims(&[0, 2, 3]),
        move || {
            let terms = batch * area;
            Expected::sampled("result", host.dtype(), &[1, channels, 1, 1], terms, |c| {
                Reference::sum(terms, |i| {
                    host.at((i / area * channels + c) * area + i % area)
                })
            })
        },
    ))
}

fn sum(x: &Host, lane: Lane) -> Reference {
    Reference::sum(lane.len, |step| x.at(lane.position(step)))
}

fn mean(x: &Host, lane: Lane) -> Reference {
    sum(x, lane).times(1.0 / lane.len as f64)
}

fn prod(x: &Host, lane: Lane) -> Reference {
    Reference::relative(fold(
        lane.len,
        1,
        |step| x.at(lane.position(step)),
        |a, b| a * b,
    ))
}

fn variance(x: &Host, lane: Lane) -> Reference {
    let mean = mean(x, lane).value;
    let squares = total(lane.len, |step| (x.at(lane.position(step)) - mean).powi(2));
    Reference::relative(squares / (lane.len - 1) as f64)
}

fn l2_norm(x: &Host, lane: Lane) -> Reference {
    Reference::relative(total(lane.len, |step| x.at(lane.position(step)).powi(2)).sqrt())
}

fn exp_sum(x: &Host, lane: Lane) -> Reference {
    Reference::relative(total(lane.len, |step| x.at(lane.position(step)).exp()))
}

/// The first step of a lane at which `key` is greatest, and the key there.
fn greatest(x: &Host, lane: Lane, key: impl Fn(f64) -> f64 + Sync) -> (usize, f64) {
    let keyed = |step| (step, key(x.at(lane.position(step))));
    fold(lane.len, 1, keyed, |a, b| if b.1 > a.1 { b } else { a })
}

fn max(x: &Host, lane: Lane) -> Reference {
    Reference::exact(greatest(x, lane, |value| value).1)
}

fn min(x: &Host, lane: Lane) -> Reference {
    Reference::exact(-greatest(x, lane, |value| -value).1)
}

fn max_abs(x: &Host, lane: Lane) -> Reference {
    Reference::exact(greatest(x, lane, f64::abs).1)
}

fn argmax(x: &Host, lane: Lane) -> Reference {
    Reference::exact(greatest(x, lane, |value| value).0 as f64)
}

fn argmin(x: &Host, lane: Lane) -> Reference {
    Reference::exact(greatest(x, lane, |value| -value).0 as f64)
}
