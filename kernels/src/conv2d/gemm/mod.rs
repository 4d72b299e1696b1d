//! A convolution as an implicit matrix product, for dense and wide groups.
//!
//! The *patches* are a matrix with a row for each position and a column for each tap and channel.
//! It is never written: its chunks of 16 bytes are copied from the channels-last source.
//!
//! | Pass | Rows | Columns | Depth |
//! |---|---|---|---|
//! | output, input gradient | positions | the target's channels | taps and channels |
//! | weight gradient | filters | taps and channels | positions |
//!
//! A cube owns a tile of the product, and each plane a part of the tile, summed in f32. The cube
//! moves along the depth a slab at a time, through stages of shared memory. Each operand is read
//! once for each tile of the other, and the source once for each tap.

mod accumulator;
mod launch;
mod multiply;
mod pipeline;
mod target;
mod tile;
mod tma;
mod weights;

pub(super) use launch::{target, weight_gradient};
pub use tile::Tile;
pub(super) use tile::TileConfig;
