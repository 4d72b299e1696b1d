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
//! These are loaders and stores for [the GEMM core](crate::gemm). The source is read once for each
//! tap.

pub(super) mod hopper;
mod launch;
mod target;
mod tma;
mod weights;

pub(super) use launch::{target, weight_gradient};

use super::{Pass, Problem};
use crate::{
    Limits,
    gemm::{Tile, TileConfig},
};

/// How `problem` runs on `tile`, unless the tile does not suit it or the device.
pub(super) fn configured(
    problem: &Problem,
    limits: &Limits,
    tile: Tile,
    tensor_cores: bool,
) -> Option<TileConfig> {
    let across = [problem.pass == Pass::WeightGradient; 2];
    let mut config = TileConfig::new(problem.dtype, across, limits, tile, tensor_cores);
    if problem.group_channels()[0] <= 4 {
        config.piece = 4;
    }
    (config.is_valid(limits) && (!tile.tma || tma::takes(problem, &config))).then_some(config)
}
