//! Multiplies one stage into a plane's sums: on tensor cores, or plainly in registers.

use cubecl::prelude::cmma::MmaDefinition;
use half::f16;

use crate::{
    compat::*,
    gemm::{
        accumulator::{Accumulator, chunk_of, lane_and_corner},
        tile::{TileConfig, place},
    },
};

/// Tensor cores cut f32 off at TF32's last bit. Times this, it is rounded instead, in a single
/// instruction: without bias, within 0.7 of that bit, and unchanged if it is TF32 already.
/// TMA rounds on its own.
const ROUNDING: f32 = 1.0 + 0.7 / 2048.0;

/// The chunks in a turn of the plain loop. The loads of one hide behind the other; four would take NVRTC
/// seconds.
const TOGETHER: usize = 2;

/// The registers for two steps, each two chunks deep: while one is multiplied, the next is loaded.
/// A step has four for each 16 rows, and then two for each 8 columns.
#[derive(CubeType)]
pub(crate) struct Fragments {
    registers: Array<u32>,
    #[cube(comptime)]
    config: TileConfig,
}

impl TileConfig {
    /// Where the registers of a step's rows (0) or columns (1) begin.
    fn first_register(&self, step: usize, operand: usize) -> usize {
        let [rows, columns] = self.tile.plane;
        (step % 2 * (rows + columns) + operand * rows) / 4
    }
}

#[cube]
impl Fragments {
    pub fn new(#[comptime] config: TileConfig) -> Fragments {
        let registers = Array::new(comptime!(2 * config.first_register(1, 0)));
        Fragments { registers, config }
    }

    /// Loads a step from the stage that begins at `stage`.
    pub fn load<S: Float, N: Size>(
        &mut self,
        stages: &SharedMemory<Vector<S, N>>,
        stage: usize,
        #[comptime] step: usize,
    ) {
        let (_, row, column) = lane_and_corner(self.config);
        #[unroll]
        for operand in 0..2usize {
            let first = if comptime!(operand == 0) { row } else { column };
            let loaded = load_side::<S, N>(stages, stage, first, step, operand, self.config);
            #[unroll]
            for k in 0..loaded.len() {
                let at = comptime!(self.config.first_register(step, operand) + k);
                self.registers[at] = *loaded.index(k);
            }
        }
    }

    pub fn multiply<M: Float>(&self, sums: &mut Accumulator, #[comptime] step: usize) {
        let config = comptime!(self.config);
        let mma = MmaDefinition::<M, M, f32>::new(16usize, 8usize, comptime!(2 * config.chunk));
        let size!(Register) = mma.vector_size(MatrixIdent::A);
        let across = comptime!(config.tile.plane[1] / 8);
        let mut columns = Sequence::<Array<Vector<M, Register>>>::new();
        #[unroll]
        for j in 0..across {
            let first = comptime!(config.first_register(step, 1) + 2 * j);
            columns.push(self.fragment::<M, Register>(first, 2usize));
        }
        #[unroll]
        for i in 0..comptime!(config.tile.plane[0] / 16) {
            let first = comptime!(config.first_register(step, 0) + 4 * i);
            let rows = self.fragment::<M, Register>(first, 4usize);
            #[unroll]
            for turn in 0..across {
                // Back and forth, so that neighbouring instructions always share an operand.
                let j = comptime!(if i % 2 == 0 { turn } else { across - 1 - turn });
                let sums = sums.fragments.index_mut(comptime!(i * across + j));
                mma.execute_inplace(&rows, columns.index(j), sums);
            }
        }
    }

    /// Some of the registers, as a fragment of `M`.
    fn fragment<M: Float, Register: Size>(
        &self,
        #[comptime] first: usize,
        #[comptime] count: usize,
    ) -> Array<Vector<M, Register>> {
        let mut fragment = Array::new(count);
        #[unroll]
        for k in 0..count {
            let is_tf32 = comptime!(self.config.chunk == 4 && !self.config.tile.tma);
            fragment[k] = register::<M, Register>(self.registers[comptime!(first + k)], is_tf32);
        }
        fragment
    }
}

/// A register of a fragment, from its `bits`. Those of an f32 are rounded if it `is_tf32`.
#[cube]
pub(crate) fn register<M: Float, Register: Size>(
    bits: u32,
    #[comptime] is_tf32: bool,
) -> Vector<M, Register> {
    if is_tf32 {
        Vector::<M, Register>::reinterpret(f32::reinterpret(bits) * ROUNDING)
    } else {
        Vector::<M, Register>::reinterpret(bits)
    }
}

/// `ldmatrix` of four 8×8 matrices. This lane names the line of 16 bytes that is `pieces` vectors from `at` on.
#[cube]
pub(crate) fn load_matrices<S: Float, N: Size>(
    stages: &SharedMemory<Vector<S, N>>,
    at: usize,
    #[comptime] pieces: usize,
    #[comptime] transposed: bool,
) -> Sequence<u32> {
    // cubecl offers the instruction for 16-bit elements only. Its layout suits TF32 too.
    let mma = MmaDefinition::<f16, f16, f32>::new(16usize, 8usize, 16usize);
    let line = stages.slice(at, at + pieces);
    // SAFETY: the line has 16 bytes.
    let line = unsafe { line.downcast_unchecked::<Vector<f16, Const<8>>>() };
    let four = mma.load_matrix::<_, Const<2>>(&line, MatrixIdent::A, 4usize, transposed);
    let mut registers = Sequence::new();
    #[unroll]
    for k in 0..4usize {
        registers.push(u32::reinterpret(four[k]));
    }
    registers
}

/// One operand's registers, for the plane's rows or columns from `first` on.
#[cube]
fn load_side<S: Float, N: Size>(
    stages: &SharedMemory<Vector<S, N>>,
    stage: usize,
    first: usize,
    #[comptime] step: usize,
    #[comptime] operand: usize,
    #[comptime] config: TileConfig,
) -> Sequence<u32> {
    let (lane, _, _) = lane_and_corner(config);
    let (side, len) = (
        comptime!(config.side(operand)),
        comptime!(config.tile.plane[operand]),
    );
    let mut registers = Sequence::new();
    let across = comptime!(config.across[operand]);
    if comptime!(config.by_chunks(operand)) {
        let column = first / 4 + chunk_of(lane);
        let (near, far) = (
            place(stage, lane % 4, column, side),
            place(stage, lane % 4 + 4, column, side),
        );
        #[unroll]
        for block in 0..comptime!(len / 32) {
            let further = comptime!(side.distance(step * 8, block * 8));
            let (near, far) = (stages[near + further], stages[far + further]);
            #[unroll]
            for at in 0..8usize {
                let k = comptime!(if operand == 0 {
                    at / 4 * 2 + at % 2
                } else {
                    at / 2
                });
                if comptime!((if operand == 0 { at / 2 } else { at }) % 2 == 0) {
                    registers.push(u32::reinterpret(f32::cast_from(near.extract(k))));
                } else {
                    registers.push(u32::reinterpret(f32::cast_from(far.extract(k))));
                }
            }
        }
    } else {
        // Each lane names a line of one of the four 8×8 matrices that `ldmatrix` loads.
        let (inner, outer) = (lane / 8 % 2, lane / 16);
        let half = if comptime!(operand == 0) {
            inner
        } else {
            outer
        };
        let deep = if comptime!(operand == 0) {
            outer
        } else {
            inner
        };
        let along = place(stage, first + lane % 8 + half * 8, deep + step * 2, side);
        #[unroll]
        for block in 0..comptime!(len / 16) {
            let at = if across {
                let column = first / 8 + half + block * 2;
                place(stage, lane % 8 + deep * 8, column, side)
                    + comptime!(side.distance(step * 16, 0))
            } else {
                along + comptime!(side.distance(block * 16, 0))
            };
            let four = load_matrices::<S, N>(stages, at * side.pieces, side.pieces, across);
            #[unroll]
            for k in 0..4usize {
                registers.push(*four.index(k));
            }
        }
    }
    registers
}

/// Adds the product of the stage that begins at `stage`, whose chunks are four f32 each.
#[cube]
pub(crate) fn multiply_plainly<S: Float, N: Size>(
    sums: &mut Accumulator,
    stages: &SharedMemory<Vector<S, N>>,
    stage: usize,
    #[comptime] config: TileConfig,
) {
    for first in range_stepped(0, config.tile.slab, TOGETHER) {
        #[unroll]
        for chunk in 0..TOGETHER {
            multiply_chunk::<S, N>(sums, stages, stage, first + chunk, config);
        }
    }
}

#[cube]
fn multiply_chunk<S: Float, N: Size>(
    sums: &mut Accumulator,
    stages: &SharedMemory<Vector<S, N>>,
    stage: usize,
    chunk: usize,
    #[comptime] config: TileConfig,
) {
    let (lane, row, column) = lane_and_corner(config);
    let rows = comptime!(config.side(0));
    let down = comptime!(config.tile.plane[0] / 8);
    let right = load_columns::<S, N>(stages, stage, chunk, lane, column, config);
    let pairs = pairs::<N>(&right, config);
    if comptime!(config.across[0]) {
        #[unroll]
        for k in 0..4usize {
            #[unroll]
            for block in 0..comptime!(down / 4) {
                let at = place(stage, chunk * 4 + k, row / 4 + chunk_of(lane), rows)
                    + comptime!(rows.distance(0, block * 8));
                let left = Vector::<f32, N>::cast_from(stages[at]);
                #[unroll]
                for i in 0..4usize {
                    sums.add(comptime!(block * 4 + i), pairs.index(k), left.extract(i));
                }
            }
        }
    } else {
        #[unroll]
        for i in 0..down {
            let at = place(stage, row + lane / 4, chunk, rows) + comptime!(rows.distance(i * 8, 0));
            let left = Vector::<f32, N>::cast_from(stages[at]);
            #[unroll]
            for k in 0..4usize {
                sums.add(i, pairs.index(k), left.extract(k));
            }
        }
    }
}

/// The chunks that hold a lane's columns, over one `chunk` of the depth.
#[cube]
fn load_columns<S: Float, N: Size>(
    stages: &SharedMemory<Vector<S, N>>,
    stage: usize,
    chunk: usize,
    lane: usize,
    first: usize,
    #[comptime] config: TileConfig,
) -> Sequence<Vector<f32, N>> {
    let (columns, count) = (
        comptime!(config.side(1)),
        comptime!(config.tile.plane[1] / 4),
    );
    let mut chunks = Sequence::new();
    #[unroll]
    for j in 0..count {
        let at = if comptime!(config.across[1]) {
            let line = chunk * 4 + comptime!(j / (count / 4));
            let column = first / 4 + lane % 4 + comptime!(j % 2 * 4);
            place(stage, line, column, columns)
                + comptime!(columns.distance(0, j % (count / 4) / 2 * 8))
        } else {
            place(stage, first + lane % 4 * 2 + j % 2, chunk, columns)
                + comptime!(columns.distance(j / 2 * 8, 0))
        };
        chunks.push(Vector::<f32, N>::cast_from(stages[at]));
    }
    chunks
}

/// Those chunks as the lane's two columns of each fragment, for each of the four depths.
#[cube]
fn pairs<N: Size>(
    chunks: &Sequence<Vector<f32, N>>,
    #[comptime] config: TileConfig,
) -> Sequence<Sequence<Vector<f32, Const<2>>>> {
    let mut depths = Sequence::new();
    #[unroll]
    for k in 0..4usize {
        let mut pairs = Sequence::new();
        #[unroll]
        for fragment in 0..comptime!(config.tile.plane[1] / 8) {
            let first = comptime!(match config.across[1] {
                true => k * config.tile.plane[1] / 16 + fragment / 4 * 2,
                false => 2 * fragment,
            });
            let element = comptime!(if config.across[1] { fragment % 4 } else { k });
            let mut pair = Vector::<f32, Const<2>>::empty();
            pair.insert(0usize, chunks.index(first).extract(element));
            pair.insert(1usize, chunks.index(comptime!(first + 1)).extract(element));
            pairs.push(pair);
        }
        depths.push(pairs);
    }
    depths
}
