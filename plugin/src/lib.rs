//! burn-jet's kernels for [burn](https://burn.dev) 0.22. After [`install`], an unchanged model
//! runs its reductions, softmax, cross-entropy losses, convolutions, matmul, attention, pooling and indexing on them.
//! They take tensor cores on CUDA, with the feature `cuda`.
//!
//! ```
//! use burn::tensor::{Device, Tensor, activation::softmax};
//! use burn_jet_plugin::{Family, install, report};
//!
//! install()?;
//!
//! let scores = Tensor::<2>::from_floats([[1.0, 2.0, 3.0]], &Device::default());
//! println!("{}", softmax(scores, 1));
//! assert_eq!(report().kernel_calls(Family::Softmax), 1);
//! # Ok::<(), burn_jet_plugin::InstallError>(())
//! ```
//!
//! It joins burn's kernel fusion, so it reaches CubeCL devices, and needs burn's feature `fusion`.
//! [`report()`] tells which calls took which kernel, and [`Config`] holds the settings. For burn
//! 0.21, use the crate `burn-jet`.

#![warn(missing_docs)]

#[cfg_attr(unlinked, path = "../../src/config.rs")]
mod config;
mod fusion;
mod graph;
mod install;
#[cfg_attr(unlinked, path = "../../src/ops/reduce/operator.rs")]
mod operator;
mod pending;
mod replay;
#[cfg_attr(unlinked, path = "../../src/report.rs")]
mod report;
mod route;
mod strides;
mod weights;
mod wide;

pub use config::{Config, ConfigError, Family};
pub use install::{InstallError, install};
pub use pending::report;
pub use report::{Report, Route, Row};
