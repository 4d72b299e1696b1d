//! How the product is cut up, and how a stage lies in shared memory.

use cubecl::ir::ElemType;

use crate::{Limits, compat::*, dtype};

/// The units that own a part of a tile. Without tensor cores they need not be a real plane.
pub(crate) const PLANE: usize = 32;

/// The rows and the columns of a cooperative matrix.
pub(crate) const MATRIX: usize = 16;

/// The tiles for such matrices. They fit the 48 KiB that Vulkan gives a cube.
pub(crate) const COOPERATIVE: [Tile; 4] = [
    Tile::new([128, 128], [64, 64], 4, 2),
    Tile::new([128, 64], [64, 32], 4, 2),
    Tile::new([64, 64], [32, 32], 8, 2),
    Tile::new([32, 64], [32, 32], 4, 2),
];

/// More chunks than any device has in shared memory.
const MOST_CHUNKS: usize = 1 << 16;

/// The share of the matrix product that a cube, and each of its planes, owns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tile {
    /// The rows and columns of a cube.
    pub cube: [usize; 2],
    /// The rows and columns of a plane.
    pub plane: [usize; 2],
    /// The depth of a stage, in chunks.
    pub slab: usize,
    /// The stages: two or three, or more with TMA. While one is multiplied, the others fill.
    pub stages: usize,
    /// Whether the tensor memory accelerator fills them.
    pub tma: bool,
}

impl Tile {
    pub const fn new(cube: [usize; 2], plane: [usize; 2], slab: usize, stages: usize) -> Self {
        Self {
            cube,
            plane,
            slab,
            stages,
            tma: false,
        }
    }

    pub const fn with_tma(self) -> Self {
        Self { tma: true, ..self }
    }

    pub(crate) fn planes(&self) -> usize {
        (self.cube[0] / self.plane[0]) * (self.cube[1] / self.plane[1])
    }

    pub(crate) fn units(&self) -> usize {
        PLANE * self.planes()
    }

    pub(crate) fn stage_chunks(&self) -> usize {
        (self.cube[0] + self.cube[1]) * self.slab
    }

    /// The shared memory of the stages and their barriers.
    pub(crate) fn shared_bytes(&self) -> usize {
        16 * self.stages * (self.stage_chunks() + 1)
    }
}

/// All that is fixed when the kernel is compiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TileConfig {
    pub tile: Tile,
    /// The elements in a chunk. Without tensor cores, 16-bit floats are staged as f32.
    pub chunk: usize,
    /// The elements that are copied at once. That is a chunk, or half of one for the few channels
    /// of a stem in 16 bits: less of it is padding, and such a copy goes through the first cache.
    pub piece: usize,
    /// For each operand, whether its chunks run across the depth, or along it.
    pub across: [bool; 2],
    pub tensor_cores: bool,
    /// Whether those are reached through cooperative matrices, in place of `mma`.
    pub cooperative: bool,
    /// Whether chunks go to shared memory without passing through registers.
    pub asynchronous: bool,
    /// Whether lanes trade their pairs of sums, so that each stores whole chunks.
    pub trades: bool,
}

/// One operand's part of a stage: lines of chunks, in panels of up to 128 bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Side {
    /// Its first chunk in the stage.
    pub start: usize,
    pub lines: usize,
    /// The chunks in a line, and in a line of a panel.
    pub width: usize,
    pub panel: usize,
    /// Whether each line lies whole and is followed by a spare chunk, where panels would be shuffled.
    pub padded: bool,
    /// The pieces of a chunk.
    pub pieces: usize,
    /// The neighbouring units that copy one line, and the lines that the cube copies at once.
    pub reach: usize,
    pub sweep: usize,
}

/// The types of operands of `dtype`, of the stages, and of what tensor cores multiply.
pub(crate) fn types(dtype: ElemType, tensor_cores: bool) -> [StorageType; 3] {
    match (dtype, tensor_cores) {
        (stored, false) => [stored, dtype::F32, dtype::F32],
        (dtype::F32, true) => [dtype::F32, dtype::F32, dtype::TF32],
        (half, true) => [half; 3],
    }
    .map(Into::into)
}

impl TileConfig {
    pub fn new(
        dtype: ElemType,
        across: [bool; 2],
        limits: &Limits,
        tile: Tile,
        tensor_cores: bool,
    ) -> Self {
        let as_stored = tensor_cores || dtype == dtype::F32;
        let chunk = if as_stored { 16 / dtype.size() } else { 4 };
        let cooperative =
            tensor_cores && !limits.tensor_cores && limits.multiplies_on_tensor_cores(dtype);
        Self {
            tile,
            chunk,
            // A shader's vectors have four elements.
            piece: if cooperative { 4 } else { chunk },
            across,
            tensor_cores,
            cooperative,
            asynchronous: as_stored && limits.asynchronous_copies && !cooperative,
            trades: false,
        }
    }

    /// The same for results in the operands' type, where a pair is too little to store at once.
    pub fn trading(self) -> Self {
        let has_pairs = self.across[1] && !self.by_chunks(1) && !self.cooperative;
        Self {
            trades: has_pairs && self.tile.plane[1].is_multiple_of(4 * self.chunk),
            ..self
        }
    }

    /// Its [`types`].
    pub fn types(&self, dtype: ElemType) -> [StorageType; 3] {
        types(dtype, self.tensor_cores)
    }

    /// The depth of a slab, in elements.
    pub fn depth(&self) -> usize {
        self.tile.slab * self.chunk
    }

    /// The operand of the rows (0), or of the columns (1).
    pub(crate) fn side(&self, side: usize) -> Side {
        let (tile, units) = (self.tile, self.tile.units());
        let (lines, width) = match self.across[side] {
            true => (self.depth(), tile.cube[side] / self.chunk),
            false => (tile.cube[side], tile.slab),
        };
        let (panel, pieces) = (width.min(8), self.chunk / self.piece);
        let reach = match self.across[side] {
            true => (panel * pieces).max(units / lines),
            false => width * pieces,
        };
        Side {
            start: if side == 0 { 0 } else { self.side(0).end() },
            lines,
            width,
            panel,
            padded: self.cooperative,
            pieces,
            reach,
            sweep: units / reach,
        }
    }

    /// Whether lanes read an operand in whole chunks across the depth, which `ldmatrix` cannot turn
    /// for f32.
    pub(crate) fn by_chunks(&self, side: usize) -> bool {
        self.across[side] && self.chunk == 4
    }

    /// The neighbouring columns that a lane has the sums of.
    pub(crate) fn run(&self) -> usize {
        match self.across[1] && !self.by_chunks(1) {
            true if self.trades => self.chunk,
            true => 2,
            false if self.cooperative => self.piece,
            false => self.chunk.min(self.tile.plane[1] / 4),
        }
    }

    /// Whether the units tile both operands and the product, within the device's limits.
    pub fn is_valid(&self, limits: &Limits) -> bool {
        let tile = self.tile;
        let nests = |side: usize| {
            let grain = if self.by_chunks(side) { 32 } else { 16 };
            let (cube, plane) = (tile.cube[side], tile.plane[side]);
            plane > 0 && cube >= plane && plane.is_multiple_of(grain) && cube.is_multiple_of(plane)
        };
        let in_panels =
            |side: Side| side.panel.is_power_of_two() && side.width.is_multiple_of(side.panel);
        let by_units = |side: Side| {
            side.line_pieces().is_multiple_of(side.reach)
                && side.reach * side.sweep == tile.units()
                && side.reach.is_multiple_of(side.panel * side.pieces)
                && side.sweep.is_multiple_of(8)
                && side.lines.is_multiple_of(side.sweep)
        };
        let copied = || match tile.tma {
            true => limits.tma && self.tensor_cores,
            false => tile.stages <= 3 && (0..2).all(|side| by_units(self.side(side))),
        };
        let shared_bytes = match self.cooperative {
            true => 16 * tile.stages * self.side(1).end() + 4 * MATRIX * MATRIX * tile.planes(),
            false => tile.shared_bytes(),
        };
        [4, 8, 16].contains(&tile.slab)
            && tile.stages >= 2
            && (0..2).all(nests)
            && (0..2).all(|side| in_panels(self.side(side)))
            && copied()
            && self.run().is_power_of_two()
            && tile.plane[1].is_multiple_of(4 * self.run())
            && tile.units() <= limits.units
            && shared_bytes <= limits.shared_bytes
            && (limits.tensor_cores && self.asynchronous
                || !self.tensor_cores
                || self.cooperative && tile.stages == 2)
    }
}

impl Side {
    /// How far a chunk lies from one that is whole eights of `lines`, and whole panels of
    /// `columns`, before it.
    pub fn distance(&self, lines: usize, columns: usize) -> usize {
        match self.padded {
            true => lines * (self.width + 1) + columns,
            false => lines * self.panel + columns * self.lines,
        }
    }

    /// The chunk after its last.
    pub fn end(&self) -> usize {
        self.start + self.lines * (self.width + usize::from(self.padded))
    }

    pub fn panels(&self) -> usize {
        self.width / self.panel
    }

    pub fn line_pieces(&self) -> usize {
        self.width * self.pieces
    }

    /// How many pieces lie between a unit's first copy and the one so many sweeps and reaches on.
    pub fn copy_distance(&self, sweeps: usize, reaches: usize) -> usize {
        self.distance(sweeps * self.sweep, reaches * self.reach / self.pieces) * self.pieces
    }
}

/// Where a chunk lies in the stage that begins at `stage`. Columns are shuffled so that eight lines
/// that are read together fall in different banks.
#[cube]
pub(crate) fn place(stage: usize, line: usize, column: usize, #[comptime] side: Side) -> usize {
    let within = if comptime!(side.padded) {
        line * comptime!(side.width + 1) + column
    } else {
        let shuffle = line / comptime!(8 / side.panel) % side.panel;
        let panel = column / side.panel * side.lines;
        (panel + line) * side.panel + ((column % side.panel) ^ shuffle)
    };
    // The masks change nothing. They show that no sum wraps, so a constant can join the instruction.
    stage % MOST_CHUNKS + within % MOST_CHUNKS + side.start
}

/// The line and the column of the first piece that this unit copies.
#[cube]
pub(crate) fn first_copy(#[comptime] side: Side) -> (usize, usize) {
    let unit = UNIT_POS as usize;
    (unit / side.reach, unit % side.reach)
}

/// Where that piece lies in the stage that begins at `stage`, counted in pieces.
#[cube]
pub(crate) fn first_place(stage: usize, #[comptime] side: Side) -> usize {
    let (line, piece) = first_copy(side);
    place(stage, line, piece / side.pieces, side) * side.pieces + piece % side.pieces
}
