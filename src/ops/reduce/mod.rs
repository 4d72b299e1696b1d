//! Reductions. Each is checked at its call and then waits, so that it can join the next one, take an
//! epilogue or become part of a softmax.

#[cfg(feature = "autodiff")]
pub(crate) mod gradient;
mod launch;
mod operator;
mod variance;

use std::sync::{Arc, OnceLock};

use burn_backend::{DType, Shape, TensorMetadata};

#[cfg(feature = "autodiff")]
pub(crate) use self::launch::sum_of;
use self::launch::{Extreme, Values};
pub(crate) use self::operator::Operator;
use crate::{
    Config, Family,
    graph::{Fallback, Inner, JetTensor, check, queue},
    runtime::Engine,
};

/// burn's own operator, given the input, the axis if it takes one, and the result's type.
pub(crate) type ByBurn<B> = fn(JetTensor<B>, usize, DType) -> JetTensor<B>;

/// Reduces `axis`, or the whole tensor, to values of `dtype`, or of the input's type.
pub(crate) fn values<B: Inner>(
    input: JetTensor<B>,
    operator: Operator,
    axis: Option<usize>,
    dtype: Option<DType>,
    by_burn: ByBurn<B>,
) -> JetTensor<B> {
    let (name, _, of_nothing) = operator.facts();
    let dtype = dtype.unwrap_or(input.dtype());
    let shape = checked_shape(name, &input, operator, axis);
    let config = Config::current();
    let fallback = fallback(name, &input, &config);
    match fallback {
        Some(fallback) => fallback.allow(name, &config),
        None if input.is_empty() => {
            let value = of_nothing.unwrap_or(0.0).into();
            return JetTensor::filled(input.device(), (shape, dtype), value);
        }
        None if shape == *input.dims()
            && dtype == input.dtype()
            && operator != Operator::MaxAbs =>
        {
            return input;
        }
        None => {}
    }
    input.claim();
    let values = Values {
        operator,
        axis,
        fallback,
        by_burn,
    };
    JetTensor::anchored(values, vec![input], (shape, dtype))
}

/// The maximum or the minimum along `axis`, and its lowest index.
pub(crate) fn with_index<B: Inner>(
    input: JetTensor<B>,
    operator: Operator,
    axis: usize,
    dtype: DType,
    by_burn: impl FnOnce(JetTensor<B>) -> (JetTensor<B>, JetTensor<B>),
) -> (JetTensor<B>, JetTensor<B>) {
    match index_falls_back(&input, operator, axis) {
        true => by_burn(input),
        false => pair(input, operator, axis, dtype),
    }
}

/// That index alone.
pub(crate) fn index<B: Inner>(
    input: JetTensor<B>,
    operator: Operator,
    axis: usize,
    dtype: DType,
    by_burn: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
) -> JetTensor<B> {
    match index_falls_back(&input, operator, axis) {
        true => by_burn(input),
        false => pair(input, operator, axis, dtype).1,
    }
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

/// Records the extremes and their indices.
fn pair<B: Inner>(
    input: JetTensor<B>,
    operator: Operator,
    axis: usize,
    index_dtype: DType,
) -> (JetTensor<B>, JetTensor<B>) {
    let mut shape = input.shape();
    shape[axis] = 1;
    if shape.contains(&0) {
        return (
            input.zeros_as(shape.clone()),
            input.zeros(shape, index_dtype),
        );
    }
    input.claim();
    let pair = Arc::new(OnceLock::new());
    let both = [(0, input.dtype()), (1, index_dtype)].map(|(place, dtype)| {
        let extreme = Extreme {
            operator,
            axis,
            place,
            index_dtype,
            pair: pair.clone(),
        };
        JetTensor::anchored(extreme, vec![input.clone()], (shape.clone(), dtype))
    });
    pair.get_or_init(|| both.each_ref().map(|result| Arc::downgrade(result)));
    both.into()
}

fn fallback<B: Inner>(name: &str, input: &JetTensor<B>, config: &Config) -> Option<Fallback> {
    let (limits, elements) = (input.device().limits(), input.dims().num_elements());
    Fallback::common(Family::Reduce, name, limits, elements, config)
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
