//! The CPU kernels of burn-jet. This crate knows nothing of burn.
//!
//! Elementwise work, reductions and functions of rows share one evaluator. A `Space` cuts the tensors
//! into tiles that stay in L1, and a `Machine` runs each step of an expression over a tile as one
//! vectorised loop. Work is cut into pieces by its shape alone, so results do not depend on the number of
//! threads.
//!
//! The crate serves burn-jet alone, and its interface changes with it. Depend on `burn-jet`.

#[macro_use]
mod number;

mod conv2d;
mod evaluate;
mod fold;
mod index;
mod map;
mod matmul;
mod memory;
mod pool;
mod prefetch;
mod reduce;
mod rows;
mod sort;
mod space;
mod stream;
mod tensor;
mod threads;
mod transfer;

pub use conv2d::convolve;
pub use index::{gather, scatter};
pub use map::{assign, concatenate, copy, map};
pub use matmul::matmul;
pub use memory::free_cached;
pub use pool::{pool, pool_gradient};
pub use reduce::{channel_sums, extremes, reduce};
pub use rows::rows;
pub use sort::sort;
pub use tensor::{Source, Tensor, narrow_to};

type Result<T> = std::result::Result<T, burn_jet_kernels::Error>;
