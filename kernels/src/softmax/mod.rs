//! Softmax and log-softmax along any axis of any view, with a transform on load.

mod launch;
mod plan;
mod problem;
mod registers;

pub use launch::{Output, launch};
pub use plan::{Plan, Registers, plan};
pub use problem::{Form, Problem};
