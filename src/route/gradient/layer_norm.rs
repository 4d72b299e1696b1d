use burn_backend::TensorMetadata;
use burn_jet_kernels::transform::{Binary, Expression};

use super::{call, load_for};
use crate::{
    Family,
    backend::Inner,
    deferred::{JetTensor, Load},
    route::{
        layer_norm,
        reduce::{Operator, compute},
        rows::Extent,
    },
};

/// What the backward pass of a layer normalisation needs.
pub(crate) struct LayerNorm<B: Inner> {
    pub input: JetTensor<B>,
    pub gain: JetTensor<B>,
    pub totals: Vec<JetTensor<B>>,
    pub epsilon: f64,
}

impl<B: Inner> LayerNorm<B> {
    /// The gradients in the input, the gain and the shift, of those that are `wanted`.
    pub fn gradients(self, gradient: JetTensor<B>, wanted: [bool; 3]) -> [Option<JetTensor<B>>; 3] {
        let formula = layer_norm::formula(&self.input, self.epsilon);
        // Each kernel reads the gradient, which this copy tells the first of them.
        let _shared = (wanted != [true, false, false]).then(|| gradient.clone());
        let start = || {
            let mut load = load_for(&gradient);
            let x = load.read_stored(&self.input);
            let totals = [0, 1].map(|total| load.read_stored(&self.totals[total]));
            let g = load.read_unless_shared(&gradient, 1);
            (load, x, totals, g)
        };
        let input = wanted[0].then(|| {
            let (mut load, x, totals, g) = start();
            let gain = load.read_stored(&self.gain);
            let g = load.expression.binary(Binary::Mul, g, gain);
            formula.backward(&mut load.expression, x, totals, g);
            let extent = Extent::Along(self.input.rank() - 1);
            JetTensor::ready(
                call(Family::Reduce, "layer_norm_backward", &self.input, extent)
                    .launch(load)
                    .0,
            )
        });
        let gain = wanted[1].then(|| {
            let (mut load, x, totals, g) = start();
            let normalised = formula.normalised(&mut load.expression, x, totals);
            load.expression.binary(Binary::Mul, g, normalised);
            self.sum_over_rows(load)
        });
        let shift = wanted[2].then(|| {
            let mut load = load_for(&gradient);
            load.read_unless_shared(&gradient, 0);
            self.sum_over_rows(load)
        });
        [input, gain, shift]
    }

    fn sum_over_rows(&self, load: Load<B>) -> JetTensor<B> {
        let call = compute::Call {
            operator: Operator::Sum,
            axes: (0..self.input.rank() - 1).collect(),
            on_store: Expression::identity(),
            dtype: self.input.dtype(),
            index_dtype: None,
        };
        let source = (self.input.shape(), self.input.dtype());
        JetTensor::ready(call.launch_over(source, load, self.gain.dims()).remove(0))
    }
}
