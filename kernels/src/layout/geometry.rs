//! Brings any view to a normal form, so that kernels see few axes and need no copy.

use std::{cmp::Reverse, ops::Range, slice};

use super::Layout;
use crate::Direction;

/// The strides of a compact tensor whose axes lie in memory in `order`, the outermost first.
pub(crate) fn dense_strides(
    shape: &[usize],
    order: impl DoubleEndedIterator<Item = usize>,
) -> Vec<usize> {
    let mut strides = shape.to_vec();
    let mut stride = 1;
    for axis in order.rev() {
        strides[axis] = stride;
        stride *= shape[axis];
    }
    strides
}

/// One axis that several tensors share.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Axis {
    pub len: usize,
    /// The stride of each tensor; 0 where it is broadcast.
    pub strides: Vec<usize>,
}

impl Axis {
    /// The axis of length 1 that stands for none.
    pub fn unit(tensors: usize) -> Self {
        Self {
            len: 1,
            strides: vec![0; tensors],
        }
    }
}

/// The axes of some tensors of one shape, split into those that a kernel keeps and those that it
/// reduces. Axes of length 1 are dropped, the rest ordered as in memory, and neighbours merged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Geometry {
    /// The kept axes, the innermost first. Never empty: one axis of length 1 stands for none.
    pub kept: Vec<Axis>,
    /// The reduced axes, in the same form.
    pub reduced: Vec<Axis>,
    /// Along rows if the innermost axis of all is a reduced one.
    pub direction: Direction,
    /// The tensor whose order in memory the axes follow.
    pub lead: usize,
}

impl Geometry {
    /// The tensor with the most elements of its own; the first among equals.
    pub fn lead(shape: &[usize], tensors: &[Layout]) -> usize {
        let own_elements = |tensor: &Layout| -> usize {
            let axes = (0..shape.len()).filter(|&axis| stride(tensor, axis) != 0);
            axes.map(|axis| shape[axis]).product()
        };
        let indices = 0..tensors.len();
        let lead = indices.min_by_key(|&i| Reverse(own_elements(&tensors[i])));
        lead.expect("there is a tensor")
    }

    /// The order in memory of the lead tensor's axes, the outermost first. Outputs take it too.
    ///
    /// An axis along which the lead does not move keeps its place, so that a row-major input gives
    /// a row-major output.
    pub fn order(shape: &[usize], tensors: &[Layout]) -> Vec<usize> {
        let lead = &tensors[Self::lead(shape, tensors)];
        let moves = |&axis: &usize| stride(lead, axis) != 0;
        let mut moving: Vec<usize> = (0..shape.len()).filter(moves).collect();
        moving.sort_by_key(|&axis| Reverse(lead.strides[axis]));
        let mut moving = moving.into_iter();
        let place = |axis| match moves(&axis) {
            true => moving.next().expect("one for each moving axis"),
            false => axis,
        };
        (0..shape.len()).map(place).collect()
    }

    /// The normal form of `tensors`, which broadcast to `shape`, with `reduced` axes.
    ///
    /// Tensors after the first `inputs` have no say in the order.
    pub fn new(shape: &[usize], tensors: &[Layout], inputs: usize, reduced: &[usize]) -> Self {
        let mut order = Self::order(shape, &tensors[..inputs]);
        order.retain(|&axis| shape[axis] != 1);
        let merged = |is_reduced: bool| {
            let group = order.iter().rev();
            let group = group.filter(|axis| reduced.contains(axis) == is_reduced);
            let axes = group.map(|&axis| Axis {
                len: shape[axis],
                strides: tensors.iter().map(|tensor| stride(tensor, axis)).collect(),
            });
            merge(axes, tensors.len())
        };
        Self {
            kept: merged(false),
            reduced: merged(true),
            direction: match order.last().is_some_and(|axis| reduced.contains(axis)) {
                true => Direction::Rows,
                false => Direction::Columns,
            },
            lead: Self::lead(shape, &tensors[..inputs]),
        }
    }

    /// The normal form of `tensors` and then `output`, in the order of the output. It keeps the
    /// innermost run that is unbroken in all.
    pub fn following(tensors: &[Layout], output: &Layout) -> Self {
        let shape = &output.shape;
        let order = Self::order(shape, slice::from_ref(output));
        let axis = |axis: usize| Axis {
            len: shape[axis],
            strides: Vec::from_iter(tensors.iter().chain([output]).map(|t| stride(t, axis))),
        };
        let axes = order.into_iter().rev().filter(|&axis| shape[axis] != 1);
        let mut kept = merge(axes.map(axis), tensors.len() + 1);
        Self {
            reduced: merge(kept.split_off(1).into_iter(), tensors.len() + 1),
            kept,
            direction: Direction::Columns,
            lead: tensors.len(),
        }
    }

    /// The number of results.
    pub fn outputs(&self) -> usize {
        self.kept.iter().map(|axis| axis.len).product()
    }

    /// The number of elements behind each result.
    pub fn len(&self) -> usize {
        self.reduced.iter().map(|axis| axis.len).product()
    }

    /// Keeps all but the innermost reduced axis, so that each of its runs has a result of its
    /// own. Those of one former result lie side by side.
    pub fn segmented(&self) -> Self {
        let (inner, outer) = self.reduced.split_at(1);
        Self {
            kept: merge(
                outer
                    .iter()
                    .chain(&self.kept)
                    .filter(|axis| axis.len > 1)
                    .cloned(),
                inner[0].strides.len(),
            ),
            reduced: inner.to_vec(),
            ..*self
        }
    }

    /// The number of teams, and of loads of `vector` elements behind each.
    pub fn teams_and_loads(&self, direction: Direction, vector: usize) -> (usize, usize) {
        match direction {
            Direction::Rows => (self.outputs(), self.len() / vector),
            Direction::Columns => (self.outputs() / vector, self.len()),
        }
    }

    /// The axis that vectors run along, and then all the others.
    fn split(&self, direction: Direction) -> (&Axis, impl Iterator<Item = &Axis>) {
        let (near, far) = match direction {
            Direction::Rows => (&self.reduced, &self.kept),
            Direction::Columns => (&self.kept, &self.reduced),
        };
        (&near[0], near[1..].iter().chain(far))
    }

    /// Whether a tensor stays on one element along the axis that vectors run along.
    pub fn is_broadcast(&self, tensor: usize, direction: Direction) -> bool {
        self.split(direction).0.strides[tensor] == 0
    }

    /// Whether a tensor has one element for each output.
    pub fn is_fixed(&self, tensor: usize) -> bool {
        self.reduced.iter().all(|axis| axis.strides[tensor] == 0)
    }

    /// Whether a tensor repeats along an axis that the lead moves along.
    pub fn is_shared(&self, tensor: usize) -> bool {
        let mut axes = self.kept.iter().chain(&self.reduced);
        axes.any(|axis| axis.strides[tensor] == 0 && axis.strides[self.lead] != 0)
    }

    /// How far a step along `axis` moves the lead tensor off its vector boundaries.
    fn phase(&self, axis: &Axis, direction: Direction, vector: usize) -> usize {
        match self.is_broadcast(self.lead, direction) {
            true => 0,
            false => axis.strides[self.lead] % vector,
        }
    }

    /// Whether a tensor's vectors are aligned wherever the lead's are.
    pub fn is_in_step(&self, tensor: usize, direction: Direction, vector: usize) -> bool {
        let in_step =
            |axis: &Axis| axis.strides[tensor] % vector == self.phase(axis, direction, vector);
        self.split(direction).1.all(in_step)
    }

    /// Whether whole vectors cover the axis that they run along, and are aligned in the lead.
    pub fn takes_vectors(&self, direction: Direction, vector: usize) -> bool {
        let (inner, mut others) = self.split(direction);
        vector == 1
            || inner.len.is_multiple_of(vector)
                && inner.strides.iter().all(|&stride| stride <= 1)
                && others.all(|axis| self.phase(axis, direction, vector) == 0)
    }

    /// Whether aligned vectors cover each row of the lead but for a few elements at its ends.
    pub fn takes_vectors_between_edges(&self, vector: usize) -> bool {
        let inner = &self.reduced[0];
        self.reduced.len() == 1
            && inner.len >= 2 * vector
            && inner.strides[self.lead] == 1
            && inner.strides.iter().all(|&stride| stride <= 1)
    }
}

impl Layout {
    /// The same elements under another `shape`, unless that takes a copy.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let own = self.shape.iter().zip(&self.strides).rev();
        let mut own = own.filter(|(len, _)| **len > 1).peekable();
        let (mut left, mut step) = (1, 1);
        let mut strides = shape.to_vec();
        for (&len, stride) in shape.iter().zip(&mut strides).rev() {
            if left == 1 && len > 1 {
                (left, step) = own.next().map(|(&len, &stride)| (len, stride))?;
                while let Some((outer, _)) = own.next_if(|it| *it.1 == step.wrapping_mul(left)) {
                    left *= outer;
                }
            }
            if !left.is_multiple_of(len) {
                return None;
            }
            *stride = step;
            (left, step) = (left / len, step.wrapping_mul(len));
        }
        Some(Self {
            dtype: self.dtype,
            shape: shape.to_vec(),
            strides,
        })
    }

    /// These `axes` in the normal form, the innermost first.
    pub(crate) fn merged(&self, axes: Range<usize>) -> Vec<Axis> {
        let moving = axes.rev().filter(|&axis| self.shape[axis] > 1);
        let axis = |axis: usize| Axis {
            len: self.shape[axis],
            strides: vec![self.strides[axis]],
        };
        merge(moving.map(axis), 1)
    }
}

/// A tensor's stride along an axis of the common shape.
fn stride(tensor: &Layout, axis: usize) -> usize {
    match tensor.shape[axis] {
        1 => 0,
        _ => tensor.strides[axis],
    }
}

/// Joins each axis to the one inside it where every tensor steps from one to the other evenly.
pub(crate) fn merge(axes: impl Iterator<Item = Axis>, tensors: usize) -> Vec<Axis> {
    let mut merged: Vec<Axis> = Vec::new();
    for outer in axes {
        let continues = |inner: &Axis| {
            let mut strides = inner.strides.iter().zip(&outer.strides);
            strides.all(|(near, &far)| near.wrapping_mul(inner.len) == far)
        };
        match merged.last_mut() {
            Some(inner) if continues(inner) => inner.len *= outer.len,
            _ => merged.push(outer),
        }
    }
    if merged.is_empty() {
        merged.push(Axis::unit(tensors));
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::F32;

    fn lens(axes: &[Axis]) -> Vec<usize> {
        axes.iter().map(|axis| axis.len).collect()
    }

    #[test]
    fn a_permuted_view_merges_into_one_axis() {
        let view = Layout::row_major(F32, &[2, 3, 1, 4]).permuted(&[3, 0, 2, 1]);
        let geometry = Geometry::new(&[4, 2, 1, 3], &[view], 1, &[0, 1, 2, 3]);
        assert_eq!(lens(&geometry.reduced), [24]);
        assert!(geometry.takes_vectors(Direction::Rows, 4));
    }

    #[test]
    fn a_reshape_is_a_view_unless_it_joins_axes_that_lie_apart() {
        let images = Layout::ordered(F32, &[2, 3, 4, 5], &[0, 2, 3, 1]);
        let strides = |view: &Layout, shape: &[usize]| Some(view.reshaped(shape)?.strides);
        assert_eq!(strides(&images, &[2, 3, 20]), Some(vec![60, 1, 3]));
        let swapped = images.permuted(&[1, 0, 2, 3]);
        assert_eq!(strides(&swapped, &[3, 40]), Some(vec![1, 3]));
        assert_eq!(strides(&images, &[2, 60]), None);
        assert_eq!(strides(&images, &[3, 2, 20]), None);
    }

    #[test]
    fn channel_sums_follow_the_memory_order() {
        let shape = [8, 16, 5, 6];
        let planar = Geometry::new(&shape, &[Layout::row_major(F32, &shape)], 1, &[0, 2, 3]);
        assert_eq!(lens(&planar.reduced), [30, 8]);
        assert_eq!(planar.direction, Direction::Rows);

        let channels_last = Layout::ordered(F32, &shape, &[0, 2, 3, 1]);
        let interleaved = Geometry::new(&shape, &[channels_last], 1, &[0, 2, 3]);
        assert_eq!(lens(&interleaved.reduced), [240]);
        assert_eq!(interleaved.direction, Direction::Columns);
    }

    #[test]
    fn odd_rows_of_another_pitch_are_out_of_step() {
        let compact = Layout::row_major(F32, &[5, 33]);
        let pitched = Layout {
            strides: vec![64, 1],
            ..compact.clone()
        };
        let geometry = Geometry::new(&[5, 33], &[compact.clone(), compact, pitched], 3, &[1]);
        assert!(!geometry.takes_vectors(Direction::Rows, 4));
        assert!(geometry.takes_vectors_between_edges(4));
        let in_step = [1, 2].map(|tensor| geometry.is_in_step(tensor, Direction::Rows, 4));
        assert_eq!(in_step, [true, false]);
    }
}
