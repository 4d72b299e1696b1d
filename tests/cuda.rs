//! The suite on the first NVIDIA GPU.

mod reference;
#[macro_use]
mod suite;

mod on_gpu;

use on_gpu as own;

type Jet = burn_jet::Cuda;
type JetOf<F> = burn_jet::Cuda<F>;
type Stock = burn::backend::Cuda;
type Runtime = cubecl::cuda::CudaRuntime;

fn second_device() -> Option<cubecl::cuda::CudaDevice> {
    let count = <Jet as burn::prelude::Backend>::device_count(0);
    (count > 1).then(|| cubecl::cuda::CudaDevice::new(1))
}

fn main() -> std::process::ExitCode {
    suite::run()
}
