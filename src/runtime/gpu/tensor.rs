//! burn's tensor of a GPU, as the graph sees it.

use burn_backend::{DType, Shape};
use burn_cubecl::{CubeRuntime, kernel, tensor::CubeTensor};
use burn_jet_kernels::{Layout, map::Span};
use burn_std::Metadata;

use crate::runtime::{Primitive, engine::strides_for_burn};

impl<R: CubeRuntime> Primitive for CubeTensor<R> {
    type Plain = Self;
    type Quantized = Self;

    fn of_plain(tensor: Self) -> Self {
        tensor
    }

    fn into_plain(self) -> Self {
        self
    }

    fn of_quantized(tensor: Self) -> Self {
        tensor
    }

    fn into_quantized(self) -> Self {
        self
    }

    fn dims(&self) -> &Shape {
        self.meta.shape()
    }

    fn stride(&self, axis: usize) -> usize {
        self.meta.strides()[axis]
    }

    fn element_type(&self) -> DType {
        self.dtype
    }

    fn bytes(&self) -> u64 {
        self.handle.size()
    }

    fn is_unique(&self) -> bool {
        self.can_mut()
    }

    fn is_readable(&self) -> bool {
        R::can_read_tensor(self.meta.shape(), self.meta.strides())
    }

    fn viewed(mut self, mut layout: Layout) -> Self {
        strides_for_burn(&mut layout);
        *self.meta = Metadata::new(layout.shape, layout.strides);
        self
    }

    fn part(&self, _: &[Span]) -> Option<Self> {
        None
    }

    fn reshaped_quantized(&self, _: &Shape) -> Option<Self> {
        None
    }

    fn alignment(&self) -> usize {
        self.client.properties().memory.alignment as usize
    }

    fn into_contiguous(self) -> Self {
        kernel::into_contiguous(self)
    }
}
