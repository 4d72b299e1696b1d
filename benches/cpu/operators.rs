//! Single operators. A call makes its views too, since a backend may copy for them.

use burn::{
    nn::{
        LayerNormConfig,
        loss::{BinaryCrossEntropyLossConfig, CrossEntropyLossConfig},
    },
    prelude::*,
    tensor::{BasicOps, activation, module, ops::ConvOptions, s},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{Call, Case};

/// Tensors of fewer elements may stay in a cache.
const LARGE: usize = 1 << 24;

/// Seeded values from 0.05 to 0.95.
pub fn floats<B: Backend, const D: usize>(shape: &[usize], seed: u64) -> Tensor<B, D> {
    let mut random = StdRng::seed_from_u64(seed);
    let values = (0..shape.iter().product()).map(|_| random.random_range(0.05f32..0.95));
    Tensor::from_data(
        TensorData::new(values.collect(), shape.to_vec()),
        &Default::default(),
    )
}

/// The tensor behind a view of the case's shape.
fn behind<B: Backend>(case: &Case) -> Tensor<B, 2> {
    let (rows, columns) = (case.shape[0], case.shape[1]);
    let shape = match case.view {
        "transposed" => [columns, rows],
        "sliced" => [rows, columns + 8],
        "stepped" => [rows, 2 * columns],
        "broadcast" => [1, columns],
        _ => [rows, columns],
    };
    floats(&shape, 1)
}

fn viewer<B: Backend, K: BasicOps<B>>(view: &str) -> fn(Tensor<B, 2, K>) -> Tensor<B, 2, K> {
    match view {
        "transposed" => |x| x.transpose(),
        "sliced" => |x| x.slice(s![.., 3..-5]),
        "stepped" => |x| x.slice(s![.., ..;2]),
        "flipped" => |x| x.flip([1]),
        _ => |x| x,
    }
}

fn of<B: Backend, const D: usize, K: BasicOps<B> + 'static>(
    call: impl Fn() -> Tensor<B, D, K> + 'static,
) -> Call {
    Box::new(move || {
        let result = call();
        Box::new(|| result.into_data())
    })
}

pub fn call<B: Backend>(case: &Case) -> Call {
    if case.shape.len() == 4 {
        return of_images::<B>(case);
    }
    let (device, axis, columns) = (Default::default(), case.axis.unwrap_or(0), case.shape[1]);
    let (y, whole) = (floats::<B, 2>(&case.shape, 2), behind::<B>(case));
    let (view, source) = (viewer(case.view), whole.clone());
    let x = move || view(source.clone());
    match case.op {
        "add" => of(move || y.clone() + x()),
        "sub" => of(move || y.clone() - x()),
        "mul" => of(move || y.clone() * x()),
        "div" => of(move || y.clone() / x()),
        "int_add" => {
            let ([x, y], view) = ([whole, y].map(|x| (x * 1000).int()), viewer(case.view));
            of(move || y.clone() + view(x.clone()))
        }
        "copy" => of(move || x().flatten::<1>(0, 1)),
        "sum" if case.axis.is_none() => of(move || x().sum()),
        "max" if case.axis.is_none() => of(move || x().max()),
        "sum" => of(move || x().sum_dim(axis)),
        "max" => of(move || x().max_dim(axis)),
        "argmax" => of(move || x().argmax(axis)),
        "softmax" => of(move || activation::softmax(x(), axis)),
        "log_softmax" => of(move || activation::log_softmax(x(), axis)),
        "gelu" => of(move || activation::gelu(x())),
        "matmul" => of(move || y.clone().matmul(x())),
        "layer_norm" => {
            let norm = LayerNormConfig::new(columns).init(&device);
            of(move || norm.forward(x()))
        }
        "bce" | "bce_logits" => {
            let loss = BinaryCrossEntropyLossConfig::new().with_logits(case.op == "bce_logits");
            let (loss, targets) = (loss.init(&device), y.greater_elem(0.5).int());
            of(move || loss.forward(x(), targets.clone()))
        }
        "cross_entropy" => {
            let classes = (floats::<B, 1>(&case.shape[..1], 3) * columns as f32).int();
            let loss = CrossEntropyLossConfig::new().init(&device);
            of(move || loss.forward(x(), classes.clone()))
        }
        other => panic!("there is no operator {other}"),
    }
}

/// Filters of 3×3 that keep the image's size and channels, or windows of 2×2. The images are row-major.
fn of_images<B: Backend>(case: &Case) -> Call {
    let (images, channels) = (floats::<B, 4>(&case.shape, 1), case.shape[1]);
    if case.op == "max_pool2d" {
        return of(move || {
            module::max_pool2d(images.clone(), [2, 2], [2, 2], [0, 0], [1, 1], false)
        });
    }
    let groups = if case.op == "depthwise" { channels } else { 1 };
    let weight = floats::<B, 4>(&[channels, channels / groups, 3, 3], 2);
    let options = ConvOptions::new([1, 1], [1, 1], [1, 1], groups);
    of(move || module::conv2d(images.clone(), weight.clone(), None, options.clone()))
}

/// The bytes that a large case must read and write, if little else takes time in it.
pub fn traffic(case: &Case) -> Option<usize> {
    let tensors = match (case.op, case.view) {
        (_, "stepped") => 4,
        (_, "broadcast") | ("copy", _) => 2,
        ("add" | "sub" | "mul" | "div" | "int_add", _) => 3,
        ("sum" | "max" | "argmax", _) => 1,
        _ => return None,
    };
    let elements: usize = case.shape.iter().product();
    (elements >= LARGE).then_some(tensors * elements * size_of::<f32>())
}
