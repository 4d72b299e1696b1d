//! Losses and their gradients, as expressions that a kernel computes while it loads.

mod bce;
mod cross_entropy;

pub(crate) use bce::bce_of;
pub use bce::{Bce, LOG_FLOOR};
pub use cross_entropy::CrossEntropy;
