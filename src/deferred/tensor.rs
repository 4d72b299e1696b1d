use std::{
    fmt, mem,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use burn_backend::{DType, Shape, TensorMetadata};
use burn_jet_kernels::transform::Expression;

use super::{
    Elementwise,
    queue::{self, Pending},
};
use crate::{
    backend::{Inner, Ready},
    route::{bce, reduce::Reduce, softmax::Softmax},
};

/// The longest run of deferred operations. It bounds the inputs that one tensor keeps alive, and
/// the depth of every recursion over them.
const MAX_DEPTH: usize = 24;

/// The float, int and bool tensor of [`Jet`](crate::Jet): one of the inner backend's, or the
/// record of an operation that has not run yet.
#[derive(Clone)]
pub struct JetTensor<B: Inner>(Held<B>);

#[derive(Clone)]
enum Held<B: Inner> {
    Ready(Ready<B>),
    Deferred(Arc<Node<B>>),
}

/// An operation that has not run yet.
#[derive(Clone)]
#[allow(
    clippy::large_enum_variant,
    reason = "it lives inside a node, on the heap"
)]
pub(crate) enum Op<B: Inner> {
    Elementwise(Elementwise<B>),
    Reduce(Reduce<B>),
    Softmax(Softmax<B>),
    Bce(bce::Elements<JetTensor<B>>),
}

struct Node<B: Inner> {
    shape: Shape,
    dtype: DType,
    device: B::Device,
    /// The length of the longest run of deferred operations that ended here when it was recorded.
    depth: usize,
    /// Whether a kernel of ours stands in for this operation, so that only a use of its own, or a
    /// `sync`, needs it computed.
    absorbed: AtomicBool,
    /// Held while the node is computed. Locks are taken from a result towards its inputs only.
    state: Mutex<State<B>>,
}

#[allow(
    clippy::large_enum_variant,
    reason = "it lives inside a node, on the heap"
)]
enum State<B: Inner> {
    Recorded(Op<B>),
    Computed(Ready<B>),
    /// Being computed, or left so by a panic.
    Taken,
}

impl<B: Inner> Op<B> {
    fn operands(&self) -> Vec<&JetTensor<B>> {
        match self {
            Self::Elementwise(op) => op.operands(),
            Self::Reduce(op) => vec![&op.input],
            Self::Softmax(op) => vec![&op.input],
            Self::Bce(op) => op.operands(),
        }
    }
}

impl<B: Inner> State<B> {
    fn into_ready(self, shape: &Shape, dtype: DType) -> Ready<B> {
        match self {
            Self::Recorded(Op::Elementwise(op)) => match op.as_reduction() {
                Some((reduce, on_store)) => {
                    // Through `op`, the reduction's input would seem to have a second holder.
                    drop(op);
                    reduce.compute(shape, dtype, on_store)
                }
                None => op.by_burn(dtype),
            },
            Self::Recorded(Op::Reduce(op)) => op.compute(shape, dtype, Expression::identity()),
            Self::Recorded(Op::Softmax(op)) => op.launch(None),
            Self::Recorded(Op::Bce(op)) => op.compute(shape, dtype),
            Self::Computed(tensor) => tensor,
            Self::Taken => panic!("burn-jet: an earlier panic left this tensor uncomputed"),
        }
    }
}

impl<B: Inner> Node<B> {
    fn state(&self) -> MutexGuard<'_, State<B>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Computes the tensor unless that is done, and remembers it.
    fn computed(&self) -> Ready<B> {
        let mut state = self.state();
        let tensor = mem::replace(&mut *state, State::Taken).into_ready(&self.shape, self.dtype);
        *state = State::Computed(tensor.clone());
        tensor
    }
}

impl<B: Inner> Pending for Node<B> {
    fn is_recorded(&self) -> bool {
        matches!(*self.state(), State::Recorded(_))
    }

    fn is_absorbed(&self) -> bool {
        self.absorbed.load(Ordering::Relaxed)
    }

    fn compute(&self) {
        self.computed();
    }
}

impl<B: Inner> JetTensor<B> {
    pub(crate) fn ready(tensor: Ready<B>) -> Self {
        Self(Held::Ready(tensor))
    }

    /// Records `op`, whose result has the given shape and type.
    pub(crate) fn defer(op: Op<B>, shape: Shape, dtype: DType) -> Self {
        let operands = op.operands();
        let device = operands[0].device().clone();
        let depth = operands.iter().map(|operand| operand.bounded_depth()).max();
        let node = Arc::new(Node {
            shape,
            dtype,
            device,
            depth: 1 + depth.unwrap_or(0),
            absorbed: AtomicBool::new(false),
            state: Mutex::new(State::Recorded(op)),
        });
        queue::push(Arc::downgrade(&node) as Weak<dyn Pending>);
        Self(Held::Deferred(node))
    }

    /// The tensor's depth, after computing it if it has reached the limit.
    fn bounded_depth(&self) -> usize {
        match &self.0 {
            Held::Deferred(node) if node.is_recorded() => {
                if node.depth < MAX_DEPTH {
                    return node.depth;
                }
                node.compute();
                0
            }
            _ => 0,
        }
    }

    /// The inner backend's tensor, computed now if need be.
    ///
    /// The last holder hands it over whole, so that burn may reuse its memory, or never write it.
    pub(crate) fn into_ready(self) -> Ready<B> {
        match self.0 {
            Held::Ready(tensor) => tensor,
            Held::Deferred(node) => match Arc::try_unwrap(node) {
                Ok(node) => {
                    let state = node
                        .state
                        .into_inner()
                        .unwrap_or_else(PoisonError::into_inner);
                    state.into_ready(&node.shape, node.dtype)
                }
                Err(node) => node.computed(),
            },
        }
    }

    /// Whether the operation behind the tensor has yet to run.
    pub(crate) fn is_recorded(&self) -> bool {
        matches!(&self.0, Held::Deferred(node) if node.is_recorded())
    }

    /// The operation behind the tensor, while it has not run.
    pub(crate) fn recorded(&self) -> Option<Op<B>> {
        match &self.0 {
            Held::Deferred(node) => match &*node.state() {
                State::Recorded(op) => Some(op.clone()),
                _ => None,
            },
            Held::Ready(_) => None,
        }
    }

    /// Claims the operations behind this tensor for a kernel, and starts the others, which no chain
    /// needs any more.
    pub(crate) fn claim(&self) {
        self.absorb();
        queue::flush();
    }

    /// Marks the deferred operations behind this tensor as ones that a kernel of ours will cover.
    pub(crate) fn absorb(&self) {
        if self.mark_absorbed()
            && let Some(op) = self.recorded()
        {
            op.operands().into_iter().for_each(Self::absorb);
            // `Autodiff` asks for a maximum's indices inside a softmax, and needs them only backward.
            if let Op::Reduce(reduce) = &op
                && let Some(indices) = reduce.indices().and_then(|indices| indices.0.upgrade())
            {
                indices.absorbed.store(true, Ordering::Relaxed);
            }
        }
    }

    /// Marks this operation alone, and tells whether the mark is new.
    pub(crate) fn mark_absorbed(&self) -> bool {
        matches!(&self.0, Held::Deferred(node) if !node.absorbed.swap(true, Ordering::Relaxed))
    }

    /// How many hold the tensor if it is deferred, and else 0.
    pub(crate) fn holders(&self) -> usize {
        match &self.0 {
            Held::Deferred(node) => Arc::strong_count(node),
            Held::Ready(_) => 0,
        }
    }

    /// Whether both are the same tensor, rather than equal ones.
    pub(crate) fn is(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Held::Ready(a), Held::Ready(b)) => a.id == b.id,
            (Held::Deferred(a), Held::Deferred(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    pub(crate) fn downgrade(&self) -> WeakTensor<B> {
        match &self.0 {
            Held::Deferred(node) => WeakTensor(Arc::downgrade(node)),
            Held::Ready(_) => WeakTensor(Weak::new()),
        }
    }

    pub(crate) fn device(&self) -> &B::Device {
        match &self.0 {
            Held::Ready(tensor) => tensor.client.device(),
            Held::Deferred(node) => &node.device,
        }
    }

    pub(crate) fn dims(&self) -> &Shape {
        match &self.0 {
            Held::Ready(tensor) => &tensor.shape,
            Held::Deferred(node) => &node.shape,
        }
    }
}

impl<B: Inner> TensorMetadata for JetTensor<B> {
    fn dtype(&self) -> DType {
        match &self.0 {
            Held::Ready(tensor) => tensor.dtype,
            Held::Deferred(node) => node.dtype,
        }
    }

    fn shape(&self) -> Shape {
        self.dims().clone()
    }

    fn rank(&self) -> usize {
        self.dims().num_dims()
    }
}

impl<B: Inner> fmt::Debug for JetTensor<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JetTensor")
            .field("shape", self.dims())
            .field("dtype", &self.dtype())
            .field("device", self.device())
            .finish()
    }
}

/// A deferred tensor that a kernel can fill in as a by-product, if anything still holds it.
#[derive(Clone)]
pub(crate) struct WeakTensor<B: Inner>(Weak<Node<B>>);

impl<B: Inner> WeakTensor<B> {
    pub fn is_held(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn compute_if_held(&self) {
        if let Some(node) = self.0.upgrade() {
            node.compute();
        }
    }

    /// Gives the tensor its value. If another thread is at it, that one computes its own.
    pub fn supply(&self, tensor: Ready<B>) {
        if let Some(node) = self.0.upgrade()
            && let Ok(mut state) = node.state.try_lock()
            && matches!(*state, State::Recorded(_))
        {
            *state = State::Computed(tensor);
        }
    }
}
