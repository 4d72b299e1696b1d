use burn_backend::{Scalar, TensorMetadata};
use burn_jet_kernels::{
    softmax::{self, Form},
    transform::Binary,
};

use super::{call, load_for};
use crate::{
    Family,
    backend::Inner,
    deferred::{JetTensor, rounded},
    route::{rows::Extent, stream::element},
};

/// What an operation before a softmax does to the gradient.
pub(crate) enum Slope<B: Inner> {
    /// Multiplies or divides it by a number.
    Scalar(Binary, Scalar),
    /// Multiplies or divides it by a tensor.
    Tensor(Binary, JetTensor<B>),
    /// Makes it 0 where a mask holds.
    Mask(JetTensor<B>),
}

/// The gradient in the input of a softmax, taken on through `slopes`.
pub(crate) fn softmax<B: Inner>(
    output: JetTensor<B>,
    gradient: JetTensor<B>,
    axis: usize,
    form: Form,
    slopes: Vec<Slope<B>>,
) -> JetTensor<B> {
    let (mut load, dtype) = (load_for(&gradient), output.dtype());
    let y = load.read_stored(&output);
    let tensors = slopes
        .iter()
        .filter(|slope| !matches!(slope, Slope::Scalar(..)));
    let g = load.read_unless_shared(&gradient, tensors.count());
    let mut value = softmax::backward(&mut load.expression, form, y, g, element(dtype));
    load.on_store = slopes.len();
    for slope in slopes {
        value = match slope {
            Slope::Scalar(op, scalar) => {
                let scalar = load.expression.constant(rounded(scalar, dtype));
                load.expression.binary(op, value, scalar)
            }
            Slope::Tensor(op, tensor) => {
                let tensor = load.read_stored(&tensor);
                load.expression.binary(op, value, tensor)
            }
            Slope::Mask(mask) => {
                let (mask, zero) = (load.read_stored(&mask), load.expression.constant(0.0));
                load.expression.select(mask, zero, value)
            }
        };
    }
    let operator = match form {
        Form::Softmax => "softmax_backward",
        Form::LogSoftmax => "log_softmax_backward",
    };
    let call = call(Family::Softmax, operator, &output, Extent::Along(axis));
    drop((output, gradient));
    JetTensor::ready(call.launch(load).0)
}
