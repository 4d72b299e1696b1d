//! The forward pass of a two-dimensional convolution.

mod direct;
mod gemm;
mod launch;
mod plan;
mod problem;
mod window;

pub use launch::launch;
pub use plan::{Plan, Tile, plan};
pub use problem::{Options, Problem};
