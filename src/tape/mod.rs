//! What `Autodiff` holds back from burn's tape: the operations of attention, the losses and
//! the norms. Outside such a chain they go to burn's `Autodiff` as written.

pub(crate) mod leaves;
pub(crate) mod steps;

use std::{
    marker::PhantomData,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use burn_autodiff::checkpoint::strategy::{CheckpointStrategy, NoCheckpointing};
use burn_backend::{
    Backend, DType, Scalar, Shape, TensorMetadata, ops::FloatTensorOps, tensor::FloatTensor,
};
use burn_jet_kernels::{
    layer_norm::LayerNorm,
    patterns::{Graph, Link},
    transform::{Binary, Unary},
};

use crate::graph::{
    Deferred, Inner, Jet, JetTensor, Layer, Linked, Node, cast, check, queue::Level,
};

/// The layer of those operations.
pub struct Tape<B, C>(PhantomData<(B, C)>);

/// The backend below our `Autodiff`.
pub(crate) type Burn<B, C> = burn_autodiff::Autodiff<Jet<B>, C>;
/// A float tensor of that backend: a value, and its place on the tape.
pub(crate) type Tracked<B> = FloatTensor<Burn<B, NoCheckpointing>>;
/// The float tensor of our `Autodiff`.
pub(crate) type Tensor<B, C> = Deferred<Tape<B, C>>;
pub(crate) type TapeNode<B, C> = Arc<Node<Tape<B, C>>>;

/// Each channel's mean and variance in f32, and then in their tensor's type, once they are needed.
pub(crate) type Moments<B> = Arc<OnceLock<[[JetTensor<B>; 2]; 2]>>;

/// An operation that burn's `Autodiff` has not seen yet, less its float operands.
#[derive(Clone)]
pub enum Op<B: Inner, C: CheckpointStrategy> {
    /// This value as [a leaf](leaves), from no operand.
    Leaf(JetTensor<B>),
    /// A function, with burn's own for it.
    Unary(Unary, fn(Tracked<B>) -> Tracked<B>),
    /// One of the four basic operations.
    Binary(Binary),
    Scalar(Binary, Scalar),
    ClampMin(Scalar),
    MaskFill(JetTensor<B>, Scalar),
    /// Along an axis, with the function that adds its step.
    LogSoftmax(usize, fn(Tensor<B, C>, usize) -> Tracked<B>),
    /// A product of tensors with four axes, which may be attention's scores.
    Matmul,
    /// The softmax of such scores, with the function that adds its step.
    Weights(fn(Tensor<B, C>) -> Tracked<B>),
    /// To the result's type.
    Cast,
    /// The sums along the last axis or, if it says so, the means, with the function that adds their step.
    RowSums(bool, fn(Tensor<B, C>) -> Tracked<B>),
    /// A normalisation, with the function that adds its step.
    Norm(
        LayerNorm,
        fn(Vec<Tracked<B>>, LayerNorm, &Shape) -> Tracked<B>,
    ),
    /// A linear layer that may make logits, with the function that adds its step.
    Linear(fn(Vec<Tracked<B>>) -> Tracked<B>),
    /// A swap of the first two axes.
    Swap,
    Reshape,
    /// The mean of each row of a matrix, whose rows are another tensor's channels.
    RowMean(Moments<B>),
}

/// What the layer knows of a tensor besides its value.
pub struct Notes {
    /// Whether a gradient will flow through it.
    is_tracked: bool,
    /// Whether it waits until it is used: a variance for its normalisation, or attention's weights.
    waits: AtomicBool,
}

impl Notes {
    fn new(is_tracked: bool) -> Self {
        let waits = false.into();
        Self { is_tracked, waits }
    }
}

/// Hands this thread's waiting operations to burn's `Autodiff`.
pub(crate) fn flush() {
    Level::Autodiff.flush();
}

impl<B: Inner, C: CheckpointStrategy> Op<B, C> {
    /// Records the operation. Bad operands panic now, at their call.
    pub(crate) fn record<const N: usize>(self, operands: [Tensor<B, C>; N]) -> Tensor<B, C> {
        let x = &operands[0];
        let shape = match &self {
            Self::Binary(_) => {
                check::same_dtype(check::ELEMENTWISE, x, &operands[N - 1]);
                check::broadcast(x, x.dims(), &operands[N - 1])
            }
            Self::MaskFill(mask, _) => check::broadcast(x, x.dims(), mask),
            _ => x.shape(),
        };
        self.record_as(operands, shape)
    }

    /// Records the operation, whose result has `shape`.
    pub(crate) fn record_as<const N: usize>(
        self,
        operands: [Tensor<B, C>; N],
        shape: Shape,
    ) -> Tensor<B, C> {
        let kind = (shape, operands[0].dtype());
        self.record_of(operands.into(), kind)
    }

    /// Records the operation, whose result has this shape and type.
    pub(crate) fn record_of(
        self,
        operands: Vec<Tensor<B, C>>,
        kind: (Shape, DType),
    ) -> Tensor<B, C> {
        let notes = Notes::new(operands.iter().any(|operand| operand.is_tracked()));
        let device = operands[0].device();
        Tensor::of_op(self, operands, kind, device, notes)
    }
}

impl<B: Inner, C: CheckpointStrategy> Tensor<B, C> {
    pub(crate) fn tracked(tensor: Tracked<B>) -> Self {
        let (value, notes) = (&tensor.primitive, Notes::new(tensor.is_tracked()));
        let (kind, device) = ((value.shape(), value.dtype()), value.device());
        Self::of_value(tensor, kind, device, notes)
    }
}

impl<B: Inner, C: CheckpointStrategy> Node<Tape<B, C>> {
    pub(crate) fn is_tracked(&self) -> bool {
        self.notes.is_tracked
    }

    pub(crate) fn let_wait(&self) {
        self.notes.waits.store(true, Relaxed);
    }

    /// The operation that is yet to make this tensor, and its first operand.
    pub(crate) fn behind(&self) -> Option<(Op<B, C>, TapeNode<B, C>)> {
        self.peek(|op, operands| Some((op.clone(), TapeNode::clone(operands.first()?))))?
    }
}

impl<B: Inner, C: CheckpointStrategy> Layer for Tape<B, C> {
    type Engine = B::Engine;
    type Value = Tracked<B>;
    type Op = Op<B, C>;
    type Notes = Notes;
    const LEVEL: Level = Level::Autodiff;

    fn compute(op: Op<B, C>, mut operands: Vec<Tensor<B, C>>, result: &Node<Self>) -> Tracked<B> {
        match op {
            Op::Leaf(value) => return Tracked::<B>::new(value).require_grad(),
            Op::LogSoftmax(axis, step) => return step(operands.remove(0), axis),
            Op::Weights(step) | Op::RowSums(_, step) => return step(operands.remove(0)),
            Op::Linear(step) => return step(leaves::values(operands)),
            Op::Norm(formula, step) => {
                return step(leaves::values(operands), formula, result.dims());
            }
            Op::Binary(_) | Op::Matmul => leaves::join(operands.iter().map(|operand| &**operand)),
            _ => {}
        }
        let mut operands = operands.into_iter().map(Tensor::into_value);
        let mut next = || operands.next().expect("an operation has its operands");
        let x = next();
        match op {
            Op::Unary(_, step) => step(x),
            Op::Cast => Burn::<B, C>::float_cast(x, result.dtype().into()),
            // burn's tape takes a step even for what needs no gradient, such as running averages.
            Op::Binary(op) if !result.is_tracked() => {
                Tracked::<B>::new(of_tensors::<Jet<B>>(op, x.primitive, next().primitive))
            }
            Op::Scalar(op, scalar) if !result.is_tracked() => {
                Tracked::<B>::new(with_scalar::<Jet<B>>(op, x.primitive, scalar))
            }
            Op::Binary(op) => of_tensors::<Burn<B, C>>(op, x, next()),
            Op::Scalar(op, scalar) => with_scalar::<Burn<B, C>>(op, x, scalar),
            Op::ClampMin(floor) => Burn::<B, C>::float_clamp_min(x, floor),
            Op::MaskFill(mask, fill) => {
                Burn::<B, C>::float_mask_fill(steps::whole::<B, C>(x, result.dims()), mask, fill)
            }
            Op::Matmul => Burn::<B, C>::float_matmul(x, next()),
            Op::Swap => Burn::<B, C>::float_swap_dims(x, 0, 1),
            Op::Reshape => Burn::<B, C>::float_reshape(x, result.dims().clone()),
            Op::RowMean(_) => {
                let factor = (x.primitive.dims()[1] as f64).recip();
                steps::sum::<B, C>(x, factor, |x| Jet::<B>::float_mean_dim(x, 1))
            }
            Op::Leaf(_)
            | Op::LogSoftmax(..)
            | Op::Weights(_)
            | Op::RowSums(..)
            | Op::Norm(..)
            | Op::Linear(_) => {
                unreachable!("it has been taken")
            }
        }
    }

    fn may_wait(node: &TapeNode<B, C>) -> bool {
        node.notes.waits.load(Relaxed) || leaves::is_waiting(node)
    }

    fn bytes(value: &Tracked<B>) -> u64 {
        value.primitive.stored().map_or(0, Jet::<B>::bytes)
    }
}

pub(crate) fn of_tensors<B: Backend>(
    op: Binary,
    a: FloatTensor<B>,
    b: FloatTensor<B>,
) -> FloatTensor<B> {
    match op {
        Binary::Add => B::float_add(a, b),
        Binary::Sub => B::float_sub(a, b),
        Binary::Mul => B::float_mul(a, b),
        Binary::Div => B::float_div(a, b),
        _ => unreachable!("{op:?} is not held back"),
    }
}

pub(crate) fn with_scalar<B: Backend>(
    op: Binary,
    x: FloatTensor<B>,
    scalar: Scalar,
) -> FloatTensor<B> {
    match op {
        Binary::Add => B::float_add_scalar(x, scalar),
        Binary::Sub => B::float_sub_scalar(x, scalar),
        Binary::Mul => B::float_mul_scalar(x, scalar),
        Binary::Div => B::float_div_scalar(x, scalar),
        _ => unreachable!("{op:?} is not held back"),
    }
}

impl<B: Inner, C: CheckpointStrategy> Linked for Tape<B, C> {
    const GRAPH: Self = Self(PhantomData);
}

impl<B: Inner, C: CheckpointStrategy> Graph for Tape<B, C> {
    type Tensor = TapeNode<B, C>;

    fn link(&self, tensor: &TapeNode<B, C>) -> Option<Link<TapeNode<B, C>>> {
        tensor.peek(|op, operands| {
            let mut operands = operands.iter().map(|operand| TapeNode::clone(operand));
            let x = operands.next()?;
            Some(match *op {
                Op::Unary(op, _) => Link::Unary(op, x),
                Op::Binary(op) => Link::Binary(op, x, operands.next()?),
                Op::Scalar(op, scalar) => Link::Scalar(op, x, scalar.elem()),
                Op::ClampMin(floor) => Link::Floored(x, floor.elem()),
                Op::Cast => cast([x.dtype(), tensor.dtype()], x)?,
                Op::RowSums(true, _) => Link::Mean(x, tensor.dims().len() - 1),
                Op::RowSums(false, _) => Link::Sum(x, tensor.dims().len() - 1),
                _ => return None,
            })
        })?
    }

    fn is_same(&self, a: &TapeNode<B, C>, b: &TapeNode<B, C>) -> bool {
        Arc::ptr_eq(a, b)
    }
}
