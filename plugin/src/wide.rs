//! Copies in f32 of the steps of a divisor's gradient that are stored in f16 for a later kernel.

use std::collections::BTreeMap;

use burn_cubecl::{CubeBackend, CubeDevice, fusion::CubeFusionHandle, kernel::cast};
use burn_fusion::stream::Context;
use burn_ir::{BackendIr, TensorHandle, TensorId, TensorIr};
use parking_lot::Mutex;

/// By the name that burn gives a tensor in the whole process.
static COPIES: Mutex<BTreeMap<TensorId, CubeFusionHandle>> = Mutex::new(BTreeMap::new());

/// Keeps `handle` as the copy of `tensor`, and gives the tensor's own, rounded values.
pub(crate) fn keep(tensor: &TensorIr, handle: CubeFusionHandle) -> CubeFusionHandle {
    COPIES.lock().insert(tensor.id, handle.clone());
    let shape = tensor.shape.clone();
    let copy = CubeBackend::float_tensor(TensorHandle { handle, shape });
    cast(copy, tensor.dtype).into()
}

pub(crate) fn copy_of(tensor: &TensorIr) -> Option<CubeFusionHandle> {
    COPIES.lock().get(&tensor.id).cloned()
}

/// Frees the copies of the device's tensors that burn has freed.
pub(crate) fn release(device: &CubeDevice, context: &Context<CubeFusionHandle>) {
    let mut copies = COPIES.lock();
    copies.retain(|id, copy| copy.device != *device || context.handles.has_handle(id));
}
