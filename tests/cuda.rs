//! The suite on the first NVIDIA GPU.

mod reference;
mod suite;

type Jet = burn_jet::Cuda;
type Stock = burn::backend::Cuda;
type Runtime = cubecl::cuda::CudaRuntime;

fn main() -> std::process::ExitCode {
    suite::run()
}
