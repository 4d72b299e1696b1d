//! Keeps a cross-entropy's class indices within bounds where burn's own operators take them.
//!
//! burn's loss looks up its class weights with `gather`, and builds smoothed targets and its
//! gradient with `scatter_add`. Neither checks an index. A check costs a launch, so only calls
//! with the shape of a recent log-softmax get one.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
};

use burn_backend::{BoolDType, Scalar, TensorMetadata, get_device_settings};

use super::{check, lookup};
use crate::{
    backend::{Inner, Ready},
    deferred::{JetTensor, queue},
};

/// How many shapes are remembered: more than the losses that one backward pass usually sums.
const REMEMBERED: usize = 256;

/// The rows and classes of recent log-softmaxes, the newest first. A backward pass may run on
/// another thread than its forward pass.
static RECENT: Mutex<VecDeque<[usize; 2]>> = Mutex::new(VecDeque::new());

fn recent() -> MutexGuard<'static, VecDeque<[usize; 2]>> {
    RECENT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Notes a log-softmax of `shape` along `axis`.
pub(super) fn note(shape: &[usize], axis: usize) {
    if let (&[rows, classes], 1) = (shape, axis) {
        let mut recent = recent();
        recent.retain(|&shape| shape != [rows, classes]);
        recent.truncate(REMEMBERED - 1);
        recent.push_front([rows, classes]);
    }
}

fn is_recent(shape: [usize; 2]) -> bool {
    recent().contains(&shape)
}

/// burn's `gather`. A class out of range has weight 0, and a logarithm of NaN.
pub(super) fn gather<B: Inner>(
    axis: usize,
    tensor: JetTensor<B>,
    indices: JetTensor<B>,
) -> JetTensor<B> {
    let fill = match (&tensor.dims()[..], &indices.dims()[..], axis) {
        (&[classes], &[rows], 0) if is_recent([rows, classes]) => Some(0.0),
        (&[rows, classes], &[_, 1], 1) if is_recent([rows, classes]) => Some(f64::NAN),
        _ => None,
    };
    gather_or(fill, axis, tensor, indices)
}

/// The weight of each of `classes`, or 0 for one that is out of range.
#[cfg(feature = "autodiff")]
pub(super) fn weights<B: Inner>(weights: JetTensor<B>, classes: JetTensor<B>) -> JetTensor<B> {
    gather_or(Some(0.0), 0, weights, classes)
}

/// `gather`, with `fill` for an index out of range. Without one, no index is checked.
fn gather_or<B: Inner>(
    fill: Option<f64>,
    axis: usize,
    tensor: JetTensor<B>,
    indices: JetTensor<B>,
) -> JetTensor<B> {
    let [tensor, indices] = lookup::operands(tensor, indices);
    let gather = |operands| lookup::gather::<B>(axis, operands, B::float_gather);
    JetTensor::ready(match fill {
        None => gather([tensor, indices]),
        Some(fill) => {
            let (indices, outside) = bounded::<B>(indices, tensor.shape[axis]);
            B::float_mask_fill(gather([tensor, indices]), outside, fill.into())
        }
    })
}

/// burn's `scatter_add`. A class out of range puts NaN in its row, unless it adds 0.
pub(crate) fn scatter_add<B: Inner>(
    axis: usize,
    tensor: JetTensor<B>,
    indices: JetTensor<B>,
    values: JetTensor<B>,
) -> JetTensor<B> {
    let by_class = matches!((&tensor.dims()[..], axis), (&[rows, classes], 1) if is_recent([rows, classes]))
        && check::has_one_for_each_row(&indices, &tensor, axis);
    queue::flush();
    let [tensor, mut indices, mut values] = [tensor, indices, values].map(JetTensor::into_ready);
    if by_class {
        let outside;
        (indices, outside) = bounded::<B>(indices, tensor.shape[axis]);
        let nothing = B::float_equal_elem(values.clone(), 0.0.into(), outside.dtype().into());
        let spoilt = B::float_mask_fill(values, outside, f64::NAN.into());
        values = B::float_mask_fill(spoilt, nothing, 0.0.into());
    }
    JetTensor::ready(B::float_scatter_add(axis, tensor, indices, values))
}

/// `indices` with 0 in place of those that are not below `classes`, and where those were.
fn bounded<B: Inner>(indices: Ready<B>, classes: usize) -> (Ready<B>, Ready<B>) {
    let truth: BoolDType = get_device_settings::<B>(indices.client.device()).bool_dtype;
    // A narrow type may hold no index that is too high.
    let value_bits = 8 * indices.dtype.size() as u32 - u32::from(indices.dtype.is_int());
    let last = (classes as u64 - 1).min(u64::MAX >> (64 - value_bits));
    let high = B::int_greater_elem(indices.clone(), Scalar::UInt(last), truth);
    let marked = B::int_mask_fill(indices, high.clone(), 0.into());
    let low = B::int_lower_elem(marked.clone(), 0.into(), truth);
    (
        B::int_mask_fill(marked, low.clone(), 0.into()),
        B::bool_or(high, low),
    )
}
