use cubecl::{ir::ElemType, server::Handle};

use super::dense_strides;
use crate::{Error, compat::*, error::ensure};

/// The type, shape and strides of a tensor.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    /// The element type.
    pub dtype: ElemType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The distance between neighbours along each axis, in elements.
    pub strides: Vec<usize>,
}

impl Layout {
    /// A compact row-major layout.
    pub fn row_major(dtype: ElemType, shape: &[usize]) -> Self {
        Self {
            dtype,
            shape: shape.to_vec(),
            strides: dense_strides(shape, 0..shape.len()),
        }
    }

    /// A compact layout whose axes lie in memory in the given order, the outermost first.
    pub fn ordered(dtype: ElemType, shape: &[usize], order: &[usize]) -> Self {
        Self {
            dtype,
            shape: shape.to_vec(),
            strides: dense_strides(shape, order.iter().copied()),
        }
    }

    /// A compact layout that is row-major, but for one axis that lies `innermost`.
    pub fn with_innermost(dtype: ElemType, shape: &[usize], innermost: usize) -> Self {
        Self::ordered(
            dtype,
            shape,
            &Self::order_with_innermost(shape.len(), innermost),
        )
    }

    /// The order of that layout's axes, the outermost first.
    pub fn order_with_innermost(rank: usize, innermost: usize) -> Vec<usize> {
        let others = (0..rank).filter(|&axis| axis != innermost);
        others.chain([innermost]).collect()
    }

    /// The same elements with the axes rearranged: new axis `i` is old axis `axes[i]`.
    pub fn permuted(&self, axes: &[usize]) -> Self {
        Self {
            dtype: self.dtype,
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
        }
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of elements from the first to the last in memory, gaps included.
    pub fn extent(&self) -> usize {
        if self.elements() == 0 {
            return 0;
        }
        let axes = self.shape.iter().zip(&self.strides);
        1 + axes.map(|(len, stride)| (len - 1) * stride).sum::<usize>()
    }

    /// Whether the elements lie compact and in row-major order.
    pub fn is_row_major(&self) -> bool {
        let mut compact = 1;
        let mut axes = self.shape.iter().zip(&self.strides).rev();
        axes.all(|(&len, &stride)| {
            let fits = len == 1 || stride == compact;
            compact *= len;
            fits
        })
    }

    /// Whether two elements may lie at one place.
    pub fn overlaps(&self) -> bool {
        let axes = self.strides.iter().zip(&self.shape);
        let mut axes = Vec::from_iter(axes.filter(|(_, len)| **len > 1));
        axes.sort();
        let mut last = 0;
        axes.into_iter().any(|(stride, len)| {
            let reached = *stride <= last;
            last += (len - 1) * stride;
            reached
        })
    }

    /// Whether the last axis lies in whole, aligned vectors.
    pub(crate) fn has_vectors(&self, vector: usize) -> bool {
        let last = self.shape.len() - 1;
        let aligned =
            |axis: usize| self.shape[axis] == 1 || self.strides[axis].is_multiple_of(vector);
        vector == 1
            || self.strides[last] == 1
                && self.shape[last].is_multiple_of(vector)
                && (0..last).all(aligned)
    }

    /// Checks that `handle` holds every element, starting where a vector can be loaded.
    pub(crate) fn check(&self, handle: &Handle) -> Result<(), Error> {
        self.check_from(0, handle)
    }

    /// As [`check`](Self::check), for a tensor that begins `first` elements into the buffer.
    pub(crate) fn check_from(&self, first: usize, handle: &Handle) -> Result<(), Error> {
        let needed = (first + self.extent()) * self.dtype.size();
        let held = handle.size_in_used();
        ensure!(
            needed as u64 <= held,
            Problem,
            "shape {:?} with strides {:?} spans {needed} bytes, but its buffer has {held}",
            self.shape,
            self.strides
        );
        let start = handle.offset_start.unwrap_or(0);
        ensure!(
            start.is_multiple_of(16),
            Problem,
            "a tensor starts at byte {start} of its buffer, which is no multiple of 16"
        );
        Ok(())
    }
}

/// A tensor on the device.
#[derive(Debug, Clone)]
pub struct View {
    /// The memory.
    pub handle: Handle,
    /// Where the elements lie in it.
    pub layout: Layout,
}

impl View {
    /// Allocates a tensor, without writing to it. A pitched one has its pitch after the last row too.
    pub fn empty<R: Runtime>(client: &ComputeClient<R>, layout: Layout) -> Self {
        let axes = layout.shape.iter().zip(&layout.strides);
        let spans = axes
            .filter(|(len, _)| **len > 1)
            .map(|(len, stride)| len * stride);
        let handle = client.empty(spans.fold(layout.extent(), usize::max) * layout.dtype.size());
        Self { handle, layout }
    }

    /// Checks that each buffer holds its tensor.
    pub(crate) fn check_all(views: &[&Self]) -> Result<(), Error> {
        (views.iter()).try_for_each(|view| view.layout.check(&view.handle))
    }

    /// The same memory with `axis` as two, of which the outer has `parts` elements.
    pub(crate) fn split(&self, axis: usize, parts: usize) -> Self {
        let mut view = self.clone();
        let Layout { shape, strides, .. } = &mut view.layout;
        shape[axis] /= parts;
        strides.insert(axis, strides[axis] * shape[axis]);
        shape.insert(axis, parts);
        view
    }

    /// The memory as a kernel's array.
    pub(crate) fn array<R: Runtime>(&self) -> Arg<R, Global<u32>> {
        let len = self.handle.size_in_used() as usize / self.layout.dtype.size();
        // SAFETY: the length is the handle's own.
        unsafe { global::<R>(self.handle.clone(), len) }
    }

    /// The same memory with the axes rearranged, as in [`Layout::permuted`].
    pub(crate) fn permuted(&self, axes: &[usize]) -> Self {
        Self {
            handle: self.handle.clone(),
            layout: self.layout.permuted(axes),
        }
    }
}
