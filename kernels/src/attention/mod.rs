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

mod backward;
mod call;
mod dropout;
mod finish;
mod forward;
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
pub use launch::{Saved, backward, forward};
pub use plan::{Cores, Pass, Plan, Tile, plan, plans};
pub use problem::{Change, MOST_DEPTH, Number, Problem, Scoring};
