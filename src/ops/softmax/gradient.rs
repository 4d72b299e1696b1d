//! Softmax and attention's lead-in, as one backward step.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{
    Scalar,
    ops::{ActivationOps, FloatTensorOps},
};
use burn_jet_kernels::{
    softmax::{self as formula, Form},
    transform::Binary,
};

use crate::{
    Family,
    graph::{
        Inner, Jet, JetTensor, Load, check, is_ours,
        rows::{Extent, Rows},
    },
    runtime::element,
    tape::{self, Burn, Op, TapeNode, Tensor, Tracked, steps},
};

/// The most tensors of a lead-in that the backward kernel reads: dropout's, and two masks.
const SLOPE_TENSORS: usize = 3;

/// Softmax as a backend operation. A log-softmax waits to see whether it is part of a cross-entropy.
pub(crate) fn call<B: Inner, C: CheckpointStrategy>(
    input: Tensor<B, C>,
    axis: usize,
    form: Form,
) -> Tensor<B, C> {
    let operator = super::name(form);
    check::has_axis(operator, &input, axis);
    if input.is_empty() {
        return input;
    }
    if !is_ours(Family::Softmax, operator, &input) {
        // burn splits it, and `Jet` reports the fallback when it sees the parts.
        tape::flush();
        return Tensor::tracked(match form {
            Form::Softmax => Burn::<B, C>::softmax(input.into_value(), axis),
            Form::LogSoftmax => Burn::<B, C>::log_softmax(input.into_value(), axis),
        });
    }
    input.claim();
    match form {
        Form::Softmax => Tensor::tracked(step(input, axis, form)),
        Form::LogSoftmax => {
            Op::LogSoftmax(axis, |x, axis| step(x, axis, Form::LogSoftmax)).record([input])
        }
    }
}

/// An operation of a lead-in, less the operand that its gradient flows to.
#[derive(Clone)]
enum Lead<B: Inner> {
    Scalar(Binary, Scalar),
    Tensor(Binary, JetTensor<B>),
    Mask(JetTensor<B>, Scalar),
}

impl<B: Inner> Lead<B> {
    /// The operation behind `tensor` and its operand, if the gradient reaches that alone, and in
    /// one shape.
    fn behind<C: CheckpointStrategy>(tensor: &Tensor<B, C>) -> Option<(Self, Tensor<B, C>)> {
        let whole = |x: &TapeNode<B, C>| x.dims() == tensor.dims();
        let constant =
            |op, other: &TapeNode<B, C>| Self::Tensor(op, other.value().primitive.clone());
        let (op, operands) = tensor.recorded()?;
        let (lead, x) = match (op, &operands[..]) {
            (Op::Scalar(op, scalar), [x]) => (Self::Scalar(op, scalar), x),
            (Op::MaskFill(mask, fill), [x]) if whole(x) => (Self::Mask(mask, fill), x),
            (Op::Binary(op), [x, other]) if whole(x) && !other.is_tracked() => {
                (constant(op, other), x)
            }
            (Op::Binary(op @ (Binary::Add | Binary::Mul)), [other, x])
                if whole(x) && !other.is_tracked() =>
            {
                (constant(op, other), x)
            }
            _ => return None,
        };
        Some((lead, x.held()))
    }

    /// Whether it changes the gradient.
    fn has_slope(&self) -> bool {
        !matches!(
            self,
            Self::Scalar(Binary::Add | Binary::Sub, _) | Self::Tensor(Binary::Add | Binary::Sub, _)
        )
    }

    fn has_tensor(&self) -> bool {
        !matches!(self, Self::Scalar(..))
    }

    fn apply(self, x: JetTensor<B>) -> JetTensor<B> {
        match self {
            Self::Scalar(op, scalar) => tape::with_scalar::<Jet<B>>(op, x, scalar),
            Self::Tensor(op, tensor) => tape::of_tensors::<Jet<B>>(op, x, tensor),
            Self::Mask(mask, fill) => Jet::<B>::float_mask_fill(x, mask, fill),
        }
    }
}

/// Computes a softmax, and adds one step for it and its lead-in, which saves the output alone.
pub(crate) fn step<B: Inner, C: CheckpointStrategy>(
    mut input: Tensor<B, C>,
    axis: usize,
    form: Form,
) -> Tracked<B> {
    // The list runs backwards from the softmax.
    let (mut leads, mut tensors) = (Vec::new(), 0);
    while let Some((lead, operand)) = Lead::behind(&input) {
        tensors += usize::from(lead.has_slope() && lead.has_tensor());
        if tensors > SLOPE_TENSORS {
            break;
        }
        leads.push(lead);
        input = operand;
    }
    let slopes = Vec::from_iter(leads.iter().filter(|lead| lead.has_slope()).cloned());
    steps::unary::<B, C, _>(input.into_value(), |x| {
        let x = leads.into_iter().rfold(x, |x, lead| lead.apply(x));
        let output = super::call(x, axis, form);
        (output.clone(), move |gradient| {
            backward(output, gradient, axis, form, slopes)
        })
    })
}

/// The gradient in the input of a softmax, taken on through `slopes`.
fn backward<B: Inner>(
    output: JetTensor<B>,
    gradient: JetTensor<B>,
    axis: usize,
    form: Form,
    slopes: Vec<Lead<B>>,
) -> JetTensor<B> {
    let operator = match form {
        Form::Softmax => "softmax_backward",
        Form::LogSoftmax => "log_softmax_backward",
    };
    let rows = Rows::like(Family::Softmax, operator, &output, Extent::Along(axis));
    gradient.claim();
    let (mut load, dtype) = (Load::new(rows.dtype), rows.dtype);
    let y = load.read_stored(output);
    let tensors = slopes.iter().filter(|slope| slope.has_tensor());
    let g = load.read_unless_shared(gradient, tensors.count());
    let mut value = formula::backward(&mut load.expression, form, y, g, element(dtype));
    load.on_store = slopes.len();
    for slope in slopes {
        value = match slope {
            Lead::Scalar(op, scalar) => {
                let scalar = load.expression.constant(scalar.elem());
                load.expression.binary(op, value, scalar)
            }
            Lead::Tensor(op, tensor) => {
                let tensor = load.read_stored(tensor);
                load.expression.binary(op, value, tensor)
            }
            Lead::Mask(mask, _) => {
                let (mask, zero) = (load.read_stored(mask), load.expression.constant(0.0));
                load.expression.select(mask, zero, value)
            }
        };
    }
    rows.launch(load).0
}
