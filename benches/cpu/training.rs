//! A training step with Adam, of the networks of two examples.

#[path = "../../examples/fashion_mnist/model.rs"]
mod cnn;
#[path = "../../examples/transformer/model.rs"]
mod transformer;

use burn::{
    module::{AutodiffModule, ModuleMapper, Param},
    optim::{AdamConfig, GradientsParams, Optimizer},
    prelude::*,
    tensor::backend::AutodiffBackend,
};

use crate::{Call, Case, operators::floats};

const TOKENS: usize = 256;

/// Gives each parameter the same values on every backend.
struct Seeded(u64);

impl<B: Backend> ModuleMapper<B> for Seeded {
    fn map_float<const D: usize>(&mut self, own: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        self.0 += 1;
        own.map(|old| {
            ((floats::<B, D>(&old.dims(), self.0) - 0.5) / 4)
                .detach()
                .require_grad()
        })
    }
}

fn steps<B: AutodiffBackend, M: AutodiffModule<B> + 'static>(
    model: M,
    loss: impl Fn(&M) -> Tensor<B, 1> + 'static,
) -> Call {
    let (mut model, mut optimiser) = (Some(model.map(&mut Seeded(0))), AdamConfig::new().init());
    Box::new(move || {
        let before = model.take().expect("the last step returned it");
        let loss = loss(&before);
        let gradients = GradientsParams::from_grads(loss.backward(), &before);
        model = Some(optimiser.step(1e-4, before, gradients));
        Box::new(|| loss.into_data())
    })
}

/// The step, if the case is one. A CNN's shape is its batch, and a transformer's also its context, width
/// and layers.
pub fn call<B: AutodiffBackend>(case: &Case) -> Option<Call> {
    let (device, batch) = (Default::default(), case.shape[0]);
    Some(match case.op {
        "cnn" => {
            let images = floats::<B, 4>(&[batch, 1, cnn::SIDE, cnn::SIDE], 1);
            let labels = (floats::<B, 1>(&[batch], 2) * cnn::CLASSES as f32).int();
            let one_hot = labels.clone().one_hot(cnn::CLASSES);
            steps(cnn::Cnn::<B>::new(&device), move |model| {
                model.loss(cnn::Batch {
                    images: images.clone(),
                    labels: labels.clone(),
                    one_hot: one_hot.clone(),
                })
            })
        }
        "transformer" => {
            let sizes = transformer::Sizes {
                tokens: TOKENS,
                context: case.shape[1],
                width: case.shape[2],
                layers: case.shape[3],
                dropout: 0.0,
            };
            let [tokens, next] =
                [1, 2].map(|seed| (floats::<B, 2>(&case.shape[..2], seed) * TOKENS as f32).int());
            steps(
                transformer::LanguageModel::<B>::new(sizes, &device),
                move |model| transformer::loss(model.logits(tokens.clone()), next.clone()),
            )
        }
        _ => return None,
    })
}
