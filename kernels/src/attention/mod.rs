//! Attention and its gradients without the matrix of scores, after Dao's FlashAttention papers.
//!
//! A cube owns some *rows* of that matrix, and moves along its *columns* a tile at a time.
//!
//! | Pass | Rows | Columns | Sums |
//! |---|---|---|---|
//! | output | queries | keys | the weighted values, under a running maximum |
//! | queries | queries | keys | their gradient |
//! | keys | keys | queries | their gradient, and that of the values |
//!
//! Both gradients compute the weights again. So each sum has one owner, and nothing is atomic.

#![cfg_attr(
    cubecl_0_11,
    allow(dead_code, reason = "the plugin has no gradients, and no `wgmma`")
)]

#[cfg(not(cubecl_0_11))]
mod backward;
mod call;
mod dropout;
mod finish;
mod forward;
#[cfg(not(cubecl_0_11))]
mod gradients;
#[cfg(not(cubecl_0_11))]
mod hopper;
mod launch;
mod masks;
mod multiply;
mod plan;
mod problem;
mod scores;
mod stages;

pub use call::Output;
pub use dropout::{SEED_LEN, bernoulli};
#[cfg(not(cubecl_0_11))]
pub use gradients::{Saved, backward};
pub use launch::forward;
pub use plan::{Cores, Pass, Plan, Tile, plan, plans};
pub use problem::{Change, MOST_DEPTH, Number, Problem, Scoring};
