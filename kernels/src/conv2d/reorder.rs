//! The order in which a matrix product reads the weights. A caller may keep them so between calls.

use super::{Pass, Problem, plan::is_direct, tiles::suits_wgmma};
use crate::{Error, Layout, Limits, View, compat::*, layout::pack_to};

impl Problem {
    /// The weights as `[groups, the target's channels, height, width, the source's channels]`.
    pub(super) fn grouped(&self, weights: &View) -> View {
        let layout = self.grouped_layout(&weights.layout);
        let handle = weights.handle.clone();
        View { handle, layout }
    }

    fn grouped_layout(&self, weights: &Layout) -> Layout {
        let strides = match weights.strides[..] {
            [filter, channel, row, column] => {
                let group = filter * (self.weight[0] / self.options.groups);
                match self.pass {
                    Pass::InputGradient => vec![group, channel, row, column, filter],
                    _ => vec![group, filter, row, column, channel],
                }
            }
            _ => weights.strides.clone(),
        };
        Layout {
            dtype: weights.dtype,
            shape: self.grouped_shape(1).to_vec(),
            strides,
        }
    }

    /// Their shape, with the source's channels padded to whole vectors.
    pub(super) fn grouped_shape(&self, vector: usize) -> [usize; 5] {
        let ([source, target], [.., height, width]) = (self.group_channels(), self.weight);
        [
            self.options.groups,
            target,
            height,
            width,
            source.next_multiple_of(vector),
        ]
    }

    /// The channels that a matrix product copies at once.
    fn piece(&self, limits: &Limits) -> usize {
        match limits.tensor_cores && self.group_channels()[0] > 4 {
            true => 16 / self.dtype.size(),
            false => 4,
        }
    }

    /// What the source's channels are padded to a multiple of. The accelerator takes twice as long over a line
    /// that begins within one of the cache.
    fn multiple(&self, limits: &Limits) -> usize {
        match limits.tma && suits_wgmma(self) {
            true => 128 / self.dtype.size(),
            false => self.piece(limits),
        }
    }

    /// The shape of what [`reorder`] gives.
    pub fn reordered_shape(&self, limits: &Limits) -> [usize; 5] {
        self.grouped_shape(self.multiple(limits))
    }

    /// Whether the chosen plan would copy weights of this layout, and not those from [`reorder`].
    pub fn reorders(&self, weights: &Layout, limits: &Limits) -> bool {
        let is_read =
            |grouped: Layout| grouped.has_vectors(self.multiple(limits)) && grouped.is_row_major();
        self.pass != Pass::WeightGradient
            && !is_direct(self)
            && !is_read(self.grouped_layout(weights))
    }
}

/// A row-major copy of the `weights`, which any plan for the output or the input gradient takes in
/// their place.
pub fn reorder<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    weights: &View,
) -> Result<View, Error> {
    let grouped = problem.grouped(weights);
    grouped.layout.check(&grouped.handle)?;
    pack_to(
        client,
        limits,
        &grouped,
        [problem.piece(limits), problem.multiple(limits)],
    )
}
