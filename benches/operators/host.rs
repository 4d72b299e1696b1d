//! Tensors read back to the host, and the f64 loops that run over them.

use std::{num::NonZero, ops::Range, sync::LazyLock, thread};

use burn::tensor::{BoolStore, DType, TensorData};
use half::{bf16, f16};

/// A tensor as it was read. Elements are widened one by one, since a check needs few of them.
pub struct Host {
    data: LazyLock<TensorData, Box<dyn FnOnce() -> TensorData + Send>>,
    dtype: DType,
    shape: Vec<usize>,
    /// Present for a permuted view of `data`.
    strides: Option<Vec<usize>>,
}

impl Host {
    pub fn new(data: TensorData) -> Self {
        Self::unread(data.shape.to_vec(), data.dtype, || data)
    }

    /// One that is read at its first use, which a run that only times never comes to.
    pub fn unread(
        shape: Vec<usize>,
        dtype: DType,
        read: impl FnOnce() -> TensorData + Send + 'static,
    ) -> Self {
        Self {
            data: LazyLock::new(Box::new(read)),
            dtype,
            shape,
            strides: None,
        }
    }

    /// What `Tensor::permute` makes of the tensor that was read.
    pub fn permute(self, axes: &[usize]) -> Self {
        let stride = |axis: usize| self.shape[axis + 1..].iter().product();
        Self {
            strides: Some(axes.iter().map(|&axis| stride(axis)).collect()),
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            ..self
        }
    }

    /// The matrix whose rows run along the last axis.
    pub fn flatten(self) -> Self {
        assert!(self.strides.is_none(), "a view is not flattened");
        let columns = self.shape[self.shape.len() - 1];
        Self {
            shape: vec![self.elements() / columns, columns],
            ..self
        }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype().size()
    }

    /// The element at a row-major position.
    pub fn at(&self, position: usize) -> f64 {
        let offset = self.offset(position);
        match self.dtype() {
            DType::F32 => f32::from_ne_bytes(self.raw(offset)).into(),
            DType::F16 => f16::from_ne_bytes(self.raw(offset)).to_f64_const(),
            DType::BF16 => bf16::from_ne_bytes(self.raw(offset)).to_f64(),
            DType::I32 | DType::Bool(BoolStore::U32) => i32::from_ne_bytes(self.raw(offset)).into(),
            DType::Bool(_) => u8::from_ne_bytes(self.raw(offset)).into(),
            other => panic!("no case has a tensor of {other:?}"),
        }
    }

    pub fn to_vec(&self) -> Vec<f64> {
        (0..self.elements()).map(|i| self.at(i)).collect()
    }

    fn offset(&self, mut position: usize) -> usize {
        let Some(strides) = &self.strides else {
            return position;
        };
        let mut offset = 0;
        for (size, stride) in self.shape.iter().zip(strides).rev() {
            offset += position % size * stride;
            position /= size;
        }
        offset
    }

    fn raw<const N: usize>(&self, offset: usize) -> [u8; N] {
        self.data.as_bytes().as_chunks().0[offset]
    }
}

/// The elements that a thread must visit to be worth its start.
const GRAIN: usize = 1 << 16;

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

/// Joins `item(0)`, …, `item(count - 1)` in order. `cost` is the number of elements that one item
/// visits, from which follows how many cores take part.
pub fn fold<T: Send>(
    count: usize,
    cost: usize,
    item: impl Fn(usize) -> T + Sync,
    join: impl Fn(T, T) -> T + Sync,
) -> T {
    let part = &|range: Range<usize>| range.map(&item).reduce(&join);
    let threads = (count * cost / GRAIN).min(*CORES);
    let joined = if threads <= 1 {
        part(0..count)
    } else {
        thread::scope(|scope| {
            let workers: Vec<_> = (0..threads)
                .map(|t| scope.spawn(move || part(count * t / threads..count * (t + 1) / threads)))
                .collect();
            workers
                .into_iter()
                .filter_map(|worker| worker.join().expect("a reference loop panicked"))
                .reduce(&join)
        })
    };
    joined.expect("no axis of a case is empty")
}

/// The sum of `term(0)`, …, `term(count - 1)`.
pub fn total(count: usize, term: impl Fn(usize) -> f64 + Sync) -> f64 {
    fold(count, 1, term, |a, b| a + b)
}
