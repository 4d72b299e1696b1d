//! A stable sort along an axis, which may keep only the first elements of each row.
//!
//! A NaN is greater than any number, and equal elements keep their order in both directions.

mod kernel;
mod launch;

pub use launch::{Problem, launch};
