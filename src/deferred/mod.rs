//! Deferred tensors: operations that are recorded instead of run, because they may turn out to be
//! part of a chain that one kernel computes. Any other use computes them as written.

pub(crate) mod chains;
mod elementwise;
mod load;
pub(crate) mod queue;
mod store;
mod tensor;

pub(crate) use elementwise::Elementwise;
pub(crate) use load::Load;
pub use tensor::JetTensor;
pub(crate) use tensor::{Op, WeakTensor};
