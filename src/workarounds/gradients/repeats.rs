//! burn's gradient of `repeat_dim` sums neighbours in place of copies.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{TensorMetadata, ops::FloatTensorOps};

use crate::{
    graph::{Inner, Jet},
    tape::{Tracked, steps},
};

pub(crate) fn repeat_dim<B: Inner, C: CheckpointStrategy>(
    input: Tracked<B>,
    axis: usize,
    times: usize,
) -> Tracked<B> {
    let shape = input.shape();
    let backward = move |gradient| {
        let mut copies = shape.clone();
        copies.insert(axis, times);
        let sums = Jet::<B>::float_sum_dim(Jet::<B>::float_reshape(gradient, copies), axis);
        Jet::<B>::float_reshape(sums, shape)
    };
    steps::unary::<B, C, _>(input, |x| {
        (Jet::<B>::float_repeat_dim(x, axis, times), backward)
    })
}
