//! burn-flex's tensors, as the graph and our kernels see them.

use burn_backend::{DType, QTensorPrimitive, Shape, TensorMetadata};
use burn_flex::{FlexQTensor, FlexTensor};
use burn_jet_cpu::{Tensor, narrow_to};
use burn_jet_kernels::{Error, Layout, map::Span};
use burn_std::Metadata;

use crate::runtime::{Primitive, element, engine::strides_for_burn, job::result_layout};

#[derive(Clone)]
pub enum Stored {
    Plain(FlexTensor),
    Quantized(FlexQTensor),
}

fn flex_layout(Metadata { shape, strides }: Metadata, first: usize) -> burn_flex::Layout {
    let strides = strides.iter().copied().map(usize::cast_signed);
    burn_flex::Layout::new(shape, strides.collect(), first)
}

impl Stored {
    fn elements(&self) -> &FlexTensor {
        match self {
            Self::Plain(tensor) => tensor,
            Self::Quantized(tensor) => tensor.tensor(),
        }
    }

    fn layout(&self) -> Layout {
        let (tensor, own) = (self.elements(), self.elements().layout());
        Layout {
            dtype: element(tensor.dtype()),
            shape: own.shape().to_vec(),
            strides: own
                .strides()
                .iter()
                .map(|&stride| stride as usize)
                .collect(),
        }
    }

    pub(super) fn into_ours(self) -> Result<Tensor, Error> {
        let tensor = self.elements();
        Tensor::new(
            tensor.data_arc(),
            tensor.layout().start_offset(),
            self.layout(),
        )
    }

    /// A kernel's result, which has this shape and type.
    pub(super) fn of_ours(tensor: Tensor, kind: &(Shape, DType)) -> Self {
        let (bytes, first, layout) = tensor.into_parts();
        let layout = flex_layout(result_layout(&layout, &kind.0), first);
        Self::Plain(FlexTensor::from_arc(bytes, layout, kind.1))
    }

    fn viewed_from(self, first: usize, mut layout: Layout) -> Self {
        strides_for_burn(&layout.shape, &mut layout.strides);
        let layout = flex_layout(Metadata::new(layout.shape, layout.strides), first);
        Self::Plain(self.into_plain().with_layout(layout))
    }
}

impl Primitive for Stored {
    type Plain = FlexTensor;
    type Quantized = FlexQTensor;

    fn of_plain(tensor: FlexTensor) -> Self {
        Self::Plain(tensor)
    }

    fn into_plain(self) -> FlexTensor {
        match self {
            Self::Plain(tensor) => tensor,
            Self::Quantized(_) => panic!("burn-jet: a quantized tensor was taken for a plain one"),
        }
    }

    fn of_quantized(tensor: FlexQTensor) -> Self {
        Self::Quantized(tensor)
    }

    fn into_quantized(self) -> FlexQTensor {
        match self {
            Self::Quantized(tensor) => tensor,
            Self::Plain(_) => panic!("burn-jet: a plain tensor was taken for a quantized one"),
        }
    }

    fn dims(&self) -> &Shape {
        self.elements().layout().shape()
    }

    fn stride(&self, axis: usize) -> usize {
        self.elements().layout().strides()[axis] as usize
    }

    fn element_type(&self) -> DType {
        match self {
            Self::Plain(tensor) => tensor.dtype(),
            Self::Quantized(tensor) => tensor.dtype(),
        }
    }

    fn bytes(&self) -> u64 {
        self.elements().bytes().len() as u64
    }

    fn is_unique(&self) -> bool {
        self.elements().is_unique()
    }

    fn is_readable(&self) -> bool {
        self.elements().is_contiguous()
    }

    fn viewed(self, layout: Layout) -> Self {
        let first = self.elements().layout().start_offset();
        self.viewed_from(first, layout)
    }

    fn part(&self, spans: &[Span]) -> Option<Self> {
        let (mut layout, first) = (self.layout(), self.elements().layout().start_offset());
        let first = first.wrapping_add_signed(narrow_to(&mut layout, spans));
        Some(self.clone().viewed_from(first, layout))
    }

    fn reshaped_quantized(&self, shape: &Shape) -> Option<Self> {
        let own = self.clone().into_quantized();
        let values = own.tensor().reshape(shape.clone());
        Some(Self::Quantized(FlexQTensor::new(
            values,
            *own.scheme(),
            own.scales().to_vec(),
        )))
    }

    fn alignment(&self) -> usize {
        1
    }

    fn into_contiguous(self) -> Self {
        Self::Plain(self.elements().to_contiguous())
    }
}
