//! Two-dimensional convolution: its output, and the gradients in its input and its weights.
//!
//! The first two both slide weights over a *source* to make a *target*, and share their kernels.

mod blocks;
mod direct;
mod finish;
mod gemm;
mod launch;
mod plan;
mod problem;
mod rank;
mod reorder;
mod store;
mod tiles;
mod window;

pub use direct::Block;
pub use gemm::hopper::wgmma_plans;
pub use launch::{After, Output, launch};
pub use plan::{Plan, plan};
pub use problem::{Options, Pass, Problem};
pub use rank::{add_height, four, pair};
pub use reorder::reorder;
pub use tiles::products;
