//! The output or the input gradient, as the matrices of an epilogue: a row for each position, and a
//! column for each channel of a group.

use super::launch::Convolution;
use crate::{
    Layout, View,
    compat::*,
    dtype,
    gemm::epilogue::Stores,
    layout::{Axis, merge},
};

impl<R: Runtime> Convolution<'_, R> {
    /// The epilogue with a matrix for each of so many `groups`. `by_phases`, each group has one for
    /// each phase, in the order of their first positions.
    pub fn stores(&self, groups: usize, by_phases: bool) -> Stores {
        self.stores_with(self.after.bias, groups, by_phases)
    }

    /// The same with this `bias`, for a kernel that may have added it already.
    pub fn stores_with(&self, added: Option<&View>, groups: usize, by_phases: bool) -> Stores {
        let (problem, fused, result) = (self.problem, self.after.fused, &self.result.layout);
        let bias = added.map(|bias| Layout {
            shape: vec![1, result.shape[1], 1, 1],
            strides: vec![0, bias.layout.strides[0], 0, 0],
            dtype: bias.layout.dtype,
        });
        let tensors = Vec::from_iter(fused.tensors.iter().chain(&bias));
        let phases = |axis: usize| {
            if by_phases {
                problem.phases(axis - 2)
            } else {
                1
            }
        };
        // The last positions of a phase may lie outside the target.
        let overhangs = |axis: &usize| !result.shape[*axis].is_multiple_of(phases(*axis));
        let bounded = Vec::from_iter([2, 3].into_iter().filter(overhangs));
        let along = |axis: usize, len: usize, step: usize| {
            let stride =
                |tensor: &Layout| tensor.strides[axis] * usize::from(tensor.shape[axis] > 1);
            let strides = [result]
                .into_iter()
                .chain(tensors.iter().copied())
                .map(stride);
            let coordinates = bounded.iter().map(|&own| usize::from(own == axis));
            Axis {
                len,
                strides: strides.chain(coordinates).map(|own| own * step).collect(),
            }
        };
        // An axis of length 1 would only be one more kernel to compile.
        let merged = |axes: [Axis; 3]| {
            let count = axes[0].strides.len();
            merge(axes.into_iter().filter(|axis| axis.len > 1), count)
        };
        let positions = |axis: usize| {
            along(
                axis,
                result.shape[axis].div_ceil(phases(axis)),
                phases(axis),
            )
        };
        let channels = result.shape[1] / groups;
        let mut columns = along(1, channels, 1);
        columns.strides[0] = 1;

        let handles = (self.after.tensors.iter()).chain(added.map(|bias| &bias.handle));
        let outputs = fused.outputs.iter().zip(&self.outputs);
        // A store in the sums' own type rounds them itself.
        let is_stored = fused.expression.is_identity()
            && fused.outputs.iter().all(|output| output.1 == result.dtype);
        Stores {
            expression: fused.expression.clone(),
            product: fused.product,
            rounded: if is_stored { dtype::F32 } else { result.dtype },
            outputs: (outputs.map(|(&(step, dtype), view)| (step, view.handle.clone(), dtype)))
                .collect(),
            tensors: (handles
                .cloned()
                .zip(tensors.iter().map(|tensor| tensor.dtype)))
            .collect(),
            biased: bias.is_some(),
            matrices: merged([
                along(3, phases(3), 1),
                along(2, phases(2), 1),
                along(1, groups, channels),
            ]),
            rows: merged([positions(3), positions(2), along(0, result.shape[0], 1)]),
            columns,
            room: self.room / groups,
            bounds: bounded.iter().map(|&axis| result.shape[axis]).collect(),
        }
    }
}
