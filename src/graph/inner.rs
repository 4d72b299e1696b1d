//! The backends of burn's that [`Jet`](super::Jet) wraps.

use burn_backend::Backend;
#[cfg(feature = "gpu")]
use burn_cubecl::{
    BoolElement, CubeBackend, CubeRuntime, FloatElement, IntElement, tensor::CubeTensor,
};

#[cfg(feature = "gpu")]
use crate::runtime::{Checked, Gpu};
use crate::runtime::{Engine, Primitive};

/// A backend that [`Jet`](crate::Jet) can wrap: burn's `CubeBackend` on any runtime, or burn-flex.
pub trait Inner: Backend {
    /// Where our kernels run.
    #[doc(hidden)]
    type Engine: Engine<Name = Self::Device>;
    /// The backend as we call it: on a GPU, with its allocations and launches checked.
    #[doc(hidden)]
    type Below: Backend<
            Device = Self::Device,
            FloatTensorPrimitive = Plain<Self>,
            IntTensorPrimitive = Plain<Self>,
            BoolTensorPrimitive = Plain<Self>,
            QuantizedTensorPrimitive = <Raw<Self> as Primitive>::Quantized,
        >;
}

pub(crate) type Below<B> = <B as Inner>::Below;
/// A stored tensor of any kind.
pub(crate) type Raw<B> = <<B as Inner>::Engine as Engine>::Tensor;
/// A float, int or bool tensor of the backend below.
pub(crate) type Plain<B> = <Raw<B> as Primitive>::Plain;

/// Those that run on a GPU: burn's `CubeBackend`, on any runtime.
#[cfg(feature = "gpu")]
pub trait OnGpu:
    Inner<
        Engine = Gpu<<Self as OnGpu>::Runtime>,
        Device = <<Self as OnGpu>::Runtime as CubeRuntime>::CubeDevice,
        FloatTensorPrimitive = CubeTensor<<Self as OnGpu>::Runtime>,
        IntTensorPrimitive = CubeTensor<<Self as OnGpu>::Runtime>,
        BoolTensorPrimitive = CubeTensor<<Self as OnGpu>::Runtime>,
    >
{
    /// cubecl's runtime.
    type Runtime: CubeRuntime;
}

#[cfg(feature = "gpu")]
impl<R: CubeRuntime, F: FloatElement, I: IntElement, BT: BoolElement> Inner
    for CubeBackend<R, F, I, BT>
{
    type Engine = Gpu<R>;
    type Below = CubeBackend<Checked<R>, F, I, BT>;
}

#[cfg(feature = "gpu")]
impl<R: CubeRuntime, F: FloatElement, I: IntElement, BT: BoolElement> OnGpu
    for CubeBackend<R, F, I, BT>
{
    type Runtime = R;
}

#[cfg(feature = "cpu")]
impl Inner for burn_flex::Flex {
    type Engine = crate::runtime::cpu::Cpu;
    type Below = Self;
}
