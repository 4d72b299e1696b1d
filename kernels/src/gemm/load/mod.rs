//! Loaders of plain matrices.

#[cfg(not(cubecl_0_11))]
pub(crate) mod maps;
pub(crate) mod strided;
