//! Runs a waiting reduction, joined with those that lead to it.

use std::{
    fmt::Display,
    sync::{Arc, OnceLock, Weak},
};

use burn_backend::{DType, Shape, TensorMetadata};
use burn_jet_kernels::{
    Limits, View,
    patterns::Link,
    reduce::{self as kernel, Problem, Reduction},
    transform::{Expression, Unary},
};
use cubecl::{Runtime, client::ComputeClient};

use super::{ByBurn, Operator, variance};
#[cfg(feature = "cpu")]
use crate::runtime::cpu;
use crate::{
    Config, Family,
    graph::{
        Anchor, Elementwise, Fallback, Inner, Jet, JetNode, JetTensor, Load, Loaded, Node, Op,
        launch,
    },
    runtime::{Job, Launch, Launched, element},
};

/// A reduction to values alone.
pub(super) struct Values<B: Inner> {
    pub operator: Operator,
    /// The reduced axis, or none for the whole tensor.
    pub axis: Option<usize>,
    /// The reason to use burn's operator, under the settings at the call.
    pub fallback: Option<Fallback>,
    pub by_burn: ByBurn<B>,
}

impl<B: Inner> Anchor<B> for Values<B> {
    fn compute(
        &self,
        mut operands: Vec<JetTensor<B>>,
        epilogue: Expression,
        result: &Node<Jet<B>>,
    ) -> JetTensor<B> {
        let (mut input, operator) = (operands.remove(0), self.operator);
        if let (Operator::Sum | Operator::Mean, Some(axis), None) =
            (operator, self.axis, self.fallback)
            && let Some(x) = variance::input(&input, axis)
        {
            drop(input);
            return variance::forward(x, axis, operator == Operator::Mean, &epilogue);
        }
        let mut axes = self
            .axis
            .map_or_else(|| (0..input.rank()).collect(), |axis| vec![axis]);
        match self.fallback {
            None => input = join(input, operator, &mut axes),
            // A loss is a family of its own, which disabling reductions leaves alone.
            Some(Fallback::Disabled) if has_loss(&input) => {}
            Some(fallback) => {
                fallback.record(Family::Reduce, operator.facts().0, &Config::current());
                return (self.by_burn)(input, self.axis.unwrap_or(0), result.dtype());
            }
        }
        let source = (input.shape(), input.dtype());
        let exact = operator.compares() && input.is_shared();
        let load = load(input, operator, exact);
        let outputs = vec![(result.dims().clone(), result.dtype())];
        run(operator, axes, epilogue, source, load, outputs).remove(0)
    }

    fn takes_epilogue(&self) -> bool {
        self.fallback.is_none()
    }

    fn link(&self, input: JetNode<B>) -> Option<Link<JetNode<B>>> {
        link(self.operator, input, self.axis?)
    }
}

/// The extremes and their indices, for as long as something needs each.
type Pair<B> = [Weak<Node<Jet<B>>>; 2];

/// The extremes along an axis, or their indices. Computing either supplies the other.
pub(super) struct Extreme<B: Inner> {
    pub operator: Operator,
    pub axis: usize,
    /// 0 for the extremes, and 1 for the indices.
    pub place: usize,
    pub index_dtype: DType,
    pub pair: Arc<OnceLock<Pair<B>>>,
}

impl<B: Inner> Extreme<B> {
    fn other(&self) -> Option<JetNode<B>> {
        let other = self.pair.get()?[1 - self.place].upgrade();
        other.filter(|other| other.is_recorded())
    }
}

impl<B: Inner> Anchor<B> for Extreme<B> {
    fn compute(
        &self,
        mut operands: Vec<JetTensor<B>>,
        identity: Expression,
        result: &Node<Jet<B>>,
    ) -> JetTensor<B> {
        let (input, other) = (operands.remove(0), self.other());
        let source = (input.shape(), input.dtype());
        let outputs = [input.dtype(), self.index_dtype].map(|dtype| (result.dims().clone(), dtype));
        let exact = input.holders() > 1 || input.users() > other.iter().len();
        let load = load(input, self.operator, exact);
        let mut both = run(
            self.operator,
            vec![self.axis],
            identity,
            source,
            load,
            outputs.into(),
        );
        let own = both.remove(self.place);
        other.inspect(|other| other.supply(both.remove(0)));
        own
    }

    fn link(&self, input: JetNode<B>) -> Option<Link<JetNode<B>>> {
        link(self.operator, input, self.axis).filter(|_| self.place == 0)
    }

    // burn's `Autodiff` asks for a maximum's indices inside a softmax, and needs them only backward.
    fn leader(&self) -> Option<JetNode<B>> {
        self.pair.get().filter(|_| self.place == 1)?[0].upgrade()
    }
}

fn link<T>(operator: Operator, input: T, axis: usize) -> Option<Link<T>> {
    match operator {
        Operator::Sum => Some(Link::Sum(input, axis)),
        Operator::Mean => Some(Link::Mean(input, axis)),
        Operator::Max => Some(Link::Max(input, axis)),
        _ => None,
    }
}

/// Whether `tensor` is the waiting elements of a loss, perhaps weighted or negated.
fn has_loss<B: Inner>(tensor: &JetNode<B>) -> bool {
    match tensor.recorded() {
        Some((Op::Elementwise(Elementwise::Formula(formula)), _)) => formula.loss().is_some(),
        Some((Op::Elementwise(_), operands)) => operands.first().is_some_and(has_loss),
        _ => false,
    }
}

/// Takes in the reductions by the same operator that lead to `input`, where nothing else needs
/// their results. Adds their axes to `axes`, and returns the first one's input.
fn join<B: Inner>(
    mut input: JetTensor<B>,
    operator: Operator,
    axes: &mut Vec<usize>,
) -> JetTensor<B> {
    // Each mean of integers truncates.
    let joins = operator != Operator::Mean || input.dtype().is_float();
    while joins
        && !input.is_shared()
        && let Some((inner, operands)) = input.anchor::<Values<B>>()
        && let (None, Some(axis)) = (inner.fallback, inner.axis)
        && inner.operator == operator
    {
        axes.push(axis);
        input = operands[0].held();
    }
    input
}

/// With `exact`, the input is stored first. Computed twice it could differ in the last bit, and a
/// program may look for the maximum of a tensor among its elements.
fn load<B: Inner>(input: JetTensor<B>, operator: Operator, exact: bool) -> Load<B> {
    let dtype = input.dtype();
    let mut load = Load::new(dtype);
    let value = match exact {
        true => load.read_stored(input),
        false => load.read_unless_shared(input, 0),
    };
    if operator == Operator::MaxAbs && !dtype.is_uint() {
        let size = load.expression.unary(Unary::Abs, value);
        // The lowest value of a narrow integer wraps, as in burn's `abs`.
        if dtype.is_int() {
            load.expression.round(size, element(dtype));
        }
    }
    load
}

/// The sums over `axes` of the value of `load`, which has the shape and type in `source`.
#[cfg(feature = "autodiff")]
pub(crate) fn sum_of<B: Inner>(
    load: Load<B>,
    source: (Shape, DType),
    axes: Vec<usize>,
    shape: Shape,
) -> JetTensor<B> {
    let outputs = vec![(shape, source.1)];
    run(
        Operator::Sum,
        axes,
        Expression::identity(),
        source,
        load,
        outputs,
    )
    .remove(0)
}

/// Launches the kernel. A second of the `outputs` takes the indices.
fn run<B: Inner>(
    operator: Operator,
    axes: Vec<usize>,
    epilogue: Expression,
    (shape, dtype): (Shape, DType),
    load: Load<B>,
    outputs: Vec<(Shape, DType)>,
) -> Vec<JetTensor<B>> {
    let (name, reduction, _) = operator.facts();
    let index_dtype = outputs.get(1).map(|indices| indices.1);
    let (family, name) = match (load.loss(), index_dtype) {
        (Some(loss), _) => (Family::Loss, loss),
        (None, Some(_)) => (Family::Reduce, operator.index_name()),
        (None, None) => (Family::Reduce, name),
    };
    let (source, tensors) = load.finish(&shape, dtype);
    let job = Reducing {
        source,
        reduction,
        axes,
        epilogue,
        dtype: outputs[0].1,
        index_dtype,
    };
    launch(family, name, tensors, outputs, job)
}

#[derive(PartialEq, Eq, Hash)]
struct Reducing {
    source: Loaded,
    reduction: Reduction,
    axes: Vec<usize>,
    epilogue: Expression,
    dtype: DType,
    index_dtype: Option<DType>,
}

impl Reducing {
    fn describe(&self, plan: impl Display) -> String {
        match self.epilogue.is_identity() {
            true => self.source.describe(plan),
            false => self.source.describe(plan) + ", transform on store",
        }
    }
}

impl Job for Reducing {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        let (source, handles) = self.source.over(inputs);
        let problem = match self.index_dtype {
            Some(dtype) => Problem::indexed(source, self.axes[0], self.reduction, element(dtype))?,
            None => Problem::new(source, &self.axes, self.reduction, element(self.dtype))?
                .then(self.epilogue.clone())?,
        };
        let problem = problem.over_pitch(&handles);
        let plan = kernel::plan(&problem, limits);
        let output = kernel::launch(client, limits, &problem, &plan, &handles)?;
        let views = [output.values].into_iter().chain(output.indices);
        Ok(Launch::new(views.collect(), self.describe(plan)))
    }

    #[cfg(feature = "cpu")]
    fn run(&self, inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        let (source, dtype) = (self.source.on_cpu(inputs), element(self.dtype));
        let outputs = match self.index_dtype {
            Some(to) => cpu::extremes(source, self.axes[0], self.reduction, element(to))?.into(),
            None => vec![cpu::reduce(
                source,
                &self.axes,
                self.reduction,
                &self.epilogue,
                dtype,
            )?],
        };
        Ok(Launch::new(outputs, self.describe(cpu::TILES)))
    }
}
