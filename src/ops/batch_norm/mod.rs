//! Batch normalisation, as one elementwise node once its statistics are known.

#[cfg(feature = "autodiff")]
pub(crate) mod pattern;
#[cfg(feature = "autodiff")]
mod training;

use std::sync::Arc;

use burn_backend::TensorMetadata;
use burn_jet_kernels::{
    batch_norm::{Channel, is_by_channel},
    patterns::Graph,
    transform::{Expression, Value},
};

use crate::graph::{Elementwise, Formula, Inner, Jet, JetTensor, Linked, check};

/// The formula of the input, its moments, the gain and the shift.
struct Normalised {
    epsilon: f32,
}

impl Formula for Normalised {
    fn add_steps(&self, expression: &mut Expression, operands: &[Value]) -> Value {
        let channel = Channel::new(expression, [operands[1], operands[2]], self.epsilon);
        channel.forward(expression, operands[0], [operands[3], operands[4]])
    }
}

fn normalised<B: Inner>(operands: Vec<JetTensor<B>>, epsilon: f32) -> JetTensor<B> {
    let kind = (operands[0].shape(), operands[0].dtype());
    Elementwise::Formula(Arc::new(Normalised { epsilon })).record(operands, kind)
}

/// `tensor` or, if it is the last step of a normalisation by given statistics, that formula. It divides
/// once for each channel, where the steps do for each element.
pub(crate) fn complete<B: Inner>(tensor: JetTensor<B>) -> JetTensor<B> {
    let Some((operands, epsilon)) = Jet::<B>::GRAPH.batch_norm(&tensor) else {
        return tensor;
    };
    let shapes = operands.each_ref().map(|own| &own.dims()[..]);
    match check::is_kernel_float(tensor.dtype()) && is_by_channel(tensor.dims(), shapes) {
        true => normalised(operands.map(|node| node.held()).into(), epsilon as f32),
        false => tensor,
    }
}
