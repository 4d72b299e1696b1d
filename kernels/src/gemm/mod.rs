//! The parts from which a matrix product is put together.
//!
//! A cube owns a tile of the product, summed in f32, and moves along the depth a slab at a time,
//! through stages of shared memory. Each operand is read once for each tile of the other.
//!
//! | Part | Job |
//! |---|---|
//! | `load` | finds a matrix's slabs; a convolution brings loaders of its own |
//! | `mainloop` | fills the stages and multiplies them: by `wgmma`, by `mma`, or plainly |
//! | `schedule` | hands out tiles, and splits of the depth |
//! | `epilogue` | applies an expression to the sums, and stores its values |
//! | `finish` | adds the splits, for the epilogue |

pub(crate) mod accumulator;
pub(crate) mod cost;
pub(crate) mod epilogue;
pub(crate) mod finish;
pub(crate) mod load;
pub(crate) mod mainloop;
pub(crate) mod schedule;
pub(crate) mod tile;

pub use epilogue::Fused;
pub use tile::Tile;
pub(crate) use tile::TileConfig;
