//! The passes on Hopper, after FlashAttention-3. A cube stays on its multiprocessor from one tile of rows to
//! the next. One unit has the accelerator fill two rings, of the cube's own rows and of the columns. Groups of
//! four planes own 64 rows each, and take turns, so that one's exponentials run under another's products.

#![allow(clippy::collapsible_if, reason = "CubeCL evaluates both sides of &&")]

mod backward;
mod changes;
mod cube;
mod forward;
mod launch;
mod multiply;
mod operand;
mod schedule;
mod survey;
mod tile;

pub(super) use launch::{backward, forward, in_words};
pub(super) use tile::{depth, plan, takes, tiles};
