//! Whole models: either `Autodiff`, optimisers, records and `Learner`.

use std::path::Path;

use burn::{
    backend::{Autodiff, NdArray},
    data::{
        dataloader::{DataLoaderBuilder, batcher::Batcher},
        dataset::InMemDataset,
    },
    module::AutodiffModule,
    nn::{
        BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
        loss::{BinaryCrossEntropyLossConfig, CrossEntropyLossConfig},
    },
    optim::{AdamConfig, GradientsParams, Optimizer, SgdConfig, momentum::MomentumConfig},
    prelude::*,
    record::{BinBytesRecorder, CompactRecorder, FullPrecisionSettings, Recorder},
    tensor::{DType, activation::relu, backend::AutodiffBackend},
    train::{
        ClassificationOutput, ExecutionStrategy, InferenceStep, Learner, MultiDeviceOptim,
        SupervisedTraining, TrainOutput, TrainStep,
        metric::{AccuracyMetric, LossMetric},
    },
};
use burn_jet::Family;

use super::{
    compare::Tolerance,
    gradients::{Fused, leaf},
    harness::{Skippable, assert_panics, by_kernels, device},
    tensors::{floats, random, read, upload, values},
};
use crate::{
    Jet, Stock,
    reference::{Array, fold},
};

trials! {
    a_broadcast_gradient_is_one_reduction,
    training_follows_ndarray,
    records_move_both_ways_between_backends,
    the_learner_trains_and_saves_checkpoints,
    tensors_move_between_devices,
    the_learner_trains_on_two_devices,
}

const CLASSES: usize = 3;

#[derive(Module, Debug)]
struct Model<B: Backend> {
    convolution: Conv2d<B>,
    norm: BatchNorm<B>,
    head: Linear<B>,
}

impl<B: Backend> Model<B> {
    fn new() -> Self {
        let device = Default::default();
        B::seed(&device, 1);
        let convolution = Conv2dConfig::new([1, 4], [3, 3]).with_padding(PaddingConfig2d::Same);
        let lazy = Self {
            convolution: convolution.init(&device),
            norm: BatchNormConfig::new(4).init(&device),
            head: LinearConfig::new(4, CLASSES).init(&device),
        };
        // burn draws weights at their first use, and for each clone anew until then.
        lazy.clone().load_record(lazy.into_record())
    }

    fn classify(&self, (images, labels): Batch<B>) -> ClassificationOutput<B> {
        let device = images.device();
        let features = relu(self.norm.forward(self.convolution.forward(images)));
        let logits = self.head.forward(features.mean_dims(&[2, 3]).flatten(1, 3));
        let one_hot = labels.clone().one_hot::<2>(CLASSES);
        let binary = BinaryCrossEntropyLossConfig::new()
            .with_logits(true)
            .init(&device);
        let loss = CrossEntropyLossConfig::new()
            .init(&device)
            .forward(logits.clone(), labels.clone())
            + binary.forward(logits.clone(), one_hot);
        ClassificationOutput::new(loss, logits, labels)
    }

    /// The same weights on another backend, by way of a record.
    fn moved<C: Backend>(&self) -> Model<C> {
        let recorder = BinBytesRecorder::<FullPrecisionSettings>::new();
        let bytes = recorder.record(self.clone().into_record(), ()).unwrap();
        Model::new().load_record(recorder.load(bytes, &Default::default()).unwrap())
    }
}

type Batch<B> = (Tensor<B, 4>, Tensor<B, 1, Int>);

/// Noisy images whose brightness tells their class.
fn batch<B: Backend>(items: &[usize]) -> Batch<B> {
    let labels = Array::new(
        &[items.len()],
        items.iter().map(|item| (item % CLASSES) as f64),
    );
    let noise = Array::random(&[items.len(), 1, 6, 6], -0.3, 0.3, items[0] as u64);
    let images = Array::from_fn(&noise.shape, |at| noise.at(at) + labels.values[at[0]] - 1.0);
    (upload(&images, DType::F32), upload(&labels, DType::I32))
}

const ITEMS: [usize; 6] = [0, 1, 2, 3, 4, 5];

fn a_broadcast_gradient_is_one_reduction() {
    let input = random(&[4, 3, 5, 6], -1.0, 1.0, DType::F32, 1);
    let scale = Tensor::<Autodiff<Jet>, 4>::ones([1, 3, 1, 1], &device()).require_grad();
    let scaled = Tensor::from_inner(floats::<4>(&input, DType::F32)) * scale.clone();
    let gradient = by_kernels(&["sum"], || read(scale.grad(&scaled.backward()).unwrap()));
    Tolerance::of_sum(DType::F32, 120, 1.0).check(&gradient, &input.reduce(&[0, 2, 3], fold::sum));
}

fn losses<B: AutodiffBackend>(mut model: Model<B>) -> Array {
    let mut optimiser = SgdConfig::new()
        .with_momentum(Some(MomentumConfig::new()))
        .init();
    let mut losses = Vec::new();
    for _ in 0..8 {
        let loss = model.classify(batch(&ITEMS)).loss;
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimiser.step(0.1, model, gradients);
        losses.extend(values(loss));
    }
    losses.extend(values(model.valid().classify(batch(&ITEMS)).loss));
    Array::new(&[losses.len()], losses)
}

fn training_follows_ndarray() {
    let model = Model::<Autodiff<NdArray>>::new();
    let before = burn_jet::report();
    let actual = losses::<Autodiff<Jet>>(model.moved());
    let report = burn_jet::report().since(&before);
    // Nine forward passes, each with two losses; eight have the gradient of the weights too.
    for (family, calls) in [(Family::Loss, 9 * 2), (Family::Conv2d, 9 + 8)] {
        assert_eq!(report.kernel_calls(family), calls, "{report}");
    }
    assert!(actual.values[7] < 0.8 * actual.values[0], "{actual:?}");
    // Matmul and convolutions may round to TF32, at each step.
    let tolerance = Tolerance::of_rounded_sum(DType::F32, DType::F16, 9, 1.0);
    let fused = losses::<burn_jet::Autodiff<Jet>>(model.moved());
    let expected = losses(model);
    tolerance.check(&actual, &expected);
    tolerance.check(&fused, &expected);
}

fn records_move_both_ways_between_backends() {
    records_move_to_and_from::<Stock>();
    records_move_to_and_from::<NdArray>();
    #[cfg(feature = "cpu")]
    records_move_to_and_from::<burn_jet::Cpu>();
}

fn records_move_to_and_from<Other: Backend>() {
    let ours = Model::<Jet>::new();
    let stock = ours.moved::<Other>();
    let back = stock.moved::<Jet>();
    assert_eq!(
        read(stock.convolution.weight.val()),
        read(ours.convolution.weight.val())
    );
    let output = |model: &Model<Jet>| read(model.classify(batch(&ITEMS)).output);
    assert_eq!(output(&back), output(&ours));
    Tolerance::of_rounded_sum(DType::F32, DType::F16, 4, 1.0)
        .check(&read(stock.classify(batch(&ITEMS)).output), &output(&ours));
}

struct Images;

impl<B: Backend> Batcher<B, usize, Batch<B>> for Images {
    fn batch(&self, items: Vec<usize>, device: &B::Device) -> Batch<B> {
        let (images, labels) = batch(&items);
        (images.to_device(device), labels.to_device(device))
    }
}

impl<B: AutodiffBackend> TrainStep for Model<B> {
    type Input = Batch<B>;
    type Output = ClassificationOutput<B>;

    fn step(&self, batch: Batch<B>) -> TrainOutput<Self::Output> {
        let output = self.classify(batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

impl<B: Backend> InferenceStep for Model<B> {
    type Input = Batch<B>;
    type Output = ClassificationOutput<B>;

    fn step(&self, batch: Batch<B>) -> Self::Output {
        self.classify(batch)
    }
}

/// A model that `Learner` has trained until it is right.
fn learnt(folder: &Path, strategy: ExecutionStrategy<Fused>, epochs: usize) -> Model<Jet> {
    let items = |count| InMemDataset::new(Vec::from_iter(0..count));
    let train = DataLoaderBuilder::new(Images)
        .batch_size(6)
        .num_workers(2)
        .build(items(120));
    let valid = DataLoaderBuilder::new(Images).batch_size(6).build(items(6));
    let learner = Learner::new(Model::<Fused>::new(), AdamConfig::new().init(), 0.05);
    let trained = SupervisedTraining::new(folder, train, valid)
        .metrics((AccuracyMetric::new(), LossMetric::new()))
        .with_file_checkpointer(CompactRecorder::new())
        .with_application_logger(None)
        .with_training_strategy(strategy.into())
        .num_epochs(epochs)
        .launch(learner);

    let (images, labels) = batch::<Jet>(&ITEMS);
    assert_eq!(
        values(
            trained
                .model
                .classify((images, labels.clone()))
                .output
                .argmax(1)
        ),
        values(labels)
    );
    trained.model
}

fn the_learner_trains_and_saves_checkpoints() {
    let folder = tempfile::tempdir().unwrap();
    let model = learnt(folder.path(), ExecutionStrategy::single(device()), 2);
    let saved = folder.path().join("checkpoint/model-2");
    let stock = Model::<Stock>::new()
        .load_file(saved, &CompactRecorder::new(), &device())
        .unwrap();
    Tolerance::of(DType::F16).check(
        &read(stock.head.weight.val()),
        &read(model.head.weight.val()),
    );
}

const ONE_DEVICE: &str = "there is one device";

fn tensors_move_between_devices() -> Skippable {
    let second = crate::second_device().ok_or(ONE_DEVICE)?;
    let input = random(&[2, 3, 4, 5], -1.0, 1.0, DType::F32, 1);
    let x = leaf::<Fused, 4>(&input, DType::F32);
    let view = (x.clone() * 2).swap_dims(1, 3).to_device(&second);
    assert_panics(&["one device"], || {
        view.clone()
            .inner()
            .mask_fill(x.clone().inner().swap_dims(1, 3).lower_elem(0), 0)
    });
    let sums = view.square().sum_dim(1);
    assert_eq!(sums.device(), second);

    let gradient = x
        .grad(&sums.clone().to_device(&device()).sum().backward())
        .unwrap();
    assert_eq!(gradient.device(), device());
    Tolerance::of(DType::F32).check(&read(gradient), &input.map(|x| 8.0 * x));
    let expected = input
        .map(|x| 4.0 * x * x)
        .permute(&[0, 3, 2, 1])
        .reduce(&[1], fold::sum);
    Tolerance::of(DType::F32).check(&read(sums), &expected);

    let (_, labels) = batch::<Jet>(&ITEMS);
    let is_second = labels.clone().equal_elem(1).to_device(&second);
    let masked = labels.to_device(&second).mask_fill(is_second, 7);
    assert_eq!(values(masked), [0.0, 7.0, 2.0, 0.0, 7.0, 2.0]);
    Ok(())
}

fn the_learner_trains_on_two_devices() -> Skippable {
    let devices = vec![device(), crate::second_device().ok_or(ONE_DEVICE)?];
    for optimiser in [
        MultiDeviceOptim::OptimMainDevice,
        MultiDeviceOptim::OptimSharded,
    ] {
        let folder = tempfile::tempdir().unwrap();
        learnt(
            folder.path(),
            ExecutionStrategy::multi(devices.clone(), optimiser),
            4,
        );
    }
    Ok(())
}
