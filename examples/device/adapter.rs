//! Finds a GPU or the software device among wgpu's adapters.

use anyhow::{Context, Result};
use burn::backend::wgpu::{
    WgpuDevice,
    graphics::{AutoGraphicsApi, GraphicsApi},
};
use wgpu::{DeviceType, Instance, InstanceDescriptor};

use super::{Device, Handle};

pub fn gpu() -> Result<Device> {
    first_of([
        (DeviceType::DiscreteGpu, WgpuDevice::DiscreteGpu(0)),
        (DeviceType::IntegratedGpu, WgpuDevice::IntegratedGpu(0)),
        (DeviceType::VirtualGpu, WgpuDevice::VirtualGpu(0)),
    ])
    .with_context(|| format!("no {:?} GPU was found", AutoGraphicsApi::backend()))
}

pub fn software() -> Result<Device> {
    first_of([(DeviceType::Cpu, WgpuDevice::Cpu)]).context(
        "no software device was found: install Mesa's lavapipe and the Vulkan loader \
         (on Debian and Ubuntu, mesa-vulkan-drivers and libvulkan1)",
    )
}

/// The first adapter of the first kind that has one. burn numbers the adapters of a kind in this
/// same order, so the name belongs to the device that burn opens.
fn first_of<const N: usize>(kinds: [(DeviceType, WgpuDevice); N]) -> Option<Device> {
    let api = AutoGraphicsApi::backend();
    let instance = Instance::new(InstanceDescriptor {
        backends: api.into(),
        ..InstanceDescriptor::new_without_display_handle()
    });
    let adapters = cubecl::future::block_on(instance.enumerate_adapters(api.into()));
    kinds.into_iter().find_map(|(kind, device)| {
        let mut infos = adapters.iter().map(wgpu::Adapter::get_info);
        let name = infos.find(|info| info.device_type == kind)?.name;
        let is_software = kind == DeviceType::Cpu;
        let software = if is_software { "software " } else { "" };
        Some(Device {
            handle: Handle::Wgpu(device),
            name: format!("{name}, through {software}{api:?}"),
            is_software,
        })
    })
}
