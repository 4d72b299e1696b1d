//! Small models learn on `burn_jet::Autodiff` as they do on stock burn, from the same weights.

#[path = "../../examples/transformer/model.rs"]
mod language;

use burn::{
    grad_clipping::GradientClippingConfig,
    module::AutodiffModule,
    nn::{
        LayerNorm, LayerNormConfig, Linear, LinearConfig,
        loss::{BinaryCrossEntropyLossConfig, CrossEntropyLossConfig},
    },
    optim::{GradientsAccumulator, GradientsParams, Optimizer, SgdConfig},
    prelude::*,
    record::{BinBytesRecorder, FullPrecisionSettings, Recorder},
    tensor::{
        DType,
        activation::{gelu, sigmoid},
        backend::AutodiffBackend,
    },
};

use self::language::{LanguageModel, Sizes};
use super::{
    compare::Tolerance,
    gradients::{Balanced, Fused},
    harness::{calls_of, limits},
    tensors::{random, upload, values},
};
use crate::reference::{Array, fold};

trials! {
    a_classifier_follows_stock_burn,
    a_multi_label_model_follows_stock_burn,
    a_transformer_follows_stock_burn,
}

type Stock = burn::backend::Autodiff<crate::Stock>;

const STEPS: usize = 12;

/// A model, and its loss on one of two batches.
trait Task {
    type Model<B: AutodiffBackend>: AutodiffModule<B>;
    const LEARNING_RATE: f64;

    fn new<B: AutodiffBackend>() -> Self::Model<B>;
    fn loss<B: AutodiffBackend>(model: &Self::Model<B>, batch: u64) -> Tensor<B, 1>;
}

/// The loss at each step, with gradients that are summed over two batches and then clipped.
fn curve<T: Task, B: AutodiffBackend>(weights: &[u8]) -> Array {
    let recorder = BinBytesRecorder::<FullPrecisionSettings>::new();
    let record = Recorder::<B>::load(&recorder, weights.to_vec(), &Default::default()).unwrap();
    let mut model = T::new::<B>().load_record(record);
    let clipping = Some(GradientClippingConfig::Norm(1.0));
    let mut optimiser = SgdConfig::new().with_gradient_clipping(clipping).init();
    let mut losses = Vec::new();
    for _ in 0..STEPS {
        let mut accumulator = GradientsAccumulator::new();
        for batch in 0..2 {
            let loss = T::loss(&model, batch);
            accumulator.accumulate(&model, GradientsParams::from_grads(loss.backward(), &model));
            losses.extend(values(loss));
        }
        model = optimiser.step(T::LEARNING_RATE, model, accumulator.grads());
    }
    Array::new(&[losses.len()], losses)
}

/// Trains on stock burn and on `B`, whose report must name the given backward kernels.
fn compare<T: Task, B: AutodiffBackend>(kernels: &[&str]) {
    Stock::seed(&Default::default(), 1);
    let recorder = BinBytesRecorder::<FullPrecisionSettings>::new();
    let weights =
        Recorder::<Stock>::record(&recorder, T::new::<Stock>().into_record(), ()).unwrap();
    let expected = curve::<T, Stock>(&weights);
    let (actual, calls) = calls_of(|_| true, || curve::<T, B>(&weights));
    for kernel in kernels {
        let call = format!("{kernel}_backward: jet");
        assert!(
            calls.iter().any(|made| made.starts_with(&call)),
            "no {call}"
        );
    }
    assert!(
        actual.values[2 * STEPS - 2] < 0.8 * actual.values[0],
        "{actual:?}"
    );
    // burn's matmul may round to TF32, at each step.
    let tolerance = Tolerance::of_rounded_sum(DType::F32, DType::F16, STEPS, 1.0);
    tolerance.check(&actual, &expected);
}

#[derive(Module, Debug)]
struct Perceptron<B: Backend> {
    hidden: Linear<B>,
    norm: LayerNorm<B>,
    head: Linear<B>,
}

impl<B: Backend> Perceptron<B> {
    fn new() -> Self {
        let device = Default::default();
        Self {
            hidden: LinearConfig::new(4, 16).init(&device),
            norm: LayerNormConfig::new(16).init(&device),
            head: LinearConfig::new(16, 4).init(&device),
        }
    }

    /// A batch of points, and its logits.
    fn logits(&self, batch: u64) -> (Array, Tensor<B, 2>) {
        let points = random(&[32, 4], -1.0, 1.0, DType::F32, batch);
        let hidden = self
            .hidden
            .forward(upload::<B, 2, Float>(&points, DType::F32));
        (points, self.head.forward(gelu(self.norm.forward(hidden))))
    }
}

/// Which coordinate of a point is the largest.
struct Classifier;

impl Task for Classifier {
    type Model<B: AutodiffBackend> = Perceptron<B>;
    const LEARNING_RATE: f64 = 0.1;

    fn new<B: AutodiffBackend>() -> Perceptron<B> {
        Perceptron::new()
    }

    fn loss<B: AutodiffBackend>(model: &Perceptron<B>, batch: u64) -> Tensor<B, 1> {
        let (points, logits) = model.logits(batch);
        let classes = Array::new(&[32], points.reduce(&[1], fold::argmax).values);
        CrossEntropyLossConfig::new()
            .init(&Default::default())
            .forward(logits, upload(&classes, DType::I32))
    }
}

/// Which of its coordinates are positive.
struct MultiLabel;

impl Task for MultiLabel {
    type Model<B: AutodiffBackend> = Perceptron<B>;
    const LEARNING_RATE: f64 = 0.2;

    fn new<B: AutodiffBackend>() -> Perceptron<B> {
        Perceptron::new()
    }

    fn loss<B: AutodiffBackend>(model: &Perceptron<B>, batch: u64) -> Tensor<B, 1> {
        let (points, logits) = model.logits(batch);
        let labels = upload(&points.map(|x| f64::from(x > 0.0)), DType::I32);
        // On CUDA, stock burn fuses the matmul with what follows into a kernel that fails to compile.
        B::sync(&logits.device()).unwrap();
        BinaryCrossEntropyLossConfig::new()
            .init(&Default::default())
            .forward(sigmoid(logits), labels)
    }
}

/// Which token follows, in sequences that count upwards.
struct Counting;

impl Task for Counting {
    type Model<B: AutodiffBackend> = LanguageModel<B>;
    const LEARNING_RATE: f64 = 0.02;

    fn new<B: AutodiffBackend>() -> LanguageModel<B> {
        let sizes = Sizes {
            tokens: 11,
            context: 8,
            width: 64,
            layers: 1,
            dropout: 0.0,
        };
        LanguageModel::new(sizes, &Default::default())
    }

    fn loss<B: AutodiffBackend>(model: &LanguageModel<B>, batch: u64) -> Tensor<B, 1> {
        let [tokens, next] = [0, 1].map(|shift| {
            let token = |at: &[usize]| ((3 * at[0] + at[1] + batch as usize + shift) % 11) as f64;
            upload(&Array::from_fn(&[2, 8], token), DType::I32)
        });
        language::loss(model.logits(tokens), next)
    }
}

fn a_classifier_follows_stock_burn() {
    compare::<Classifier, Balanced>(&["layer_norm", "cross_entropy"]);
}

fn a_multi_label_model_follows_stock_burn() {
    compare::<MultiLabel, Fused>(&["layer_norm", "bce"]);
}

fn a_transformer_follows_stock_burn() {
    // Without tensor cores, so few queries run as products and a softmax.
    let attention = if limits().tensor_cores {
        "attention"
    } else {
        "softmax"
    };
    compare::<Counting, Fused>(&["layer_norm", attention, "cross_entropy"]);
}
