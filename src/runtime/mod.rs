//! Devices, their one stream, their memory, and what fails on them.

mod calls;
mod checked;
mod device;
mod failure;
mod server;

pub(crate) use calls::{Job, Launch, Launched, Signature};
pub(crate) use checked::Checked;
pub(crate) use device::{Device, wait_for_all};
pub(crate) use failure::{Failure, Outcome};

use burn_backend::DType;
use cubecl::ir::ElemType;

/// The type in which a tensor's elements are stored.
pub(crate) fn element(dtype: DType) -> ElemType {
    match dtype {
        DType::Flex32 => DType::F32.into(),
        dtype => dtype.into(),
    }
}
