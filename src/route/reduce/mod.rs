//! Reductions. Each is checked at its call and then deferred, so that it can join the next one or
//! become part of a softmax.

pub(super) mod compute;
mod operator;

use std::sync::{Arc, OnceLock};

use burn_backend::{
    DType, Shape, TensorData, TensorMetadata,
    ops::{BoolTensorOps, FloatTensorOps, IntTensorOps},
};

use self::compute::Wanted;
pub(crate) use self::{compute::Reduce, operator::Operator};
use super::{Fallback, check};
use crate::{
    Config, Family,
    backend::{Inner, Jet, Ready},
    deferred::{JetTensor, Op, queue},
};

/// burn's own operator, given the input, the axis if it takes one, and the result's type.
pub(crate) type ByBurn<B> = fn(Ready<B>, usize, DType) -> Ready<B>;

/// Reduces `axis`, or the whole tensor, to values of `dtype`, or of the input's type.
pub(crate) fn values<B: Inner>(
    input: JetTensor<B>,
    operator: Operator,
    axis: Option<usize>,
    dtype: Option<DType>,
    by_burn: ByBurn<B>,
) -> JetTensor<B> {
    let (name, ..) = operator.facts();
    let dtype = dtype.unwrap_or(input.dtype());
    let shape = checked_shape(name, &input, operator, axis);
    let config = Config::current();
    let fallback = fallback(name, &input, &config);
    match fallback {
        Some(fallback) => fallback.allow(name, &config),
        None if input.dims().contains(&0) => return of_nothing(&input, operator, shape, dtype),
        None if shape == *input.dims()
            && dtype == input.dtype()
            && operator != Operator::MaxAbs =>
        {
            return input;
        }
        None => {}
    }
    input.claim();
    defer(
        input,
        operator,
        axis,
        Wanted::Values(by_burn, fallback),
        shape,
        dtype,
    )
}

/// The lowest index of the maximum or the minimum along `axis`.
pub(crate) fn index<B: Inner>(
    input: JetTensor<B>,
    operator: Operator,
    axis: usize,
    dtype: DType,
    by_burn: ByBurn<B>,
) -> JetTensor<B> {
    if index_falls_back(&input, operator, axis) {
        return JetTensor::ready(by_burn(input.into_ready(), axis, dtype));
    }
    pair(input, operator, axis, dtype).1
}

/// The maximum or the minimum along `axis`, and its lowest index.
pub(crate) fn with_index<B: Inner>(
    input: JetTensor<B>,
    operator: Operator,
    axis: usize,
    dtype: DType,
    by_burn: impl FnOnce(Ready<B>) -> (Ready<B>, Ready<B>),
) -> (JetTensor<B>, JetTensor<B>) {
    if index_falls_back(&input, operator, axis) {
        let (values, indices) = by_burn(input.into_ready());
        return (JetTensor::ready(values), JetTensor::ready(indices));
    }
    pair(input, operator, axis, dtype)
}

/// Whether a call for indices goes to burn, which is then in the report.
fn index_falls_back<B: Inner>(input: &JetTensor<B>, operator: Operator, axis: usize) -> bool {
    let (name, config) = (operator.index_name(), Config::current());
    checked_shape(name, input, operator, Some(axis));
    let Some(fallback) = fallback(name, input, &config) else {
        return false;
    };
    fallback.record(Family::Reduce, name, &config);
    queue::flush();
    true
}

/// Defers the extremes and their indices.
fn pair<B: Inner>(
    input: JetTensor<B>,
    operator: Operator,
    axis: usize,
    index_dtype: DType,
) -> (JetTensor<B>, JetTensor<B>) {
    let mut shape = input.shape();
    shape[axis] = 1;
    if shape.contains(&0) {
        let empty = |dtype| of_nothing(&input, operator, shape.clone(), dtype);
        return (empty(input.dtype()), empty(index_dtype));
    }
    input.claim();
    let pair = Arc::new(OnceLock::new());
    let [values, indices] = [(0, input.dtype()), (1, index_dtype)].map(|(place, dtype)| {
        let wanted = Wanted::OfPair {
            place,
            index_dtype,
            pair: pair.clone(),
        };
        defer(
            input.clone(),
            operator,
            Some(axis),
            wanted,
            shape.clone(),
            dtype,
        )
    });
    pair.get_or_init(|| [values.downgrade(), indices.downgrade()]);
    (values, indices)
}

fn defer<B: Inner>(
    input: JetTensor<B>,
    operator: Operator,
    axis: Option<usize>,
    result: Wanted<B>,
    shape: Shape,
    dtype: DType,
) -> JetTensor<B> {
    JetTensor::defer(
        Op::Reduce(Reduce {
            input,
            operator,
            axis,
            result,
        }),
        shape,
        dtype,
    )
}

fn fallback<B: Inner>(name: &str, input: &JetTensor<B>, config: &Config) -> Option<Fallback> {
    Fallback::common::<B>(
        Family::Reduce,
        name,
        input.device(),
        input.dims().num_elements(),
        config,
    )
}

/// The result's shape. Panics if the axis is missing, or is empty and the result then undefined.
fn checked_shape<B: Inner>(
    name: &str,
    input: &JetTensor<B>,
    operator: Operator,
    axis: Option<usize>,
) -> Shape {
    let dims = &input.dims()[..];
    let (shape, empty_axis) = match axis {
        Some(axis) => {
            check::has_axis(name, input, axis);
            let mut shape = input.shape();
            shape[axis] = 1;
            (shape, (dims[axis] == 0).then_some(axis))
        }
        None => (Shape::new([1]), dims.iter().position(|&len| len == 0)),
    };
    let defined = operator
        .facts()
        .2
        .is_some_and(|value| !value.is_nan() || input.dtype().is_float());
    if let (Some(axis), false) = (empty_axis, defined) {
        panic!("burn-jet: {name} is undefined for shape {dims:?}, whose axis {axis} is empty");
    }
    shape
}

/// The reduction of a tensor without elements.
fn of_nothing<B: Inner>(
    input: &JetTensor<B>,
    operator: Operator,
    shape: Shape,
    dtype: DType,
) -> JetTensor<B> {
    // Made on the host: burn would fuse a `full` with the empty operation before it, and run
    // neither.
    let value = operator.facts().2.unwrap_or(0.0);
    let data = TensorData::full(shape, value).convert_dtype(dtype);
    match dtype {
        _ if dtype.is_bool() => Jet::<B>::bool_from_data(data, input.device()),
        _ if dtype.is_float() => Jet::<B>::float_from_data(data, input.device()),
        _ => Jet::<B>::int_from_data(data, input.device()),
    }
}
