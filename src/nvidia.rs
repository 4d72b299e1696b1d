//! What NVIDIA's driver and compiler tell of the GPU and of themselves.

use cubecl::device::DeviceId;
use cudarc::{
    driver::{DriverError, result::device, sys::CUdevice_attribute},
    nvrtc::{result::NvrtcError, sys::nvrtcVersion},
};

pub(crate) fn attribute(id: DeviceId, attribute: CUdevice_attribute) -> Result<i32, DriverError> {
    let gpu = device::get(id.index_id.into())?;
    // SAFETY: `gpu` comes from `device::get`.
    unsafe { device::get_attribute(gpu, attribute) }
}

/// The peak of its memory, in GB/s.
pub(crate) fn bandwidth(id: DeviceId) -> Result<usize, DriverError> {
    let kilohertz = attribute(
        id,
        CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
    )?;
    let bits = attribute(
        id,
        CUdevice_attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
    )?;
    // Each cycle has two transfers.
    Ok(2 * kilohertz as usize * bits as usize / 8_000_000)
}

/// The major and the minor version. cudarc loads NVRTC for this call, and panics if there is none.
pub(crate) fn nvrtc_version() -> Result<(i32, i32), NvrtcError> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the call writes one integer through each pointer.
    unsafe { nvrtcVersion(&mut major, &mut minor) }.result()?;
    Ok((major, minor))
}
