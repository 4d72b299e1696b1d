//! A cube for each tile, whose units copy the slabs themselves.

use super::launch::Matmul;
use crate::{
    compat::*,
    gemm::{
        TileConfig,
        epilogue::{Epilogue, Stores},
        load::strided::{Lines, Strided},
        mainloop::product,
        schedule::Schedule,
    },
    layout::{Indexer, indexer, wrapped},
    transform::Outputs,
};

/// Where the operands lie, in pieces.
#[derive(CubeType, CubeLaunch)]
struct Operands {
    matrices: Indexer,
    firsts: Sequence<usize>,
    /// Between the lines of each.
    strides: Sequence<usize>,
    depth: usize,
}

#[cube]
impl Operands {
    fn lines(
        &self,
        matrix: usize,
        first: usize,
        len: usize,
        #[comptime] operand: usize,
        #[comptime] config: TileConfig,
    ) -> Lines {
        let origin = *self.firsts.index(operand) + self.matrices.offset(matrix, operand);
        Lines::new(
            origin,
            *self.strides.index(operand),
            first,
            len,
            operand,
            config,
        )
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
fn matmul_tiled<E: Float, S: Float, M: Float, N: Size>(
    left: &Global<Vector<E, N>>,
    right: &Global<Vector<E, N>>,
    operands: &Operands,
    schedule: &Schedule,
    epilogue: &Epilogue,
    outputs: &mut Outputs,
    #[comptime] config: TileConfig,
    #[define(E, S, M)] _types: [StorageType; 3],
) {
    if CUBE_POS >= schedule.count {
        terminate!();
    }
    let work = schedule.work(CUBE_POS);
    let row = work.row * comptime!(config.tile.cube[0]);
    let column = work.column * comptime!(config.tile.cube[1]);
    let end = (work.first_slab + work.slabs) * comptime!(config.depth());
    let feed = Strided {
        rows: operands.lines(work.matrix, row, epilogue.rows, 0usize, config),
        columns: operands.lines(work.matrix, column, epilogue.columns, 1usize, config),
        first_slab: work.first_slab,
        end: min(end, operands.depth),
    };
    let sums = product::<E, S, M, N, Strided>(left, right, &feed, work.slabs, config);
    epilogue.apply_to_tile(outputs, work.part, row, column, &sums, config);
}

pub(super) fn launch<R: Runtime>(
    call: &Matmul<R>,
    config: TileConfig,
    splits: usize,
    stores: &Stores,
) {
    let (product, dtype, tile) = (&call.product, call.problem.dtype, config.tile);
    let in_pieces = |stride: usize| {
        let pieces = stride.cast_signed() / config.piece.cast_signed();
        wrapped(pieces.cast_unsigned(), call.address)
    };
    let stride = |side: usize| in_pieces(product.axes(side, config.across[side])[1].1);
    let operands = OperandsLaunch::new(
        indexer::<R>(&product.matrices_of_operands(in_pieces)),
        product.firsts.into_iter().map(in_pieces).collect(),
        (0..2).map(stride).collect(),
        product.depth.len,
    );
    let cut = product.cut([tile.cube[0], tile.cube[1], config.depth()], splits);
    let (epilogue, outputs) = stores.arguments::<R>(config.run());
    // SAFETY: both operands hold whole, aligned pieces; a piece off the matrix or the split reads
    // nothing, or the buffer's first; the epilogue guards its own tensors.
    unsafe {
        let [left, right] = call.operands.clone().map(|handle| {
            let len = handle.size_in_used() as usize / dtype.size();
            global::<R>(handle, len)
        });
        matmul_tiled::launch_unchecked(
            call.client,
            call.limits.grid(cut.count()),
            CubeDim::new_1d(tile.units() as u32),
            call.address,
            config.piece,
            left,
            right,
            operands,
            cut.schedule::<R>(),
            epilogue,
            outputs,
            config,
            config.types(dtype),
        );
    }
}
