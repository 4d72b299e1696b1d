//! Deferred tensors: operations that are recorded instead of run, because they may turn out to be
//! part of a chain that one kernel computes. Any other use computes them as written.

pub(crate) mod chains;
mod elementwise;
mod load;
mod op;
pub(crate) mod queue;
mod store;
mod tensor;

pub(crate) use elementwise::Elementwise;
#[cfg(feature = "autodiff")]
pub(crate) use elementwise::rounded;
pub(crate) use load::Load;
pub(crate) use op::{JetTensor, Op, WeakTensor};
pub(crate) use tensor::{Deferred, Layer};
