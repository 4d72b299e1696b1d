//! The backward step of a linear layer.
//!
//! burn's own takes the gradient in the input first, so that the next one launches it. Here it comes
//! last and waits, and its kernel applies the activation's gradient on store.

use burn_autodiff::checkpoint::{base::Checkpointer, strategy::CheckpointStrategy};
use burn_backend::ops::ModuleOps;

use crate::{
    graph::{Inner, Jet, JetTensor},
    tape::{Burn, Tracked, steps},
};

/// The fewest outputs whose product hides that work. On an H200, a step in bf16 takes 5% less time with 768,
/// and 7% more with 192.
const DEEP: usize = 512;

/// The `operands` are the input, the weights, and any bias.
pub(crate) fn linear<B: Inner, C: CheckpointStrategy>(operands: Vec<Tracked<B>>) -> Tracked<B> {
    let mut operands = operands.into_iter();
    let [x, weight] = [(); 2].map(|()| operands.next().expect("it has weights"));
    let bias = operands.next();
    if weight.primitive.dims()[1] < DEEP {
        return Burn::<B, C>::linear(x, weight, bias);
    }
    // A missing bias stands as a parent that wants no gradient.
    let none = Tracked::<B>::new(weight.primitive.clone());
    let parents = [&x, &weight, bias.as_ref().unwrap_or(&none)];
    let bias = bias.as_ref().map(|bias| bias.primitive.clone());
    let output = Jet::<B>::linear(x.primitive.clone(), weight.primitive.clone(), bias);
    let [x_id, weight_id] = [x.node.id, weight.node.id];
    let step = move |gradient: JetTensor<B>, wanted: [bool; 3], saved: &mut Checkpointer| {
        let mut saved = |id| saved.retrieve_node_output::<JetTensor<B>>(id);
        let weight = wanted[1].then(|| super::weight_gradient(saved(x_id), gradient.clone()));
        let bias = wanted[2].then(|| Jet::<B>::linear_bias_backward(gradient.clone()));
        let x = wanted[0].then(|| Jet::<B>::linear_x_backward(saved(weight_id), gradient));
        [x, weight, bias]
    };
    // Each of the two is saved for the other's gradient.
    let saves = [weight.is_tracked(), x.is_tracked(), false];
    steps::saving::<B, C, 3>(parents, saves, output, Box::new(step))
}
