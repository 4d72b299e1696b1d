//! Chooses how the sums of each channel are spread over the device.

use std::fmt;

use crate::{
    Direction, Error, Limits, dtype,
    error::ensure,
    layout::Geometry,
    transform::{Source, Value},
};

/// The two results for each channel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Terms {
    /// The mean and the variance of the expression.
    Moments,
    /// The sum of the first of these steps, and that of their product.
    Products(Value, Value),
}

/// A checked pair of sums over all axes but the channels.
#[derive(Debug, Clone)]
pub struct Problem {
    pub(super) source: Source,
    pub(super) terms: Terms,
    pub(super) channels: usize,
    pub(super) geometry: Geometry,
}

impl Problem {
    /// For channels along axis 1. Any layout gives the right result, but only channels-last is fast.
    pub fn new(source: Source, terms: Terms) -> Result<Self, Error> {
        Self::along(&[1], source, terms)
    }

    /// The same for channels along any `axes`, such as a layer norm's features, or those of each image. They must
    /// lie in memory in their order.
    pub fn along(axes: &[usize], source: Source, terms: Terms) -> Result<Self, Error> {
        source.check(axes)?;
        ensure!(
            dtype::widened(source.dtype) == dtype::F32 && source.expression.is_elementwise(),
            Problem,
            "channel sums take an elementwise expression of f32, f16 or bf16"
        );
        let (shape, tensors) = (&source.shape, &source.tensors);
        let mut order = Geometry::order(shape, tensors);
        order.retain(|axis| axes.contains(axis) && shape[*axis] > 1);
        ensure!(
            order.is_sorted(),
            Problem,
            "axes {axes:?} lie in another order"
        );
        let others = Vec::from_iter((0..shape.len()).filter(|other| !axes.contains(other)));
        Ok(Self {
            geometry: Geometry::new(shape, tensors, tensors.len(), &others),
            channels: axes.iter().map(|&axis| shape[axis]).product(),
            source,
            terms,
        })
    }

    /// The element sizes of the tensors that differ from row to row.
    fn streamed(&self) -> impl Iterator<Item = usize> {
        let tensors = self.source.tensors.iter().enumerate();
        let streamed = tensors.filter(|(tensor, _)| !self.geometry.is_fixed(*tensor));
        streamed.map(|(_, tensor)| tensor.dtype.size())
    }

    /// The vector sizes that the layout allows, the widest first.
    fn vectors(&self, limits: &Limits) -> impl Iterator<Item = usize> {
        let sizes = limits.vectors((16 / self.streamed().max().unwrap_or(4)).min(8));
        sizes.filter(|&vector| self.geometry.takes_vectors(Direction::Columns, vector))
    }
}

/// How the sums are spread over the device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Plan {
    /// The elements in a load.
    pub vector: usize,
    /// The loads that a unit issues before it uses the first.
    pub in_flight: usize,
    /// The vectors of channels that a cube owns.
    pub width: usize,
    /// The cubes that share a channel.
    pub splits: usize,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("two sums for each channel")
    }
}

pub(super) const UNITS: usize = Limits::PORTABLE_UNITS;
/// As in the reductions along columns, whose loop this is.
const BYTES_IN_FLIGHT: usize = 64;
const CUBES_PER_MULTIPROCESSOR: usize = 4;
const WIDTH: usize = 32;
/// The fewest rounds of loads that are worth a split.
const ROUNDS: usize = 2;

/// The plan for `problem` on a device with `limits`.
pub fn plan(problem: &Problem, limits: &Limits) -> Plan {
    let (widest, bytes) = match problem.terms {
        Terms::Moments => (8, BYTES_IN_FLIGHT),
        // Each channel's statistics take registers, so fewer units must keep as much in flight. On an
        // H200 this saves a quarter in bf16, and a tenth in f32.
        Terms::Products(..) => (4, 2 * BYTES_IN_FLIGHT),
    };
    let mut vectors = problem.vectors(limits);
    let vector = vectors.find(|&vector| vector <= widest).unwrap_or(1);
    let (columns, rows) = problem.geometry.teams_and_loads(Direction::Columns, vector);
    let load_bytes = vector * problem.streamed().sum::<usize>().max(1);
    let in_flight = (bytes / load_bytes).next_power_of_two().clamp(2, 8);
    let blocks = columns.div_ceil(WIDTH);
    let width = columns.div_ceil(blocks);
    let wanted = limits.multiprocessors * CUBES_PER_MULTIPROCESSOR / blocks;
    Plan {
        vector,
        in_flight,
        width,
        splits: wanted
            .min(rows / (UNITS / width * in_flight * ROUNDS))
            .max(1),
    }
}

impl Plan {
    /// Checks that the plan can run `problem` within its buffers and the device's limits.
    pub fn check(&self, problem: &Problem, limits: &Limits) -> Result<(), Error> {
        limits.check_units(UNITS)?;
        let Self { vector, width, .. } = *self;
        let mut vectors = problem.vectors(limits);
        ensure!(
            vectors.any(|allowed| allowed == vector),
            Plan,
            "the layout takes no vectors of {vector}"
        );
        ensure!(
            (1..=UNITS).contains(&width) && self.in_flight * self.splits > 0,
            Plan,
            "it needs a load, a split, and up to {UNITS} columns in a cube"
        );
        ensure!(
            problem.source.tensors.len() < limits.buffers,
            Plan,
            "the device binds only {} buffers",
            limits.buffers
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Layout;

    #[test]
    fn a_small_cube_is_refused() {
        let source = Source::plain(Layout::with_innermost(dtype::F32, &[8, 24, 7, 7], 1));
        let problem = Problem::new(source, Terms::Moments).unwrap();
        for limits in Limits::with_any_units() {
            let checked = plan(&problem, &limits).check(&problem, &limits);
            assert_eq!(checked.is_ok(), limits.units >= 256, "{checked:?}");
        }
    }
}
