//! A convolution as plain loops in f32, for depthwise and narrow groups and for tiny shapes.
//!
//! A unit owns a vector of channels at a *run* of neighbouring positions in a row. It loads the
//! stretch of the source under that run once, and every tap of the row reuses it from registers.
//! Neighbouring units own neighbouring channels and then neighbouring rows, so that the cache
//! serves the other rows of taps.

mod launch;
mod stretch;
mod target;
mod weights;

pub(super) use launch::{target, weight_gradient};

use super::Problem;

/// The units in a cube.
pub(super) const UNITS: usize = 128;
/// The most units of a cube that own different weights. The others share their positions.
pub(super) const TEAMS: usize = 32;

/// What a unit holds in registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Block {
    /// The channels of the target, or of the output's gradient.
    pub outputs: usize,
    /// The channels of the source. A depthwise convolution has as many as outputs.
    pub inputs: usize,
    /// The positions of a run.
    pub pixels: usize,
    /// The rows and columns of taps. Only the weight gradient holds several rows.
    pub taps: [usize; 2],
    /// Whether the weights are first reordered for whole vectors, which takes a launch.
    pub packs_weights: bool,
}

impl Block {
    /// The groups as the kernels see them, and the source's and the target's channels in each.
    /// Depthwise channels lie side by side in a vector, as those of one group do.
    pub(super) fn groups(problem: &Problem) -> (usize, [usize; 2]) {
        match problem.is_depthwise() {
            true => (1, [1, problem.options.groups]),
            false => (problem.options.groups, problem.group_channels()),
        }
    }

    /// The blocks that make up a weight gradient: of filters in a group, of groups, of channels,
    /// and of the kernel's columns and rows.
    pub(super) fn counts(&self, problem: &Problem) -> [usize; 5] {
        let (groups, [channels, filters]) = Self::groups(problem);
        [
            filters.div_ceil(self.outputs),
            groups,
            channels.div_ceil(self.inputs),
            problem.weight[3].div_ceil(self.taps[1]),
            problem.weight[2].div_ceil(self.taps[0]),
        ]
    }

    /// The runs of a phase, over all images.
    pub(super) fn runs(&self, problem: &Problem) -> usize {
        problem.input[0] * problem.positions(0) * problem.positions(1).div_ceil(self.pixels)
    }
}
