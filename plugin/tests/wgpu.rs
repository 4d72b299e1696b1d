//! The plugin's suite, on burn's default device: with `burn/cuda` an NVIDIA GPU, else wgpu's or software Vulkan.

#[path = "../../tests/reference/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the backend's suite uses the rest"
)]
mod reference;
#[path = "../src/replay/mod.rs"]
mod replay;
mod suite;

fn main() -> std::process::ExitCode {
    suite::run()
}
