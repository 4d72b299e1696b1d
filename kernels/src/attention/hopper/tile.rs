//! Chooses the tile, and lays out shared memory: the own rows, the stages, the barriers.

use crate::{
    Limits,
    attention::{
        Change, Cores, Pass, Plan, Problem, Scoring,
        plan::{Config, FEW_QUERIES, plans},
        scores::last_masks,
    },
    dtype,
    gemm::{
        mainloop::wgmma::{GROUP_ROWS, LINE, RingShape},
        tile::PLANE,
    },
};

/// The elements in a line.
pub(super) const PANEL: usize = LINE / 2;
/// Those of one query's facts.
pub(super) const FACT_BYTES: usize = 16;
/// The shared memory of a cube.
const ROOM: usize = 227 << 10;
const MOST_STAGES: usize = 8;
/// For both rings, and for the works that are to be done again.
const BARRIER_BYTES: usize = 16 * (MOST_STAGES + 3);
/// The time between two works of a cube, in tiles.
const BETWEEN: usize = 2;
/// The time of a row with three groups, over that with two. Heads of 64 are bound by their exponentials.
const THIRD_GROUP: f64 = 0.85;

/// The size of a head in shared memory.
pub(in crate::attention) fn depth(problem: &Problem) -> usize {
    problem.depths[0]
        .max(problem.depths[1])
        .next_multiple_of(PANEL)
}

/// The planes, blocks and columns of each tile for which a unit has the registers.
pub(in crate::attention) fn tiles(pass: Pass, depth: usize) -> &'static [[usize; 3]] {
    match (pass, depth) {
        (Pass::Output, 64) => &[[8, 1, 128], [12, 1, 128], [4, 1, 128]],
        (Pass::Output, 128) => &[[8, 1, 128], [4, 1, 128]],
        (Pass::Queries, 64) => &[[8, 1, 128]],
        (Pass::Queries, 128) => &[[8, 1, 64]],
        (Pass::Keys, 64) => &[[8, 1, 128], [8, 1, 64]],
        (Pass::Keys, 128) => &[[8, 1, 64]],
        _ => &[],
    }
}

pub(in crate::attention) fn takes(problem: &Problem, config: Config, limits: &Limits) -> bool {
    let changes = &problem.scoring.changes;
    // The greatest product must give the greatest score.
    let scale =
        (changes[..changes.len() - last_masks(changes)].iter()).try_fold(1.0, |scale, change| {
            match change {
                Change::Scale(factor) => Some(scale * factor.get()),
                Change::Drop(_) => Some(scale),
                _ => None,
            }
        });
    let ([batch, heads, queries, keys], tile) = (problem.scores, config.tile);
    limits.tma
        && limits.shared_bytes >= ROOM
        && problem.dtype != dtype::F32
        && problem.depths.iter().all(|depth| depth.is_multiple_of(8))
        && scale.is_some_and(|scale: f32| (1e-30..1e30).contains(&scale))
        && tiles(config.pass, config.depths[0]).contains(&[tile.planes, tile.blocks, tile.columns])
        && (batch * heads).max(4 * queries).max(keys) < Limits::NARROW_ELEMENTS / 2
}

/// The plan for a `pass`, if these kernels take it.
pub(in crate::attention) fn plan(problem: &Problem, pass: Pass, limits: &Limits) -> Option<Plan> {
    let [rows, columns] = problem.sides(pass);
    let Scoring {
        changes, is_causal, ..
    } = &problem.scoring;
    let may_skip = *is_causal || changes.iter().any(Change::has_tensor);
    let time = |plan: &Plan| {
        let (own, turns) = (plan.tile.rows(), problem.row_tiles(pass, plan.tile.rows()));
        let padded = rows.next_multiple_of(own) + usize::from(may_skip) * 2 * own;
        let filled = turns.next_multiple_of(limits.multiprocessors) as f64 / turns as f64;
        padded as f64
            * filled
            * if plan.tile.planes > 8 {
                THIRD_GROUP
            } else {
                1.0
            }
    };
    let has_dropout = problem.scoring.dropouts().next().is_some();
    // One group has nothing to run under its exponentials, and the largest tiles leave no registers for dropout.
    let suits = |Plan { tile, .. }: &Plan| match pass {
        Pass::Output => {
            (tile.rows() == GROUP_ROWS) == (rows <= GROUP_ROWS) && !(has_dropout && tile.planes > 8)
        }
        Pass::Queries => true,
        Pass::Keys => !(has_dropout && tile.columns > 64),
    };
    let all = plans(problem, pass, limits, Cores::Wgmma).filter(suits);
    let mut plan = all.min_by(|a, b| time(a).total_cmp(&time(b)))?;
    if pass == Pass::Output {
        let works = problem.row_tiles(pass, plan.tile.rows());
        let tiles = columns.div_ceil(plan.tile.columns);
        let time = |&splits: &usize| {
            (works * splits).div_ceil(limits.multiprocessors) * (tiles.div_ceil(splits) + BETWEEN)
        };
        let splits = (1..=tiles.min(limits.multiprocessors)).min_by_key(time)?;
        // Few queries take the second launch whatever the keys, so a growing cache compiles nothing.
        let pays = 3 * (time(&splits) + 2 * BETWEEN) < 2 * time(&1);
        plan.splits = (rows <= FEW_QUERIES || pays).then_some(splits);
    }
    Some(plan)
}

impl Config {
    pub(super) fn groups(&self) -> usize {
        self.tile.planes / 4
    }

    /// With the group of the producer.
    pub(super) fn all_units(&self) -> usize {
        self.tile.units() + 4 * PLANE
    }

    /// The registers of a unit in the producer's group and in the others, where an even share is too few.
    pub(super) fn shares(&self) -> Option<[usize; 2]> {
        match self.groups() {
            1 => None,
            2 => Some([24, 240]),
            _ => Some([32, 160]),
        }
    }

    /// The bytes of so many `lines` of one operand.
    pub(super) fn bytes(&self, lines: usize) -> usize {
        2 * self.depths[0] * lines
    }

    /// The output's pass has a stage for the keys of a tile, and another for its values.
    fn stage_bytes(&self) -> usize {
        let columns = self.tile.columns;
        match self.pass {
            Pass::Output => self.bytes(columns),
            Pass::Queries => 2 * self.bytes(columns),
            Pass::Keys => 2 * self.bytes(columns) + FACT_BYTES * columns,
        }
    }

    pub(super) fn own_ring(&self) -> RingShape {
        let (operands, stages) = if self.pass == Pass::Output {
            (1, 4)
        } else {
            (2, 3)
        };
        let stage_bytes = operands * self.bytes(self.tile.rows());
        let has_room = 2 * stage_bytes + stages * self.stage_bytes() + BARRIER_BYTES <= ROOM;
        RingShape {
            start: 0,
            stages: 1 + usize::from(has_room),
            stage_bytes,
            barriers_start: self.again_start() + 16,
            planes: self.tile.planes,
        }
    }

    pub(super) fn ring(&self) -> RingShape {
        let own = self.own_ring();
        let (start, stage_bytes) = (own.stages * own.stage_bytes, self.stage_bytes());
        RingShape {
            start,
            stages: ((self.again_start() - start) / stage_bytes).min(MOST_STAGES),
            stage_bytes,
            barriers_start: own.barriers_start + 32,
            ..own
        }
    }

    /// A word with a bit for each work that is to be done again.
    pub(super) fn again_start(&self) -> usize {
        ROOM - BARRIER_BYTES
    }

    pub(super) fn all_words(&self) -> usize {
        ROOM / 4
    }
}
