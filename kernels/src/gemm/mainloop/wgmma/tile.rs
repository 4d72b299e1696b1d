//! The shape of a cube's work, and of its shared memory: the stages, the hand-over, the barriers.

use cubecl::ir::ElemType;

use super::RingShape;
use crate::{
    Limits,
    cuda::hopper::Wgmma,
    dtype,
    gemm::{cost::REGISTERS, tile::PLANE},
};

/// The bytes in a line of a stage, over which the accelerator swizzles.
pub(crate) const LINE: usize = 128;
/// The rows that a group of four planes multiplies.
pub(crate) const GROUP_ROWS: usize = 64;
const MOST_STAGES: usize = 16;
/// Two for each stage, and two for the hand-over.
const BARRIER_BYTES: usize = 16 * (MOST_STAGES + 1);
/// What a multiplying unit needs beside its sums.
const SPARE_REGISTERS: usize = 32;

/// The most shared memory for the hand-over, which leaves three stages to the largest tiles. Larger sums
/// are handed over in rounds, and the multiplications wait for all but the last.
const MOST_HANDED_BYTES: usize = 72 << 10;

/// All that is fixed when the kernel is compiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct WgmmaConfig {
    /// The rows and columns of a cube. With fewer than 64 rows, the others are multiplied as they lie in
    /// memory, and never stored.
    pub tile: [usize; 2],
    pub dtype: ElemType,
    /// For each operand, whether its lines run across the depth. In f32 only the first one's may, and
    /// it then passes through registers.
    pub across: [bool; 2],
    /// The type in which the sums are handed over.
    pub handed: ElemType,
    /// Whether the rows of the tile are the result's columns.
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
}

impl Side {
    fn end(&self) -> usize {
        self.start + self.panels * self.lines * LINE
    }
}

impl WgmmaConfig {
    /// With as many stages as fit. None if the parts do not suit each other or the device.
    pub fn fitted(mut self, limits: &Limits) -> Option<Self> {
        let [rows, columns] = self.tile;
        let suits = limits.tma
            && (rows == 16 && !self.across[0] || [64, 128, 192, 256].contains(&rows))
            && (16..=256).contains(&columns)
            && columns.is_multiple_of(16 * self.rounds())
            && self.has_registers(self.storers())
            && !(self.dtype == dtype::F32 && self.across[1])
            && self.handed_chunks() <= PLANE * self.storers();
        if !suits {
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

    /// The groups of four planes that multiply.
    pub fn groups(&self) -> usize {
        self.tile[0].div_ceil(GROUP_ROWS)
    }

    /// The planes that store. With the producer they make one more group, or two if the sums leave room.
    pub fn storers(&self) -> usize {
        match self.tile[0] >= GROUP_ROWS && self.groups() <= 2 && self.has_registers(7) {
            true => 7,
            false => 3,
        }
    }

    fn units_with(&self, storers: usize) -> usize {
        PLANE * (4 * self.groups() + 1 + storers)
    }

    pub fn units(&self) -> usize {
        self.units_with(self.storers())
    }

    /// Whether a unit that multiplies has room for its sums, and for two steps of rows if it loads those.
    fn has_registers(&self, storers: usize) -> bool {
        let rows = 8 * usize::from(self.dtype == dtype::F32 && self.across[0]);
        self.tile[1] / 2 + rows + SPARE_REGISTERS <= REGISTERS / self.units_with(storers) / 8 * 8
    }

    /// In how many parts the sums are handed over.
    pub fn rounds(&self) -> usize {
        (self.tile[0] * self.tile[1] * self.handed.size()).div_ceil(MOST_HANDED_BYTES)
    }

    /// The side of the tile that has the result's rows (0) or columns (1).
    pub fn side_of(&self, axis: usize) -> usize {
        axis ^ usize::from(self.turned)
    }

    /// The operand of the rows (0), or of the columns (1).
    pub fn side(&self, operand: usize) -> Side {
        let len = self.tile[operand];
        let (panels, lines) = match self.across[operand] {
            true => (len.div_ceil(self.depth()), self.depth()),
            false => (1, len),
        };
        Side {
            start: if operand == 0 { 0 } else { self.side(0).end() },
            panels,
            lines,
        }
    }

    pub fn stage_bytes(&self) -> usize {
        self.side(1).end()
    }

    pub(super) fn ring(&self) -> RingShape {
        RingShape {
            start: 0,
            stages: self.stages,
            stage_bytes: self.stage_bytes(),
            barriers_start: self.barriers_start() + 16,
            planes: 4 * self.groups(),
        }
    }

    pub(super) fn wgmma(&self) -> Wgmma {
        Wgmma {
            columns: self.tile[1],
            dtype: self.dtype,
            across: self.across,
        }
    }

    /// The result's rows and columns in one round of the hand-over.
    pub(super) fn handed_shape(&self) -> [usize; 2] {
        let [rows, columns] = [self.tile[0], self.tile[1] / self.rounds()];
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
