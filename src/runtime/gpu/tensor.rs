//! A GPU's tensor, as the graph sees it.

use burn_backend::{DType, Shape};
use burn_cubecl::{
    CubeRuntime, kernel,
    tensor::{CubeTensor, QParams},
};
use burn_jet_kernels::{Layout, map::Span};
use burn_std::Metadata;
use cubecl::{client::ComputeClient, server::Handle};

use super::{Checked, Gpu};
use crate::runtime::{Device, Primitive, engine::strides_for_burn};

/// burn's `CubeTensor`, less its own clone of the client. The counts of that lie in the line of the
/// cache that the device's thread polls, so each clone and drop would wait for another core.
#[derive(Clone)]
pub struct GpuTensor<R: CubeRuntime> {
    pub(super) home: &'static Home<R>,
    pub(super) handle: Handle,
    pub(super) meta: Metadata,
    pub(super) dtype: DType,
    pub(super) qparams: Option<Box<QParams>>,
}

/// What all tensors of a device share.
pub(super) struct Home<R: CubeRuntime> {
    pub name: R::Device,
    pub client: ComputeClient<Checked<R>>,
}

impl<R: CubeRuntime> GpuTensor<R> {
    /// `tensor`, whichever runtime's client it has.
    pub(crate) fn of_cube<Q: CubeRuntime<CubeDevice = R::Device>>(tensor: CubeTensor<Q>) -> Self {
        Self {
            home: Device::<Gpu<R>>::of(&tensor.device).home,
            handle: tensor.handle,
            meta: *tensor.meta,
            dtype: tensor.dtype,
            qparams: tensor.qparams.map(Box::new),
        }
    }

    /// burn's tensor, for a `client` of the same device.
    pub(crate) fn into_cube<Q: CubeRuntime<CubeDevice = R::Device>>(
        self,
        client: &ComputeClient<Q>,
    ) -> CubeTensor<Q> {
        CubeTensor {
            client: client.clone(),
            handle: self.handle,
            meta: Box::new(self.meta),
            device: self.home.name.clone(),
            dtype: self.dtype,
            qparams: self.qparams.map(|qparams| *qparams),
        }
    }
}

impl<R: CubeRuntime> Primitive for GpuTensor<R> {
    type Plain = CubeTensor<Checked<R>>;
    type Quantized = Self::Plain;

    fn of_plain(tensor: Self::Plain) -> Self {
        Self::of_cube(tensor)
    }

    fn into_plain(self) -> Self::Plain {
        let client = &self.home.client;
        self.into_cube(client)
    }

    fn of_quantized(tensor: Self::Plain) -> Self {
        Self::of_cube(tensor)
    }

    fn into_quantized(self) -> Self::Plain {
        self.into_plain()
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
        self.handle.can_mut()
    }

    fn is_readable(&self) -> bool {
        R::can_read_tensor(self.meta.shape(), self.meta.strides())
    }

    fn viewed(mut self, mut layout: Layout) -> Self {
        strides_for_burn(&layout.shape, &mut layout.strides);
        self.meta = Metadata::new(layout.shape, layout.strides);
        self
    }

    fn part(&self, _: &[Span]) -> Option<Self> {
        None
    }

    fn reshaped_quantized(&self, _: &Shape) -> Option<Self> {
        None
    }

    fn alignment(&self) -> usize {
        self.home.client.properties().memory.alignment as usize
    }

    fn into_contiguous(self) -> Self {
        Self::of_plain(kernel::into_contiguous(self.into_plain()))
    }
}
