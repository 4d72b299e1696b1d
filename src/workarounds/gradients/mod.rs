//! Backward steps that burn's `Autodiff` has wrong, or lacks.

pub(crate) mod fourier;
pub(crate) mod powers;
pub(crate) mod repeats;
pub(crate) mod running_product;
