//! Products of float matrices, batched and broadcast, with an epilogue.
//!
//! | Kernel | Takes |
//! |---|---|
//! | `streamed` | few rows or few columns, and tiny products, on any strides |
//! | `hopper` | the rest on Hopper's tensor cores |
//! | `tiled` | the rest on other NVIDIA GPUs' tensor cores, or without any |
//!
//! Each may split the depth. `finish` then adds the splits in their order, and applies the epilogue.

mod hopper;
mod hopper_plans;
mod launch;
mod plan;
mod problem;
mod product;
mod streamed;
mod tiled;
mod tiles;

pub use hopper_plans::wgmma_plans;
pub use launch::{Output, launch};
pub use plan::{Plan, STREAMED_ROWS, Stream, plan, streams};
pub use problem::{Operand, Problem};
pub use tiles::tiled_plans;
