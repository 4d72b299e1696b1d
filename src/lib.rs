//! A backend for [burn](https://burn.dev) whose CubeCL kernels replace burn's reductions, softmax,
//! cross-entropy losses and conv2d. Everything else stays burn's own.
//!
//! Put [`Cuda`] or [`Wgpu`] in the place of burn's type of the same name:
//!
//! ```no_run
//! use burn::tensor::{Tensor, activation::softmax};
//!
//! type B = burn_jet::Wgpu;
//!
//! let scores = Tensor::<B, 2>::from_floats([[1.0, 2.0, 3.0]], &Default::default());
//! println!("{}", softmax(scores, 1));
//! println!("{}", burn_jet::report());
//! ```
//!
//! For training, `burn_jet::Autodiff` adds fused gradients, and [`ops`] has losses that burn lacks.
//! [`report`] tells which calls took which kernel, and [`Config`] holds the settings.

#[macro_use]
mod backend;
#[cfg(feature = "autodiff")]
mod autodiff;
mod config;
mod deferred;
pub mod ops;
mod report;
mod route;

#[cfg(feature = "autodiff")]
pub use autodiff::Autodiff;
pub use backend::Jet;
pub use config::{Config, ConfigError, Family};
pub use report::{Report, Route, Row, report};

/// In place of `burn::backend::Cuda`, with the same type parameters and device type.
#[cfg(feature = "cuda")]
pub type Cuda<F = f32, I = i32> = Jet<burn_cuda::Cuda<F, I>>;

/// In place of `burn::backend::Wgpu`, with the same type parameters and device type.
#[cfg(feature = "wgpu")]
pub type Wgpu<F = f32, I = i32, B = u32> = Jet<burn_wgpu::Wgpu<F, I, B>>;
