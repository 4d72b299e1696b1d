//! Whole networks from burn's own modules: a forward pass, or a step of training.

use anyhow::Result;
use burn::{
    module::{Module, ModuleMapper, Param},
    nn::{
        Embedding, EmbeddingConfig, Linear, LinearConfig,
        attention::generate_autoregressive_mask,
        loss::{BinaryCrossEntropyLossConfig, CrossEntropyLossConfig},
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    optim::{AdamConfig, GradientsParams, ModuleOptimizer, SgdConfig},
    tensor::{DType, Int, Tensor},
};

use super::{
    Inputs, Workload,
    networks::{CLASSES, Network, UNet},
    output, single,
};
use crate::cases::Case;

const HEAD_WIDTH: usize = 64;

pub(super) fn classifier(network: impl Network, case: &Case, inputs: &Inputs) -> Result<Workload> {
    let targets = inputs.targets([case.dims::<4>()?[0]], CLASSES);
    of_images(network, cross_entropy(targets), case, inputs)
}

pub(super) fn unet(case: &Case, inputs: &Inputs) -> Result<Workload> {
    let [batch, _, height, width] = case.dims()?;
    let targets = inputs.targets([batch, height * width], 2);
    let binary = BinaryCrossEntropyLossConfig::new().with_logits(true);
    let binary = binary.init(&inputs.device);
    // burn's module makes its targets f32.
    let criterion =
        move |logits: Tensor<2>| binary.forward(logits.cast(DType::F32), targets.clone());
    of_images(UNet::new(&inputs.device), criterion, case, inputs)
}

fn of_images<N: Network>(
    network: N,
    criterion: impl Fn(Tensor<2>) -> Tensor<1> + 'static,
    case: &Case,
    inputs: &Inputs,
) -> Result<Workload> {
    let images = inputs.uniform(case.dims()?, -1.0, 1.0);
    let logits = move |network: &N| network.logits(images.clone());
    let network = drawn(network, inputs);
    Ok(match inputs.trains {
        true => training(network, SgdConfig::new().init(), criterion, logits),
        false => single(move || logits(&network)),
    })
}

#[derive(Module, Debug)]
struct Transformer {
    words: Embedding,
    places: Embedding,
    layers: TransformerEncoder,
    head: Linear,
}

pub(super) fn transformer(case: &Case, inputs: &Inputs) -> Result<Workload> {
    let ([sequences, length], [layers, width, words]) = (case.dims()?, case.params()?);
    let device = inputs.device.clone();
    let given = inputs.targets([sequences, length], words);
    let next = inputs.targets([sequences * length], words);
    let encoder = TransformerEncoderConfig::new(width, 4 * width, width / HEAD_WIDTH, layers);
    let network = Transformer {
        words: EmbeddingConfig::new(words, width).init(&device),
        places: EmbeddingConfig::new(length, width).init(&device),
        layers: encoder.with_dropout(0.1).init(&device),
        head: LinearConfig::new(width, words).init(&device),
    };
    let logits = move |network: &Transformer| {
        let places = Tensor::<1, Int>::arange(0..length as i64, &device).unsqueeze();
        let x = network.words.forward(given.clone()) + network.places.forward(places);
        let mask = generate_autoregressive_mask(sequences, length, &device);
        let x = TransformerEncoderInput::new(x).mask_attn(mask);
        let x = network.layers.forward(x);
        network.head.forward(x.flatten::<2>(0, 1))
    };
    let adam = AdamConfig::new().init();
    Ok(training(
        drawn(network, inputs),
        adam,
        cross_entropy(next),
        logits,
    ))
}

/// Parameters are drawn on first use. This uses them before any clock starts, and gives them the case's dtype.
fn drawn<M: Module>(network: M, inputs: &Inputs) -> M {
    struct Cast<'a>(&'a Inputs);

    impl ModuleMapper for Cast<'_> {
        fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
            param.map(|value| {
                let is_trained = value.is_require_grad();
                self.0.typed(value).detach().set_require_grad(is_trained)
            })
        }
    }

    network.map(&mut Cast(inputs)).fork(&inputs.device)
}

fn cross_entropy(targets: Tensor<1, Int>) -> impl Fn(Tensor<2>) -> Tensor<1> {
    let criterion = CrossEntropyLossConfig::new().init(&targets.device());
    move |logits| criterion.forward(logits, targets.clone())
}

/// Steps against the `criterion`, each of which returns its loss.
fn training<M: Module + 'static>(
    network: M,
    mut optimizer: ModuleOptimizer,
    criterion: impl Fn(Tensor<2>) -> Tensor<1> + 'static,
    logits: impl Fn(&M) -> Tensor<2> + 'static,
) -> Workload {
    let mut slot = Some(network);
    Box::new(move || {
        let network = slot.take().expect("each step puts it back");
        let loss = criterion(logits(&network));
        let gradients = GradientsParams::from_grads(loss.backward(), &network);
        slot = Some(optimizer.step(1e-4, network, gradients));
        vec![output(loss.inner())]
    })
}
