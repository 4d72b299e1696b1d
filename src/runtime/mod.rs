//! Devices, their memory, and what fails on them.

#[cfg(feature = "cpu")]
pub(crate) mod cpu;
mod device;
mod engine;
mod failure;
#[cfg(feature = "gpu")]
mod gpu;
mod job;
mod spare;

use burn_backend::DType;
use cubecl::ir::ElemType;
pub(crate) use device::{Device, wait_for_all};
pub(crate) use engine::{Engine, Primitive};
pub(crate) use failure::{Failure, Outcome};
#[cfg(feature = "gpu")]
pub use gpu::Checked;
#[cfg(feature = "gpu")]
pub(crate) use gpu::{Gpu, GpuTensor};
pub(crate) use job::{Job, Launch, Launched, Request};
pub(crate) use spare::Spare;

/// The type in which a tensor's elements are stored.
pub(crate) fn element(dtype: DType) -> ElemType {
    match dtype {
        DType::Flex32 => DType::F32.into(),
        dtype => dtype.into(),
    }
}
