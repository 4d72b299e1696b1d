//! Either normalisation as one backward step.

use burn_autodiff::checkpoint::{base::Checkpointer, strategy::CheckpointStrategy};
use burn_backend::{
    Shape, TensorMetadata,
    ops::{FloatTensorOps, ModuleOps},
};
use burn_jet_kernels::{batch_norm::Terms, layer_norm::LayerNorm, transform::Binary};

use super::{
    grouped::{self, GroupNorm},
    pattern::{Norms, Waiting},
};
use crate::{
    Family,
    graph::{
        Inner, Jet, JetTensor, Load, Node,
        rows::{Extent, Rows},
    },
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
    step::<B, C>([input, gain].into_iter().chain(shift).collect(), formula)
}

/// Launches the `formula` and adds its step. The `operands` are the input, any gain, and then any shift.
fn step<B: Inner, C: CheckpointStrategy>(
    operands: Vec<Tracked<B>>,
    formula: LayerNorm,
) -> Tracked<B> {
    let input = &operands[0];
    let parameters = Vec::from_iter(operands[1..].iter().map(|own| own.primitive.clone()));
    // A missing parameter stands as a parent that wants no gradient.
    let none = Tracked::<B>::new(input.primitive.clone());
    let parents = [0, 1, 2].map(|at| operands.get(at).unwrap_or(&none));
    let tracked = parents.iter().any(|parent| parent.is_tracked());
    let (saved, gain) = (input.node.id, parameters.first().cloned());
    let (output, totals) = super::forward(input.primitive.clone(), parameters, formula, tracked);
    let step = move |gradient, wanted, checkpointer: &mut Checkpointer| {
        let input = checkpointer.retrieve_node_output::<JetTensor<B>>(saved);
        Saved {
            input,
            gain,
            totals,
            formula,
        }
        .gradients(gradient, wanted)
    };
    steps::add::<B, C, 3>(parents, output, Box::new(step))
}

impl<B: Inner, C: CheckpointStrategy> Norms for Tape<B, C> {
    fn waiting(node: &Node<Self>) -> Option<Waiting<Self>> {
        match node.recorded()? {
            (Op::Norm(formula, _), operands) => Some((formula, operands)),
            _ => None,
        }
    }

    fn record(formula: LayerNorm, operands: Vec<Tensor<B, C>>) -> Tensor<B, C> {
        let kind = (operands[0].shape(), operands[0].dtype());
        Op::Norm(formula, step::<B, C>).record_of(operands, kind)
    }
}

/// `tensor` under another `shape` by one step, if that ends a `GroupNorm` of channels-last images. Otherwise
/// it gives `tensor` back.
pub(crate) fn reshape<B: Inner, C: CheckpointStrategy>(
    tensor: Tensor<B, C>,
    shape: &Shape,
) -> Result<Tracked<B>, Tensor<B, C>> {
    let found = grouped::plain_norm(&tensor).and_then(|(formula, rows)| {
        let images = grouped::images(&rows.stored()?.primitive, shape)?;
        Some((formula, rows.held(), images))
    });
    let Some((formula, rows, images)) = found else {
        return Err(tensor);
    };
    drop(tensor);
    Ok(steps::unary::<B, C, _>(rows.into_value(), |rows| {
        let shape = rows.shape();
        drop(rows);
        let norm = GroupNorm::new(images, shape[1], formula);
        (norm.output(), |gradient| {
            Jet::<B>::float_reshape(norm.gradient(gradient, shape[1]), shape)
        })
    }))
}

/// What the backward pass needs.
struct Saved<B: Inner> {
    input: JetTensor<B>,
    gain: Option<JetTensor<B>>,
    totals: Vec<JetTensor<B>>,
    formula: LayerNorm,
}

impl<B: Inner> Saved<B> {
    /// The gradients in the input, the gain and the shift, of those that are `wanted`.
    fn gradients(self, gradient: JetTensor<B>, wanted: [bool; 3]) -> [Option<JetTensor<B>>; 3] {
        let (formula, dtype) = (self.formula, self.input.dtype());
        gradient.claim();
        // One reading gives both parameters' sums, where the features lie innermost.
        let are_paired =
            wanted[1] && wanted[2] && self.input.rank() > 1 && self.input.turned().is_none();
        let kernels = wanted.iter().filter(|&&wanted| wanted).count() - usize::from(are_paired);
        let mut readers = vec![gradient; kernels];
        let mut gradient = || readers.pop().expect("each kernel has its own");
        let start = |gradient| {
            let mut load = Load::new(dtype);
            let x = load.read_stored(self.input.clone());
            let totals = Vec::from_iter(
                self.totals
                    .iter()
                    .map(|total| load.read_stored(total.clone())),
            );
            let g = load.read_unless_shared(gradient, 1);
            (load, x, totals, g)
        };
        let input = wanted[0].then(|| {
            let (mut load, x, totals, mut g) = start(gradient());
            if let Some(gain) = self.gain.clone() {
                let gain = load.read_stored(gain);
                g = load.expression.binary(Binary::Mul, g, gain);
            }
            let name = if formula.is_centred {
                "layer_norm_backward"
            } else {
                "rms_norm_backward"
            };
            formula.backward(&mut load.expression, x, &totals, g);
            let extent = Extent::Along(self.input.rank() - 1);
            let rows = Rows::like(Family::Reduce, name, &self.input, extent);
            rows.launch(load).0
        });
        if are_paired {
            let (mut load, x, totals, g) = start(gradient());
            let terms = Terms::Products(g, formula.normalised(&mut load.expression, x, &totals));
            let features = (&self.input, self.input.rank() - 1);
            let sums = channel_sums::of("sum", features, (load, terms), vec![dtype]);
            let mut sums = sums
                .into_iter()
                .map(|sums| sums.reshaped(self.parameters_shape()));
            let shift = sums.next();
            return [input, sums.next(), shift];
        }
        let gain = wanted[1].then(|| {
            let (mut load, x, totals, g) = start(gradient());
            let normalised = formula.normalised(&mut load.expression, x, &totals);
            load.expression.binary(Binary::Mul, g, normalised);
            self.sum_over_rows(load)
        });
        let shift = wanted[2].then(|| {
            let mut load = Load::new(dtype);
            load.read_unless_shared(gradient(), 0);
            self.sum_over_rows(load)
        });
        [input, gain, shift]
    }

    fn sum_over_rows(&self, load: Load<B>) -> JetTensor<B> {
        let source = (self.input.shape(), self.input.dtype());
        let axes = (0..self.input.rank() - 1).collect();
        reduce::sum_of(load, source, axes, self.parameters_shape())
    }

    fn parameters_shape(&self) -> Shape {
        self.gain.as_ref().expect("it has parameters").shape()
    }
}
