//! The runtime that every kernel goes through, burn's too.

use std::{fmt, marker::PhantomData, sync::Arc};

use burn_cubecl::CubeRuntime;
use cubecl::{
    Runtime,
    client::ComputeClient,
    device::DeviceId,
    ir::TargetProperties,
    server::{Handle, MemoryLayout, MemoryLayoutDescriptor, MemoryLayoutPolicy, ServerUtilities},
    stream_id::StreamId,
    zspace::{Shape, Strides},
};

use super::{Gpu, server::Server};
use crate::runtime::Device;

/// `R`, behind a [`Server`] that learns of every failure, and puts all threads on one stream.
#[derive(Debug, Clone)]
pub struct Checked<R>(PhantomData<R>);

/// What `R` knows of a device.
pub struct Below<R: Runtime> {
    pub(super) name: &'static str,
    pub(super) utilities: Arc<ServerUtilities<R::Server>>,
}

impl<R: Runtime> fmt::Debug for Below<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.utilities.info.fmt(f)
    }
}

impl<R: Runtime> MemoryLayoutPolicy for Below<R> {
    fn apply(
        &self,
        stream: StreamId,
        wanted: &[MemoryLayoutDescriptor],
    ) -> (Handle, Vec<MemoryLayout>) {
        self.utilities.layout_policy.apply(stream, wanted)
    }
}

impl<R: CubeRuntime> Runtime for Checked<R> {
    type Compiler = R::Compiler;
    type Server = Server<R>;
    type Device = R::Device;

    fn client(device: &R::Device) -> ComputeClient<Self> {
        Device::<Gpu<R>>::of(device).client().clone()
    }

    fn name(client: &ComputeClient<Self>) -> &'static str {
        client.info().name
    }

    fn require_array_lengths() -> bool {
        R::require_array_lengths()
    }

    fn max_cube_count() -> (u32, u32, u32) {
        R::max_cube_count()
    }

    fn can_read_tensor(shape: &Shape, strides: &Strides) -> bool {
        R::can_read_tensor(shape, strides)
    }

    fn target_properties() -> TargetProperties {
        R::target_properties()
    }

    fn enumerate_devices(type_id: u16, below: &Below<R>) -> Vec<DeviceId> {
        R::enumerate_devices(type_id, &below.utilities.info)
    }

    fn enumerate_all_devices(below: &Below<R>) -> Vec<DeviceId> {
        R::enumerate_all_devices(&below.utilities.info)
    }
}
