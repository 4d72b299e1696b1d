//! cubecl's prelude, spelt the same for 0.10 and 0.11.
//!
//! This source is built twice: as `burn-jet-kernels` on cubecl 0.10, and by `plugin/kernels` on
//! 0.11, which sets the `cubecl_0_11` flag. The two files below define the same names.

#[cfg_attr(not(cubecl_0_11), path = "v0_10.rs")]
#[cfg_attr(cubecl_0_11, path = "v0_11.rs")]
mod version;

pub use version::*;
