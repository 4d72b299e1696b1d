//! Hopper's loop. A cube stays on its multiprocessor from tile to tile, and its planes have three roles:
//!
//! - one *producer* has the tensor memory accelerator fill a ring of stages;
//! - groups of four *multiply* 64 rows each, and hand their sums over through shared memory;
//! - the rest *store* those, through the epilogue, while the next tile is multiplied.
//!
//! Every hand-over is a pair of barriers: one opens when the memory is full, and one when it is free.
//! Cubes form no clusters: on an H100, pairs that shared an operand by multicast gained under 3%, but for rows that
//! begin within a line of the cache.

mod bias;
mod cost;
mod handover;
mod moments;
mod multiply;
mod ring;
mod roles;
mod tile;

pub(crate) use bias::{Bias, BiasLaunch};
pub(crate) use cost::TILES;
use handover::Handover;
use moments::Moments;
use multiply::multiply_group;
pub(crate) use ring::{Ring, RingShape, Stage};
pub(crate) use roles::{Producer, corner, take_roles};
#[cfg(not(cubecl_0_11))]
pub(crate) use tile::GROUP_ROWS;
pub(crate) use tile::{LINE, WgmmaConfig};
