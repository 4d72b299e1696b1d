//! Routes each call that we override: checks it, and sends it to our kernel or to burn's operator.
//!
//! All of this happens on the caller's thread, from shapes and types. Plans that depend on strides
//! are made later, in the fusion stream.

#[cfg_attr(not(feature = "autodiff"), expect(dead_code, reason = "for training"))]
pub(crate) mod batch_norm;
pub(crate) mod bce;
pub(crate) mod check;
pub(crate) mod conv2d;
pub(crate) mod cross_entropy;
pub(crate) mod device;
pub(crate) mod failure;
mod fallback;
#[cfg(feature = "autodiff")]
pub(crate) mod gradient;
pub(crate) mod index;
mod job;
pub(crate) mod layer_norm;
pub(crate) mod layout;
pub(crate) mod loans;
mod map;
pub(crate) mod pool;
pub(crate) mod reduce;
mod rows;
pub(crate) mod softmax;
pub(crate) mod sort;
mod source;
pub(crate) mod stream;

pub(crate) use fallback::{Fallback, is_ours};
