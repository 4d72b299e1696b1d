//! The shape of a cube's work, and of its shared memory: the stages, the hand-over, the barriers.

use cubecl::ir::ElemType;

use crate::{
    Limits,
    cuda::hopper::Wgmma,
    dtype,
    gemm::{cost::REGISTERS, tile::PLANE},
};

/// The bytes in a line of a stage, over which the accelerator swizzles.
pub(crate) const LINE: usize = 128;
/// The rows that a group of four planes multiplies.
pub(super) const GROUP_ROWS: usize = 64;
const MOST_STAGES: usize = 16;
/// Two for each stage, and two for the hand-over.
const BARRIER_BYTES: usize = 16 * (MOST_STAGES + 1);
/// What a multiplying unit needs beside its sums.
const SPARE_REGISTERS: usize = 32;

/// The share of the product that a cube owns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct WgmmaTile {
    /// Its rows and columns. With fewer than 64 rows, the others are multiplied as they lie in
    /// memory, and never stored.
    pub cube: [usize; 2],
    /// The cubes of a cluster, down and across. They share the loads of one operand.
    pub cluster: [usize; 2],
    /// In how many parts the sums are handed over. More leave room for more stages, but the
    /// multiplications wait for all but the last.
    pub rounds: usize,
    /// The planes that store: 3 or 7.
    pub storers: usize,
}

impl WgmmaTile {
    pub(crate) fn groups(&self) -> usize {
        self.cube[0].div_ceil(GROUP_ROWS)
    }

    pub(crate) fn units(&self) -> usize {
        PLANE * (4 * self.groups() + 1 + self.storers)
    }

    pub(crate) fn cubes(&self) -> usize {
        self.cluster[0] * self.cluster[1]
    }
}

/// All that is fixed when the kernel is compiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct WgmmaConfig {
    pub tile: WgmmaTile,
    pub dtype: ElemType,
    /// For each operand, whether its lines run across the depth. In f32 only the first one's may, and
    /// it then passes through registers.
    pub across: [bool; 2],
    /// The type in which the sums are handed over.
    pub handed: ElemType,
    /// Whether the rows of the tile are the result's columns. Only f32 is turned.
    pub turned: bool,
    pub stages: usize,
}

/// One operand's part of a stage: panels of lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Side {
    /// Its first byte in the stage.
    pub start: usize,
    pub panels: usize,
    pub lines: usize,
    /// The cubes that share it.
    pub sharers: usize,
}

impl Side {
    /// The lines of a panel that each of those asks for.
    pub fn own_lines(&self) -> usize {
        self.lines / self.sharers
    }

    fn end(&self) -> usize {
        self.start + self.panels * self.lines * LINE
    }
}

impl WgmmaConfig {
    /// With as many stages as fit. None if the parts do not suit each other or the device.
    pub fn fitted(mut self, limits: &Limits) -> Option<Self> {
        let tile @ WgmmaTile { cube, rounds, .. } = self.tile;
        let is_wide = self.dtype == dtype::F32;
        let registers = (REGISTERS / tile.units()).min(256) / 8 * 8;
        let spare = SPARE_REGISTERS + if is_wide && self.across[0] { 8 } else { 0 };
        let suits = limits.tma
            && (cube[0] == 16 && !self.across[0] || [64, 128, 192].contains(&cube[0]))
            && (16..=256).contains(&cube[1])
            && rounds > 0
            && cube[1].is_multiple_of(16 * rounds)
            && [[1, 1], [2, 1], [1, 2]].contains(&tile.cluster)
            && [3, 7].contains(&tile.storers)
            && cube[1] / 2 + spare <= registers
            && !(is_wide && self.across[1])
            && (is_wide || !self.turned);
        if !suits || self.handed_chunks() > PLANE * tile.storers {
            return None;
        }
        let room = limits
            .shared_bytes
            .checked_sub(self.handed_bytes() + BARRIER_BYTES)?;
        self.stages = (room / self.stage_bytes()).min(MOST_STAGES);
        (self.stages >= 3).then_some(self)
    }

    /// The depth of a slab, in elements.
    pub fn depth(&self) -> usize {
        Self::depth_of(self.dtype)
    }

    pub fn depth_of(dtype: ElemType) -> usize {
        LINE / dtype.size()
    }

    /// The rows, columns and depth that a cluster takes at once.
    pub fn cluster_tile(&self) -> [usize; 3] {
        let WgmmaTile { cube, cluster, .. } = self.tile;
        [cube[0] * cluster[0], cube[1] * cluster[1], self.depth()]
    }

    /// The operand of the rows (0), or of the columns (1).
    pub fn side(&self, operand: usize) -> Side {
        let len = self.tile.cube[operand];
        let (panels, lines) = match self.across[operand] {
            true => (len.div_ceil(self.depth()), self.depth()),
            false => (1, len),
        };
        Side {
            start: if operand == 0 { 0 } else { self.side(0).end() },
            panels,
            lines,
            sharers: self.tile.cluster[1 - operand],
        }
    }

    pub fn stage_bytes(&self) -> usize {
        self.side(1).end()
    }

    pub(super) fn wgmma(&self) -> Wgmma {
        Wgmma {
            columns: self.tile.cube[1],
            dtype: self.dtype,
            across: self.across,
        }
    }

    /// The result's rows and columns in one round of the hand-over.
    pub(super) fn handed_shape(&self) -> [usize; 2] {
        let [rows, columns] = [self.tile.cube[0], self.tile.cube[1] / self.tile.rounds];
        match self.turned {
            true => [columns, rows],
            false => [rows, columns],
        }
    }

    /// The chunks of 16 bytes in one of those rows.
    pub(super) fn handed_chunks(&self) -> usize {
        self.handed_shape()[1] * self.handed.size() / 16
    }

    /// The same with the gap that puts a plane's stores in different banks.
    pub(super) fn handed_pitch(&self) -> usize {
        self.handed_chunks() + 1 + usize::from(self.handed == dtype::F32 && !self.turned)
    }

    fn handed_bytes(&self) -> usize {
        16 * self.handed_shape()[0] * self.handed_pitch()
    }

    pub(super) fn handed_start(&self) -> usize {
        self.stages * self.stage_bytes()
    }

    pub(super) fn barriers_start(&self) -> usize {
        self.handed_start() + self.handed_bytes()
    }

    pub fn shared_bytes(&self) -> usize {
        self.barriers_start() + BARRIER_BYTES
    }
}
