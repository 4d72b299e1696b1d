//! burn's backend suite on the first NVIDIA GPU. A process can run the tests of one dtype only.

extern crate alloc;
extern crate self as burn_tensor;

#[macro_use]
mod backends;
#[macro_use]
mod modules;
mod old_names;

pub use old_names::*;

backends!(f32: burn_jet::Cuda<f32>, burn::backend::Cuda<f32>);
backends!(f16: burn_jet::Cuda<half::f16>, burn::backend::Cuda<half::f16>);
backends!(bf16: burn_jet::Cuda<half::bf16>, burn::backend::Cuda<half::bf16>);
