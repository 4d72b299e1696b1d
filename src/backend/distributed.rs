//! burn's collectives. Its server for gradients runs on our tensors, and calls these.

use burn_backend::{
    DeviceId,
    distributed::{
        CollectiveTensor, DistributedBackend, DistributedConfig, DistributedParams,
        ReduceOperation, TensorRef, get_distributed_sync_client, start_distributed_sync_server,
    },
};

use super::{Inner, Jet, delegate::Wrapper};
use crate::deferred::JetTensor;

/// Without collectives, burn would only log a panic, and leave each device with its own gradients.
fn check_devices<B: Inner>(count: usize) {
    assert!(
        count <= 1 || B::HAS_COLLECTIVES,
        "burn-jet: only CUDA can reduce over {count} devices; `ExecutionStrategy::multi` needs no collectives"
    );
}

impl<B: Inner + DistributedBackend> DistributedBackend for Jet<B> {
    fn start_communication_server(devices: &[B::Device], config: DistributedConfig) {
        check_devices::<B>(devices.len());
        start_distributed_sync_server::<Self>(devices, config);
    }

    fn submit_gradient_sync(tensor: TensorRef<Self>, params: DistributedParams) {
        // The server has a thread of its own, and our queue belongs to this one.
        // SAFETY: burn lends the gradient to this call, and the server does not have it yet.
        unsafe { Self::float_from_ref(&tensor) }.compute();
        if let Some(client) = get_distributed_sync_client::<Self>() {
            client.submit_gradient_sync(tensor, params);
        }
    }

    fn all_reduce(
        tensor: JetTensor<B>,
        op: ReduceOperation,
        devices: Vec<DeviceId>,
    ) -> CollectiveTensor<Self> {
        check_devices::<B>(devices.len());
        if devices.len() <= 1 {
            return CollectiveTensor::new(tensor);
        }
        let reduced = B::all_reduce(Wrapper::<Self>::into_inner(tensor), op, devices);
        // SAFETY: it becomes a collective tensor again, which is as unresolved.
        CollectiveTensor::new(JetTensor::ready(unsafe { reduced.assume_resolved() }))
    }

    fn sync_collective(device: &B::Device) {
        if B::HAS_COLLECTIVES {
            B::sync_collective(device)
        }
    }
}
