//! One training step of the example's language model.

#[path = "../../../examples/transformer/model.rs"]
mod model;

use anyhow::{Result, ensure};
use burn::{
    module::AutodiffModule,
    optim::{AdamConfig, GradientsParams, Optimizer},
    tensor::{DType, Int, Tensor, TensorData, backend::AutodiffBackend},
};

use self::model::{LanguageModel, Sizes};
use super::{
    Outputs, Work, Workload,
    inputs::Inputs,
    layers::{Norms, Seen, embedded, encoder, plus},
    loss::of_last_layer,
    parameters::{Parameters, last_bias},
};
use crate::{
    cases::Case,
    check::{Expected, Reference},
    host::Host,
};

/// How many tokens of the last sequence have their logits checked.
const ROWS: usize = 8;
/// The first step and its check both start from it, and so drop the same elements.
const DROPOUT_SEED: u64 = 1;

pub fn train<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    ensure!(
        inputs.dtype == DType::F32,
        "burn's modules take the device's default dtype, which is f32"
    );
    let (shape @ [sequences, context], [layers, width, tokens]) = (case.dims()?, case.params()?);
    let [(given, host_given), (next, host_next)] = [(); 2].map(|()| inputs.targets(shape, tokens));
    let sizes = Sizes {
        tokens,
        context,
        width,
        layers,
        dropout: 0.1,
    };
    let device = inputs.device;
    let initial = LanguageModel::<A>::new(sizes, &device);
    let (bias, _) = last_bias(&initial);

    let start = (sequences - 1) * context;
    let places: [usize; ROWS] = std::array::from_fn(|row| row * (context - 1) / (ROWS - 1));
    // A range of rows would be a view that keeps all of them.
    let rows = TensorData::from(places.map(|place| (start + place) as i32));
    let rows = Tensor::<A::InnerBackend, 1, Int>::from_data(rows, &device);
    let (mut slot, mut sample) = (Some(initial.clone()), None);
    let (mut optimizer, read) = (AdamConfig::new().init(), given.clone());
    let step = move || -> Outputs {
        let model = slot.take().expect("each step puts the model back");
        // They come from a pass of their own: training reads no logits but through the loss.
        let without_dropout = || model.valid().logits(read.clone()).select(0, rows.clone());
        let sample = sample.get_or_insert_with(without_dropout).clone();
        let logits = model.logits(Tensor::from_inner(read.clone()));
        let loss = model::loss(logits, Tensor::from_inner(next.clone()));
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        let slopes = gradients.get::<A::InnerBackend, 1>(bias);
        slot = Some(optimizer.step(1e-4, model, gradients));
        let slopes = slopes.expect("the loss depends on the bias");
        vec![Box::new(sample), Box::new(loss.inner()), Box::new(slopes)]
    };

    A::seed(&device, DROPOUT_SEED);
    Ok(Workload::new(Work::Model, step, move |_| {
        let mut parameters = Parameters::of(&initial);
        let [words, positions] = parameters.take();
        let sequence = (start..start + context).map(|at| host_given.at(at) as usize);
        let x = plus(
            &embedded(&words, sequence),
            &embedded(&positions, 0..context),
        );
        let features = encoder(x, &mut parameters, layers, Norms::After, Seen::Earlier);
        let [weight, bias] = parameters.take();
        let logit = |at: usize| {
            let (features, class) = (&features[places[at / tokens]], at % tokens);
            Reference::sum(width + 1, |i| match features.get(i) {
                Some(feature) => feature * weight.at(i * tokens + class),
                None => bias.at(class),
            })
        };
        let sample = Expected::sampled("logits", DType::F32, &[ROWS, tokens], width, logit);

        A::seed(&device, DROPOUT_SEED);
        let logits = Host::new(
            initial
                .logits(Tensor::from_inner(given))
                .inner()
                .into_data(),
        );
        let [loss, slopes] = of_last_layer(&logits, &host_next, None);
        vec![sample.of_network(), loss, slopes.or_tf32()]
    }))
}
