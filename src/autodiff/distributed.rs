//! burn's collectives, with the gradients that its `Autodiff` gives them.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{
    DeviceId,
    distributed::{
        CollectiveTensor, DistributedBackend, DistributedConfig, DistributedParams,
        ReduceOperation, TensorRef,
    },
};

use super::Autodiff;
use crate::{
    backend::Base,
    graph::{Inner, Jet},
    tape::{Burn, Tensor},
};

impl<J: Base<Inner = B>, B: Inner, C: CheckpointStrategy> DistributedBackend for Autodiff<J, C> {
    fn start_communication_server(devices: &[B::Device], config: DistributedConfig) {
        Jet::<B>::start_communication_server(devices, config)
    }

    fn close_communication_server(device: &B::Device) {
        Jet::<B>::close_communication_server(device)
    }

    fn register_sync_parameters(device: &B::Device, params: Vec<DistributedParams>) {
        Jet::<B>::register_sync_parameters(device, params)
    }

    fn submit_sync_collective(device: &B::Device) {
        Jet::<B>::submit_sync_collective(device)
    }

    fn submit_gradient_sync(_: TensorRef<Self>, _: DistributedParams) {
        panic!("burn-jet: gradients are tensors of the inner backend, and are synchronised there")
    }

    fn all_reduce(
        tensor: Tensor<B, C>,
        op: ReduceOperation,
        devices: Vec<DeviceId>,
    ) -> CollectiveTensor<Self> {
        let reduced = Burn::<B, C>::all_reduce(tensor.into_value(), op, devices);
        // SAFETY: it becomes a collective tensor again, which is as unresolved.
        CollectiveTensor::new(Tensor::tracked(unsafe { reduced.assume_resolved() }))
    }

    fn sync_collective(device: &B::Device) {
        Jet::<B>::sync_collective(device)
    }
}
