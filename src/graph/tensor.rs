//! [`Jet`], and what its tensors are.

use std::{
    any::Any,
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use burn_backend::{BackendTypes, DType, Scalar, Shape};
use burn_jet_kernels::{
    Layout,
    map::Span,
    patterns::{Graph, Link},
    transform::Expression,
};

use super::{
    Deferred, Elementwise, Host, Inner, Layer, Linked, Node, Nodes, derived::Derived, inner::Raw,
    keep, map, queue::Level,
};
use crate::runtime::{Device, Engine, Outcome, Primitive, element};

/// One of burn's backends, with our kernels for the operators that we replace.
///
/// A program names it through an alias such as `burn_jet::Cuda`, and an extension trait as `Jet<B>`.
#[derive(Debug, Clone, Default)]
pub struct Jet<B>(PhantomData<B>);

impl<B: Inner> BackendTypes for Jet<B> {
    type Device = B::Device;
    type FloatTensorPrimitive = JetTensor<B>;
    type FloatElem = B::FloatElem;
    type IntTensorPrimitive = JetTensor<B>;
    type IntElem = B::IntElem;
    type BoolTensorPrimitive = JetTensor<B>;
    type BoolElem = B::BoolElem;
    type QuantizedTensorPrimitive = JetTensor<B>;
}

/// A tensor of [`Jet`], of any kind.
pub(crate) type JetTensor<B> = Deferred<Jet<B>>;
pub(crate) type JetNode<B> = Arc<Node<Jet<B>>>;

/// A view of a buffer, and whether the operation that wrote the buffer has failed.
#[derive(Clone)]
pub struct Stored<B: Inner> {
    pub(crate) tensor: Raw<B>,
    pub(crate) outcome: Outcome,
}

/// An operation that has not run yet, less its operands.
#[derive(Clone)]
pub enum Op<B: Inner> {
    Elementwise(Elementwise),
    Anchor(Arc<dyn Anchor<B>>),
}

/// An operation with a kernel of its own, which waits to see what comes after it.
pub trait Anchor<B: Inner>: Any + Send + Sync {
    /// Launches it, and then `epilogue` on store, to give `result` its value.
    fn compute(
        &self,
        operands: Vec<JetTensor<B>>,
        epilogue: Expression,
        result: &Node<Jet<B>>,
    ) -> JetTensor<B>;

    /// Whether it takes an epilogue other than the identity.
    fn takes_epilogue(&self) -> bool {
        false
    }

    /// Itself, if it takes an epilogue that reads other tensors too.
    fn host(&self) -> Option<&dyn Host<B>> {
        None
    }

    /// What it is to a chain, given its first operand.
    fn link(&self, _operand: JetNode<B>) -> Option<Link<JetNode<B>>> {
        None
    }

    /// The elements that it takes of its operand, if it is a slice or a flip. The `map` kernel reads
    /// those where they lie.
    fn spans(&self) -> Option<&[Span]> {
        None
    }

    /// Whether it is computed only if something reads it, or at a `sync`.
    fn may_wait(&self) -> bool {
        false
    }

    /// A node that this one waits for while that is in use: another result of the same launch. If this one has
    /// no operands, what is computed from it waits too.
    fn leader(&self) -> Option<JetNode<B>> {
        None
    }
}

/// What `Jet` knows of a tensor besides its value.
pub struct Notes {
    /// The axis that is to lie innermost when the tensor is computed, or [`ANY_AXIS`].
    innermost: AtomicUsize,
    /// How many kernels have computed it, or a waiting value behind it, without storing that.
    pub(super) replays: AtomicUsize,
    /// A bound on the tensors that the elementwise work behind it reads, while that waits.
    pub(super) reads: usize,
    /// Whether it is a few values for each channel, on which arithmetic may wait for several steps.
    pub(super) is_statistic: AtomicBool,
    /// Whether an anchor without operands behind it has a leader.
    pub(super) follows: bool,
    pub(super) derived: Derived,
}

const ANY_AXIS: usize = usize::MAX;

impl Notes {
    pub(super) fn new(innermost: Option<usize>, replays: usize) -> Self {
        Self {
            innermost: innermost.unwrap_or(ANY_AXIS).into(),
            replays: replays.into(),
            reads: 1,
            is_statistic: false.into(),
            follows: false,
            derived: Derived::default(),
        }
    }
}

impl<B: Inner> Layer for Jet<B> {
    type Engine = B::Engine;
    type Value = Stored<B>;
    type Op = Op<B>;
    type Notes = Notes;
    const LEVEL: Level = Level::Jet;

    fn compute(op: Op<B>, operands: Vec<JetTensor<B>>, result: &Node<Self>) -> Stored<B> {
        let tensor = match op {
            Op::Elementwise(op) => map::compute(op, operands, result),
            Op::Anchor(anchor) => anchor.compute(operands, Expression::identity(), result),
        };
        tensor.into_value()
    }

    fn may_wait(node: &JetNode<B>) -> bool {
        keep::may_wait(node)
    }

    fn bytes(value: &Stored<B>) -> u64 {
        value.tensor.bytes()
    }
}

impl<B: Inner> Linked for Jet<B> {
    const GRAPH: Self = Self(PhantomData);
}

impl<B: Inner> Graph for Jet<B> {
    type Tensor = JetNode<B>;

    fn link(&self, tensor: &JetNode<B>) -> Option<Link<JetNode<B>>> {
        tensor.peek(|op, operands| {
            let mut operands = operands.iter().map(|operand| JetNode::clone(operand));
            let x = operands.next().filter(|x| x.dtype().is_float())?;
            let op = match op {
                Op::Anchor(anchor) => return anchor.link(x),
                Op::Elementwise(op) => op,
            };
            Some(match *op {
                Elementwise::Unary(op) => Link::Unary(op, x),
                Elementwise::Binary(op) => Link::Binary(op, x, operands.next()?),
                Elementwise::Scalar(op, scalar) => Link::Scalar(op, x, scalar.elem()),
                Elementwise::MaskFill(fill) => Link::MaskFill(x, operands.next()?, fill.elem()),
                Elementwise::Cast => cast([x.dtype(), tensor.dtype()], x)?,
                _ => return None,
            })
        })?
    }

    fn is_same(&self, a: &JetNode<B>, b: &JetNode<B>) -> bool {
        Arc::ptr_eq(a, b)
    }
}

/// The link of a cast of `x` between these `types`, if it is between f32 and 16 bits.
pub(crate) fn cast<T>(types: [DType; 2], x: T) -> Option<Link<T>> {
    match types {
        [DType::F16 | DType::BF16, DType::F32] => Some(Link::Widened(x)),
        [DType::F32, DType::F16 | DType::BF16] => Some(Link::Narrowed(x)),
        _ => None,
    }
}

impl<B: Inner> Stored<B> {
    pub(crate) fn layout(&self) -> Layout {
        let (tensor, shape) = (&self.tensor, self.tensor.dims().to_vec());
        Layout {
            dtype: element(tensor.element_type()),
            strides: (0..shape.len()).map(|axis| tensor.stride(axis)).collect(),
            shape,
        }
    }

    /// The axis that lies innermost, unless the tensor is broadcast or has one element.
    fn innermost(&self) -> Option<usize> {
        let shape = self.tensor.dims();
        let distance = |axis| self.tensor.stride(axis).cast_signed().unsigned_abs();
        let moving = (0..shape.len()).rev().filter(|&axis| shape[axis] > 1);
        let axis = moving.min_by_key(|&axis| distance(axis))?;
        (distance(axis) > 0).then_some(axis)
    }
}

impl<B: Inner> Node<Jet<B>> {
    /// The axis that lies innermost in memory, or will, if the tensor has a preference.
    pub(crate) fn innermost(&self) -> Option<usize> {
        match self.stored() {
            Some(stored) => stored.innermost(),
            None => Some(self.notes.innermost.load(Relaxed)).filter(|&axis| axis != ANY_AXIS),
        }
    }

    /// That axis, unless the tensor is row-major or as good as.
    pub(crate) fn turned(&self) -> Option<usize> {
        let (axis, dims) = (self.innermost()?, self.dims());
        (dims[axis] > 1 && dims[axis + 1..].iter().any(|&len| len > 1)).then_some(axis)
    }

    /// Whether it holds images or sequences whose channels lie innermost.
    pub(crate) fn is_channels_last(&self) -> bool {
        self.dims().len() > 2 && self.turned() == Some(1)
    }

    /// Has elementwise work that is yet to run put `axis` innermost.
    pub(crate) fn prefer(&self, axis: usize) {
        self.notes.innermost.store(axis, Relaxed);
    }

    /// Lets a running average of this tensor wait, so that one launch updates it for several steps.
    #[cfg(feature = "autodiff")]
    pub(crate) fn mark_as_statistic(&self) {
        self.notes.is_statistic.store(true, Relaxed);
    }

    /// The anchor that is yet to make this tensor and its operands, if it is an `A`.
    pub(crate) fn anchor<A: Anchor<B>>(&self) -> Option<(Arc<A>, Nodes<Jet<B>>)> {
        self.peek(|op, operands| {
            let Op::Anchor(anchor) = op else {
                return None;
            };
            let anchor: Arc<dyn Any + Send + Sync> = anchor.clone();
            let operands = operands.iter().map(|operand| JetNode::clone(operand));
            Some((anchor.downcast().ok()?, operands.collect()))
        })?
    }
}

impl<B: Inner> JetTensor<B> {
    pub(crate) fn ready(device: &'static Device<B::Engine>, stored: Stored<B>) -> Self {
        let kind = (stored.tensor.dims().clone(), stored.tensor.element_type());
        Self::of_value(stored, kind, device, Notes::new(None, 0))
    }

    /// Records `anchor`, whose result has this shape and type.
    pub(crate) fn anchored(
        anchor: impl Anchor<B>,
        operands: Vec<Self>,
        kind: (Shape, DType),
    ) -> Self {
        let (op, device) = (Op::Anchor(Arc::new(anchor)), operands[0].device());
        let mut notes = Notes::new(None, 0);
        notes.follows = keep::follows(&operands, &kind.0);
        Self::of_op(op, operands, kind, device, notes)
    }

    /// The same for an anchor without operands.
    pub(crate) fn made_by(
        anchor: impl Anchor<B>,
        device: &'static Device<B::Engine>,
        kind: (Shape, DType),
    ) -> Self {
        let mut notes = Notes::new(None, 0);
        notes.follows = anchor.leader().is_some();
        Self::of_op(
            Op::Anchor(Arc::new(anchor)),
            Vec::new(),
            kind,
            device,
            notes,
        )
    }

    /// A tensor of one value, which is written only if something needs its elements in memory.
    pub(crate) fn filled(
        device: &'static Device<B::Engine>,
        kind: (Shape, DType),
        value: Scalar,
    ) -> Self {
        if kind.0.contains(&0) {
            return map::fill(device, kind, value);
        }
        let op = Op::Elementwise(Elementwise::Fill(value));
        Self::of_op(op, Vec::new(), kind, device, Notes::new(None, 0))
    }

    /// Zeros of any kind and shape, on this tensor's device.
    pub(crate) fn zeros(&self, shape: impl Into<Shape>, dtype: DType) -> Self {
        Self::filled(self.device(), (shape.into(), dtype), 0.into())
    }

    /// Zeros of this tensor's type.
    pub(crate) fn zeros_as(&self, shape: impl Into<Shape>) -> Self {
        self.zeros(shape, self.dtype())
    }

    /// The same tensor, for an operation that updates it in place if nothing else has its buffer.
    ///
    /// The device's thread has a buffer too while it allocates that. A copy made for this reason alone
    /// could have another layout, and so lead to other bits, in one run out of many.
    pub(crate) fn for_update(self) -> Self {
        if !self.value().tensor.is_unique() && !self.is_shared() {
            self.device().catch_up();
        }
        self
    }
}
