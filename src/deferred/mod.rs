//! Deferred tensors: operations that are recorded instead of run, because they may turn out to be
//! part of a chain that one kernel computes. Any other use computes them as written.

pub(crate) mod broadcasts;
pub(crate) mod chains;
mod elementwise;
mod load;
mod op;
mod order;
pub(crate) mod queue;
pub(crate) mod sharing;
mod store;
mod tensor;

pub(crate) use elementwise::{Elementwise, rounded};
pub(crate) use load::Load;
pub(crate) use op::{JetTensor, Op, WeakTensor};
pub(crate) use order::Order;
pub(crate) use tensor::{Deferred, Layer};
