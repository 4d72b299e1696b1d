//! Loaders of plain matrices.

pub(crate) mod maps;
pub(crate) mod strided;
