//! Evaluates an expression over a tile: each step is one vectorised loop over a block.

mod machine;
mod math;
mod program;
mod steps;

pub(crate) use machine::Machine;
pub(crate) use program::{Program, Totals};
pub(crate) use steps::Arithmetic;
