//! A convolution as plain loops in f32, for depthwise and narrow groups and for tiny shapes.
//!
//! A unit takes a vector of channels at a *patch* of neighbouring positions. It loads each stretch
//! of a row of the source under that patch once, and every tap reuses it from registers.
//! Neighbouring units own neighbouring channels and then neighbouring rows, so that the cache
//! serves the rows that patches share.

mod filters;
mod launch;
mod stretch;
mod target;
mod teams;
mod weights;

pub(super) use launch::{target, weight_gradient};

use super::{Pass, Problem};

/// The units in a cube.
pub(super) const UNITS: usize = 128;
/// The most units of a cube that own different weights. The others share their positions.
pub(super) const TEAMS: usize = 32;
/// The weights that a cube can hold in shared memory.
const STAGED: usize = 4096;

/// What a unit holds in registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Block {
    /// The channels of the target, or of the output's gradient.
    pub outputs: usize,
    /// The channels of the source. A depthwise convolution has as many as outputs.
    pub inputs: usize,
    /// The rows and columns of a patch.
    pub pixels: [usize; 2],
    /// The rows and columns of taps.
    pub taps: [usize; 2],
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
    /// and of the kernel's columns and rows. Any other pass has the first two.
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

    pub(super) fn teams(&self, problem: &Problem) -> usize {
        let counts = self.counts(problem);
        match problem.pass {
            Pass::WeightGradient => counts.iter().product(),
            _ => counts[0] * counts[1],
        }
    }

    /// The patches of a phase of an image, down and across.
    fn per_image(&self, problem: &Problem) -> [usize; 2] {
        [0, 1].map(|axis| problem.positions(axis).div_ceil(self.pixels[axis]))
    }

    /// The patches of all phases and images.
    pub(super) fn patches(&self, problem: &Problem) -> usize {
        let [down, across] = self.per_image(problem);
        problem.input[0] * problem.phases(0) * problem.phases(1) * down * across
    }

    /// The vectors of weights that a team of the output or the input gradient reads.
    fn slots(problem: &Problem) -> usize {
        Self::groups(problem).1[0] * problem.weight[2] * problem.weight[3]
    }

    /// How many such teams find room for their weights in shared memory. An odd distance keeps
    /// them in different banks.
    pub(super) fn staged_teams(&self, problem: &Problem) -> usize {
        STAGED / (self.outputs * (Self::slots(problem) | 1))
    }
}
