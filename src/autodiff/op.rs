//! What `Autodiff` defers: the operations of attention's lead-in, the losses and `BatchNorm`. Outside
//! such a chain they go to burn's `Autodiff` as written.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::Backend;
use burn_jet_kernels::{
    softmax::Form,
    transform::{Binary, Unary},
};

use super::{Autodiff, Burn, Node, Tensor, batch_norm::Moments, reduce, softmax};
use crate::{
    backend::{Inner, Jet, shared::*},
    deferred::{
        JetTensor, Layer, Order,
        chains::{Chained, Link},
        queue::Level,
    },
    route::check,
    workarounds::gradients::repeats,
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
    /// A swap of the first two axes.
    Swap(Tensor<B, C>),
    Reshape(Tensor<B, C>),
    /// The mean of each row of a matrix, whose rows are another tensor's channels.
    RowMean(Tensor<B, C>, Moments<B>),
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
        self.defer_as(shape)
    }

    /// Records the operation, whose result has `shape`.
    pub fn defer_as(self, shape: Shape) -> Tensor<B, C> {
        let operands = self.operands();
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
            | Self::Swap(x)
            | Self::Reshape(x)
            | Self::RowMean(x, _)
            | Self::LogSoftmax(x, _) => vec![x],
        }
    }
}

impl<B: Inner, C: CheckpointStrategy> Layer for Autodiff<Jet<B>, C> {
    type Ready = Node<B>;
    type Kept = Node<B>;
    type Op = Recorded<B, C>;
    type Place = B::Device;
    const LEVEL: Level = Level::Autodiff;

    fn keep(tensor: Node<B>) -> Node<B> {
        tensor
    }

    fn peek(kept: &Node<B>) -> &Node<B> {
        kept
    }

    fn hand_over(kept: Node<B>) -> Node<B> {
        kept
    }

    fn operands(recorded: &Recorded<B, C>) -> Vec<&Tensor<B, C>> {
        recorded.op.operands()
    }

    fn compute(recorded: Recorded<B, C>, shape: &Shape, _: DType, _: Order) -> Node<B> {
        let value = |tensor: Tensor<B, C>| tensor.into_ready().primitive;
        match recorded.op {
            Op::Unary(_, x, by_burn) => by_burn(x.into_ready()),
            // burn's graph takes a step even for what needs no gradient, such as running averages.
            Op::Binary(op, a, b) if !recorded.tracked => {
                Node::<B>::new(of_tensors::<Jet<B>>(op, value(a), value(b)))
            }
            Op::Scalar(op, x, scalar) if !recorded.tracked => {
                Node::<B>::new(with_scalar::<Jet<B>>(op, value(x), scalar))
            }
            Op::Binary(op, a, b) => of_tensors::<Burn<B, C>>(op, a.into_ready(), b.into_ready()),
            Op::Scalar(op, x, scalar) => with_scalar::<Burn<B, C>>(op, x.into_ready(), scalar),
            Op::ClampMin(x, floor) => Burn::<B, C>::float_clamp_min(x.into_ready(), floor),
            Op::MaskFill(x, mask, fill) => Burn::<B, C>::float_mask_fill(
                repeats::whole::<B, C>(x.into_ready(), shape),
                mask,
                fill,
            ),
            Op::LogSoftmax(x, axis) => softmax::record(x, axis, Form::LogSoftmax),
            Op::Swap(x) => Burn::<B, C>::float_swap_dims(x.into_ready(), 0, 1),
            Op::Reshape(x) => Burn::<B, C>::float_reshape(x.into_ready(), shape.clone()),
            Op::RowMean(x, _) => {
                let factor = (x.dims()[1] as f64).recip();
                reduce::sum::<B, C>(x.into_ready(), factor, |x| Jet::<B>::float_mean_dim(x, 1))
            }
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

fn of_tensors<B: Backend>(op: Binary, a: FloatTensor<B>, b: FloatTensor<B>) -> FloatTensor<B> {
    match op {
        Binary::Add => B::float_add(a, b),
        Binary::Sub => B::float_sub(a, b),
        Binary::Mul => B::float_mul(a, b),
        Binary::Div => B::float_div(a, b),
        _ => unreachable!("{op:?} is not deferred"),
    }
}

fn with_scalar<B: Backend>(op: Binary, x: FloatTensor<B>, scalar: Scalar) -> FloatTensor<B> {
    match op {
        Binary::Add => B::float_add_scalar(x, scalar),
        Binary::Sub => B::float_sub_scalar(x, scalar),
        Binary::Mul => B::float_mul_scalar(x, scalar),
        Binary::Div => B::float_div_scalar(x, scalar),
        _ => unreachable!("{op:?} is not deferred"),
    }
}

impl<B: Inner, C: CheckpointStrategy> Chained for Autodiff<Jet<B>, C> {
    fn link(recorded: Recorded<B, C>) -> Option<Link<Tensor<B, C>>> {
        match recorded.op {
            Op::Unary(op, x, _) => Some(Link::Unary(op, x)),
            Op::Binary(op, a, b) => Some(Link::Binary(op, a, b)),
            Op::Scalar(op, x, scalar) => Some(Link::Scalar(op, x, scalar)),
            Op::ClampMin(x, floor) => Some(Link::Floored(x, floor)),
            _ => None,
        }
    }
}
