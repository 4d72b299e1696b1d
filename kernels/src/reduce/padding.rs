//! Lets columns of an odd width be loaded as vectors, where the rows are pitched.
//!
//! The reduction is widened over the first few unused elements after each row, and their results
//! are left out again.

use cubecl::server::Handle;

use super::Output;
use crate::{View, layout::Geometry, transform::Source};

/// A source's kept axis, and its length before [`Padding::apply`] widened it.
#[derive(Debug, Clone, Copy)]
pub struct Padding {
    axis: usize,
    len: usize,
}

impl Padding {
    /// Widens the innermost axis to whole vectors, if a reduction of `axes` keeps it, and every
    /// tensor in `handles` then takes vectors and has the room.
    pub fn apply(source: &mut Source, axes: &[usize], handles: &[Handle]) -> Option<Self> {
        source.check(axes).ok()?;
        let order = Geometry::order(&source.shape, &source.tensors);
        let axis = order.into_iter().rfind(|&axis| source.shape[axis] > 1)?;
        if axes.contains(&axis) {
            return None;
        }
        let vector = 16
            / source
                .tensors
                .iter()
                .map(|tensor| tensor.dtype.size())
                .max()?;
        let len = source.shape[axis];
        if len.is_multiple_of(vector) {
            return None;
        }

        let mut wide = source.clone();
        wide.shape[axis] = len.next_multiple_of(vector);
        for tensor in wide
            .tensors
            .iter_mut()
            .filter(|tensor| tensor.shape.get(axis) == Some(&len))
        {
            tensor.shape[axis] = wide.shape[axis];
        }
        wide.check_handles(handles).ok()?;
        let geometry = Geometry::new(&wide.shape, &wide.tensors, handles.len(), axes);
        if !geometry.takes_vectors(vector, false) {
            return None;
        }
        *source = wide;
        Some(Self { axis, len })
    }

    /// Leaves the results of the unused elements out of `output`. Where it has several rows, they
    /// stay in its memory as a pitch.
    pub fn remove(self, mut output: Output) -> Output {
        for View { handle, layout } in [&mut output.values].into_iter().chain(&mut output.indices) {
            layout.shape[self.axis] = self.len;
            if layout.elements() == self.len {
                let surplus = handle.size_in_used() - (self.len * layout.dtype.size()) as u64;
                *handle = handle.clone().offset_end(surplus);
            }
        }
        output
    }
}
