//! Trains a model on the batches that `benches/curves.py` has written, and prints each step's loss.

use std::{fs, path::Path, process::ExitCode};

use anyhow::{Context, Result, bail};
use burn::{
    module::{AutodiffModule, ModuleVisitor, Param},
    nn::loss::CrossEntropyLossConfig,
    optim::{AdamWConfig, GradientsParams, Optimizer},
    prelude::*,
    tensor::{DType, backend::AutodiffBackend},
};

use crate::{
    cases::Case,
    workloads::{Cast, Llama, Network, dtype_named},
};

/// That of `curves.py`.
const LEARNING_RATE: f64 = 3e-4;

/// `folder` has `inputs` and `targets`, a byte for each element. It gets the first `weights`, in f32.
pub fn run<A: AutodiffBackend>(folder: &Path, cases: &[Case]) -> Result<ExitCode> {
    let [case] = cases else {
        bail!("--curve takes one case, but {} match", cases.len())
    };
    let device = A::Device::default();
    A::seed(&device, 0);
    let dtype = dtype_named::<A>(&case.dtype, &device)?;
    match &case.op[..] {
        "llama_train" => {
            let shape @ [batch, length] = case.dims()?;
            let logits = |model: &Llama<A>, tokens: Tensor<A, 1, Int>| {
                model.logits(tokens.reshape(shape), &mut [])
            };
            let model = Llama::new(case.params()?, length, &device);
            train(model, logits, [batch * length; 2], dtype, folder)
        }
        op => {
            let [batch, channels, height, width] = case.dims()?;
            let logits = |model: &Network<A>, pixels: Tensor<A, 1, Int>| {
                let gray = (pixels.float() / 128 - 1).cast(dtype);
                let gray = gray.reshape([batch, 1, height, width]);
                model.logits(gray.repeat_dim(1, channels))
            };
            let model = Network::named(op.trim_end_matches("_train"), &device);
            let model = model.with_context(|| format!("there is no op `{op}`"))?;
            train(
                model,
                logits,
                [batch * height * width, batch],
                dtype,
                folder,
            )
        }
    }
}

/// A batch has so many inputs and targets as `sizes` says.
fn train<A: AutodiffBackend, M: AutodiffModule<A>>(
    model: M,
    logits: impl Fn(&M, Tensor<A, 1, Int>) -> Tensor<A, 2>,
    sizes: [usize; 2],
    dtype: DType,
    folder: &Path,
) -> Result<ExitCode> {
    let (device, mut model) = (A::Device::default(), model.map(&mut Cast(dtype)));
    let mut weights = Weights(Vec::new());
    model.visit(&mut weights);
    fs::write(folder.join("weights"), weights.0)?;
    let (inputs, targets) = (
        fs::read(folder.join("inputs"))?,
        fs::read(folder.join("targets"))?,
    );
    let criterion = CrossEntropyLossConfig::new().init(&device);
    let mut optimizer = AdamWConfig::new().init();
    for batch in inputs.chunks(sizes[0]).zip(targets.chunks(sizes[1])) {
        let [inputs, targets] = [batch.0, batch.1].map(|bytes| Tensor::from_ints(bytes, &device));
        let loss = criterion.forward(logits(&model, inputs), targets);
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(LEARNING_RATE, model, gradients);
        println!("{}", loss.into_data().convert::<f32>().to_vec::<f32>()?[0]);
    }
    Ok(ExitCode::SUCCESS)
}

/// The bytes of those that are learned, in the order of the module's fields.
struct Weights(Vec<u8>);

impl<B: Backend> ModuleVisitor<B> for Weights {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<B, D>>) {
        if param.val().is_require_grad() {
            let data = param.val().into_data().convert::<f32>();
            self.0.extend(data.as_bytes());
        }
    }
}
