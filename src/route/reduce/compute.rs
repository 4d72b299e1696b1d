//! Runs a deferred reduction, joined with those that lead to it.

use std::sync::{Arc, OnceLock};

use burn_backend::{DType, Shape, TensorMetadata};
use burn_jet_kernels::{
    Limits, View,
    reduce::{self as kernel, Problem, Reduction},
    transform::{Expression, Unary},
};
use cubecl::{Runtime, client::ComputeClient};

use super::{ByBurn, Operator};
use crate::{
    Config, Family,
    backend::{Inner, Ready},
    deferred::{JetTensor, Load, Op, WeakTensor},
    route::{
        Fallback,
        job::{Job, Launch, Launched},
        source::PartialSource,
        stream::{self, element},
    },
};

/// A reduction that has not run yet.
#[derive(Clone)]
pub(crate) struct Reduce<B: Inner> {
    pub input: JetTensor<B>,
    pub operator: Operator,
    /// The reduced axis, or none for the whole tensor.
    pub axis: Option<usize>,
    pub(super) result: Wanted<B>,
}

/// Which result of the kernel a tensor is.
#[derive(Clone)]
pub(super) enum Wanted<B: Inner> {
    /// With burn's operator, and the reason to use it under the settings at the call.
    Values(ByBurn<B>, Option<Fallback>),
    /// The extremes (0) or their indices (1). Computing either supplies the other.
    OfPair {
        place: usize,
        index_dtype: DType,
        pair: Arc<OnceLock<[WeakTensor<B>; 2]>>,
    },
}

impl<B: Inner> Reduce<B> {
    /// Whether our kernel will compute the result, and that alone.
    pub fn takes_transform_on_store(&self) -> bool {
        matches!(self.result, Wanted::Values(_, None))
    }

    /// The indices that were asked for with these extremes.
    pub fn indices(&self) -> Option<&WeakTensor<B>> {
        match &self.result {
            Wanted::OfPair { place: 0, pair, .. } => Some(&pair.get()?[1]),
            _ => None,
        }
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
            Wanted::Values(by_burn, fallback) => {
                let (name, ..) = operator.facts();
                let mut axes = axes_of(&input, axis);
                let input = match fallback {
                    None => join(input, operator, &mut axes),
                    Some(_) => input,
                };
                let mut load = Load::of(&input, operator.compares(), &config);
                // A loss is a family of its own, which disabling reductions leaves alone.
                let is_loss = load.loss.is_some() && !input.dims().contains(&0);
                if let Some(fallback) =
                    fallback.filter(|&why| why != Fallback::Disabled || !is_loss)
                {
                    fallback.record(Family::Reduce, name, &config);
                    load.finish();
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
                let axes = axes_of(&input, axis);
                let (load, dtype) = (
                    Load::of(&input, operator.compares(), &config),
                    input.dtype(),
                );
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

fn axes_of<B: Inner>(input: &JetTensor<B>, axis: Option<usize>) -> Vec<usize> {
    axis.map_or_else(|| (0..input.rank()).collect(), |axis| vec![axis])
}

/// Takes in the reductions by the same operator that lead to `input`, where nothing else holds
/// their results. Adds their axes to `axes`, and returns the first one's input.
fn join<B: Inner>(
    mut input: JetTensor<B>,
    operator: Operator,
    axes: &mut Vec<usize>,
) -> JetTensor<B> {
    // Each mean of integers truncates.
    let joins = operator != Operator::Mean || input.dtype().is_float();
    while joins
        && input.holders() == 1
        && let Some(Op::Reduce(inner)) = input.recorded()
        && let (Wanted::Values(_, None), Some(axis)) = (&inner.result, inner.axis)
        && inner.operator == operator
    {
        axes.push(axis);
        input = inner.input;
    }
    input
}

/// What our kernel is asked for.
pub(in crate::route) struct Call {
    pub operator: Operator,
    pub axes: Vec<usize>,
    pub on_store: Expression,
    pub dtype: DType,
    pub index_dtype: Option<DType>,
}

impl Call {
    /// Registers the kernel. Returns the values, and then the indices if they have a type.
    fn launch<B: Inner>(self, input: JetTensor<B>, load: Load<B>, shape: &Shape) -> Vec<Ready<B>> {
        let source = (input.shape(), input.dtype());
        drop(input);
        self.launch_over(source, load, shape)
    }

    /// As `launch`, for a load whose value has the given shape and type.
    pub fn launch_over<B: Inner>(
        self,
        (input_shape, input_dtype): (Shape, DType),
        load: Load<B>,
        shape: &Shape,
    ) -> Vec<Ready<B>> {
        let Self {
            operator,
            axes,
            on_store,
            dtype,
            index_dtype,
        } = self;
        let (name, reduction, _) = operator.facts();
        let (family, name) = match (load.loss, index_dtype) {
            (Some(loss), _) => (Family::Loss, loss),
            (None, Some(_)) => (Family::Reduce, operator.index_name()),
            (None, None) => (Family::Reduce, name),
        };
        let (mut source, tensors) = PartialSource::new(&input_shape, input_dtype, load);
        if operator == Operator::MaxAbs && !input_dtype.is_uint() {
            let value = source.expression_mut().result();
            let size = source.expression_mut().unary(Unary::Abs, value);
            // The lowest value of a narrow integer wraps, as in burn's `abs`.
            if dtype.is_int() {
                source.expression_mut().round(size, element(dtype));
            }
        }
        let outputs = [dtype].into_iter().chain(index_dtype);
        let outputs = outputs.map(|dtype| (shape.clone(), dtype)).collect();
        let job = Reducing {
            source,
            reduction,
            axes,
            on_store,
            dtype,
            index_dtype,
        };
        stream::register::<B>(family, name, tensors, outputs, job)
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Reducing {
    source: PartialSource,
    reduction: Reduction,
    axes: Vec<usize>,
    on_store: Expression,
    dtype: DType,
    index_dtype: Option<DType>,
}

impl<R: Runtime> Job<R> for Reducing {
    fn launch(&self, client: &ComputeClient<R>, limits: &Limits, inputs: Vec<View>) -> Launched {
        let (source, handles) = self.source.complete(inputs);
        let problem = match self.index_dtype {
            Some(dtype) => Problem::indexed(source, self.axes[0], self.reduction, element(dtype))?,
            None => Problem::new(source, &self.axes, self.reduction, element(self.dtype))?
                .then(self.on_store.clone())?,
        };
        let problem = problem.over_pitch(&handles);
        let plan = kernel::plan(&problem, limits);
        let output = kernel::launch(client, limits, &problem, &plan, &handles)?;
        let views = [output.values].into_iter().chain(output.indices);
        let mut name = self.source.describe(plan);
        if self.on_store != Expression::identity() {
            name += ", transform on store";
        }
        Ok(Launch::new(views.collect(), name))
    }
}
