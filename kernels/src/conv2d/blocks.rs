//! Which block of the direct kernels suits a convolution.

use super::{
    Block, Pass, Plan, Problem,
    direct::{TEAMS, UNITS},
};
use crate::Limits;

/// The most columns of taps that a unit holds.
const TAPS: usize = 7;
/// The most sums that a unit of a weight gradient holds.
const SUMS: usize = 96;
/// A weight gradient over so few positions and products is not split: a second launch would take longer.
const UNSPLIT_PIXELS: usize = 4096;
const UNSPLIT_PRODUCTS: usize = 1 << 24;
/// Up to so many waves of cubes, one that takes their patches in turn is the faster.
const CACHED_WAVES: usize = 5;

/// The direct plan. A `tiny` convolution reads its tensors as they lie, to save launches.
pub(super) fn direct(problem: &Problem, limits: &Limits, tiny: bool) -> Plan {
    let (_, [source, target]) = Block::groups(problem);
    let of_weights = problem.pass == Pass::WeightGradient;
    let widest = if tiny {
        1
    } else {
        limits.widest_vector(problem.dtype)
    };
    let dividing = |channels: usize, most: usize| (1 << channels.trailing_zeros()).min(most);
    let spans = |axis: usize| {
        problem
            .taps(axis)
            .div_ceil(problem.taps(axis).div_ceil(TAPS))
    };
    let (outputs, inputs) = if problem.is_depthwise() {
        (dividing(target, widest), dividing(target, widest))
    } else {
        let outputs = target.next_power_of_two().min(widest);
        let room = if of_weights {
            SUMS / (outputs * spans(1))
        } else {
            widest
        };
        (outputs, dividing(source, widest.min(1 << room.ilog2())))
    };

    // From sweeps of MobileNetV2's layers on an H100. Vectors of 8 leave registers for one row of
    // taps, and those of 4 for a patch of several rows.
    let run = if !tiny && problem.positions(1).is_multiple_of(7) {
        7
    } else {
        4
    };
    let strided = problem.options.stride[1] > 1;
    let tall = problem.is_depthwise() && outputs == 4 && spans(0) * spans(1) <= 9;
    let pixels = match problem.pass {
        Pass::WeightGradient if strided && outputs == 8 && problem.is_depthwise() => [2, 2],
        Pass::WeightGradient => [1, run],
        Pass::Output if strided => [1 + usize::from(tall), 4],
        Pass::Output if tall && problem.positions(0).is_multiple_of(4) => [4, 4],
        _ => [1 + usize::from(tall), run],
    };
    let rows = if problem.is_depthwise() && (of_weights || tall) {
        (SUMS / (outputs * spans(1))).min(spans(0))
    } else {
        1
    };
    let mut block = Block {
        outputs,
        inputs,
        pixels,
        taps: [rows, spans(1)],
    };
    // From ConvNeXt's layers in f32, where each saves up to a third. In 16 bits, no other block is faster.
    let is_large = problem.is_depthwise() && !strided && [0, 1].map(spans) == [TAPS; 2];
    if is_large && outputs == 4 && limits.tma {
        if !of_weights {
            (block.outputs, block.inputs) = (2, 2);
            (block.pixels, block.taps) = ([2, run], [TAPS; 2]);
        } else if problem.positions(1).is_multiple_of(4) {
            block.pixels = [1, 4];
        }
    }
    block.plan(problem, limits)
}

impl Block {
    /// The plan that divides `problem` among cubes of such units.
    pub fn plan(self, problem: &Problem, limits: &Limits) -> Plan {
        let (all, patches) = (self.teams(problem), self.patches(problem));
        let of_weights = problem.pass == Pass::WeightGradient;
        let unsplit = of_weights
            && problem.pixels() <= UNSPLIT_PIXELS
            && problem.products() <= UNSPLIT_PRODUCTS;
        let teams = match self.staged_teams(problem) {
            _ if unsplit => (UNITS / patches).max(all / (2 * limits.multiprocessors)),
            _ if of_weights => TEAMS / 2,
            ..2 => TEAMS,
            staged => 1 << staged.ilog2(),
        };
        let teams = teams.clamp(1, TEAMS);
        let cubes = all.div_ceil(teams);
        let turns = patches.div_ceil(UNITS / all.div_ceil(cubes));

        // The splits whose cubes the registers let run at once.
        let heavy = of_weights && problem.is_depthwise() && self.outputs == 8;
        let wave = (limits.multiprocessors * if heavy { 2 } else { 3 } / cubes).max(1);
        let splits = match problem.pass {
            _ if unsplit => 1,
            Pass::WeightGradient => wave.min(turns).min(problem.most_splits()),
            _ if self.pixels[0] > 1 => turns,
            // A cube's start is worth sharing, but for tensors that come from memory.
            _ if turns <= CACHED_WAVES * wave => wave.min(turns),
            _ => turns.div_ceil(problem.phases(1)),
        };
        Plan::Direct {
            block: self,
            teams,
            splits,
        }
    }
}
