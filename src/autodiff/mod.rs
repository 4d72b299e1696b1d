//! A wrapper of burn's `Autodiff` that sees a call before that splits it, and records one backward
//! step with a kernel of ours in its place.

#[macro_use]
mod delegate;
#[cfg(feature = "distributed")]
mod distributed;
mod ops;

use std::marker::PhantomData;

use burn_autodiff::{
    checkpoint::strategy::{CheckpointStrategy, NoCheckpointing},
    grads::Gradients,
};
#[cfg(feature = "distributed")]
use burn_backend::distributed::{DistributedParamId, DistributedParams};
use burn_backend::{
    AutodiffBackend, Backend, BackendTypes, DType, DTypeUsageSet, ExecutionError, TensorData,
    TensorMetadata,
    ops::{FloatTensorOps, TransactionOps, TransactionPrimitive, TransactionPrimitiveData},
    tensor::FloatTensor,
};

use crate::{
    backend::Base,
    graph::{Inner, Jet, JetTensor},
    ops::{bce, cross_entropy},
    tape::{self, Burn, Tensor, Tracked},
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

impl<J: Base<Inner = B>, B: Inner, C: CheckpointStrategy> Autodiff<J, C> {
    /// A float tensor as one of `burn::backend::Autodiff` over the same backend, with its place in the
    /// backward pass. A backward step that a project has written for that type can then take it.
    pub fn into_burn(tensor: FloatTensor<Self>) -> FloatTensor<burn_autodiff::Autodiff<Jet<B>, C>> {
        tensor.into_value()
    }

    /// The reverse of [`into_burn`](Self::into_burn). Both types share their int and bool tensors.
    pub fn from_burn(tensor: FloatTensor<burn_autodiff::Autodiff<Jet<B>, C>>) -> FloatTensor<Self> {
        Tensor::tracked(tensor)
    }
}

impl<J: Base<Inner = B>, B: Inner, C: CheckpointStrategy> bce::Fused for Autodiff<J, C> {
    fn fused_bce(loss: bce::Elements<Tensor<B, C>>) -> Option<Tensor<B, C>> {
        tape::flush();
        Burn::<B, C>::fused_bce(loss.map(Tensor::into_value)).map(Tensor::tracked)
    }
}

impl<J: Base<Inner = B>, B: Inner, C: CheckpointStrategy> cross_entropy::Fused for Autodiff<J, C> {
    fn fused_cross_entropy(
        loss: cross_entropy::Losses<Tensor<B, C>, JetTensor<B>>,
    ) -> Option<Tensor<B, C>> {
        tape::flush();
        Burn::<B, C>::fused_cross_entropy(loss.map(Tensor::into_value)).map(Tensor::tracked)
    }
}

impl<J: Base<Inner = B>, B: Inner, C: CheckpointStrategy> BackendTypes for Autodiff<J, C> {
    type Device = B::Device;
    type FloatTensorPrimitive = Tensor<B, C>;
    type FloatElem = J::FloatElem;
    type IntTensorPrimitive = JetTensor<B>;
    type IntElem = J::IntElem;
    type BoolTensorPrimitive = JetTensor<B>;
    type BoolElem = J::BoolElem;
    type QuantizedTensorPrimitive = JetTensor<B>;
}

impl<J: Base<Inner = B>, B: Inner, C: CheckpointStrategy> Backend for Autodiff<J, C> {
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

    fn name(device: &Self::Device) -> String {
        Burn::<B, C>::name(device)
    }

    fn ad_enabled(_: &Self::Device) -> bool {
        true
    }

    to_jet! {
        fn seed(device: &Self::Device, seed: u64) -> ();
        fn memory_cleanup(device: &Self::Device) -> ();
        fn supports_dtype(device: &Self::Device, dtype: DType) -> bool;
        fn dtype_usage(device: &Self::Device, dtype: DType) -> DTypeUsageSet;
        fn device_count(type_id: u16) -> usize;
    }
}

impl<J: Base<Inner = B>, B: Inner, C: CheckpointStrategy> TransactionOps<Self> for Autodiff<J, C> {
    fn tr_execute(
        transaction: TransactionPrimitive<Self>,
    ) -> impl Future<Output = Result<TransactionPrimitiveData, ExecutionError>> + Send {
        tape::flush();
        let floats = transaction.read_floats.into_iter();
        Jet::<B>::tr_execute(TransactionPrimitive::new(
            floats.map(|tensor| tensor.into_value().primitive).collect(),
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
impl<J: Base<Inner = B>, B: Inner, C: CheckpointStrategy> AutodiffBackend for Autodiff<J, C>
where
    Burn<B, C>: AutodiffBackend<
            InnerBackend = Jet<B>,
            Gradients = Gradients,
            FloatTensorPrimitive = Tracked<B>,
        >,
{
    type InnerBackend = J;
    type Gradients = Gradients;

    fn backward(tensor: Tensor<B, C>) -> Gradients {
        tape::flush();
        let mut root = tensor.into_value();
        if !root.is_tracked() {
            // burn starts from a step, and we record none for what needs no gradient.
            let shape = root.shape();
            root = Burn::<B, C>::float_reshape(root, shape);
        }
        Burn::<B, C>::backward(root)
    }

    fn grad(tensor: &Tensor<B, C>, grads: &Gradients) -> Option<JetTensor<B>> {
        tensor.clone().into_value().grad(grads)
    }

    fn grad_remove(tensor: &Tensor<B, C>, grads: &mut Gradients) -> Option<JetTensor<B>> {
        tensor.clone().into_value().grad_remove(grads)
    }

    fn grad_replace(tensor: &Tensor<B, C>, grads: &mut Gradients, grad: JetTensor<B>) {
        tensor.clone().into_value().grad_replace(grads, grad);
    }

    fn inner(tensor: Tensor<B, C>) -> JetTensor<B> {
        tape::flush();
        tensor.into_value().primitive
    }

    fn from_inner(tensor: JetTensor<B>) -> Tensor<B, C> {
        Tensor::tracked(Tracked::<B>::new(tensor))
    }

    #[cfg(feature = "distributed")]
    fn set_distributed_params(tensor: Tensor<B, C>, id: DistributedParamId) -> Tensor<B, C> {
        Tensor::tracked(Burn::<B, C>::set_distributed_params(
            tensor.into_value(),
            id,
        ))
    }

    #[cfg(feature = "distributed")]
    fn distributed_params(tensor: &Tensor<B, C>) -> Option<DistributedParams> {
        // The result of an operation is no parameter.
        let node = (!tensor.is_recorded()).then(|| tensor.clone().into_value())?;
        Burn::<B, C>::distributed_params(&node)
    }

    #[cfg(feature = "distributed")]
    fn is_distributed(tensor: &Tensor<B, C>) -> bool {
        Self::distributed_params(tensor).is_some()
    }

    unconverted!(int_inner, int_from_inner, bool_inner, bool_from_inner: JetTensor<B>);
    unconverted!(q_inner, q_from_inner: JetTensor<B>);
}
