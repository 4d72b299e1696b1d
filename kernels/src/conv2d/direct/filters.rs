//! The weights of the output or the input gradient, as vectors of the target's channels.
//!
//! burn's order has no such vectors. Where they fit, a cube gathers its teams' weights into shared
//! memory. Else they are reordered beforehand, which takes a launch.

use super::{
    STAGED, UNITS,
    teams::{Position, Teams},
};
use crate::{
    compat::*,
    layout::{Buffer, Divisor},
};

#[derive(CubeType, CubeLaunch)]
pub(super) struct Filters {
    buffer: Buffer,
    /// The strides of `[height, width, depth, groups, the target's channels]`.
    strides: Sequence<usize>,
    height: Divisor,
    width: Divisor,
    depth: Divisor,
    /// The vectors and the channels of a group of the target.
    pub vectors: Divisor,
    channels: usize,
    #[cube(comptime)]
    staged: bool,
}

/// The weights of one team.
#[derive(CubeType)]
pub(super) struct TeamWeights<V: Size> {
    stage: Sequence<SharedMemory<Vector<f32, V>>>,
    first: usize,
    row: usize,
    column: usize,
    deep: usize,
}

#[cube]
impl Filters {
    /// All units of the cube must call this.
    pub fn of_team<V: Size>(&self, teams: &Teams, position: &Position) -> TeamWeights<V> {
        let mut stage = Sequence::<SharedMemory<Vector<f32, V>>>::new();
        if comptime!(self.staged) {
            let len = V::value();
            let mut shared = shared_memory::<Vector<f32, V>>(comptime!(STAGED / len));
            let column = self.depth.len();
            let row = self.width.len() * column;
            let slots = self.height.len() * row;
            let here = min(teams.side_by_side.len(), teams.count - position.first_team);
            let mut job = UNIT_POS as usize;
            while job < here * slots {
                let (rest, x) = self.width.div_mod(job);
                let (rest, y) = self.height.div_mod(rest);
                let (beside, deep) = self.depth.div_mod(rest);
                let (group, vector) = self.vectors.div_mod(position.first_team + beside);
                let start = y * self.stride(0usize)
                    + x * self.stride(1usize)
                    + deep * self.stride(2usize)
                    + group * self.stride(3usize);
                let mut weights = Vector::<f32, V>::empty();
                #[unroll]
                for k in 0..len {
                    let channel = min(vector * len + k, self.channels - 1);
                    let at = start + channel * self.stride(4usize);
                    weights.insert(k, self.buffer.read::<f32, Const<1>>(at).extract(0usize));
                }
                shared[beside * (slots | 1) + y * row + x * column + deep] = weights;
                job += UNITS;
            }
            sync_cube();
            stage.push(shared);
            TeamWeights::<V> {
                stage,
                first: position.beside * (slots | 1),
                row,
                column,
                deep: usize::cast_from(1u32),
            }
        } else {
            let (group, vector) = self.vectors.div_mod(position.first_team + position.beside);
            TeamWeights::<V> {
                stage,
                first: group * self.stride(3usize) + vector * V::value() * self.stride(4usize),
                row: self.stride(0usize),
                column: self.stride(1usize),
                deep: self.stride(2usize),
            }
        }
    }

    /// A team's weights for a place in the kernel and a channel of the source.
    pub fn read<V: Size>(
        &self,
        team: &TeamWeights<V>,
        y: usize,
        x: usize,
        channel: usize,
    ) -> Vector<f32, V> {
        let at = team.first + y * team.row + x * team.column + channel * team.deep;
        if comptime!(self.staged) {
            team.stage.index(0usize)[at]
        } else {
            self.buffer.read::<f32, V>(at)
        }
    }

    fn stride(&self, #[comptime] axis: usize) -> usize {
        *self.strides.index(axis)
    }
}
