//! What differs between a GPU and the CPU, below the graph.

use burn_backend::{DType, DeviceOps, ExecutionError, QTensorPrimitive, Scalar, Shape, TensorData};
#[cfg(feature = "distributed")]
use burn_backend::{DeviceId, distributed::ReduceOperation};
use burn_jet_kernels::{Layout, Limits, map::Span};

use super::{Job, Outcome, Request};

/// An open device of some kind, which allocates, runs and reads.
pub trait Engine: Sized + Send + Sync + 'static {
    /// A device as burn names it.
    type Name: DeviceOps;
    type Tensor: Primitive;

    const IS_GPU: bool;
    /// Whether its devices can send each other tensors, and reduce them.
    const HAS_COLLECTIVES: bool;

    /// Opens the device, and panics with the cause if it cannot.
    fn open(name: &Self::Name) -> Self;

    fn limits(&self) -> &Limits;

    /// Whether it runs shaders, which have fewer functions than CUDA and looser ones.
    fn runs_shaders(&self) -> bool;

    /// Why no kernel may be given a tensor of `dtype`, if none may.
    fn refusal(&self, _dtype: DType) -> Option<String> {
        None
    }

    /// Runs `work`, which calls burn, as one operation. If that or one of the `operands` fails, so does
    /// `outcome`.
    fn operate<T>(
        &self,
        operator: &'static str,
        operands: Vec<Outcome>,
        outcome: &Outcome,
        work: impl FnOnce() -> T,
    ) -> T;

    /// Runs a kernel of ours. If it cannot, its results have failed.
    fn launch<J: Job>(&self, request: Request<Self::Tensor>, job: J) -> Vec<Self::Tensor>;

    /// Writes a tensor of one value, or allocates one without elements.
    fn fill(&self, kind: (Shape, DType), value: Scalar, outcome: &Outcome) -> Self::Tensor;

    /// What stands in for a tensor that has failed.
    fn placeholder(&self, kind: &(Shape, DType)) -> Self::Tensor;

    /// Starts to read a tensor that has elements, and is readable.
    fn read(
        &'static self,
        tensor: Self::Tensor,
        outcome: Outcome,
    ) -> impl Future<Output = Result<TensorData, ExecutionError>> + Send + use<Self>;

    /// Waits until every outcome so far is known.
    fn catch_up(&self);

    /// Waits for the device. An error is kept for the next [`sync`](Self::sync).
    fn wait(&self);

    /// Waits for the device, and returns a failure of this thread's that no read has returned.
    fn sync(&self) -> Result<(), ExecutionError>;

    /// Frees the memory that is kept for later tensors, but for burn's own.
    fn free_cached(&self) {}

    /// burn's reduction of `tensor` over several `devices`, if it has collectives.
    #[cfg(feature = "distributed")]
    fn all_reduce(
        tensor: Self::Tensor,
        op: ReduceOperation,
        devices: Vec<DeviceId>,
    ) -> Self::Tensor;

    /// Waits for those reductions.
    #[cfg(feature = "distributed")]
    fn sync_collective(name: &Self::Name);
}

/// A stored tensor of any kind. A negative stride is its two's complement.
pub trait Primitive: Clone + Send + Sync + 'static {
    /// What burn's backend takes for floats, ints and bools.
    type Plain;
    type Quantized: QTensorPrimitive;

    fn of_plain(tensor: Self::Plain) -> Self;
    fn into_plain(self) -> Self::Plain;
    fn of_quantized(tensor: Self::Quantized) -> Self;
    fn into_quantized(self) -> Self::Quantized;

    fn dims(&self) -> &Shape;
    fn stride(&self, axis: usize) -> usize;
    fn element_type(&self) -> DType;

    /// The size of its buffer.
    fn bytes(&self) -> u64;

    /// Whether no other tensor has that buffer.
    fn is_unique(&self) -> bool;

    /// What to hold until work on it is queued, if that work drops it early, as burn's does. Another holder could
    /// otherwise find the buffer its own, and queue an update in place first.
    fn guard(&self) -> Option<Self> {
        (!self.is_unique()).then(|| self.clone())
    }

    /// Whether it can be read back without a copy.
    fn is_readable(&self) -> bool;

    /// The same buffer from the same first element on, read as `layout` says.
    fn viewed(self, layout: Layout) -> Self;

    /// A view of the elements in `spans`, on a device that has views of any part.
    fn part(&self, spans: &[Span]) -> Option<Self>;

    /// A quantized tensor under another `shape`, on a device where its scales suit any.
    fn reshaped_quantized(&self, shape: &Shape) -> Option<Self>;

    /// The bytes that burn's slice must leave out a multiple of at both ends, to be a view.
    fn alignment(&self) -> usize;

    /// The tensor in row-major order, by burn's copy.
    fn into_contiguous(self) -> Self;
}

/// Rewrites `strides` as burn takes them. burn copies a tensor, or misjudges its order, by the strides
/// of axes of length 1, so each of those gets the span of the axes after it.
pub(super) fn strides_for_burn(shape: &[usize], strides: &mut [usize]) {
    let mut span = 1;
    for (&len, stride) in shape.iter().zip(strides).rev() {
        match len {
            1 => *stride = span,
            _ => span = span.max(len * (*stride as isize).unsigned_abs()),
        }
    }
}
