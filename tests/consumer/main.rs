//! A user's program, which `check` builds outside the checkout. It trains with `Learner`, and moves
//! the record to stock burn and back. With the argument `cuda` it runs there, and else on wgpu.

use burn::{
    data::{
        dataloader::{DataLoaderBuilder, batcher::Batcher},
        dataset::InMemDataset,
    },
    nn::{
        BatchNorm, BatchNormConfig,
        conv::{Conv2d, Conv2dConfig},
        loss::CrossEntropyLossConfig,
    },
    optim::AdamConfig,
    prelude::*,
    record::DefaultRecorder,
    tensor::{activation::relu, backend::AutodiffBackend},
    train::{
        ClassificationOutput, ExecutionStrategy, InferenceStep, Learner, SupervisedTraining,
        TrainOutput, TrainStep, metric::LossMetric,
    },
};
use burn_jet::{Family, Report};

const CLASSES: usize = 3;

type Batch<B> = (Tensor<B, 4>, Tensor<B, 1, Int>);

#[derive(Module, Debug)]
struct Model<B: Backend> {
    first: Conv2d<B>,
    norm: BatchNorm<B>,
    last: Conv2d<B>,
}

impl<B: Backend> Model<B> {
    fn new(device: &B::Device) -> Self {
        B::seed(device, 1);
        Self {
            first: Conv2dConfig::new([1, 8], [3, 3]).init(device),
            norm: BatchNormConfig::new(8).init(device),
            last: Conv2dConfig::new([8, CLASSES], [1, 1]).init(device),
        }
    }

    fn classify(&self, (images, labels): Batch<B>) -> ClassificationOutput<B> {
        let features = relu(self.norm.forward(self.first.forward(images)));
        let logits = self.last.forward(features).mean_dims(&[2, 3]).flatten(1, 3);
        let criterion = CrossEntropyLossConfig::new().init(&logits.device());
        let loss = criterion.forward(logits.clone(), labels.clone());
        ClassificationOutput::new(loss, logits, labels)
    }

    fn predictions(&self, device: &B::Device) -> Vec<i64> {
        let logits = self.classify(Images.batch(vec![0, 1, 2], device)).output;
        logits.argmax(1).into_data().iter().collect()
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

/// Images whose brightness is their class.
struct Images;

impl<B: Backend> Batcher<B, usize, Batch<B>> for Images {
    fn batch(&self, items: Vec<usize>, device: &B::Device) -> Batch<B> {
        let classes = Vec::from_iter(items.iter().map(|item| (item % CLASSES) as i32));
        let labels = Tensor::<B, 1, Int>::from_ints(&classes[..], device);
        let shades = labels.clone().float().reshape([items.len(), 1, 1, 1]) - 1;
        (shades.expand([items.len(), 1, 6, 6]), labels)
    }
}

fn train<B: AutodiffBackend, Stock: Backend>(name: &str, strategy: ExecutionStrategy<B>) -> Report {
    let folder = std::env::temp_dir().join(format!("burn-jet-consumer-{}", std::process::id()));
    let (device, before) = (B::Device::default(), burn_jet::report());
    let items = |count| InMemDataset::new(Vec::from_iter(0..count));
    let train = DataLoaderBuilder::new(Images).batch_size(6);
    let valid = DataLoaderBuilder::new(Images).batch_size(6);
    let learner = Learner::new(Model::<B>::new(&device), AdamConfig::new().init(), 0.05);
    let ours = SupervisedTraining::new(&folder, train.build(items(360)), valid.build(items(6)))
        .metrics((LossMetric::new(),))
        .with_application_logger(None)
        .with_training_strategy(strategy.into())
        .launch(learner)
        .model;
    assert_eq!(ours.predictions(&device), [0, 1, 2]);
    let report = burn_jet::report().since(&before);
    for family in [Family::Conv2d, Family::Loss, Family::Reduce] {
        assert!(report.kernel_calls(family) >= 60, "{report}");
    }

    let (recorder, file) = (DefaultRecorder::new(), folder.join("model"));
    ours.save_file(&file, &recorder).unwrap();
    let stock = Model::<Stock>::new(&Default::default());
    let stock = stock.load_file(&file, &recorder, &Default::default());
    let stock = stock.unwrap();
    assert_eq!(stock.predictions(&Default::default()), [0, 1, 2]);
    stock.save_file(&file, &recorder).unwrap();
    let back = Model::<B::InnerBackend>::new(&device).load_file(&file, &recorder, &device);
    assert_eq!(back.unwrap().predictions(&device), [0, 1, 2]);
    std::fs::remove_dir_all(folder).unwrap();
    println!("{name}: trained, and the record went to stock burn and back");
    report
}

/// burn closes its server for gradients when all devices but the first have finished, which for one
/// device is at once. This keeps it open.
#[cfg(feature = "distributed")]
fn ddp_of_one<B>() -> ExecutionStrategy<B>
where
    B: burn::tensor::backend::distributed::DistributedBackend,
{
    use burn::tensor::backend::distributed::{DistributedConfig, ReduceOperation};
    struct Open;
    impl burn::train::DistributedRuntime for Open {
        fn start(&self) {}
        fn close(&self) {}
    }
    let (devices, all_reduce_op) = (vec![B::Device::default()], ReduceOperation::Mean);
    B::start_communication_server(&devices, DistributedConfig { all_reduce_op });
    let runtime = Box::new(Open);
    ExecutionStrategy::DistributedDataParallel { devices, runtime }
}

/// Trains by each strategy that one device allows.
macro_rules! on {
    ($backend:ident) => {{
        type Ours = burn_jet::Autodiff<burn_jet::$backend>;
        type Stock = burn::backend::$backend;
        train::<Ours, Stock>("one device", ExecutionStrategy::single(Default::default()));
        #[cfg(feature = "distributed")]
        {
            let report = train::<Ours, Stock>("DDP on one device", ddp_of_one());
            let reduces = report.rows().iter().any(|row| row.operator == "all_reduce");
            assert_eq!(reduces, stringify!($backend) == "Cuda", "{report}");
        }
    }};
}

/// wgpu cannot add the gradients of two devices, and must not train as if it had.
#[cfg(all(feature = "distributed", target_os = "linux"))]
fn refuse_two_devices() {
    use burn::backend::wgpu::WgpuDevice;
    use burn::tensor::backend::distributed::{DistributedConfig, ReduceOperation};
    let devices = vec![WgpuDevice::default(), WgpuDevice::Cpu];
    let all_reduce_op = ReduceOperation::Mean;
    let two = || {
        let ddp = ExecutionStrategy::ddp(devices, DistributedConfig { all_reduce_op });
        train::<burn_jet::Autodiff<burn_jet::Wgpu>, burn::backend::Wgpu>("two", ddp);
    };
    let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(two)).unwrap_err();
    let message: &String = panic.downcast_ref().unwrap();
    assert!(message.contains("only CUDA can reduce"), "{message}");
}

fn main() {
    match std::env::args().nth(1).as_deref() {
        #[cfg(feature = "cuda")]
        Some("cuda") => on!(Cuda),
        None => {
            #[cfg(all(feature = "distributed", target_os = "linux"))]
            refuse_two_devices();
            on!(Wgpu)
        }
        Some(other) => panic!("this build does not run on {other}"),
    }
}
