//! Tensors in the host's memory, and expressions over them.

use std::{cmp::Reverse, sync::Arc};

use burn_jet_kernels::{Error, Layout, map::Span, transform::Expression};
use cubecl::{bytes::Bytes, ir::ElemType};

use crate::{
    Result,
    memory::{Buffer, out_of_memory},
};

/// A view of a buffer, all of whose elements lie within that. A negative stride is its two's complement.
#[derive(Clone)]
pub struct Tensor {
    bytes: Arc<Bytes>,
    /// The buffer's first byte.
    start: *mut u8,
    /// The place of the element whose indices are all 0.
    first: usize,
    layout: Layout,
}

// SAFETY: a kernel writes only to a buffer that it alone has, and its threads to different elements.
unsafe impl Send for Tensor {}
// SAFETY: as above.
unsafe impl Sync for Tensor {}

impl Tensor {
    /// The tensor that lies in `bytes` as `layout` says, from element `first` on.
    pub fn new(bytes: Arc<Bytes>, first: usize, layout: Layout) -> Result<Self> {
        let start = bytes.as_ptr().cast_mut();
        if !start.addr().is_multiple_of(layout.dtype.size()) {
            let aligned = Bytes::from_bytes_vec(bytes.to_vec());
            return Self::new(Arc::new(aligned), first, layout);
        }
        let tensor = Self {
            bytes,
            start,
            first,
            layout,
        };
        match tensor.is_within() {
            true => Ok(tensor),
            false => Err(Error::Problem(format!(
                "shape {:?} is empty, or reaches past its buffer of {} bytes",
                tensor.shape(),
                tensor.bytes.len()
            ))),
        }
    }

    /// Allocates a tensor of a compact `layout`, with any elements.
    pub(crate) fn empty(layout: Layout) -> Result<Self> {
        let mut lens = layout.shape.iter();
        let bytes = lens.try_fold(layout.dtype.size(), |bytes, &len| bytes.checked_mul(len));
        let buffer = Buffer::new(bytes.ok_or_else(|| out_of_memory("over 2^64"))?)?;
        let tensor = Self {
            start: buffer.start(),
            bytes: Arc::new(buffer.into_bytes()),
            first: 0,
            layout,
        };
        assert!(tensor.is_within(), "the layout is not compact");
        Ok(tensor)
    }

    /// The same, with every element 0.
    pub(crate) fn zeros(layout: Layout) -> Result<Self> {
        let tensor = Self::empty(layout)?;
        // SAFETY: the buffer is new.
        unsafe { tensor.start.write_bytes(0, tensor.bytes.len()) };
        Ok(tensor)
    }

    /// The buffer, the place of the first element in it, and the layout.
    pub fn into_parts(self) -> (Arc<Bytes>, usize, Layout) {
        (self.bytes, self.first, self.layout)
    }

    /// The type, shape and strides.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub(crate) fn dtype(&self) -> ElemType {
        self.layout.dtype
    }

    /// The same buffer under another `shape` and `strides`, from `offset` elements further on.
    pub fn view(&self, offset: isize, shape: &[usize], strides: &[usize]) -> Self {
        let view = Self {
            bytes: self.bytes.clone(),
            start: self.start,
            first: self.first.wrapping_add_signed(offset),
            layout: Layout {
                dtype: self.dtype(),
                shape: shape.to_vec(),
                strides: strides.to_vec(),
            },
        };
        assert!(view.is_within(), "a view reaches past its buffer");
        view
    }

    /// The same elements with the axes rearranged, as in [`Layout::permuted`].
    pub(crate) fn permuted(&self, axes: &[usize]) -> Self {
        let layout = self.layout.permuted(axes);
        self.view(0, &layout.shape, &layout.strides)
    }

    /// The same elements, backwards along an `axis` of the `shape` that it broadcasts to.
    pub(crate) fn flipped(&self, shape: &[usize], axis: usize) -> Self {
        let (step, mut strides) = (
            stride(&self.layout, shape, axis),
            self.layout.strides.clone(),
        );
        if step != 0 {
            strides[axis + self.shape().len() - shape.len()] = -step as usize;
        }
        self.view(step * (shape[axis] as isize - 1), self.shape(), &strides)
    }

    /// The same elements under a `shape` that takes no copy.
    pub fn reshaped(&self, shape: &[usize]) -> Self {
        let layout = self.layout.reshaped(shape).expect("the strides allow it");
        self.view(0, shape, &layout.strides)
    }

    /// Whether it is compact, with axis 1 innermost.
    pub fn is_channels_last(&self) -> bool {
        self.lies_in(&Layout::order_with_innermost(self.shape().len(), 1))
    }

    /// Whether it is compact, with its axes in `order`.
    pub(crate) fn lies_in(&self, order: &[usize]) -> bool {
        self.layout.permuted(order).is_row_major()
    }

    /// The axes as they lie in memory, the outermost first.
    pub(crate) fn order(&self) -> Vec<usize> {
        order_in(&self.layout, self.shape())
    }

    /// Whether no other tensor has the buffer. If so, a kernel may write to it.
    pub(crate) fn claim(&mut self) -> bool {
        let own = Arc::get_mut(&mut self.bytes);
        own.map(|bytes| self.start = bytes.as_mut_ptr()).is_some()
    }

    /// The address of the element at `offset` from the first.
    #[inline(always)]
    pub(crate) fn at<T>(&self, offset: isize) -> *mut T {
        let place = self.first as isize + offset;
        let bytes = place * self.layout.dtype.size() as isize;
        self.start.wrapping_offset(bytes).cast()
    }

    fn is_within(&self) -> bool {
        let (mut low, mut high) = (self.first as isize, self.first as isize);
        for (&len, &stride) in self.shape().iter().zip(&self.layout.strides) {
            let reach = (len as isize - 1).saturating_mul(stride as isize);
            low = low.saturating_add(reach.min(0));
            high = high.saturating_add(reach.max(0));
        }
        let len = self.bytes.len() / self.dtype().size();
        !self.shape().contains(&0) && low >= 0 && (high as usize) < len
    }
}

/// The stride of `layout` along an `axis` of the `shape` that it broadcasts to, by its last axes.
pub(crate) fn stride(layout: &Layout, shape: &[usize], axis: usize) -> isize {
    match (axis + layout.shape.len()).checked_sub(shape.len()) {
        Some(own) if layout.shape[own] > 1 => {
            assert_eq!(layout.shape[own], shape[axis], "it does not broadcast");
            layout.strides[own] as isize
        }
        _ => 0,
    }
}

/// The axes of `shape` as they lie in a `layout` that broadcasts to it, the outermost first.
fn order_in(layout: &Layout, shape: &[usize]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..shape.len());
    // A stride of 0 counts as the longest.
    let distance = |axis| stride(layout, shape, axis).unsigned_abs();
    order.sort_by_key(|&axis| Reverse(distance(axis).wrapping_sub(1)));
    order
}

/// Narrows `layout` to the elements in `spans`, and returns the offset of the first of those.
pub fn narrow_to(layout: &mut Layout, spans: &[Span]) -> isize {
    let mut first = 0;
    for ((len, stride), span) in layout.shape.iter_mut().zip(&mut layout.strides).zip(spans) {
        first += *stride as isize * span.first as isize;
        (*len, *stride) = (span.len, stride.wrapping_mul(span.step as usize));
    }
    first
}

/// What a kernel reads: an expression over tensors that broadcast to one shape.
#[derive(Clone)]
pub struct Source {
    /// The shape of the expression's value.
    pub shape: Vec<usize>,
    /// The type of that value. The steps are computed in its widened type.
    pub dtype: ElemType,
    /// The tensors. One of a lower rank lies along the last axes.
    pub tensors: Vec<Tensor>,
    /// The arithmetic.
    pub expression: Expression,
}

impl Source {
    /// One tensor, read as it is.
    pub fn plain(tensor: Tensor) -> Self {
        Self {
            shape: tensor.shape().to_vec(),
            dtype: tensor.dtype(),
            tensors: vec![tensor],
            expression: Expression::identity(),
        }
    }

    /// The axes as they lie in the first of the largest tensors, the outermost first.
    pub fn order(&self) -> Vec<usize> {
        let (shape, axes) = (&self.shape, 0..self.shape.len());
        let size = |tensor: &&Tensor| {
            let moves = |&axis: &usize| stride(tensor.layout(), shape, axis) != 0;
            let lens = axes.clone().filter(moves).map(|axis| shape[axis]);
            Reverse(lens.product::<usize>())
        };
        let lead = self
            .tensors
            .iter()
            .min_by_key(size)
            .expect("it has tensors");
        order_in(lead.layout(), shape)
    }
}
