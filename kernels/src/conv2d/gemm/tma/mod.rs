//! The product with its operands copied by the tensor memory accelerator (TMA), which finds the
//! patches and fills in the padding.

mod maps;
mod target;
mod weights;

pub(super) use self::{
    maps::{filters, gradients, has_strides, origin, patches, takes},
    target::tma_target,
    weights::tma_weights,
};
use crate::{
    View,
    compat::*,
    layout::{Buffer, BufferArg},
};

/// The tensors behind the maps, which no kernel reads. cubecl waits for the stream that wrote a
/// buffer, but not for the one that wrote a map.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Operands {
    #[allow(dead_code)]
    buffers: Sequence<Buffer>,
}

pub(super) fn operands<R: Runtime>(views: [&View; 2]) -> Arg<R, Operands> {
    OperandsLaunch::new(
        views
            .into_iter()
            .map(|view| BufferArg::of(view, 1))
            .collect(),
    )
}
