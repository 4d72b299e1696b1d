//! Computes an elementwise node: on store in the anchor behind it, or by the `map` kernel.

use std::{fmt::Display, sync::Arc};

use burn_backend::{DType, Scalar, Shape};
use burn_jet_kernels::{
    Layout, Limits, View,
    map::{self as kernel, Problem},
    transform::{Expression, Value},
};
use cubecl::{Runtime, client::ComputeClient};

use super::{
    Anchor, Elementwise, Inner, Jet, JetNode, JetTensor, Load, Loaded, Node, Nodes, OnStore, Op,
    Stored, check, elementwise::NAME, launch,
};
#[cfg(feature = "cpu")]
use crate::runtime::cpu;
use crate::{
    Config, Family,
    runtime::{Device, Engine, Job, Launch, Launched, Outcome, element},
};

/// Gives `result` its value: `op` of `operands`, with the waiting operations behind them.
pub(super) fn compute<B: Inner>(
    op: Elementwise,
    operands: Vec<JetTensor<B>>,
    result: &Node<Jet<B>>,
) -> JetTensor<B> {
    let (shape, dtype) = (result.dims(), result.dtype());
    if let Elementwise::Fill(value) = op {
        return fill(result.device(), (shape.clone(), dtype), value);
    }
    let mut epilogue = Expression::identity();
    if let [operand] = &operands[..]
        && let Some((anchor, inputs)) = trace(&op, operand, result, &mut epilogue)
    {
        let inputs = inputs.into_iter().map(|input| input.held()).collect();
        drop(operands);
        return anchor.compute(inputs, epilogue, result);
    }

    let mut load = Load::with_parts(dtype);
    load.read_operation(&op, operands, result);
    load.count_replays();
    let further = load.further(result);
    let steps = further.iter().map(|(node, value)| (*value, node.dtype()));
    let (loss, host) = (load.loss(), load.host(result, 1 + further.len()));
    let own = (load.expression.result(), dtype);
    let (source, mut tensors) = load.into_parts(shape, dtype);
    let hosting = host.and_then(|place| match tensors[place].recorded()? {
        (Op::Anchor(anchor), operands) => Some((place, anchor, operands)),
        (Op::Elementwise(_), _) => None,
    });
    let outputs = if let Some((place, anchor, operands)) = hosting {
        tensors.remove(place);
        let on_store = OnStore {
            source,
            place,
            tensors: tensors.len(),
            outputs: [own].into_iter().chain(steps).collect(),
        };
        tensors.splice(0..0, operands.iter().map(Node::held));
        let host = anchor.host().expect("the load has found a host");
        host.compute_with(tensors, on_store)
    } else {
        let is_turned = result.turned().is_some() || tensors.iter().any(|x| x.turned().is_some());
        let call = match loss {
            Some(loss) => (Family::Loss, loss),
            None if is_turned && !Config::current().is_disabled(Family::Layout) => {
                (Family::Layout, NAME)
            }
            None => (Family::Elementwise, NAME),
        };
        let innermost = result.innermost().unwrap_or(shape.len() - 1);
        run(
            call,
            (source, tensors),
            (shape, dtype),
            innermost,
            steps.collect(),
        )
    };
    let mut outputs = outputs.into_iter();
    let own = outputs.next().expect("there is a result");
    // The failure may lie in a step that the further values do not depend on.
    if own.value().outcome.failure().is_none() {
        for ((node, _), tensor) in further.iter().zip(outputs) {
            node.supply(tensor);
        }
    }
    own
}

/// Stores the value of `load`, which has this shape and type, with the channels innermost.
#[cfg(feature = "autodiff")]
pub(crate) fn store_channels_last<B: Inner>(
    call: (Family, &'static str),
    load: Load<B>,
    (shape, dtype): (&Shape, DType),
) -> JetTensor<B> {
    run(
        call,
        load.finish(shape, dtype),
        (shape, dtype),
        1,
        Vec::new(),
    )
    .remove(0)
}

fn run<B: Inner>(
    (family, operator): (Family, &'static str),
    (source, tensors): (Loaded, Vec<JetTensor<B>>),
    (shape, dtype): (&Shape, DType),
    innermost: usize,
    further: Vec<(Value, DType)>,
) -> Vec<JetTensor<B>> {
    let dtypes = [dtype].into_iter().chain(further.iter().map(|step| step.1));
    let outputs = dtypes.map(|dtype| (shape.clone(), dtype)).collect();
    let job = Mapping {
        source,
        dtype,
        innermost,
        further,
    };
    launch(family, operator, tensors, outputs, job)
}

/// Writes a tensor of one value, or allocates one without elements.
pub(super) fn fill<B: Inner>(
    device: &'static Device<B::Engine>,
    kind: (Shape, DType),
    value: Scalar,
) -> JetTensor<B> {
    let outcome = Outcome::default();
    let tensor = device.fill(kind, value, &outcome);
    JetTensor::ready(device, Stored { tensor, outcome })
}

/// Whether `op` is a function of its one operand that an epilogue can hold.
fn is_epilogue<B: Inner>(op: &Elementwise, operand: &JetNode<B>, result: &Node<Jet<B>>) -> bool {
    matches!(
        op,
        Elementwise::Unary(_) | Elementwise::Scalar(..) | Elementwise::Clamp(..)
    ) && operand.dtype() == result.dtype()
        && check::is_kernel_float(result.dtype())
}

/// Whether `op` is a function of a waiting anchor alone.
pub(super) fn follows_anchor<B: Inner>(
    op: &Elementwise,
    operands: &[JetNode<B>],
    result: &Node<Jet<B>>,
) -> bool {
    let [operand] = operands else {
        return false;
    };
    is_epilogue(op, operand, result)
        && match operand.recorded() {
            Some((Op::Anchor(anchor), _)) => anchor.takes_epilogue(),
            Some((Op::Elementwise(op), operands)) => follows_anchor(&op, &operands, operand),
            None => false,
        }
}

/// An anchor and its operands.
type Traced<B> = (Arc<dyn Anchor<B>>, Nodes<Jet<B>>);

/// The anchor that leads to `result`, with the steps between in `epilogue`. None if
/// anything else needs a value on the way.
fn trace<B: Inner>(
    op: &Elementwise,
    operand: &JetNode<B>,
    result: &Node<Jet<B>>,
    epilogue: &mut Expression,
) -> Option<Traced<B>> {
    if !is_epilogue(op, operand, result) || operand.is_shared() {
        return None;
    }
    let (found, input) = match operand.recorded()? {
        (Op::Anchor(anchor), inputs) if anchor.takes_epilogue() => {
            let rounded = epilogue.round(epilogue.result(), element(operand.dtype()));
            ((anchor, inputs), rounded)
        }
        (Op::Elementwise(op), inputs) if inputs.len() == 1 => (
            trace(&op, &inputs[0], operand, epilogue)?,
            epilogue.result(),
        ),
        _ => return None,
    };
    op.add_steps(epilogue, &[input], [result.dtype(); 2]);
    Some(found)
}

#[derive(PartialEq, Eq, Hash)]
struct Mapping {
    source: Loaded,
    dtype: DType,
    innermost: usize,
    further: Vec<(Value, DType)>,
}

impl Mapping {
    fn named<T>(&self, outputs: Vec<T>, plan: impl Display) -> Launch<T> {
        let name = match outputs.len() {
            1 => self.source.describe(plan),
            outputs => format!("{}, {outputs} outputs", self.source.describe(plan)),
        };
        Launch::new(outputs, name)
    }
}

impl Job for Mapping {
    #[cfg(feature = "gpu")]
    fn numbers(&mut self) -> &mut [u32] {
        self.source.expression.constants_mut()
    }

    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        let (source, handles) = self.source.over(inputs);
        let output = Layout::with_innermost(element(self.dtype), &source.shape, self.innermost);
        let further = self
            .further
            .iter()
            .map(|&(step, dtype)| (step, element(dtype)));
        let problem = Problem::of_parts(source, &self.source.spans, output)?;
        let problem = problem.storing(further.collect());
        let plan = kernel::plan(&problem, limits);
        let outputs = kernel::launch(client, limits, &problem, &plan, &handles)?;
        Ok((self.named(outputs, plan)).overwriting(problem.overwritable(&plan)))
    }

    #[cfg(feature = "cpu")]
    fn run(&self, inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        let source = self.source.on_cpu(inputs);
        let own = (source.expression.result(), self.dtype);
        let wanted = [own].into_iter().chain(self.further.iter().copied());
        let wanted = Vec::from_iter(wanted.map(|(step, dtype)| (step, element(dtype))));
        let order = Layout::order_with_innermost(source.shape.len(), self.innermost);
        Ok(self.named(cpu::map(source, &wanted, &order)?, cpu::TILES))
    }
}
