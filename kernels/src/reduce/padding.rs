//! Lets columns of an odd width be loaded as vectors, where the rows are pitched.
//!
//! The reduction is widened over the first few unused elements after each row, and their results
//! are cut off again.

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
    /// Widens the only axis that a reduction of `axes` keeps to whole vectors, if every tensor in
    /// `handles` then takes vectors and has the room.
    pub fn apply(source: &mut Source, axes: &[usize], handles: &[Handle]) -> Option<Self> {
        let mut kept =
            (0..source.shape.len()).filter(|axis| source.shape[*axis] > 1 && !axes.contains(axis));
        let (axis, None) = (kept.next()?, kept.next()) else {
            return None;
        };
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
        wide.check(axes)
            .and_then(|()| wide.check_handles(handles))
            .ok()?;
        let geometry = Geometry::new(&wide.shape, &wide.tensors, handles.len(), axes);
        if geometry.reduces_innermost || !geometry.takes_vectors(vector, false) {
            return None;
        }
        *source = wide;
        Some(Self { axis, len })
    }

    /// Cuts the results of the unused elements off the end of `output`.
    pub fn remove(self, output: Output) -> Output {
        let cut = |View { handle, mut layout }: View| {
            let surplus = (layout.shape[self.axis] - self.len) * layout.dtype.size();
            layout.shape[self.axis] = self.len;
            View {
                handle: handle.offset_end(surplus as u64),
                layout,
            }
        };
        Output {
            values: cut(output.values),
            indices: output.indices.map(cut),
        }
    }
}
