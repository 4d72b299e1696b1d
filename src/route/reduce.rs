//! Reductions. Each is deferred, so that it can join the next one or become part of a softmax.

use std::sync::{Arc, OnceLock};

use burn_backend::{DType, Shape, TensorData, TensorMetadata};
use burn_jet_kernels::{
    reduce::{self as kernel, Padding, Problem, Reduction},
    transform::{Expression, Unary},
};

use super::{
    Fallback, check,
    source::PartialSource,
    stream::{self, element},
};
use crate::{
    Config, Family,
    backend::{Inner, Ready},
    deferred::{JetTensor, Load, Op, WeakTensor, queue},
};

/// burn's own operator, given the input, the axis if it takes one, and the result's type.
pub(crate) type ByBurn<B> = fn(Ready<B>, usize, DType) -> Ready<B>;

/// A reduction that burn offers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Sum,
    Mean,
    Prod,
    Max,
    Min,
    MaxAbs,
    Any,
    All,
}

impl Operator {
    /// The name in the report, the kernel's reduction, and the result for no elements.
    fn facts(self) -> (&'static str, Reduction, Option<f64>) {
        match self {
            Self::Sum => ("sum", Reduction::Sum, Some(0.0)),
            Self::Mean => ("mean", Reduction::Mean, Some(f64::NAN)),
            Self::Prod => ("prod", Reduction::Prod, Some(1.0)),
            Self::Max => ("max", Reduction::Max, None),
            Self::Min => ("min", Reduction::Min, None),
            Self::MaxAbs => ("max_abs", Reduction::Max, None),
            Self::Any => ("any", Reduction::Any, Some(0.0)),
            Self::All => ("all", Reduction::All, Some(1.0)),
        }
    }

    fn index_name(self) -> &'static str {
        if self == Self::Max {
            "argmax"
        } else {
            "argmin"
        }
    }
}

/// A reduction that has not run yet.
#[derive(Clone)]
pub(crate) struct Reduce<B: Inner> {
    pub input: JetTensor<B>,
    pub operator: Operator,
    /// The reduced axis, or none for the whole tensor.
    pub axis: Option<usize>,
    result: Wanted<B>,
}

/// Which result of the kernel a tensor is.
#[derive(Clone)]
enum Wanted<B: Inner> {
    Values(ByBurn<B>),
    /// The extremes (0) or their indices (1). Computing either supplies the other.
    OfPair {
        place: usize,
        index_dtype: DType,
        pair: Arc<OnceLock<[WeakTensor<B>; 2]>>,
    },
}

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
    match fallback(name, &input, &config) {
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
    prepare(&input);
    defer(input, operator, axis, Wanted::Values(by_burn), shape, dtype)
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
    let (values, indices) = pair(input, operator, axis, dtype);
    // `Autodiff` asks for the indices inside a softmax too, and needs them only backward.
    indices.mark_absorbed();
    (values, indices)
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
    prepare(&input);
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

/// Claims the operations behind `input` for the kernel, and starts the others, which no chain
/// needs any more.
fn prepare<B: Inner>(input: &JetTensor<B>) {
    input.absorb();
    queue::flush();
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
    JetTensor::ready(match dtype {
        _ if dtype.is_bool() => B::bool_from_data(data, input.device()),
        _ if dtype.is_float() => B::float_from_data(data, input.device()),
        _ => B::int_from_data(data, input.device()),
    })
}

impl<B: Inner> Reduce<B> {
    /// Whether our kernel will compute the result, and that alone.
    pub fn takes_transform_on_store(&self) -> bool {
        let name = self.operator.facts().0;
        matches!(self.result, Wanted::Values(_))
            && fallback(name, &self.input, &Config::current()).is_none()
    }

    /// Runs the reduction and then `on_store`, whose result has the given shape and type.
    pub fn compute(self, shape: &Shape, dtype: DType, on_store: Expression) -> Ready<B> {
        let config = Config::current();
        let Self {
            input,
            operator,
            axis,
            result,
        } = self;
        match result {
            Wanted::Values(by_burn) => {
                let (name, ..) = operator.facts();
                let fallback = fallback(name, &input, &config);
                let (input, axes) = match fallback {
                    None => join(input, operator, axis),
                    Some(_) => axes_of(input, axis),
                };
                let load = Load::of(&input, &config);
                // A loss is a family of its own, which disabling reductions leaves alone.
                let is_loss = load.loss.is_some() && !input.dims().contains(&0);
                if let Some(fallback) =
                    fallback.filter(|&why| why != Fallback::Disabled || !is_loss)
                {
                    fallback.record(Family::Reduce, name, &config);
                    drop(load);
                    return by_burn(input.into_ready(), axis.unwrap_or(0), dtype);
                }
                Call {
                    operator,
                    axes,
                    on_store,
                    dtype,
                    index_dtype: None,
                }
                .launch(input, load, shape)
                .remove(0)
            }
            Wanted::OfPair {
                place,
                index_dtype,
                pair,
            } => {
                let (input, axes) = axes_of(input, axis);
                let (load, dtype) = (Load::of(&input, &config), input.dtype());
                let call = Call {
                    operator,
                    axes,
                    on_store,
                    dtype,
                    index_dtype: Some(index_dtype),
                };
                let mut both = call.launch(input, load, shape);
                let (own, other) = (both.remove(place), both.remove(0));
                if let Some(pair) = pair.get() {
                    pair[1 - place].supply(other);
                }
                own
            }
        }
    }
}

fn axes_of<B: Inner>(input: JetTensor<B>, axis: Option<usize>) -> (JetTensor<B>, Vec<usize>) {
    let axes = axis.map_or_else(|| (0..input.rank()).collect(), |axis| vec![axis]);
    (input, axes)
}

/// Takes in the reductions by the same operator that lead to `input`, where nothing else holds
/// their results. Returns the first one's input, and all the axes.
fn join<B: Inner>(
    input: JetTensor<B>,
    operator: Operator,
    axis: Option<usize>,
) -> (JetTensor<B>, Vec<usize>) {
    let (mut input, mut axes) = axes_of(input, axis);
    // Each mean of integers truncates.
    let joins = operator != Operator::Mean || input.dtype().is_float();
    while joins
        && input.holders() == 1
        && let Some(Op::Reduce(inner)) = input.recorded()
        && let (Wanted::Values(_), Some(axis)) = (&inner.result, inner.axis)
        && inner.operator == operator
        && fallback(operator.facts().0, &inner.input, &Config::current()).is_none()
    {
        axes.push(axis);
        input = inner.input;
    }
    (input, axes)
}

/// What our kernel is asked for.
struct Call {
    operator: Operator,
    axes: Vec<usize>,
    on_store: Expression,
    dtype: DType,
    index_dtype: Option<DType>,
}

impl Call {
    /// Registers the kernel. Returns the values, and then the indices if they have a type.
    fn launch<B: Inner>(self, input: JetTensor<B>, load: Load<B>, shape: &Shape) -> Vec<Ready<B>> {
        let Self {
            operator,
            axes,
            on_store,
            dtype,
            index_dtype,
        } = self;
        let (name, reduction, _) = operator.facts();
        let (family, name) = match (load.loss, index_dtype) {
            (Some(loss), _) => (Family::Loss, loss.name()),
            (None, Some(_)) => (Family::Reduce, operator.index_name()),
            (None, None) => (Family::Reduce, name),
        };
        let stored = if on_store == Expression::identity() {
            ""
        } else {
            ", transform on store"
        };
        let signed = !input.dtype().is_uint();
        let (mut source, tensors) = PartialSource::new(input, load);
        if operator == Operator::MaxAbs && signed {
            let value = source.expression_mut().result();
            source.expression_mut().unary(Unary::Abs, value);
        }
        let outputs = [dtype].into_iter().chain(index_dtype);
        let outputs = outputs.map(|dtype| (shape.clone(), dtype)).collect();
        stream::register::<B>(
            family,
            name,
            tensors,
            outputs,
            move |client, limits, views| {
                let (mut complete, handles) = source.complete(views);
                let padding = Padding::apply(&mut complete, &axes, &handles);
                let problem = match index_dtype {
                    Some(index_dtype) => {
                        Problem::indexed(complete, axes[0], reduction, element(index_dtype))?
                    }
                    None => Problem::new(complete, &axes, reduction, element(dtype))?
                        .then(on_store.clone())?,
                };
                let plan = kernel::plan(&problem, limits);
                let mut output = kernel::launch(client, limits, &problem, &plan, &handles)?;
                if let Some(padding) = padding {
                    output = padding.remove(output);
                }
                let views = [output.values].into_iter().chain(output.indices);
                Ok((views.collect(), source.describe(plan) + stored))
            },
        )
    }
}
