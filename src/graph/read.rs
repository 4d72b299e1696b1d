//! Reads tensors back to the host.

use burn_backend::{ExecutionError, TensorData, TensorMetadata};

use super::{Inner, JetTensor, Stored, queue};
use crate::runtime::{Engine, Primitive};

/// The elements of each tensor, or the first failure among them.
pub(crate) fn all<B: Inner>(
    tensors: Vec<JetTensor<B>>,
) -> impl Future<Output = Result<Vec<TensorData>, ExecutionError>> + Send + use<B> {
    let tensors = Vec::from_iter(tensors.into_iter().map(readable));
    queue::flush();
    // Every read is queued before the first is waited for.
    let reads = Vec::from_iter(tensors.into_iter().map(start));
    async move {
        let mut all = Vec::with_capacity(reads.len());
        for read in reads {
            all.push(read.await?);
        }
        Ok(all)
    }
}

/// The elements of `tensor`, or its failure.
pub(crate) fn one<B: Inner>(
    tensor: JetTensor<B>,
) -> impl Future<Output = Result<TensorData, ExecutionError>> + Send + use<B> {
    let read = all(vec![tensor]);
    async move { Ok(read.await?.remove(0)) }
}

/// `tensor`, computed, in a layout that the runtime can read.
fn readable<B: Inner>(tensor: JetTensor<B>) -> JetTensor<B> {
    if !tensor.is_shared() {
        tensor.prefer(tensor.rank() - 1);
    }
    match tensor.value().tensor.is_readable() {
        true => tensor,
        false => tensor.row_major("read"),
    }
}

fn start<B: Inner>(
    tensor: JetTensor<B>,
) -> impl Future<Output = Result<TensorData, ExecutionError>> + Send + use<B> {
    let (device, shape, dtype) = (tensor.device(), tensor.shape(), tensor.dtype());
    let Stored { tensor, outcome } = tensor.into_value();
    let read = (!shape.contains(&0)).then(|| device.read(tensor, outcome));
    async move {
        match read {
            Some(read) => read.await,
            None => Ok(TensorData::new(Vec::<f32>::new(), shape).convert_dtype(dtype)),
        }
    }
}
