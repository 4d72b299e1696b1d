//! The suite on wgpu's default device: a GPU if there is one, else software Vulkan.

mod reference;
#[macro_use]
mod suite;

mod on_gpu;

use on_gpu as own;

type Jet = burn_jet::Wgpu;
type JetOf<F> = burn_jet::Wgpu<F>;
type Stock = burn::backend::Wgpu;
type Runtime = cubecl::wgpu::WgpuRuntime;

/// The software device, if there is one. Even where it is the default too, burn takes it for another.
fn second_device() -> Option<cubecl::wgpu::WgpuDevice> {
    let instance = wgpu::Instance::default();
    let adapters = cubecl::future::block_on(instance.enumerate_adapters(wgpu::Backends::VULKAN));
    (adapters.iter())
        .any(|adapter| adapter.get_info().device_type == wgpu::DeviceType::Cpu)
        .then_some(cubecl::wgpu::WgpuDevice::Cpu)
}

fn main() -> std::process::ExitCode {
    suite::run()
}
