//! The backend: what it overrides, and what it passes on to burn.

#[macro_use]
pub(crate) mod delegate;
#[macro_use]
pub(crate) mod shared;
#[cfg(feature = "distributed")]
mod distributed;
mod ops;

use std::{marker::PhantomData, mem};

use burn_backend::{
    Backend, BackendTypes, DType, DTypeUsageSet, ExecutionError, TensorData,
    ops::{TransactionOps, TransactionPrimitive, TransactionPrimitiveData},
};
use burn_cubecl::{
    BoolElement, CubeBackend, CubeRuntime, FloatElement, IntElement, fusion::FusionCubeRuntime,
};
use burn_fusion::{Client, Fusion, FusionTensor};
use burn_ir::{BackendIr, TensorHandle};
use cubecl::server::ServerCommunication;

use self::delegate::Wrapper;
use crate::{
    deferred::{JetTensor, Layer, queue, sharing},
    route::{device, failure},
    workarounds::{doubles, empty, quantized},
};

/// A tensor of the inner backend, of any kind.
pub(crate) type Ready<B> = FusionTensor<FusionCubeRuntime<<B as Inner>::Runtime>>;

/// A backend that [`Jet`] can wrap: one of burn's CubeCL backends, with fusion.
pub trait Inner:
    Backend<
        Device = <<Self as Inner>::Runtime as CubeRuntime>::CubeDevice,
        FloatTensorPrimitive = Ready<Self>,
        IntTensorPrimitive = Ready<Self>,
        BoolTensorPrimitive = Ready<Self>,
        QuantizedTensorPrimitive = Ready<Self>,
    >
{
    type Runtime: CubeRuntime;

    /// Whether its devices can send each other tensors, and reduce them.
    const HAS_COLLECTIVES: bool;

    /// A tensor of this thread's stream on the buffer of `tensor`. It waits until that is queued.
    fn adopt(tensor: Ready<Self>) -> Ready<Self>;
}

impl<R: CubeRuntime, F: FloatElement, I: IntElement, BT: BoolElement> Inner
    for Fusion<CubeBackend<R, F, I, BT>>
{
    type Runtime = R;

    const HAS_COLLECTIVES: bool = R::Server::SERVER_COMM_ENABLED;

    fn adopt(tensor: Ready<Self>) -> Ready<Self> {
        let (client, stream) = (tensor.client.clone(), tensor.stream);
        let held = client.resolve_tensor_float::<CubeBackend<R, F, I, BT>>(tensor.clone());
        device::loans::<Self>(client.device()).borrow(held.handle);
        // A move within one device copies nothing, and treats every dtype alike.
        let moved = Client::change_client_float::<CubeBackend<R, F, I, BT>>;
        moved(tensor.into_ir(), client.clone(), client, stream)
    }
}

/// One of burn's GPU backends, with our kernels for the operators that we replace.
///
/// Name it through an alias such as `burn_jet::Cuda`.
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
    type QuantizedTensorPrimitive = Ready<B>;
}

impl<B: Inner> Backend for Jet<B> {
    fn name(device: &Self::Device) -> String {
        device::open::<B>(device);
        format!("jet<{}>", B::name(device))
    }

    fn sync(device: &Self::Device) -> Result<(), ExecutionError> {
        let loans = device::loans::<B>(device);
        queue::compute_all();
        let result = B::sync(device);
        loans.collect();
        failure::checked(result)
    }

    fn memory_cleanup(device: &Self::Device) {
        // A deferred tensor keeps its inputs alive.
        queue::compute_all();
        if failure::is_told() {
            // Work that is still queued may fail alike.
            _ = B::sync(device);
            failure::forgive();
        }
        device::loans::<B>(device).collect();
        B::memory_cleanup(device)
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
        device::open::<B>(device);
        B::memory_persistent_allocations(device, input, func)
    }

    fn staging<'a, Iter: Iterator<Item = &'a mut TensorData>>(data: Iter, device: &Self::Device) {
        device::open::<B>(device);
        B::staging(data, device)
    }

    fn seed(device: &Self::Device, seed: u64) {
        B::seed(device, seed)
    }

    pass_on_quietly! {
        to B;
        fn ad_enabled(device: &Self::Device) -> bool;
    }

    fn device_count(type_id: u16) -> usize {
        // burn asks the default device, and would open it without its kernel cache.
        device::open::<B>(&Default::default());
        B::device_count(type_id)
    }

    fn supports_dtype(device: &Self::Device, dtype: DType) -> bool {
        device::open::<B>(device);
        B::supports_dtype(device, dtype) && doubles::has_functions::<B>(device, dtype)
    }

    pass_on_opening! {
        device, to B;
        fn dtype_usage(device: &Self::Device, dtype: DType) -> DTypeUsageSet;
    }
}

impl<B: Inner> TransactionOps<Self> for Jet<B> {
    fn tr_execute(
        transaction: TransactionPrimitive<Self>,
    ) -> impl Future<Output = Result<TransactionPrimitiveData, ExecutionError>> + Send {
        queue::flush();
        let kinds = [
            transaction.read_floats,
            transaction.read_ints,
            transaction.read_bools,
        ];
        let unread = (kinds.each_ref()).map(|kind| Vec::from_iter(kind.iter().map(empty::data)));
        let held = kinds.map(|tensors| {
            let filled = tensors.into_iter().filter(|x| !empty::is_empty(x));
            Vec::from_iter(filled.map(Self::readable))
        });
        let [floats, ints, bools] = held.clone().map(Wrapper::<Self>::into_inner);
        sharing::unpin();
        let quantized = transaction.read_qfloats.into_iter();
        let quantized = Vec::from_iter(quantized.map(quantized::readable::<B>));
        let held = (held, quantized.clone());
        let read = B::tr_execute(TransactionPrimitive::new(floats, quantized, ints, bools));
        async move {
            // The tensors are held until they are read, for the reason in `pass_on_read`.
            let data = read.await;
            drop(held);
            let mut data = failure::checked(data)?;
            let kinds = [
                &mut data.read_floats,
                &mut data.read_ints,
                &mut data.read_bools,
            ];
            for (kind, unread) in kinds.into_iter().zip(unread) {
                let mut read = mem::take(kind).into_iter();
                kind.extend(
                    unread
                        .into_iter()
                        .filter_map(|data| data.or_else(|| read.next())),
                );
            }
            Ok(data)
        }
    }
}

impl<B: Inner> BackendIr for Jet<B> {
    type Handle = JetTensor<B>;

    fn float_tensor(tensor: TensorHandle<JetTensor<B>>) -> JetTensor<B> {
        tensor.handle
    }

    fn int_tensor(tensor: TensorHandle<JetTensor<B>>) -> JetTensor<B> {
        tensor.handle
    }

    fn bool_tensor(tensor: TensorHandle<JetTensor<B>>) -> JetTensor<B> {
        tensor.handle
    }

    fn quantized_tensor(tensor: TensorHandle<JetTensor<B>>) -> Ready<B> {
        tensor.handle.into_ready()
    }

    fn float_tensor_handle(tensor: JetTensor<B>) -> JetTensor<B> {
        tensor
    }

    fn int_tensor_handle(tensor: JetTensor<B>) -> JetTensor<B> {
        tensor
    }

    fn bool_tensor_handle(tensor: JetTensor<B>) -> JetTensor<B> {
        tensor
    }

    fn quantized_tensor_handle(tensor: Ready<B>) -> JetTensor<B> {
        JetTensor::ready(tensor)
    }
}
