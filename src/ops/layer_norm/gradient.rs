//! Either normalisation as one backward step.

use burn_autodiff::checkpoint::{base::Checkpointer, strategy::CheckpointStrategy};
use burn_backend::{
    Shape, TensorMetadata,
    ops::{FloatTensorOps, ModuleOps},
};
use burn_jet_kernels::{batch_norm::Terms, layer_norm::LayerNorm, transform::Binary};

use super::{
    Operands,
    grouped::{self, GroupNorm},
    pattern::{Norms, Waiting},
};
use crate::{
    graph::{Inner, Jet, JetTensor, Load, Node},
    ops::{channel_sums, reduce},
    tape::{Burn, Op, Tape, Tensor, Tracked, steps},
};

pub(crate) fn call<B: Inner, C: CheckpointStrategy>(
    input: Tracked<B>,
    gain: Tracked<B>,
    shift: Option<Tracked<B>>,
    epsilon: f64,
) -> Tracked<B> {
    let shift_value = shift.as_ref().map(|shift| shift.primitive.clone());
    if !super::is_fused(&input.primitive, &gain.primitive, shift_value.as_ref()) {
        return Burn::<B, C>::layer_norm(input, gain, shift, epsilon);
    }
    let formula = super::formula(&input.primitive, epsilon);
    let shape = input.primitive.shape();
    step::<B, C>(
        [input, gain].into_iter().chain(shift).collect(),
        formula,
        &shape,
    )
}

/// Launches the `formula` and adds its step, whose result has `shape`. The `operands` are the input, any gain, and then any shift.
fn step<B: Inner, C: CheckpointStrategy>(
    operands: Vec<Tracked<B>>,
    formula: LayerNorm,
    shape: &Shape,
) -> Tracked<B> {
    let input = &operands[0];
    let parameters = Vec::from_iter(operands[1..].iter().map(|own| own.primitive.clone()));
    // A missing parameter stands as a parent that wants no gradient.
    let none = || Tracked::<B>::new(input.primitive.clone());
    let parents = [0, 1, 2].map(|at| operands.get(at).cloned().unwrap_or_else(none));
    let shapes = parents.each_ref().map(|parent| parent.primitive.shape());
    let reshaped = move |gradients: [Option<JetTensor<B>>; 3]| {
        let mut shapes = shapes.into_iter();
        gradients.map(|own| {
            own.zip(shapes.next())
                .map(|(own, shape)| Jet::<B>::float_reshape(own, shape))
        })
    };
    if let Some(images) = grouped::images(&input.primitive, shape) {
        drop(operands);
        return steps::of::<B, C, 3, _>(parents, |values| {
            // The rows would be copied if anything held them.
            let groups = values[0].dims()[1];
            drop(values);
            let norm = GroupNorm::new(images, groups, formula);
            (norm.output(&parameters), move |gradient, wanted| {
                reshaped(norm.gradients(gradient, parameters.into_iter().next(), wanted))
            })
        });
    }

    let tracked = parents.iter().any(|parent| parent.is_tracked());
    let (saved, gain) = (input.node.id, parameters.first().cloned());
    let tensors = [input.primitive.clone()].into_iter().chain(parameters);
    let (output, totals) = Operands::new(tensors.collect(), formula, shape).forward(tracked, None);
    let (output, shape) = (output.reshaped(shape.clone()), shape.clone());
    let step = move |gradient, wanted, checkpointer: &mut Checkpointer| {
        let input = checkpointer.retrieve_node_output::<JetTensor<B>>(saved);
        let operands = Operands::new([input].into_iter().chain(gain).collect(), formula, &shape);
        reshaped(Saved { operands, totals }.gradients(gradient, wanted))
    };
    steps::add::<B, C, 3>(parents.each_ref(), output, Box::new(step))
}

impl<B: Inner, C: CheckpointStrategy> Norms for Tape<B, C> {
    fn waiting(node: &Node<Self>) -> Option<Waiting<Self>> {
        match node.recorded()? {
            (Op::Norm(formula, _), operands) => Some((formula, operands)),
            _ => None,
        }
    }

    fn record(formula: LayerNorm, operands: Vec<Tensor<B, C>>, shape: Shape) -> Tensor<B, C> {
        let kind = (shape, operands[0].dtype());
        Op::Norm(formula, step::<B, C>).record_of(operands, kind)
    }
}

/// What the backward pass needs. Of the parameters, that is the gain.
struct Saved<B: Inner> {
    operands: Operands<B>,
    totals: Vec<JetTensor<B>>,
}

impl<B: Inner> Saved<B> {
    /// The gradients in the input, the gain and the shift, of those that are `wanted`.
    fn gradients(self, gradient: JetTensor<B>, wanted: [bool; 3]) -> [Option<JetTensor<B>>; 3] {
        let Operands {
            input,
            parameters,
            formula,
        } = &self.operands;
        let (dtype, last) = (input.dtype(), input.rank() - 1);
        let gradient = gradient.reshaped(input.shape());
        gradient.claim();
        // One reading gives both parameters' sums, where the features lie innermost.
        let are_paired = wanted[1]
            && wanted[2]
            && last > 0
            && input.turned().is_none()
            && self.summed_axes().into_iter().eq(0..last);
        let kernels = wanted.iter().filter(|&&wanted| wanted).count() - usize::from(are_paired);
        let mut readers = vec![gradient; kernels];
        let mut gradient = || readers.pop().expect("each kernel has its own");
        let start = |gradient| {
            let mut load = Load::new(dtype);
            let x = load.read_stored(input.clone());
            let totals = Vec::from_iter(
                self.totals
                    .iter()
                    .map(|total| load.read_stored(total.clone())),
            );
            let g = load.read_unless_shared(gradient, 1);
            (load, x, totals, g)
        };
        let of_input = wanted[0].then(|| {
            let (mut load, x, totals, mut g) = start(gradient());
            if let Some(gain) = parameters.first() {
                let gain = load.read_stored(gain.clone());
                g = load.expression.binary(Binary::Mul, g, gain);
            }
            formula.backward(&mut load.expression, x, &totals, g);
            let rows = self
                .operands
                .rows(["layer_norm_backward", "rms_norm_backward"]);
            rows.launch(load).0
        });
        if are_paired {
            let (mut load, x, totals, g) = start(gradient());
            let terms = Terms::Products(g, formula.normalised(&mut load.expression, x, &totals));
            let mut sums = channel_sums::of("sum", (input, vec![last]), (load, terms), vec![dtype]);
            return [of_input, sums.pop(), sums.pop()];
        }
        let gain = wanted[1].then(|| {
            let (mut load, x, totals, g) = start(gradient());
            let normalised = formula.normalised(&mut load.expression, x, &totals);
            load.expression.binary(Binary::Mul, g, normalised);
            self.parameters_sums(load)
        });
        let shift = wanted[2].then(|| {
            let mut load = Load::new(dtype);
            load.read_unless_shared(gradient(), 0);
            self.parameters_sums(load)
        });
        [of_input, gain, shift]
    }

    /// The input's axes along which the parameters repeat.
    fn summed_axes(&self) -> Vec<usize> {
        let (rank, gain) = (
            self.operands.input.rank(),
            self.operands.parameters[0].dims(),
        );
        let repeats = |&axis: &usize| {
            (axis + gain.len())
                .checked_sub(rank)
                .is_none_or(|own| gain[own] == 1)
        };
        (0..rank).filter(repeats).collect()
    }

    fn parameters_sums(&self, load: Load<B>) -> JetTensor<B> {
        let Operands {
            input, parameters, ..
        } = &self.operands;
        let source = (input.shape(), input.dtype());
        reduce::sum_of(load, source, self.summed_axes(), parameters[0].shape())
    }
}
