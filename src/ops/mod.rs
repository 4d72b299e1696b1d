//! Fused losses that burn has no call for.

// Each operator has a file or a folder here: its checks, pattern, launch and gradient.
pub(crate) mod activation;
pub(crate) mod attention;
pub(crate) mod batch_norm;
pub(crate) mod bce;
pub(crate) mod bernoulli;
#[cfg(feature = "autodiff")]
mod channel_sums;
pub(crate) mod conv2d;
pub(crate) mod cross_entropy;
pub(crate) mod index;
pub(crate) mod layer_norm;
pub(crate) mod matmul;
pub(crate) mod parts;
pub(crate) mod pool;
pub(crate) mod reduce;
mod reduction;
pub(crate) mod repeated_heads;
pub(crate) mod rotary;
pub(crate) mod softmax;
pub(crate) mod sort;

pub use bce::call::{BceOptions, bce};
pub use cross_entropy::call::{CrossEntropyOptions, cross_entropy};
pub use reduction::{Mean, Reduction, Sum, Unreduced};

/// A backend of burn-jet, alone or under either `Autodiff`.
pub trait JetBackend: bce::Fused + cross_entropy::Fused {}

impl<B: bce::Fused + cross_entropy::Fused> JetBackend for B {}
