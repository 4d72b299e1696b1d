use std::{
    fmt, mem,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use burn_backend::{DType, DeviceOps, Shape, TensorMetadata};

use super::{
    Order,
    queue::{Level, Pending},
    sharing,
};

/// The longest run of deferred operations. It bounds the inputs that one tensor keeps alive, and
/// the depth of every recursion over them.
const MAX_DEPTH: usize = 24;

/// A wrapper of a backend whose tensors can be deferred.
pub(crate) trait Layer: Sized + 'static {
    /// A tensor of the backend below.
    type Ready: TensorMetadata + 'static;
    /// Such a tensor, as its holders keep it.
    type Kept: Clone + Send + Sync;
    /// An operation that has not run yet.
    type Op: Clone + Send + Sync;
    type Place: DeviceOps;
    const LEVEL: Level;
    /// Whether a tensor goes to another device by way of the host.
    const MOVES_BY_HOST: bool = false;

    fn keep(tensor: Self::Ready) -> Self::Kept;
    fn peek(kept: &Self::Kept) -> &Self::Ready;
    fn hand_over(kept: Self::Kept) -> Self::Ready;

    fn operands(op: &Self::Op) -> Vec<&Deferred<Self>>;
    /// Runs the operation, whose result has the given shape, type and order.
    fn compute(op: Self::Op, shape: &Shape, dtype: DType, order: Order) -> Self::Ready;
    /// The tensor in the layout that the host reads best.
    fn readable(tensor: Deferred<Self>) -> Deferred<Self> {
        tensor
    }
    /// Called before a device is used.
    fn open(_device: &Self::Place) {}
    /// Called in place of that before a tensor of a type is made from nothing.
    fn create(_device: &Self::Place, _dtype: DType) {}
    /// Called when a kernel comes to stand in for the operation.
    fn absorbed(_op: &Self::Op) {}
    fn is_same(a: &Self::Ready, b: &Self::Ready) -> bool;
    fn device_of(tensor: &Self::Ready) -> &Self::Place;
    fn shape_of(tensor: &Self::Ready) -> &Shape;

    /// Hands this thread's waiting operations to the backend below.
    fn flush() {
        Self::LEVEL.flush();
    }
}

/// A wrapper's tensor: one of the backend below, or the record of an operation that has not run.
#[expect(private_bounds, reason = "users only pass it to burn")]
pub struct Deferred<L: Layer>(Held<L>);

enum Held<L: Layer> {
    Ready(L::Kept, Order),
    Deferred(Arc<Node<L>>),
}

impl<L: Layer> Clone for Deferred<L> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Held::Ready(tensor, order) => Held::Ready(tensor.clone(), *order),
            Held::Deferred(node) => Held::Deferred(node.clone()),
        })
    }
}

struct Node<L: Layer> {
    shape: Shape,
    dtype: DType,
    order: Order,
    device: L::Place,
    /// The length of the longest run of deferred operations that ended here when it was recorded.
    depth: usize,
    /// Whether a kernel of ours stands in for this operation, so that only a use of its own, or a
    /// `sync`, needs it computed.
    absorbed: AtomicBool,
    /// Held while the node is computed. Locks are taken from a result towards its inputs only.
    state: Mutex<State<L>>,
}

enum State<L: Layer> {
    Recorded(L::Op),
    Computed(L::Kept),
    /// Being computed, or left so by a panic.
    Taken,
}

impl<L: Layer> Node<L> {
    fn state(&self) -> MutexGuard<'_, State<L>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The tensor that `state` holds or leads to.
    fn take(&self, state: &mut State<L>) -> L::Kept {
        match mem::replace(state, State::Taken) {
            State::Recorded(op) => {
                sharing::nested(|| L::keep(L::compute(op, &self.shape, self.dtype, self.order)))
            }
            State::Computed(tensor) => tensor,
            State::Taken => panic!("burn-jet: an earlier panic left this tensor uncomputed"),
        }
    }

    /// Computes the tensor unless that is done, and remembers it.
    fn computed(&self) -> L::Kept {
        let mut state = self.state();
        let tensor = self.take(&mut state);
        *state = State::Computed(tensor.clone());
        tensor
    }
}

impl<L: Layer> Pending for Node<L> {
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

#[expect(private_bounds, reason = "no method is public")]
impl<L: Layer> Deferred<L> {
    pub(crate) fn ready(tensor: L::Ready) -> Self {
        Self::ready_in(tensor, Order::Plain)
    }

    pub(crate) fn ready_in(tensor: L::Ready, order: Order) -> Self {
        Self(Held::Ready(L::keep(tensor), order))
    }

    /// Records `op`, whose result has the given shape and type.
    pub(crate) fn defer(op: L::Op, shape: Shape, dtype: DType) -> Self {
        let device = L::operands(&op)[0].device().clone();
        Self::defer_on(device, op, shape, dtype, Order::Plain)
    }

    /// As [`defer`](Self::defer), for an operation that a kernel of ours computes with all that is
    /// behind it. Other calls leave it waiting.
    pub(crate) fn defer_until_use(op: L::Op, shape: Shape, dtype: DType, order: Order) -> Self {
        let operands = L::operands(&op);
        operands.iter().for_each(|operand| operand.absorb());
        let tensor = Self::defer_on(operands[0].device().clone(), op, shape, dtype, order);
        tensor.mark_absorbed();
        tensor
    }

    /// As [`defer`](Self::defer), for an operation that need have no operand.
    pub(super) fn defer_on(
        device: L::Place,
        op: L::Op,
        shape: Shape,
        dtype: DType,
        order: Order,
    ) -> Self {
        let operands = L::operands(&op);
        let depth = operands.iter().map(|operand| operand.bounded_depth()).max();
        let node = Arc::new(Node {
            shape,
            dtype,
            order,
            device,
            depth: 1 + depth.unwrap_or(0),
            absorbed: AtomicBool::new(false),
            state: Mutex::new(State::Recorded(op)),
        });
        L::LEVEL.push(Arc::downgrade(&node) as Weak<dyn Pending>);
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

    /// The tensor of the backend below, computed now if need be.
    ///
    /// The last holder hands it over whole, so that burn may reuse its memory, or never write it.
    pub(crate) fn into_ready(self) -> L::Ready {
        L::hand_over(self.into_kept())
    }

    /// The same tensor, computed now if need be, and taken to be in `order`.
    pub(crate) fn computed_in(self, order: Order) -> Self {
        Self(Held::Ready(self.into_kept(), order))
    }

    /// Computes the tensor unless that is done.
    pub(crate) fn compute(&self) {
        self.clone().into_kept();
    }

    fn into_kept(self) -> L::Kept {
        match self.0 {
            Held::Ready(tensor, _) => tensor,
            Held::Deferred(node) => match Arc::try_unwrap(node) {
                Ok(node) => node.take(&mut node.state()),
                Err(node) => node.computed(),
            },
        }
    }

    /// Whether the operation behind the tensor has yet to run.
    pub(crate) fn is_recorded(&self) -> bool {
        matches!(&self.0, Held::Deferred(node) if node.is_recorded())
    }

    /// The operation behind the tensor, while it has not run.
    pub(crate) fn recorded(&self) -> Option<L::Op> {
        match &self.0 {
            Held::Deferred(node) => match &*node.state() {
                State::Recorded(op) => Some(op.clone()),
                _ => None,
            },
            Held::Ready(..) => None,
        }
    }

    /// Claims the operations behind this tensor for a kernel, and starts the others, which no chain
    /// needs any more.
    pub(crate) fn claim(&self) {
        self.absorb();
        L::flush();
    }

    /// Marks the deferred operations behind this tensor as ones that a kernel of ours will cover.
    pub(crate) fn absorb(&self) {
        if self.mark_absorbed()
            && let Some(op) = self.recorded()
        {
            L::operands(&op).into_iter().for_each(Self::absorb);
            L::absorbed(&op);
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
            Held::Ready(..) => 0,
        }
    }

    /// Whether both are the same tensor, rather than equal ones.
    pub(crate) fn is(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Held::Ready(a, _), Held::Ready(b, _)) => L::is_same(L::peek(a), L::peek(b)),
            (Held::Deferred(a), Held::Deferred(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    pub(crate) fn downgrade(&self) -> WeakDeferred<L> {
        match &self.0 {
            Held::Deferred(node) => WeakDeferred(Arc::downgrade(node)),
            Held::Ready(..) => WeakDeferred(Weak::new()),
        }
    }

    pub(crate) fn device(&self) -> &L::Place {
        match &self.0 {
            Held::Ready(tensor, _) => L::device_of(L::peek(tensor)),
            Held::Deferred(node) => &node.device,
        }
    }

    pub(crate) fn order(&self) -> Order {
        match &self.0 {
            Held::Ready(_, order) => *order,
            Held::Deferred(node) => match node.order {
                Order::Ours if !node.is_recorded() => Order::Plain,
                order => order,
            },
        }
    }

    pub(crate) fn dims(&self) -> &Shape {
        match &self.0 {
            Held::Ready(tensor, _) => L::shape_of(L::peek(tensor)),
            Held::Deferred(node) => &node.shape,
        }
    }
}

impl<L: Layer> TensorMetadata for Deferred<L> {
    fn dtype(&self) -> DType {
        match &self.0 {
            Held::Ready(tensor, _) => L::peek(tensor).dtype(),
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

impl<L: Layer> fmt::Debug for Deferred<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deferred")
            .field("shape", self.dims())
            .field("dtype", &self.dtype())
            .field("device", self.device())
            .finish()
    }
}

/// A deferred tensor that a kernel can fill in as a by-product, if anything still holds it.
pub(crate) struct WeakDeferred<L: Layer>(Weak<Node<L>>);

impl<L: Layer> Clone for WeakDeferred<L> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<L: Layer> WeakDeferred<L> {
    pub fn is_held(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn mark_absorbed(&self) {
        if let Some(node) = self.0.upgrade() {
            node.absorbed.store(true, Ordering::Relaxed);
        }
    }

    pub fn compute_if_held(&self) {
        if let Some(node) = self.0.upgrade() {
            node.compute();
        }
    }

    /// Gives the tensor its value. If another thread is at it, that one computes its own.
    pub fn supply(&self, tensor: L::Ready) {
        let tensor = L::keep(tensor);
        if let Some(node) = self.0.upgrade()
            && let Ok(mut state) = node.state.try_lock()
            && matches!(*state, State::Recorded(_))
        {
            *state = State::Computed(tensor);
        }
    }
}
