//! The suite on wgpu's default device: a GPU if there is one, else software Vulkan.

mod reference;
mod suite;

type Jet = burn_jet::Wgpu;
type Stock = burn::backend::Wgpu;
type Runtime = cubecl::wgpu::WgpuRuntime;

fn main() -> std::process::ExitCode {
    suite::run()
}
