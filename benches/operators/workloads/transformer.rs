//! One training step of the example's language model.

#[path = "../../../examples/transformer/model.rs"]
mod model;

use anyhow::{Result, ensure};
use burn::{
    module::AutodiffModule,
    optim::{AdamConfig, GradientsParams, Optimizer},
    tensor::{DType, Tensor, backend::AutodiffBackend},
};

use self::model::{LanguageModel, Sizes};
use super::{Outputs, Work, Workload, inputs::Inputs, lanes::Lanes, softmax::denominator};
use crate::{cases::Case, check::Expected, host::total};

/// How many rows of logits the first step returns, for the check.
const ROWS: usize = 8;

pub fn train<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    ensure!(
        inputs.dtype == DType::F32,
        "burn's modules take the device's default dtype, which is f32"
    );
    let (shape @ [_, context], [layers, width, tokens]) = (case.dims()?, case.params()?);
    let [given, next] = [(); 2].map(|()| inputs.targets(shape, tokens).0);
    let sizes = Sizes {
        tokens,
        context,
        width,
        layers,
        dropout: 0.1,
    };
    let mut slot = Some(LanguageModel::<A>::new(sizes, &inputs.device));
    let mut optimizer = AdamConfig::new().init();
    let mut sample = None;
    let step = move || -> Outputs {
        let model = slot.take().expect("each step puts the model back");
        // They come from a pass of their own: training reads no logits but through the loss.
        let rows = || {
            // A range of rows would be a view that keeps all of them.
            let rows = Tensor::arange(0..ROWS as i64, &given.device());
            model.valid().logits(given.clone()).select(0, rows)
        };
        let sample = sample.get_or_insert_with(rows).clone();
        let logits = model.logits(Tensor::from_inner(given.clone()));
        let loss = model::loss(logits, Tensor::from_inner(next.clone()));
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        slot = Some(optimizer.step(1e-4, model, gradients));
        vec![Box::new(sample), Box::new(loss.inner())]
    };
    // Dropout rules out an exact reference. But the targets are random, so the first loss is near
    // what any row of logits gives on average over them.
    Ok(Workload::new(Work::Model, step, move |outputs| {
        let (logits, lanes) = (&outputs[0], Lanes::along(&[ROWS, tokens], 1));
        let logs: f64 = (0..ROWS)
            .map(|row| denominator(logits, lanes.lane(row)).ln())
            .sum();
        let mean = total(ROWS * tokens, |at| logits.at(at)) / (ROWS * tokens) as f64;
        let scatter = 0.02 + 4.0 / (shape.iter().product::<usize>() as f64).sqrt();
        vec![
            Expected::near("logits", DType::F32, &[ROWS, tokens], 0.0, 10.0),
            Expected::near("loss", DType::F32, &[1], logs / ROWS as f64 - mean, scatter),
        ]
    }))
}
