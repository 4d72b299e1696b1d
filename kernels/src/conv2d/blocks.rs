//! Which block of the direct kernels suits a convolution.

use super::{
    Block, Pass, Plan, Problem,
    direct::{TEAMS, UNITS},
};
use crate::Limits;

/// The most columns of taps that a unit holds.
const TAPS: usize = 7;
/// The positions in a row that share the most loads and conversions.
const LONG_RUN: usize = 14;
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
    if problem.is_depthwise() && limits.tma {
        block = on_hopper(problem, block);
    }
    block.plan(problem, limits)
}

/// A depthwise block that is faster on an H100 than the `usual` one, if there is one: by up to a third for
/// 7×7 in f32, and by an eighth for a weight gradient that is strided or of 16 bits.
fn on_hopper(problem: &Problem, usual: Block) -> Block {
    let (width, is_strided) = (problem.positions(1), problem.options.stride[1] > 1);
    let is_large = !is_strided && [0, 1].map(|axis| problem.taps(axis)) == [TAPS; 2];
    let is_long = is_large || is_strided && width >= 4 * LONG_RUN && usual.taps[1] <= 3;
    match (problem.pass, usual.outputs) {
        (Pass::WeightGradient, 8) if is_long && width.is_multiple_of(LONG_RUN) => Block {
            pixels: [1, LONG_RUN],
            taps: [1, usual.taps[1]],
            ..usual
        },
        (Pass::WeightGradient, 4) if is_long && is_strided => Block {
            outputs: 2,
            inputs: 2,
            ..usual
        },
        (Pass::WeightGradient, 4) if is_large && width.is_multiple_of(4) => Block {
            pixels: [1, 4],
            ..usual
        },
        (Pass::Output | Pass::InputGradient, 4) if is_large => Block {
            outputs: 2,
            inputs: 2,
            pixels: [2, usual.pixels[1]],
            taps: [TAPS; 2],
        },
        _ => usual,
    }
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
