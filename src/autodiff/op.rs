//! What `Autodiff` defers: the operations of attention's lead-in and of the losses. Outside such a
//! chain they go to burn's `Autodiff` as written.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_jet_kernels::{
    softmax::Form,
    transform::{Binary, Unary},
};

use super::{Autodiff, Burn, Node, Tensor, softmax};
use crate::{
    backend::{Inner, Jet, shared::*},
    deferred::{
        JetTensor, Layer,
        chains::{Chained, Link},
        queue::Level,
    },
    route::check,
};

/// An operation that burn's `Autodiff` has not seen yet.
#[derive(Clone)]
pub(crate) enum Op<B: Inner, C: CheckpointStrategy> {
    /// A function, with burn's own for it.
    Unary(Unary, Tensor<B, C>, fn(Node<B>) -> Node<B>),
    /// One of the four basic operations.
    Binary(Binary, Tensor<B, C>, Tensor<B, C>),
    Scalar(Binary, Tensor<B, C>, Scalar),
    ClampMin(Tensor<B, C>, Scalar),
    MaskFill(Tensor<B, C>, JetTensor<B>, Scalar),
    LogSoftmax(Tensor<B, C>, usize),
}

/// An operation, and whether its result needs a gradient.
#[derive(Clone)]
pub(crate) struct Recorded<B: Inner, C: CheckpointStrategy> {
    pub op: Op<B, C>,
    tracked: bool,
}

/// Whether a gradient will flow through `tensor`.
pub(super) fn is_tracked<B: Inner, C: CheckpointStrategy>(tensor: &Tensor<B, C>) -> bool {
    match tensor.recorded() {
        Some(recorded) => recorded.tracked,
        None => tensor.clone().into_ready().is_tracked(),
    }
}

impl<B: Inner, C: CheckpointStrategy> Op<B, C> {
    /// Records the operation. Bad operands panic now, at their call.
    pub fn defer(self) -> Tensor<B, C> {
        let operands = self.operands();
        let shape = match &self {
            Self::Binary(_, a, b) => {
                check::same_dtype(check::ELEMENTWISE, a, b);
                check::broadcast(a, a.dims(), b)
            }
            Self::MaskFill(x, mask, _) => check::broadcast(x, x.dims(), mask),
            _ => operands[0].shape(),
        };
        let (dtype, tracked) = (operands[0].dtype(), operands.into_iter().any(is_tracked));
        Tensor::defer(Recorded { op: self, tracked }, shape, dtype)
    }

    fn operands(&self) -> Vec<&Tensor<B, C>> {
        match self {
            Self::Binary(_, a, b) => vec![a, b],
            Self::Unary(_, x, _)
            | Self::Scalar(_, x, _)
            | Self::ClampMin(x, _)
            | Self::MaskFill(x, ..)
            | Self::LogSoftmax(x, _) => vec![x],
        }
    }
}

impl<B: Inner, C: CheckpointStrategy> Layer for Autodiff<Jet<B>, C> {
    type Ready = Node<B>;
    type Op = Recorded<B, C>;
    type Place = B::Device;
    const LEVEL: Level = Level::Autodiff;

    fn operands(recorded: &Recorded<B, C>) -> Vec<&Tensor<B, C>> {
        recorded.op.operands()
    }

    fn compute(recorded: Recorded<B, C>, _: &Shape, _: DType) -> Node<B> {
        match recorded.op {
            Op::Unary(_, x, by_burn) => by_burn(x.into_ready()),
            Op::Binary(op, a, b) => {
                let (a, b) = (a.into_ready(), b.into_ready());
                match op {
                    Binary::Add => Burn::<B, C>::float_add(a, b),
                    Binary::Sub => Burn::<B, C>::float_sub(a, b),
                    Binary::Mul => Burn::<B, C>::float_mul(a, b),
                    Binary::Div => Burn::<B, C>::float_div(a, b),
                    _ => unreachable!("{op:?} is not deferred"),
                }
            }
            Op::Scalar(op, x, scalar) => match op {
                Binary::Add => Burn::<B, C>::float_add_scalar(x.into_ready(), scalar),
                Binary::Sub => Burn::<B, C>::float_sub_scalar(x.into_ready(), scalar),
                Binary::Mul => Burn::<B, C>::float_mul_scalar(x.into_ready(), scalar),
                Binary::Div => Burn::<B, C>::float_div_scalar(x.into_ready(), scalar),
                _ => unreachable!("{op:?} is not deferred"),
            },
            Op::ClampMin(x, floor) => Burn::<B, C>::float_clamp_min(x.into_ready(), floor),
            Op::MaskFill(x, mask, fill) => {
                Burn::<B, C>::float_mask_fill(x.into_ready(), mask, fill)
            }
            Op::LogSoftmax(x, axis) => softmax::record(x, axis, Form::LogSoftmax),
        }
    }

    fn is_same(a: &Node<B>, b: &Node<B>) -> bool {
        // `require_grad` keeps a node's number.
        a.node.id == b.node.id && a.is_tracked() == b.is_tracked()
    }

    fn device_of(tensor: &Node<B>) -> &B::Device {
        tensor.primitive.device()
    }

    fn shape_of(tensor: &Node<B>) -> &Shape {
        tensor.primitive.dims()
    }
}

impl<B: Inner, C: CheckpointStrategy> Chained for Autodiff<Jet<B>, C> {
    fn link(recorded: Recorded<B, C>) -> Option<Link<Tensor<B, C>>> {
        match recorded.op {
            Op::Unary(op, x, _) => Some(Link::Unary(op, x)),
            Op::Binary(op, a, b) => Some(Link::Binary(op, a, b)),
            Op::Scalar(op, x, scalar) => Some(Link::Scalar(op, x, scalar)),
            Op::ClampMin(x, floor) => Some(Link::Floored(x, floor)),
            Op::MaskFill(..) | Op::LogSoftmax(..) => None,
        }
    }
}
