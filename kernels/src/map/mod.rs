//! Stores every element of an expression in a layout of the caller's choice, whatever the layouts
//! of its tensors. A copy is the expression that only reads.

mod launch;
mod plan;
mod problem;
mod straight;
mod tiled;

pub use launch::{copy, join, launch, launch_into};
pub use plan::{Plan, plan};
pub use problem::Problem;
#[cfg(not(cubecl_0_11))]
pub(crate) use straight::overwrites;

pub use crate::layout::Span;
