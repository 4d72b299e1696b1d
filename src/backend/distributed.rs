//! burn's collectives. Its server for gradients runs on our tensors, and calls these.

use burn_backend::{
    DeviceId,
    distributed::{
        CollectiveTensor, DistributedBackend, DistributedConfig, DistributedParams,
        ReduceOperation, TensorRef, get_distributed_sync_client, start_distributed_sync_server,
    },
};

use crate::{
    graph::{
        Inner, Jet, JetTensor,
        burn::{Scope, count},
    },
    runtime::Engine,
};

/// Without collectives, burn would only log a panic, and leave each device with its own gradients.
fn check_devices<B: Inner>(count: usize) {
    assert!(
        count <= 1 || B::Engine::HAS_COLLECTIVES,
        "burn-jet: only CUDA can reduce over {count} devices; `ExecutionStrategy::multi` needs no collectives"
    );
}

impl<B: Inner> DistributedBackend for Jet<B> {
    fn start_communication_server(devices: &[B::Device], config: DistributedConfig) {
        check_devices::<B>(devices.len());
        start_distributed_sync_server::<Self>(devices, config);
    }

    fn submit_gradient_sync(tensor: TensorRef<Self>, params: DistributedParams) {
        // The server has a thread of its own, and our queue belongs to this one.
        // SAFETY: burn lends the gradient to this call, and the server does not have it yet.
        unsafe { Self::float_from_ref(&tensor) }.value();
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
        if !B::Engine::HAS_COLLECTIVES {
            return CollectiveTensor::new(tensor);
        }
        count("all_reduce");
        let mut scope = Scope::on(None);
        let tensor = scope.take(tensor.for_update());
        let reduced = scope.run("all_reduce", || B::Engine::all_reduce(tensor, op, devices));
        CollectiveTensor::new(scope.give(reduced))
    }

    fn sync_collective(device: &B::Device) {
        B::Engine::sync_collective(device)
    }
}
