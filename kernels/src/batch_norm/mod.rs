//! Batch normalisation of channels-last tensors: two sums for each channel, and the formulas that
//! use them.

mod formula;
mod kernel;
mod launch;
mod plan;

pub use formula::{Channel, is_by_channel};
pub use launch::{launch, merge};
pub use plan::{Plan, Problem, Terms, plan};
