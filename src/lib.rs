//! A backend for [burn](https://burn.dev) 0.21 whose CubeCL kernels replace burn's elementwise
//! fusion, matmul, reductions, softmax, layer and batch norm, cross-entropy losses, convolutions,
//! pooling and indexing. The rest stays burn's own, with its known faults worked around.
//!
//! # Adopting it
//!
//! Put [`Cuda`] or [`Wgpu`] in the place of burn's type of the same name, and for training
//! `burn_jet::Autodiff` in the place of burn's. With the feature `cpu`, `Cpu` takes the place of `Flex`.
//! Models, optimisers, `Learner` and records stay as they are.
//!
//! ```
//! use burn::tensor::{Tensor, activation::softmax};
//!
//! type B = burn_jet::Wgpu;
//!
//! let scores = Tensor::<B, 2>::from_floats([[1.0, 2.0, 3.0]], &Default::default());
//! println!("{}", softmax(scores, 1));
//! assert_eq!(burn_jet::report().kernel_calls(burn_jet::Family::Softmax), 1);
//! ```
//!
//! [`report`] tells which calls took which kernel, [`Config`] holds the settings, and [`ops`] has
//! losses that burn lacks. [`Jet::with_cube`] runs a project's own kernels.
//!
//! # What is overridden
//!
//! | [`Family`] | Operators |
//! |---|---|
//! | `Reduce` | sums, means, products, extremes and their indices, `any`, `all`; `layer_norm`, `BatchNorm`'s statistics, global average pooling |
//! | `Softmax` | `softmax`, `log_softmax` and `softmin`, called or written out |
//! | `Loss` | `CrossEntropyLoss` and `BinaryCrossEntropyLoss` |
//! | `Conv2d` | convolutions in one and two dimensions, plain and transposed, with their gradients |
//! | `Elementwise` | arithmetic, functions, comparisons, logic and casts, on floats, ints and bools |
//! | `Layout` | the same on channels-last and permuted tensors, and their copies |
//! | `Index` | `gather`, `select`, `embedding`, the scatters, sorts and `topk` |
//! | `Pool` | pooling in one and two dimensions, and interpolation, with their gradients |
//! | `Matmul` | products of float matrices, and linear layers |
//!
//! # What differs numerically
//!
//! - Sums are taken in another order, and always the same one. f16 and bf16 accumulate in f32.
//! - On NVIDIA's tensor cores, large f32 matmuls and convolutions round their operands to TF32,
//!   unless [`Config::tf32`] is off.
//! - Edge cases follow PyTorch: a NaN wins an extreme, and the first of equal extremes gives the
//!   index.
//! - An index out of range touches no element: its lookup gives NaN or 0, and its update is dropped.
//! - Under `burn_jet::Autodiff`, `prod` is right for negative values, and binary cross-entropy has
//!   PyTorch's gradient at probabilities of 0 and 1.
//!
//! # Failures
//!
//! Bad shapes, dtypes or devices panic at the call. What fails later on the device, such as an
//! allocation, is an error at every read of its results and of what is computed from them. All other
//! tensors stay readable.

#![warn(missing_docs)]
#![cfg_attr(
    not(feature = "gpu"),
    allow(dead_code, reason = "the launches for a GPU")
)]

// Each module imports only from those before it; `tests/suite/structure.rs` holds that.
mod config;

mod report;

#[cfg(all(feature = "cuda", target_os = "linux"))]
mod nvidia;

#[cfg(all(feature = "cuda", target_os = "linux"))]
mod cache;

mod runtime;

#[macro_use]
mod graph;

#[cfg(feature = "autodiff")]
mod tape;

mod workarounds;

pub mod ops;

mod backend;

#[cfg(feature = "autodiff")]
mod autodiff;

mod pending;

#[cfg(feature = "autodiff")]
pub use autodiff::Autodiff;
pub use backend::Base;
#[cfg(feature = "gpu")]
pub use backend::CubeScope;
pub use config::{Config, ConfigError, Family};
#[cfg(feature = "gpu")]
pub use graph::OnGpu;
pub use graph::{Inner, Jet};
pub use pending::report;
pub use report::{Report, Route, Row};
// The suite launches its forced plans through this, as the backend does.
#[cfg(feature = "gpu")]
#[doc(hidden)]
pub use runtime::Checked;

/// In place of `burn::backend::Flex`, with the same device type. It runs on rayon's threads.
#[cfg(feature = "cpu")]
pub type Cpu = Jet<burn_flex::Flex>;

/// In place of `burn::backend::Cuda`, with the same type parameters and device type.
#[cfg(feature = "cuda")]
pub type Cuda<F = f32, I = i32> =
    Jet<burn_cubecl::CubeBackend<cubecl::cuda::CudaRuntime, F, I, u8>>;

/// In place of `burn::backend::Wgpu`, with the same type parameters and device type.
#[cfg(feature = "wgpu")]
pub type Wgpu<F = f32, I = i32, B = u32> =
    Jet<burn_cubecl::CubeBackend<cubecl::wgpu::WgpuRuntime, F, I, B>>;
