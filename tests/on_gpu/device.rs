//! What the suite asks of a GPU.

use burn::{prelude::Backend, tensor::DType};
use burn_jet::Checked;
use burn_jet_kernels::{
    Error, Limits, View,
    replay::{Recorder, Taped},
};
use cubecl::{Runtime as _, client::ComputeClient, ir::ElemType};

use crate::{Runtime, Stock, suite::harness::device};

pub const IS_GPU: bool = true;

/// The client through which the backend launches.
pub fn client() -> ComputeClient<Checked<Runtime>> {
    Checked::client(&device())
}

/// The outputs of `launch` on `inputs`. As in the backend, it is recorded and then replayed.
pub fn launched(
    inputs: &[View],
    launch: impl FnOnce(&ComputeClient<Taped<Runtime>>, Vec<View>) -> Result<Vec<View>, Error>,
) -> Vec<View> {
    let recorder = Recorder::<Runtime>::new(&device());
    let (recording, client) = (recorder.record(inputs, launch).unwrap(), client());
    let buffers = inputs.iter().map(|view| view.handle.clone()).collect();
    // SAFETY: these are the recorded buffers, and each is a whole allocation.
    let handles = unsafe { recording.replay(&client, buffers, &[]) };
    let outputs = handles.zip(recording.layouts().cloned());
    Vec::from_iter(outputs.map(|(handle, layout)| View { handle, layout }))
}

pub fn device_limits() -> Limits {
    Limits::of(&client())
}

pub fn element(dtype: DType) -> ElemType {
    dtype.into()
}

/// The bytes that tensors take once the device is idle. What waits in the graph goes on waiting.
pub fn allocated() -> u64 {
    Stock::sync(&device()).unwrap();
    client().memory_usage().unwrap().bytes_in_use
}
