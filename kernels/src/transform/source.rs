use cubecl::{ir::ElemType, server::Handle};

use super::Expression;
use crate::{Direction, Error, Layout, Limits, error::ensure, layout::Geometry};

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

    /// The axis that lies innermost in memory, unless there is only one element.
    pub(crate) fn innermost_axis(&self) -> Option<usize> {
        let order = Geometry::order(&self.shape, &self.tensors);
        order.into_iter().rfind(|&axis| self.shape[axis] > 1)
    }

    /// The element sizes of the tensors that are not broadcast along the vectors.
    fn streamed(&self, geometry: &Geometry, direction: Direction) -> impl Iterator<Item = usize> {
        let tensors = self.tensors.iter().enumerate();
        tensors
            .filter(move |(tensor, _)| !geometry.is_broadcast(*tensor, direction))
            .map(|(_, tensor)| tensor.dtype.size())
    }

    /// The bytes that are loaded for each element.
    pub(crate) fn streamed_bytes(&self, geometry: &Geometry) -> usize {
        let sizes = self.streamed(geometry, geometry.direction);
        sizes.sum::<usize>().max(1)
    }

    /// The most elements that keep every load within 16 bytes.
    pub(crate) fn widest_vector(&self, geometry: &Geometry, direction: Direction) -> usize {
        16 / self.streamed(geometry, direction).max().unwrap_or(4)
    }

    /// The vector sizes in which the tensors can be read, the widest first. With any but whole
    /// vectors, each tensor is bound twice, beside `others` buffers.
    pub(crate) fn vectors(
        &self,
        geometry: &Geometry,
        direction: Direction,
        limits: &Limits,
        others: usize,
    ) -> impl Iterator<Item = usize> {
        let sizes = limits.vectors(self.widest_vector(geometry, direction));
        let edges =
            direction == Direction::Rows && 2 * self.tensors.len() + others <= limits.buffers;
        sizes.filter(move |&vector| {
            geometry.takes_vectors(direction, vector)
                || edges && geometry.takes_vectors_between_edges(vector)
        })
    }
}
