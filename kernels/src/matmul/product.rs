//! The normal form of a problem, and how its operands can be read.

use super::Problem;
use crate::{
    Layout,
    gemm::schedule::Cut,
    layout::{Axis, merge},
};

/// The place of the result among an axis's strides, between the operands and the epilogue's tensors.
pub(super) const RESULT: usize = 2;

/// Matrices that share their second operand count as one, wherever the strides allow it.
#[derive(Debug, Clone)]
pub(super) struct Product {
    /// The axes of the batch, the innermost first.
    pub matrices: Vec<Axis>,
    /// The rows, and the columns.
    pub sides: [Axis; 2],
    pub depth: Axis,
    /// Of each operand.
    pub firsts: [usize; 2],
    spares: [usize; 2],
}

impl Problem {
    /// The normal form, or that of the transposed product, whose operands have changed places.
    pub(super) fn product(&self, turned: bool) -> Product {
        let [a, b] = self.operands.each_ref().map(|operand| &operand.layout);
        let tensors = [a, b, &self.result].into_iter().chain(&self.fused.tensors);
        let (tensors, rank) = (Vec::from_iter(tensors), a.shape.len());
        let stride = |tensor: &Layout, axis: usize| match tensor.shape[axis] {
            1 => 0,
            _ => tensor.strides[axis],
        };
        let axis = |axis: usize| Axis {
            len: self.result.shape[axis],
            strides: tensors.iter().map(|tensor| stride(tensor, axis)).collect(),
        };
        let [mut rows, mut columns] = [rank - 2, rank - 1].map(axis);
        (rows.strides[1], columns.strides[0]) = (0, 0);
        let depth = Axis {
            len: a.shape[rank - 1],
            strides: vec![stride(a, rank - 1), stride(b, rank - 2)],
        };
        let mut batch = Vec::new();
        for outer in (0..rank - 2).rev().map(axis).filter(|axis| axis.len > 1) {
            let both = [rows.clone(), outer.clone()].into_iter();
            match &merge(both.filter(|axis| axis.len > 1), tensors.len())[..] {
                [joined] if outer.strides[1] == 0 => rows = joined.clone(),
                _ => batch.push(outer),
            }
        }
        let mut product = Product {
            matrices: merge(batch.into_iter(), tensors.len()),
            sides: [rows, columns],
            depth,
            firsts: self.operands.each_ref().map(|operand| operand.first),
            spares: self.operands.each_ref().map(|operand| operand.spare),
        };
        if turned {
            product.sides.reverse();
            product.firsts.reverse();
            product.spares.reverse();
            let axes = product.matrices.iter_mut().chain(&mut product.sides);
            (axes.chain([&mut product.depth])).for_each(|axis| axis.strides.swap(0, 1));
        }
        product
    }
}

impl Product {
    pub fn batch(&self) -> usize {
        self.matrices.iter().map(|axis| axis.len).product()
    }

    /// The rows, the columns and the depth.
    pub fn sizes(&self) -> [usize; 3] {
        [self.sides[0].len, self.sides[1].len, self.depth.len]
    }

    pub fn cut(&self, tile: [usize; 3], splits: usize) -> Cut {
        Cut::new(self.batch(), self.sizes(), tile, splits)
    }

    /// The axes of the batch, with what `stride` makes of the operands' strides.
    pub fn matrices_of_operands(&self, stride: impl Fn(usize) -> usize) -> Vec<Axis> {
        let own = |axis: &Axis| Axis {
            len: axis.len,
            strides: axis.strides[..RESULT]
                .iter()
                .map(|&own| stride(own))
                .collect(),
        };
        self.matrices.iter().map(own).collect()
    }

    /// Whether an operand's neighbours in memory lie across the depth, and not along it.
    pub fn is_across(&self, operand: usize) -> bool {
        let distance = |axis: &Axis| match axis.strides[operand].cast_signed().unsigned_abs() {
            0 => usize::MAX,
            distance => distance,
        };
        distance(&self.sides[operand]) < distance(&self.depth)
    }

    /// An operand's axes, the innermost first, if it is read `across` the depth or along it. Each is a
    /// length and a stride.
    pub fn axes(&self, operand: usize, across: bool) -> Vec<(usize, usize)> {
        let mut matrix = [&self.depth, &self.sides[operand]];
        if across {
            matrix.reverse();
        }
        let axes = matrix.into_iter().chain(&self.matrices);
        axes.map(|axis| (axis.len, axis.strides[operand])).collect()
    }

    /// Whether every line of an operand is compact, and begins at a whole `vector`.
    pub fn has_lines(&self, operand: usize, across: bool, vector: usize) -> bool {
        let axes = self.axes(operand, across);
        (axes[0].0 == 1 || axes[0].1 == 1)
            && axes[1..].iter().all(|axis| axis.1.is_multiple_of(vector))
            && self.firsts[operand].is_multiple_of(vector)
    }

    /// Whether units can load an operand in vectors. Across the depth, those may overhang a line, since
    /// the sums that they spoil are not stored.
    pub fn has_vectors(&self, operand: usize, across: bool, vector: usize) -> bool {
        let len = self.axes(operand, across)[0].0;
        let overhang = len.next_multiple_of(vector) - len;
        let room = if across { self.spares[operand] } else { 0 };
        vector == 1 || self.has_lines(operand, across, vector) && overhang <= room
    }
}
