//! What works around a fault of burn 0.21's: a file for each kind, which says what goes wrong, and
//! can go when burn's fix arrives.
//!
//! Elementwise work, lookups, scatters, sorts, pooling and interpolation have kernels of our own instead.

pub(crate) mod activations;
pub(crate) mod default_dtypes;
pub(crate) mod deformable;
pub(crate) mod divisors;
pub(crate) mod doubles;
pub(crate) mod empty;
pub(crate) mod flex;
#[cfg(feature = "autodiff")]
pub(crate) mod gradients;
pub(crate) mod halves;
pub(crate) mod nan;
pub(crate) mod powers;
pub(crate) mod quantized;
pub(crate) mod sampling;
pub(crate) mod strides;
