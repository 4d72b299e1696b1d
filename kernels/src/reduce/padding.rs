//! Lets rows of an odd width be loaded as whole vectors, where they are pitched.
//!
//! The reduction is widened over the first few unused elements after each row. Along a reduced
//! axis the kernel leaves those elements out; along a kept one, their results are left out.

use cubecl::server::Handle;

use super::{Output, problem::SEGMENT_BYTES};
use crate::{View, layout::Geometry, transform::Source};

/// A source's innermost axis, and its length before and after [`Padding::apply`] widened it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Padding {
    axis: usize,
    pub len: usize,
    pub wide: usize,
    pub reduced: bool,
}

impl Padding {
    /// `source` with its innermost axis widened to whole vectors, if a reduction of `axes` then
    /// takes vectors, and every tensor in `handles` has the room.
    pub fn apply(source: &Source, axes: &[usize], handles: &[Handle]) -> Option<(Source, Self)> {
        let axis = source.innermost_axis()?;
        let len = source.shape[axis];
        if len.is_multiple_of(16) {
            return None;
        }
        let geometry =
            |source: &Source| Geometry::new(&source.shape, &source.tensors, handles.len(), axes);
        let narrow = geometry(source);
        let vector = source.widest_vector(&narrow, narrow.direction);
        if len.is_multiple_of(vector) || narrow.takes_vectors(narrow.direction, vector) {
            return None;
        }

        // Long rows lose nothing to their edges, and need no test of each position.
        let reduced = axes.contains(&axis);
        if reduced && len * 16 / vector >= SEGMENT_BYTES {
            return None;
        }

        let padding = Self {
            axis,
            len,
            wide: len.next_multiple_of(vector),
            reduced,
        };
        let mut wide = source.clone();
        wide.shape[axis] = padding.wide;
        for tensor in &mut wide.tensors {
            if tensor.shape[axis] == len {
                tensor.shape[axis] = padding.wide;
            }
        }
        wide.check_handles(handles).ok()?;
        let suits = geometry(&wide).takes_vectors(narrow.direction, vector);
        suits.then_some((wide, padding))
    }

    /// Leaves the results of the unused elements out of `output`. Where it has several rows, they
    /// stay in its memory as a pitch.
    pub fn remove(self, output: &mut Output) {
        for View { handle, layout } in [&mut output.values].into_iter().chain(&mut output.indices) {
            layout.shape[self.axis] = self.len;
            if layout.elements() == self.len {
                let surplus = handle.size_in_used() - (self.len * layout.dtype.size()) as u64;
                *handle = handle.clone().offset_end(surplus);
            }
        }
    }
}
