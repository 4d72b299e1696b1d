//! The backward step of a linear layer or a convolution.
//!
//! burn's own takes the gradient in the input first, so that the other two compute it. Here it comes
//! last and waits, and its kernel applies the activation's gradient and the residual sum on store.

use burn_autodiff::checkpoint::{base::Checkpointer, strategy::CheckpointStrategy};
use burn_backend::{
    TensorMetadata,
    ops::{ConvOptions, ModuleOps},
};

use super::conv2d;
use crate::{
    graph::{Inner, Jet, JetTensor},
    tape::{Tracked, steps},
};

pub(crate) enum Layer {
    Linear,
    Conv2d(ConvOptions<2>),
}

impl Layer {
    pub fn call<B: Inner, C: CheckpointStrategy>(
        self,
        [x, weight]: [Tracked<B>; 2],
        bias: Option<Tracked<B>>,
    ) -> Tracked<B> {
        // A missing bias stands as a parent that wants no gradient.
        let none = Tracked::<B>::new(weight.primitive.clone());
        let parents = [&x, &weight, bias.as_ref().unwrap_or(&none)];
        let bias = bias.as_ref().map(|bias| bias.primitive.clone());
        let output = self.forward([&x, &weight].map(|own| own.primitive.clone()), bias);
        let [(x_id, x_shape), (weight_id, weight_shape)] =
            [&x, &weight].map(|own| (own.node.id, own.shape()));
        let step = move |gradient: JetTensor<B>, wanted: [bool; 3], saved: &mut Checkpointer| {
            // Each of the two is saved for the other's gradient. For its own, the shape is enough.
            let mut saved = |id| saved.retrieve_node_output::<JetTensor<B>>(id);
            let weight = wanted[1].then(|| {
                self.of_weight(
                    [saved(x_id), gradient.zeros_as(weight_shape)],
                    gradient.clone(),
                )
            });
            let bias = wanted[2].then(|| self.of_bias(gradient.clone()));
            let x = wanted[0]
                .then(|| self.of_input([gradient.zeros_as(x_shape), saved(weight_id)], gradient));
            [x, weight, bias]
        };
        let saves = [weight.is_tracked(), x.is_tracked(), false];
        steps::saving::<B, C, 3>(parents, saves, output, Box::new(step))
    }

    fn forward<B: Inner>(
        &self,
        [x, weight]: [JetTensor<B>; 2],
        bias: Option<JetTensor<B>>,
    ) -> JetTensor<B> {
        match self {
            Self::Linear => Jet::<B>::linear(x, weight, bias),
            Self::Conv2d(options) => Jet::<B>::conv2d(x, weight, bias, options.clone()),
        }
    }

    fn of_input<B: Inner>(
        &self,
        [x, weight]: [JetTensor<B>; 2],
        gradient: JetTensor<B>,
    ) -> JetTensor<B> {
        match self {
            Self::Linear => Jet::<B>::linear_x_backward(weight, gradient),
            Self::Conv2d(options) => {
                Jet::<B>::conv2d_x_backward(x, weight, gradient, options.clone())
            }
        }
    }

    fn of_weight<B: Inner>(
        &self,
        [x, weight]: [JetTensor<B>; 2],
        gradient: JetTensor<B>,
    ) -> JetTensor<B> {
        match self {
            Self::Linear => Jet::<B>::linear_weight_backward(x, gradient),
            Self::Conv2d(options) => {
                Jet::<B>::conv2d_weight_backward(x, weight, gradient, options.clone())
            }
        }
    }

    fn of_bias<B: Inner>(&self, gradient: JetTensor<B>) -> JetTensor<B> {
        match self {
            Self::Linear => Jet::<B>::linear_bias_backward(gradient),
            Self::Conv2d(_) => conv2d::bias_gradient(gradient),
        }
    }
}
