//! The loops along the depth.

#[cfg(not(cubecl_0_11))]
mod cooperative;
pub(crate) mod multiply;
pub(crate) mod pipeline;
pub(crate) mod tma;
pub(crate) mod transfer;
pub(crate) mod wgmma;

#[cfg(not(cubecl_0_11))]
pub(crate) use cooperative::product;
#[cfg(cubecl_0_11)]
pub(crate) use pipeline::product;
