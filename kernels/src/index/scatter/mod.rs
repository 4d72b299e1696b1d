//! Updates a table in place. Terms that name the same element all count, and always meet in the
//! same order; nothing is atomic.

mod kernel;
mod launch;
mod plan;

pub use launch::launch;
pub use plan::{Plan, Problem, Update, plan};
