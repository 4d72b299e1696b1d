//! The loops along the depth.

mod multiply;
pub(crate) mod pipeline;
pub(crate) mod tma;
#[cfg(not(cubecl_0_11))]
pub(crate) mod wgmma;
