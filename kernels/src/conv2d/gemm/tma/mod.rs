//! The tensor memory accelerator's maps, and a weight gradient that feeds the `mma` loop by them.

mod maps;
mod weights;

pub(super) use self::{
    maps::{gradients, has_strides, patches, takes},
    weights::tma_weights,
};
pub(super) use maps::{origin, reaches};
