//! The loop for tensor cores that take whole matrices, as those of Vulkan do. Nothing says which lane holds which
//! element of such a matrix, so the sums pass through shared memory at the end.

use cubecl::prelude::cmma::{self, Matrix, MatrixLayout};

use super::pipeline::{self, Feed, fetch, put};
use crate::{
    compat::*,
    gemm::{
        accumulator::{Accumulator, lane_and_corner},
        tile::{MATRIX, PLANE, TileConfig, place},
    },
};

/// The product over `slabs` slabs: by this loop if the `config` is cooperative, or else by the pipeline's.
#[cube]
pub(crate) fn product<E: Float, S: Float, M: Float, N: Size, F: Feed>(
    rows: &Global<Vector<E, N>>,
    columns: &Global<Vector<E, N>>,
    feed: &F,
    slabs: usize,
    #[comptime] config: TileConfig,
) -> Accumulator {
    if comptime!(config.cooperative) {
        cooperative_product::<E, N, F>(rows, columns, feed, slabs, config)
    } else {
        pipeline::product::<E, S, M, N, F>(rows, columns, feed, slabs, config)
    }
}

/// It has two stages. The next slab waits in registers while one is multiplied.
#[cube]
fn cooperative_product<E: Float, N: Size, F: Feed>(
    rows: &Global<Vector<E, N>>,
    columns: &Global<Vector<E, N>>,
    feed: &F,
    slabs: usize,
    #[comptime] config: TileConfig,
) -> Accumulator {
    let size = comptime!(config.side(1).end());
    let mut stages =
        aligned_shared_memory::<Vector<E, N>>(comptime!(2 * size * config.side(0).pieces), 32usize);
    let (down, across) = (
        comptime!(config.tile.plane[0] / MATRIX),
        comptime!(config.tile.plane[1] / MATRIX),
    );
    let mut sums = Sequence::<Matrix<f32>>::new();
    #[unroll]
    for _ in 0..comptime!(down * across) {
        sums.push(Matrix::<f32>::from_value(
            MatrixIdent::Accumulator,
            MATRIX,
            MATRIX,
            MATRIX,
            MatrixLayout::Undefined,
            0.0,
        ));
    }

    let first = F::transfers(feed, usize::cast_from(0u32), usize::cast_from(0u32));
    put::<E, E, N>(&mut stages, &first.rows, &fetch::<E, N>(rows, &first.rows));
    put::<E, E, N>(
        &mut stages,
        &first.columns,
        &fetch::<E, N>(columns, &first.columns),
    );
    sync_cube();
    for slab in 0..slabs {
        let next = F::transfers(feed, slab + 1, (slab + 1) % 2 * size);
        let (left, right) = (
            fetch::<E, N>(rows, &next.rows),
            fetch::<E, N>(columns, &next.columns),
        );
        #[unroll]
        for step in 0..comptime!(config.depth() / MATRIX) {
            let stage = slab % 2 * size;
            let mut of_columns = Sequence::<Matrix<E>>::new();
            #[unroll]
            for j in 0..across {
                of_columns.push(load::<E, N>(&stages, stage, step, j, 1usize, config));
            }
            #[unroll]
            for i in 0..down {
                let of_rows = load::<E, N>(&stages, stage, step, i, 0usize, config);
                #[unroll]
                for j in 0..across {
                    let sums = sums.index(comptime!(i * across + j));
                    cmma::execute::<E, E, f32, f32>(&of_rows, of_columns.index(j), sums, sums);
                }
            }
        }
        put::<E, E, N>(&mut stages, &next.rows, &left);
        put::<E, E, N>(&mut stages, &next.columns, &right);
        sync_cube();
    }
    shared_out(&sums, config)
}

/// The plane's `block`th matrix of an `operand`, at one `step` of the depth.
#[cube]
fn load<E: Float, N: Size>(
    stages: &SharedMemory<Vector<E, N>>,
    stage: usize,
    #[comptime] step: usize,
    #[comptime] block: usize,
    #[comptime] operand: usize,
    #[comptime] config: TileConfig,
) -> Matrix<E> {
    let (_, row, column) = lane_and_corner(config);
    let (side, across) = (
        comptime!(config.side(operand)),
        comptime!(config.across[operand]),
    );
    let first = if comptime!(operand == 0) { row } else { column } + comptime!(block * MATRIX);
    let depth = usize::cast_from(comptime!((step * MATRIX) as u32));
    let chunk = if across {
        place(stage, depth, first / config.chunk, side)
    } else {
        place(stage, first, depth / config.chunk, side)
    };
    let lines = stages.slice(
        chunk * side.pieces,
        (chunk + comptime!(side.distance(MATRIX, 0))) * side.pieces,
    );
    let ident = comptime!([MatrixIdent::A, MatrixIdent::B][operand]);
    let layout = comptime!(match across == (operand == 1) {
        true => MatrixLayout::RowMajor,
        false => MatrixLayout::ColMajor,
    });
    // SAFETY: the next line fills it.
    let matrix = unsafe { Matrix::<E>::uninitialized(ident, MATRIX, MATRIX, MATRIX, layout) };
    cmma::load::<E, Vector<E, N>>(
        &matrix,
        &lines,
        comptime!((side.distance(1, 0) * config.chunk) as u32),
    );
    matrix
}

/// Gives each lane its share of the plane's `matrices`.
#[cube]
fn shared_out(matrices: &Sequence<Matrix<f32>>, #[comptime] config: TileConfig) -> Accumulator {
    let elements = comptime!(MATRIX * MATRIX);
    let mut memory =
        aligned_shared_memory::<f32>(comptime!(elements * config.tile.planes()), 32usize);
    let (start, lane) = (
        UNIT_POS as usize / PLANE * elements,
        UNIT_POS as usize % PLANE,
    );
    let mut sums = Accumulator::new(config);
    #[unroll]
    for at in 0..matrices.len() {
        let mut own = memory.slice_mut(start, start + elements);
        cmma::store::<f32, f32>(
            &mut own,
            matrices.index(at),
            comptime!(MATRIX as u32),
            MatrixLayout::RowMajor,
        );
        sync_cube();
        #[unroll]
        for pair in 0..4usize {
            let (half, right) = (comptime!(pair % 2), comptime!(pair / 2));
            let first =
                start + lane / 4 * MATRIX + lane % 4 * 2 + comptime!(half * 8 * MATRIX + right * 8);
            let mut both = Vector::<f32, Const<2>>::empty();
            both.insert(0usize, memory[first]);
            both.insert(1usize, memory[first + 1]);
            let fragment = sums.fragments.index_mut(comptime!(2 * at + right));
            fragment[half] = both;
        }
        sync_cube();
    }
    sums
}
