use cubecl::{ir::ElemType, server::Handle};

use super::Expression;
use crate::{Error, Layout, Limits, error::ensure};

/// What a kernel reads: an expression over tensors that broadcast to one shape.
#[derive(Debug, Clone, PartialEq)]
pub struct Source {
    /// The shape of the expression's value.
    pub shape: Vec<usize>,
    /// The type of that value. The steps are computed in its [`widened`](crate::dtype::widened)
    /// type.
    pub dtype: ElemType,
    /// The tensors, each of the shape's rank.
    pub tensors: Vec<Layout>,
    /// The arithmetic.
    pub expression: Expression,
}

impl Source {
    /// One tensor, read as it is.
    pub fn plain(tensor: Layout) -> Self {
        Self {
            shape: tensor.shape.clone(),
            dtype: tensor.dtype,
            tensors: vec![tensor],
            expression: Expression::identity(),
        }
    }

    /// Checks that the parts agree, and that `axes` are axes of the shape.
    pub(crate) fn check(&self, axes: &[usize]) -> Result<(), Error> {
        let shape = &self.shape;
        ensure!(!shape.contains(&0), Problem, "shape {shape:?} is empty");
        for axis in axes {
            ensure!(
                *axis < shape.len(),
                Problem,
                "shape {shape:?} has no axis {axis}"
            );
        }
        for tensor in &self.tensors {
            let mut lens = tensor.shape.iter().zip(shape);
            ensure!(
                [tensor.shape.len(), tensor.strides.len()] == [shape.len(); 2]
                    && lens.all(|(&own, &common)| own == common || own == 1),
                Problem,
                "shape {:?} does not broadcast to {shape:?}",
                tensor.shape
            );
        }
        let tensors = self.tensors.len();
        ensure!(
            self.expression
                .inputs()
                .max()
                .is_some_and(|last| last < tensors),
            Problem,
            "the expression must read at least one of the {tensors} tensors, and no other"
        );
        Ok(())
    }

    /// Checks that `handles` hold the tensors.
    pub(crate) fn check_handles(&self, handles: &[Handle]) -> Result<(), Error> {
        let (given, tensors) = (handles.len(), self.tensors.len());
        ensure!(
            given == tensors,
            Problem,
            "{given} buffers for {tensors} tensors"
        );
        let mut pairs = self.tensors.iter().zip(handles);
        pairs.try_for_each(|(tensor, handle)| tensor.check(handle))
    }

    /// The largest number that indexing meets.
    pub(crate) fn extent(&self) -> usize {
        let extents = self.tensors.iter().map(Layout::extent);
        extents.fold(self.shape.iter().product(), usize::max)
    }

    /// The vector sizes that keep every load within 16 bytes, from the widest down to 1.
    pub(crate) fn vectors(&self, limits: &Limits) -> impl Iterator<Item = usize> {
        let widths = self
            .tensors
            .iter()
            .map(|tensor| limits.widest_vector(tensor.dtype));
        let widest = widths.min().unwrap_or(1);
        (0..=widest.ilog2()).rev().map(|power| 1 << power)
    }
}
