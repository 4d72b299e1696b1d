//! Launches with one unit for each piece of work, and nothing shared between units.

use crate::{Limits, compat::*};

const UNITS: usize = 256;

/// The grid and the cube for at least `units` units.
pub(crate) fn flat_grid(limits: &Limits, units: usize) -> (CubeCount, CubeDim) {
    let cube = UNITS.min(limits.units);
    (
        limits.grid(units.div_ceil(cube)),
        CubeDim::new_1d(cube as u32),
    )
}

/// This unit's number in such a launch.
#[cube]
pub(crate) fn flat_position() -> usize {
    CUBE_POS * CUBE_DIM as usize + UNIT_POS as usize
}
