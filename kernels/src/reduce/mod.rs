//! Reductions over any set of axes of any view, with a transform on load.

mod kernel;
mod launch;
mod padding;
mod plan;
mod problem;

pub use launch::{Output, launch};
pub use plan::{Plan, plan};
pub use problem::{Problem, Reduction};
