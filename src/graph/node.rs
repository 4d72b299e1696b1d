//! The nodes of a graph, and who needs them.
//!
//! A node counts two kinds of need apart. Its *holders* are the program and saved backward steps, each
//! with a [`Deferred`]. Its *users* are the operations that wait to read it. A plain `Arc` only looks.
//! The counts choose what is stored and when; no result depends on them.

use std::{
    fmt, mem,
    ops::Deref,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use burn_backend::{DType, QTensorPrimitive, Shape, TensorMetadata, quantization::QuantScheme};
use burn_jet_kernels::patterns::Graph;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::queue::{Level, Waiting};
use crate::runtime::{Device, Engine, Primitive};

/// The longest run of waiting operations. It bounds the depth of every recursion over them.
const MAX_DEPTH: usize = 24;

/// A backend whose operations can wait.
pub trait Layer: Sized + 'static {
    type Engine: Engine;
    /// What a computed tensor is.
    type Value: Clone + Send + Sync;
    /// An operation, less its operands.
    type Op: Clone + Send + Sync;
    /// What else the layer knows of a tensor.
    type Notes: Send + Sync;
    const LEVEL: Level;

    /// Runs the operation that was recorded for `result`.
    fn compute(op: Self::Op, operands: Vec<Deferred<Self>>, result: &Node<Self>) -> Self::Value;

    /// Whether a tensor that is held, and that no operation uses, is left as it is for now.
    fn may_wait(node: &Arc<Node<Self>>) -> bool;

    /// The device memory that a value takes.
    fn bytes(value: &Self::Value) -> u64;
}

/// A layer in whose nodes the patterns can find their chains.
pub(crate) trait Linked: Layer + Graph<Tensor = Arc<Node<Self>>> {
    const GRAPH: Self;
}

/// An operation that has not run, and its operands.
type Record<L> = (<L as Layer>::Op, Vec<Operand<L>>);
/// A few nodes. The patterns look at several such lists for each operation that is recorded.
pub(crate) type Nodes<L> = SmallVec<[Arc<Node<L>>; 6]>;

pub struct Node<L: Layer> {
    shape: Shape,
    dtype: DType,
    device: &'static Device<L::Engine>,
    pub(crate) notes: L::Notes,
    /// The length of the longest run of waiting operations that ended here when it was recorded.
    depth: usize,
    holders: AtomicUsize,
    users: AtomicUsize,
    value: OnceLock<L::Value>,
    /// Locked while the node is computed. Locks are taken from a result towards its operands only.
    recorded: Mutex<Option<Record<L>>>,
    /// The nodes that wait only as long as this one is needed as it is now.
    watchers: Mutex<Vec<Weak<dyn Waiting>>>,
    /// Whether there have ever been any, which spares most nodes that lock.
    is_watched: AtomicBool,
}

/// A holder of a node: the tensor that burn and the program see.
pub struct Deferred<L: Layer>(Arc<Node<L>>);

/// A user of a node.
pub(crate) struct Operand<L: Layer>(Arc<Node<L>>);

impl<L: Layer> Node<L> {
    pub(crate) fn dims(&self) -> &Shape {
        &self.shape
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn device(&self) -> &'static Device<L::Engine> {
        self.device
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    pub(crate) fn holders(&self) -> usize {
        self.holders.load(Relaxed)
    }

    pub(crate) fn users(&self) -> usize {
        self.users.load(Relaxed)
    }

    /// Whether anything needs the node but the one holder or user that asks.
    pub(crate) fn is_shared(&self) -> bool {
        self.holders() + self.users() > 1
    }

    /// The value, if it has been computed.
    pub(crate) fn stored(&self) -> Option<&L::Value> {
        self.value.get()
    }

    pub(crate) fn is_recorded(&self) -> bool {
        self.stored().is_none()
    }

    /// The operation and its operands, while it has not run.
    pub(crate) fn recorded(&self) -> Option<(L::Op, Nodes<L>)> {
        self.peek(|op, operands| {
            let operands = operands.iter().map(|operand| operand.0.clone());
            (op.clone(), operands.collect())
        })
    }

    /// What `look` makes of those, without a copy. The node is locked meanwhile, so `look` may only peek at
    /// the nodes behind it, and computes nothing.
    #[inline]
    pub(crate) fn peek<T>(&self, look: impl FnOnce(&L::Op, &[Operand<L>]) -> T) -> Option<T> {
        if !self.is_recorded() {
            return None;
        }
        let recorded = self.recorded.lock();
        recorded.as_ref().map(|(op, operands)| look(op, operands))
    }

    /// The value, computed now if need be.
    pub(crate) fn value(&self) -> &L::Value {
        if let Some(value) = self.stored() {
            return value;
        }
        let mut recorded = self.recorded.lock();
        self.value.get_or_init(|| {
            let taken = recorded.take();
            let (op, operands) = taken.expect("an earlier panic left this tensor uncomputed");
            let operands = operands.into_iter().map(|operand| operand.0.held());
            L::LEVEL.undisturbed(|| L::compute(op, operands.collect(), self))
        })
    }

    /// Gives the node a value that a kernel has stored on its way. If another thread is computing the
    /// node, that one keeps its own.
    pub(crate) fn supply(&self, tensor: Deferred<L>) {
        if let Some(mut recorded) = self.recorded.try_lock()
            && self.value.set(tensor.into_value()).is_ok()
        {
            *recorded = None;
        }
    }

    /// A new holder.
    pub(crate) fn held(self: &Arc<Self>) -> Deferred<L> {
        self.holders.fetch_add(1, Relaxed);
        Deferred(self.clone())
    }

    /// A new user.
    pub(crate) fn used(self: &Arc<Self>) -> Operand<L> {
        self.users.fetch_add(1, Relaxed);
        Operand(self.clone())
    }

    /// Settles this thread's waiting operations, but for those behind this node, which a kernel is
    /// about to take in.
    pub(crate) fn claim(self: &Arc<Self>) {
        let _kernel = self.used();
        L::LEVEL.flush();
    }

    /// Has this node settled anew when `other` loses its last holder or user.
    pub(crate) fn watch(self: &Arc<Self>, other: &Self) {
        let mut watchers = other.watchers.lock();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|watcher| watcher.strong_count() > 0);
        }
        watchers.push(self.as_waiting());
        other.is_watched.store(true, Relaxed);
    }

    fn wake_watchers(&self) {
        if !self.is_watched.load(Relaxed) {
            return;
        }
        let watchers = mem::take(&mut *self.watchers.lock());
        watchers.into_iter().for_each(|node| L::LEVEL.recall(node));
    }

    fn as_waiting(self: &Arc<Self>) -> Weak<dyn Waiting> {
        Arc::<Self>::downgrade(self)
    }

    fn new(
        (shape, dtype): (Shape, DType),
        device: &'static Device<L::Engine>,
        notes: L::Notes,
    ) -> Self {
        Self {
            shape,
            dtype,
            device,
            notes,
            depth: 0,
            holders: AtomicUsize::new(1),
            users: AtomicUsize::new(0),
            value: OnceLock::new(),
            recorded: Mutex::new(None),
            watchers: Mutex::default(),
            is_watched: false.into(),
        }
    }
}

impl<L: Layer> Waiting for Node<L> {
    fn is_last(&self) -> bool {
        self.is_recorded() && self.holders() > 0 && self.users() == 0
    }

    fn may_wait(self: Arc<Self>) -> bool {
        L::may_wait(&self)
    }

    fn compute(&self) {
        self.value();
    }
}

impl<L: Layer> Deferred<L> {
    /// A tensor of this shape and type that has its value.
    pub(crate) fn of_value(
        value: L::Value,
        kind: (Shape, DType),
        device: &'static Device<L::Engine>,
        notes: L::Notes,
    ) -> Self {
        let value = value.into();
        Self(Arc::new(Node {
            value,
            ..Node::new(kind, device, notes)
        }))
    }

    /// Records `op`, whose result has this shape and type.
    pub(crate) fn of_op(
        op: L::Op,
        operands: Vec<Self>,
        kind: (Shape, DType),
        device: &'static Device<L::Engine>,
        notes: L::Notes,
    ) -> Self {
        let operands = Vec::from_iter(operands.into_iter().map(|operand| operand.used()));
        let (mut depth, mut bytes) = (0, 0);
        for Operand(operand) in &operands {
            if operand.depth >= MAX_DEPTH {
                operand.value();
            }
            match operand.stored() {
                None => depth = depth.max(operand.depth),
                Some(value) if operand.holders() == 0 => bytes += L::bytes(value),
                Some(_) => {}
            }
        }
        let node = Arc::new(Node {
            depth: depth + 1,
            recorded: Mutex::new(Some((op, operands))),
            ..Node::new(kind, device, notes)
        });
        L::LEVEL.push(node.as_waiting(), bytes);
        Self(node)
    }

    /// Records `op` of no operands, which waits in no queue.
    #[cfg(feature = "autodiff")]
    pub(crate) fn on_demand(
        op: L::Op,
        kind: (Shape, DType),
        device: &'static Device<L::Engine>,
        notes: L::Notes,
    ) -> Self {
        Self(Arc::new(Node {
            recorded: Mutex::new(Some((op, Vec::new()))),
            ..Node::new(kind, device, notes)
        }))
    }

    /// The node, which this holder lets go of.
    pub(crate) fn release(self) -> Arc<Node<L>> {
        self.0.clone()
    }

    /// The value, computed now if need be. The last to need it gets the only copy, so that a kernel
    /// may update it in place.
    pub(crate) fn into_value(self) -> L::Value {
        self.value();
        match Arc::try_unwrap(self.release()) {
            Ok(node) => node.value.into_inner().expect("it is computed"),
            Err(node) => node.value().clone(),
        }
    }

    pub(crate) fn dtype(&self) -> DType {
        self.0.dtype
    }
}

impl<L: Layer> Deref for Deferred<L> {
    type Target = Arc<Node<L>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<L: Layer> Deref for Operand<L> {
    type Target = Arc<Node<L>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<L: Layer> Clone for Deferred<L> {
    fn clone(&self) -> Self {
        self.0.held()
    }
}

impl<L: Layer> Drop for Deferred<L> {
    fn drop(&mut self) {
        if self.0.holders.fetch_sub(1, Relaxed) == 1 {
            self.0.wake_watchers();
        }
    }
}

impl<L: Layer> Drop for Operand<L> {
    fn drop(&mut self) {
        if self.0.users.fetch_sub(1, Relaxed) == 1 {
            self.0.wake_watchers();
            if self.0.is_last() {
                L::LEVEL.recall(self.0.as_waiting());
            }
        }
    }
}

impl<L: Layer> TensorMetadata for Deferred<L> {
    fn dtype(&self) -> DType {
        self.0.dtype
    }

    fn shape(&self) -> Shape {
        self.0.shape.clone()
    }

    fn rank(&self) -> usize {
        self.0.shape.num_dims()
    }
}

impl<L: Layer> QTensorPrimitive for Deferred<L> {
    fn scheme(&self) -> &QuantScheme {
        match &self.0.dtype {
            DType::QFloat(scheme) => scheme,
            dtype => panic!("burn-jet: a tensor of {} is not quantized", dtype.name()),
        }
    }

    fn default_scheme() -> QuantScheme {
        <<L::Engine as Engine>::Tensor as Primitive>::Quantized::default_scheme()
    }
}

impl<L: Layer> fmt::Debug for Deferred<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tensor")
            .field("shape", &self.0.shape)
            .field("dtype", &self.0.dtype)
            .field("device", &self.0.device.name)
            .finish()
    }
}
