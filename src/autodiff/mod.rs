//! A wrapper of burn's `Autodiff` that sees a call before that splits it, and records one backward
//! step with a kernel of ours in its place.

mod batch_norm;
#[cfg(feature = "distributed")]
mod distributed;
mod layer_norm;
mod loss;
mod op;
mod ops;
mod reduce;
mod softmax;
pub(crate) mod steps;

use std::marker::PhantomData;

use burn_autodiff::{
    checkpoint::strategy::{CheckpointStrategy, NoCheckpointing},
    grads::Gradients,
};
#[cfg(feature = "distributed")]
use burn_backend::distributed::{DistributedParamId, DistributedParams};
use burn_backend::{AutodiffBackend, Backend, BackendTypes, DTypeUsageSet, ExecutionError};

use self::op::Op;
use crate::{
    backend::{Inner, Jet, Ready, delegate::Wrapper, shared::*},
    deferred::{Deferred, JetTensor, Layer},
};

/// In place of `burn::backend::Autodiff` over a backend of burn-jet, with fused gradients.
///
/// ```
/// use burn::tensor::{Tensor, activation::softmax};
///
/// type B = burn_jet::Autodiff<burn_jet::Wgpu>;
///
/// let x = Tensor::<B, 1>::from_floats([1.0, 2.0, 3.0], &Default::default()).require_grad();
/// let gradients = softmax(x.clone(), 0).max().backward();
/// println!("{}", x.grad(&gradients).unwrap());
/// ```
#[derive(Debug, Clone, Copy, Default)]
pub struct Autodiff<B, C = NoCheckpointing>(PhantomData<(B, C)>);

/// The backend below ours.
pub(crate) type Burn<B, C> = burn_autodiff::Autodiff<Jet<B>, C>;
/// A float tensor of that backend: a value, and its node in the graph.
pub(crate) type Node<B> = FloatTensor<Burn<B, NoCheckpointing>>;
/// Our float tensor.
type Tensor<B, C> = Deferred<Autodiff<Jet<B>, C>>;

containers!([B: Inner, C: CheckpointStrategy] Autodiff<Jet<B>, C> => Burn<B, C>);

impl<B: Inner, C> Wrapper<Autodiff<Jet<B>, C>> for JetTensor<B> {
    type Inner = Self;

    fn into_inner(self) -> Self {
        self
    }

    fn from_inner(inner: Self) -> Self {
        inner
    }
}

impl<B: Inner, C: CheckpointStrategy> BackendTypes for Autodiff<Jet<B>, C> {
    type Device = B::Device;
    type FloatTensorPrimitive = Tensor<B, C>;
    type FloatElem = B::FloatElem;
    type IntTensorPrimitive = JetTensor<B>;
    type IntElem = B::IntElem;
    type BoolTensorPrimitive = JetTensor<B>;
    type BoolElem = B::BoolElem;
    type QuantizedTensorPrimitive = Ready<B>;
}

impl<B: Inner, C: CheckpointStrategy> Backend for Autodiff<Jet<B>, C> {
    fn sync(device: &Self::Device) -> Result<(), ExecutionError> {
        Jet::<B>::sync(device)
    }

    fn memory_persistent_allocations<
        Output: Send,
        Input: Send,
        Func: Fn(Input) -> Output + Send,
    >(
        device: &Self::Device,
        input: Input,
        func: Func,
    ) -> Output {
        Jet::<B>::memory_persistent_allocations(device, input, func)
    }

    fn staging<'a, Iter: Iterator<Item = &'a mut TensorData>>(data: Iter, device: &Self::Device) {
        Jet::<B>::staging(data, device)
    }

    pass_on_quietly! {
        to Burn<B, C>;
        fn name(device: &Self::Device) -> String;
        fn seed(device: &Self::Device, seed: u64) -> ();
        fn memory_cleanup(device: &Self::Device) -> ();
        fn ad_enabled(device: &Self::Device) -> bool;
        fn supports_dtype(device: &Self::Device, dtype: DType) -> bool;
        fn dtype_usage(device: &Self::Device, dtype: DType) -> DTypeUsageSet;
        fn device_count(type_id: u16) -> usize;
    }
}

impl<B: Inner, C: CheckpointStrategy> TransactionOps<Self> for Autodiff<Jet<B>, C> {
    fn tr_execute(
        transaction: TransactionPrimitive<Self>,
    ) -> impl Future<Output = Result<TransactionPrimitiveData, ExecutionError>> + Send {
        Self::flush();
        let floats = transaction.read_floats.into_iter();
        Jet::<B>::tr_execute(TransactionPrimitive::new(
            floats.map(|tensor| tensor.into_ready().primitive).collect(),
            transaction.read_qfloats,
            transaction.read_ints,
            transaction.read_bools,
        ))
    }
}

/// Conversions between our tensors and `Jet`'s that change nothing.
macro_rules! unconverted {
    ($($name:ident),*: $type:ty) => {$(
        fn $name(tensor: $type) -> $type {
            tensor
        }
    )*};
}

// With burn's `distributed` feature, its `Autodiff` asks more of the backend below.
impl<B: Inner, C: CheckpointStrategy> AutodiffBackend for Autodiff<Jet<B>, C>
where
    Burn<B, C>: AutodiffBackend<
            InnerBackend = Jet<B>,
            Gradients = Gradients,
            FloatTensorPrimitive = Node<B>,
        >,
{
    type InnerBackend = Jet<B>;
    type Gradients = Gradients;

    fn backward(tensor: Tensor<B, C>) -> Gradients {
        Self::flush();
        let mut root = tensor.into_ready();
        if !root.is_tracked() {
            // burn starts from a step, and we record none for what needs no gradient.
            let shape = root.shape();
            root = Burn::<B, C>::float_reshape(root, shape);
        }
        Burn::<B, C>::backward(root)
    }

    fn grad(tensor: &Tensor<B, C>, grads: &Gradients) -> Option<JetTensor<B>> {
        tensor.clone().into_ready().grad(grads)
    }

    fn grad_remove(tensor: &Tensor<B, C>, grads: &mut Gradients) -> Option<JetTensor<B>> {
        tensor.clone().into_ready().grad_remove(grads)
    }

    fn grad_replace(tensor: &Tensor<B, C>, grads: &mut Gradients, grad: JetTensor<B>) {
        tensor.clone().into_ready().grad_replace(grads, grad);
    }

    fn inner(tensor: Tensor<B, C>) -> JetTensor<B> {
        Self::flush();
        tensor.into_ready().primitive
    }

    fn from_inner(tensor: JetTensor<B>) -> Tensor<B, C> {
        Tensor::ready(Node::<B>::new(tensor))
    }

    #[cfg(feature = "distributed")]
    fn set_distributed_params(tensor: Tensor<B, C>, id: DistributedParamId) -> Tensor<B, C> {
        Tensor::ready(Burn::<B, C>::set_distributed_params(
            tensor.into_ready(),
            id,
        ))
    }

    #[cfg(feature = "distributed")]
    fn distributed_params(tensor: &Tensor<B, C>) -> Option<DistributedParams> {
        // The result of an operation is no parameter.
        let node = (!tensor.is_recorded()).then(|| tensor.clone().into_ready())?;
        Burn::<B, C>::distributed_params(&node)
    }

    #[cfg(feature = "distributed")]
    fn is_distributed(tensor: &Tensor<B, C>) -> bool {
        Self::distributed_params(tensor).is_some()
    }

    unconverted!(int_inner, int_from_inner, bool_inner, bool_from_inner: JetTensor<B>);
    unconverted!(q_inner, q_from_inner: Ready<B>);
}
