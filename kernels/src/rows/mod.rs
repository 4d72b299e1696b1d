//! Expressions that depend on totals of their own row, along any axis of any view: softmax,
//! cross-entropy and their kin.

mod batch;
mod kernel;
mod launch;
mod plan;
mod problem;
mod totals;

pub use launch::{Output, launch};
pub use plan::{Plan, plan};
pub use problem::Problem;
