//! Multiplies one stage into a plane's sums: on tensor cores, or plainly in registers.

use cubecl::{
    ir::MatrixIdent,
    prelude::{cmma::MmaDefinition, *},
};
use half::f16;

use super::{
    sums::{Sums, chunk_of, lane_and_corner},
    tile::{Scheme, Side, place},
};

/// Tensor cores cut f32 off at TF32's last bit. Times this, it is rounded instead, in a single
/// instruction: without bias, within 0.7 of that bit, and unchanged if it is TF32 already.
const ROUNDING: f32 = 1.0 + 0.7 / 2048.0;

/// The registers for one step of two chunks' depth: four for each 16 rows, two for each 8 columns.
#[derive(CubeType)]
pub(super) struct Fragments {
    rows: Sequence<u32>,
    columns: Sequence<u32>,
}

#[cube]
impl Fragments {
    /// Loads them from the stage that begins at `stage`.
    pub fn load<S: Float, N: Size>(
        stages: &SharedMemory<Vector<S, N>>,
        stage: usize,
        #[comptime] step: usize,
        #[comptime] scheme: Scheme,
    ) -> Fragments {
        let (_, row, column) = lane_and_corner(scheme);
        Fragments {
            rows: load_side::<S, N>(stages, stage, row, step, 0usize, scheme),
            columns: load_side::<S, N>(stages, stage, column, step, 1usize, scheme),
        }
    }

    pub fn multiply<M: Float>(&self, sums: &mut Sums, #[comptime] scheme: Scheme) {
        let mma = MmaDefinition::<M, M, f32>::new(16usize, 8usize, comptime!(2 * scheme.chunk));
        let size!(Register) = mma.vector_size(MatrixIdent::A);
        let across = comptime!(scheme.tile.plane[1] / 8);
        let mut columns = Sequence::<Array<Vector<M, Register>>>::new();
        #[unroll]
        for j in 0..across {
            columns.push(fragment::<M, Register>(&self.columns, j, 2usize, scheme));
        }
        #[unroll]
        for i in 0..comptime!(scheme.tile.plane[0] / 16) {
            let rows = fragment::<M, Register>(&self.rows, i, 4usize, scheme);
            #[unroll]
            for turn in 0..across {
                // Back and forth, so that neighbouring instructions always share an operand.
                let j = comptime!(if i % 2 == 0 { turn } else { across - 1 - turn });
                let sums = sums.fragments.index_mut(comptime!(i * across + j));
                mma.execute_inplace(&rows, columns.index(j), sums);
            }
        }
    }
}

/// One operand's registers, for the plane's rows or columns from `first` on.
#[cube]
fn load_side<S: Float, N: Size>(
    stages: &SharedMemory<Vector<S, N>>,
    stage: usize,
    first: usize,
    #[comptime] step: usize,
    #[comptime] operand: usize,
    #[comptime] scheme: Scheme,
) -> Sequence<u32> {
    let (lane, _, _) = lane_and_corner(scheme);
    let (side, len) = (
        comptime!(scheme.side(operand)),
        comptime!(scheme.tile.plane[operand]),
    );
    let mut registers = Sequence::new();
    if comptime!(scheme.by_chunks()) {
        #[unroll]
        for block in 0..comptime!(len / 32) {
            let (line, column) = (lane % 4 + step * 8, first / 4 + chunk_of(lane) + block * 8);
            let near = stages[stage + place(line, column, side)];
            let far = stages[stage + place(line + 4, column, side)];
            #[unroll]
            for at in 0..8usize {
                let k = comptime!(if operand == 0 {
                    at / 4 * 2 + at % 2
                } else {
                    at / 2
                });
                if comptime!((if operand == 0 { at / 2 } else { at }) % 2 == 0) {
                    registers.push(u32::reinterpret(f32::cast_from(near[k])));
                } else {
                    registers.push(u32::reinterpret(f32::cast_from(far[k])));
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
        let mma = MmaDefinition::<f16, f16, f32>::new(16usize, 8usize, 16usize);
        #[unroll]
        for block in 0..comptime!(len / 16) {
            let at = if comptime!(scheme.across) {
                place(
                    lane % 8 + deep * 8 + step * 16,
                    first / 8 + half + block * 2,
                    side,
                )
            } else {
                place(
                    first + lane % 8 + half * 8 + block * 16,
                    deep + step * 2,
                    side,
                )
            };
            // cubecl offers the instruction for 16-bit elements only. Its layout suits TF32 too.
            let line = stages.slice(stage + at, stage + at + 1);
            let line = unsafe { line.downcast_unchecked::<Vector<f16, Const<8>>>() };
            let four = mma.load_matrix::<_, Const<2>>(&line, MatrixIdent::A, 4usize, scheme.across);
            #[unroll]
            for k in 0..4usize {
                registers.push(u32::reinterpret(four[k]));
            }
        }
    }
    registers
}

/// The `at`th run of `count` registers, as a fragment of `M`.
#[cube]
fn fragment<M: Float, Register: Size>(
    registers: &Sequence<u32>,
    #[comptime] at: usize,
    #[comptime] count: usize,
    #[comptime] scheme: Scheme,
) -> Array<Vector<M, Register>> {
    let mut fragment = Array::new(count);
    #[unroll]
    for k in 0..count {
        let mut bits = *registers.index(comptime!(at * count + k));
        if comptime!(scheme.chunk == 4) {
            bits = u32::reinterpret(f32::reinterpret(bits) * ROUNDING);
        }
        fragment[k] = Vector::<M, Register>::reinterpret(bits);
    }
    fragment
}

/// Adds the product of the stage that begins at `stage`, whose chunks are four f32 each.
#[cube]
pub(super) fn multiply_plainly<S: Float, N: Size>(
    sums: &mut Sums,
    stages: &SharedMemory<Vector<S, N>>,
    stage: usize,
    #[comptime] scheme: Scheme,
) {
    let (lane, row, column) = lane_and_corner(scheme);
    let (rows, columns) = (comptime!(scheme.side(0)), comptime!(scheme.side(1)));
    let (down, across) = (
        comptime!(scheme.tile.plane[0] / 8),
        comptime!(scheme.tile.plane[1] / 8),
    );
    for chunk in 0..scheme.tile.slab {
        if comptime!(scheme.across) {
            #[unroll]
            for k in 0..4usize {
                let line = chunk * 4 + k;
                let mut right = Sequence::new();
                #[unroll]
                for j in 0..comptime!(across / 2) {
                    let at = column / 4 + lane % 4 + j * 4;
                    right.push(read::<S, N>(stages, stage, line, at, columns));
                }
                #[unroll]
                for block in 0..comptime!(down / 4) {
                    let at = row / 4 + chunk_of(lane) + block * 8;
                    let left = read::<S, N>(stages, stage, line, at, rows);
                    #[unroll]
                    for j in 0..across {
                        let by = pair::<N>(&right, comptime!(j / 4), comptime!(j % 4));
                        #[unroll]
                        for i in 0..4usize {
                            sums.add(comptime!(block * 4 + i), j, by, left[i]);
                        }
                    }
                }
            }
        } else {
            let mut right = Sequence::new();
            #[unroll]
            for j in 0..comptime!(2 * across) {
                let line = column + lane % 4 * 2 + comptime!(j / 2 * 8 + j % 2);
                right.push(read::<S, N>(stages, stage, line, chunk, columns));
            }
            #[unroll]
            for i in 0..down {
                let left = read::<S, N>(stages, stage, row + lane / 4 + i * 8, chunk, rows);
                #[unroll]
                for k in 0..4usize {
                    #[unroll]
                    for j in 0..across {
                        sums.add(i, j, pair::<N>(&right, j, k), left[k]);
                    }
                }
            }
        }
    }
}

#[cube]
fn read<S: Float, N: Size>(
    stages: &SharedMemory<Vector<S, N>>,
    stage: usize,
    line: usize,
    column: usize,
    #[comptime] side: Side,
) -> Vector<f32, N> {
    Vector::cast_from(stages[stage + place(line, column, side)])
}

/// Element `k` of both chunks of the `at`th pair.
#[cube]
fn pair<N: Size>(
    chunks: &Sequence<Vector<f32, N>>,
    #[comptime] at: usize,
    #[comptime] k: usize,
) -> Vector<f32, Const<2>> {
    let mut pair = Vector::<f32, Const<2>>::empty();
    pair[0] = chunks.index(comptime!(2 * at))[k];
    pair[1] = chunks.index(comptime!(2 * at + 1))[k];
    pair
}
