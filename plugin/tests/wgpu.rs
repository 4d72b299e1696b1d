//! The plugin's suite, on wgpu's default device: a GPU if there is one, else software Vulkan.

#[path = "../../tests/reference/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the backend's suite uses the rest"
)]
mod reference;
mod suite;

fn main() -> std::process::ExitCode {
    suite::run()
}
