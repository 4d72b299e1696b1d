//! Which weights and which positions a unit takes.
//!
//! A *team* owns a block of the weights, and several teams lie side by side in a cube. Their lanes
//! take the patches of a split in turn.

use super::{Block, UNITS};
use crate::{compat::*, conv2d::Problem, layout::Divisor};

#[derive(CubeType, CubeLaunch)]
pub(super) struct Teams {
    /// The teams in all and in a cube, the lanes of each, and the cubes of a split.
    pub count: usize,
    pub side_by_side: Divisor,
    pub lanes: usize,
    cubes: Divisor,
    /// The patches in all and in a split, and those of an image down and across.
    patches: usize,
    share: usize,
    down: Divisor,
    across: Divisor,
}

/// A unit's place in the launch.
#[derive(CubeType)]
pub(super) struct Position {
    pub split: usize,
    /// The cube's first team, and this unit's among the cube's.
    pub first_team: usize,
    pub beside: usize,
    pub lane: usize,
    /// Whether the team and the lane exist.
    pub busy: bool,
    /// Its first patch, and the end of its split.
    pub next: usize,
    pub end: usize,
}

#[cube]
impl Teams {
    /// Ends a surplus cube.
    pub fn position(&self) -> Position {
        let (split, cube) = self.cubes.div_mod(CUBE_POS);
        let first = split * self.share;
        if first >= self.patches {
            terminate!();
        }
        let (lane, beside) = self.side_by_side.div_mod(UNIT_POS as usize);
        let first_team = cube * self.side_by_side.len();
        let busy = first_team + beside < self.count && lane < self.lanes;
        Position {
            split,
            first_team,
            beside,
            lane,
            busy,
            next: first + lane,
            end: select(busy, min(first + self.share, self.patches), first),
        }
    }

    /// A patch's image, counted over all phases, and its first row and column.
    /// Patches follow each other down the columns, or else `along_rows`.
    pub fn locate(
        &self,
        patch: usize,
        #[comptime] block: Block,
        #[comptime] along_rows: bool,
    ) -> (usize, usize, usize) {
        let (image, row, column) = if along_rows {
            let (rest, column) = self.across.div_mod(patch);
            let (image, row) = self.down.div_mod(rest);
            (image, row, column)
        } else {
            let (rest, row) = self.down.div_mod(patch);
            let (image, column) = self.across.div_mod(rest);
            (image, row, column)
        };
        (
            image,
            row * comptime!(block.pixels[0]),
            column * comptime!(block.pixels[1]),
        )
    }
}

/// How the cubes of a launch divide the work.
pub(super) struct Division {
    teams: usize,
    side_by_side: usize,
    patches: usize,
    share: usize,
    per_image: [usize; 2],
}

impl Division {
    /// With at most `teams` in a cube, and at most `splits`.
    pub fn new(problem: &Problem, block: Block, teams: usize, splits: usize) -> Self {
        let (all, patches) = (block.teams(problem), block.patches(problem));
        let side_by_side = all.div_ceil(all.div_ceil(teams));
        Self {
            teams: all,
            side_by_side,
            patches,
            share: patches
                .div_ceil(splits)
                .next_multiple_of(UNITS / side_by_side),
            per_image: block.per_image(problem),
        }
    }

    pub fn splits(&self) -> usize {
        self.patches.div_ceil(self.share)
    }

    pub fn cubes(&self) -> usize {
        self.splits() * self.teams.div_ceil(self.side_by_side)
    }

    pub fn teams<R: Runtime>(&self) -> Arg<R, Teams> {
        TeamsLaunch::new(
            self.teams,
            self.side_by_side,
            UNITS / self.side_by_side,
            self.teams.div_ceil(self.side_by_side),
            self.patches,
            self.share,
            self.per_image[0],
            self.per_image[1],
        )
    }
}
