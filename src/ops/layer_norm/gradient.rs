//! Layer normalisation as one backward step.

use burn_autodiff::checkpoint::{base::Checkpointer, strategy::CheckpointStrategy};
use burn_backend::{TensorMetadata, ops::ModuleOps};
use burn_jet_kernels::transform::Binary;

use crate::{
    Family,
    graph::{
        Inner, JetTensor, Load,
        rows::{Extent, Rows},
    },
    ops::reduce,
    tape::{Burn, Tracked, steps},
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
    // A missing shift stands as a parent that wants no gradient.
    let shift = shift.unwrap_or_else(|| Tracked::<B>::new(gain.primitive.clone()));
    let parents = [&input, &gain, &shift];
    let tracked = parents.iter().any(|parent| parent.is_tracked());
    let (saved, gain) = (input.node.id, gain.primitive.clone());
    let (output, totals) = super::forward(
        input.primitive.clone(),
        gain.clone(),
        shift_value,
        epsilon,
        tracked,
    );
    let step = move |gradient, wanted, checkpointer: &mut Checkpointer| {
        let input = checkpointer.retrieve_node_output::<JetTensor<B>>(saved);
        Saved {
            input,
            gain,
            totals,
            epsilon,
        }
        .gradients(gradient, wanted)
    };
    steps::add::<B, C, 3>(parents, output, Box::new(step))
}

/// What the backward pass needs.
struct Saved<B: Inner> {
    input: JetTensor<B>,
    gain: JetTensor<B>,
    totals: Vec<JetTensor<B>>,
    epsilon: f64,
}

impl<B: Inner> Saved<B> {
    /// The gradients in the input, the gain and the shift, of those that are `wanted`.
    fn gradients(self, gradient: JetTensor<B>, wanted: [bool; 3]) -> [Option<JetTensor<B>>; 3] {
        let (formula, dtype) = (
            super::formula(&self.input, self.epsilon),
            self.input.dtype(),
        );
        gradient.claim();
        let mut readers = vec![gradient; wanted.iter().filter(|&&wanted| wanted).count()];
        let mut gradient = || readers.pop().expect("each kernel has its own");
        let start = |gradient| {
            let mut load = Load::new(dtype);
            let x = load.read_stored(self.input.clone());
            let totals = [0, 1].map(|total| load.read_stored(self.totals[total].clone()));
            let g = load.read_unless_shared(gradient, 1);
            (load, x, totals, g)
        };
        let input = wanted[0].then(|| {
            let (mut load, x, totals, g) = start(gradient());
            let gain = load.read_stored(self.gain.clone());
            let g = load.expression.binary(Binary::Mul, g, gain);
            formula.backward(&mut load.expression, x, totals, g);
            let extent = Extent::Along(self.input.rank() - 1);
            let rows = Rows::like(Family::Reduce, "layer_norm_backward", &self.input, extent);
            rows.launch(load).0
        });
        let gain = wanted[1].then(|| {
            let (mut load, x, totals, g) = start(gradient());
            let normalised = formula.normalised(&mut load.expression, x, totals);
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
        reduce::sum_of(load, source, axes, self.gain.shape())
    }
}
