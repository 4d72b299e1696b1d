//! burn's traits for [`Jet`]: each method is a line that leads to `graph`, `ops` or burn's own.

#[cfg(feature = "distributed")]
mod distributed;
#[cfg(feature = "gpu")]
mod extension;
mod ops;
#[cfg(feature = "vision")]
mod vision;

use burn_backend::{
    Backend, DType, DTypeUsageSet, ExecutionError, TensorData,
    ops::{QTensorOps, TransactionOps, TransactionPrimitive, TransactionPrimitiveData},
};
use burn_ir::{BackendIr, TensorHandle};
#[cfg(feature = "gpu")]
pub use extension::CubeScope;

use crate::{
    graph::{Below, Inner, Jet, JetTensor, queue, read},
    ops::JetBackend,
    runtime::{Device, Engine},
    workarounds::doubles,
};

/// The bound that `burn_jet::Autodiff` asks of the backend below it: `Cpu`, or `Cuda` or `Wgpu` with
/// any element types.
///
/// ```
/// use burn::tensor::{Tensor, backend::AutodiffBackend};
///
/// fn train<B: AutodiffBackend>() {
///     let x = Tensor::<B, 1>::ones([2], &Default::default()).require_grad();
///     assert!(x.grad(&x.clone().sum().backward()).is_some());
/// }
///
/// fn run<B: burn_jet::Base>() {
///     train::<burn_jet::Autodiff<B>>()
/// }
///
/// run::<burn_jet::Wgpu>();
/// ```
pub trait Base:
    JetBackend
    + Backend<
        Device = <<Self as Base>::Inner as burn_backend::BackendTypes>::Device,
        FloatTensorPrimitive = JetTensor<<Self as Base>::Inner>,
        IntTensorPrimitive = JetTensor<<Self as Base>::Inner>,
        BoolTensorPrimitive = JetTensor<<Self as Base>::Inner>,
        QuantizedTensorPrimitive = JetTensor<<Self as Base>::Inner>,
    >
{
    /// The backend of burn's that it wraps.
    type Inner: Inner;
}

impl<B: Inner> Base for Jet<B> {
    type Inner = B;
}

impl<B: Inner> Backend for Jet<B> {
    fn name(device: &Self::Device) -> String {
        // That opens it with the kernel cache, as burn's own backend would not.
        Device::<B::Engine>::of(device);
        format!("jet<{}>", B::name(device))
    }

    fn sync(device: &Self::Device) -> Result<(), ExecutionError> {
        let device = Device::<B::Engine>::of(device);
        queue::compute_all();
        device.sync()
    }

    fn memory_cleanup(device: &Self::Device) {
        // A waiting tensor keeps its inputs alive.
        queue::compute_all();
        crate::runtime::Spare::release_all();
        Device::<B::Engine>::of(device).free_cached();
        Below::<B>::memory_cleanup(device)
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
        Below::<B>::memory_persistent_allocations(device, input, func)
    }

    fn staging<'a, Iter: Iterator<Item = &'a mut TensorData>>(data: Iter, device: &Self::Device) {
        Below::<B>::staging(data, device)
    }

    fn seed(device: &Self::Device, seed: u64) {
        Below::<B>::seed(device, seed)
    }

    fn ad_enabled(_: &Self::Device) -> bool {
        false
    }

    fn device_count(type_id: u16) -> usize {
        Below::<B>::device_count(type_id)
    }

    fn supports_dtype(device: &Self::Device, dtype: DType) -> bool {
        Below::<B>::supports_dtype(device, dtype)
            && doubles::has_functions(Device::<B::Engine>::of(device), dtype)
    }

    fn dtype_usage(device: &Self::Device, dtype: DType) -> DTypeUsageSet {
        Below::<B>::dtype_usage(device, dtype)
    }
}

impl<B: Inner> TransactionOps<Self> for Jet<B> {
    fn tr_execute(
        transaction: TransactionPrimitive<Self>,
    ) -> impl Future<Output = Result<TransactionPrimitiveData, ExecutionError>> + Send {
        let kinds = [
            transaction.read_floats,
            transaction.read_ints,
            transaction.read_bools,
        ];
        let [floats, ints, _] = kinds.each_ref().map(Vec::len);
        let read = read::all(kinds.into_iter().flatten().collect());
        async move {
            let mut data = TransactionPrimitiveData::default();
            data.read_floats = read.await?;
            data.read_ints = data.read_floats.split_off(floats);
            data.read_bools = data.read_ints.split_off(ints);
            for tensor in transaction.read_qfloats {
                data.read_qfloats.push(Self::q_into_data(tensor).await?);
            }
            Ok(data)
        }
    }
}

/// Conversions between tensors and burn's handles, which are tensors too.
macro_rules! handles {
    ($($tensor:ident, $handle:ident;)*) => {$(
        fn $tensor(tensor: TensorHandle<JetTensor<B>>) -> JetTensor<B> {
            tensor.handle
        }

        fn $handle(tensor: JetTensor<B>) -> JetTensor<B> {
            tensor
        }
    )*};
}

impl<B: Inner> BackendIr for Jet<B> {
    type Handle = JetTensor<B>;

    handles! {
        float_tensor, float_tensor_handle;
        int_tensor, int_tensor_handle;
        bool_tensor, bool_tensor_handle;
        quantized_tensor, quantized_tensor_handle;
    }
}
