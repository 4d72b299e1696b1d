//! The CubeCL kernels of burn-jet, built on cubecl 0.11. Depend on `burn-jet-plugin`.

#[cfg_attr(not(unlinked), path = "src/lib.rs")]
#[cfg_attr(unlinked, path = "../../kernels/src/lib.rs")]
mod shared;

pub use shared::*;
