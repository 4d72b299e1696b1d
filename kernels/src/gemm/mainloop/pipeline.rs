//! Moves the operands through the stages of shared memory, and multiplies them on the way.
//!
//! One barrier serves all stages. It opens when every unit has read the current stage, and the
//! copies that were *committed* to it have landed. A commit covers all earlier copies, so with
//! three stages it comes before the newest ones start.

use super::multiply::{Fragments, multiply_plainly};
use super::transfer::{CubeBarrier, Transfer};
use crate::{
    compat::*,
    gemm::{accumulator::Accumulator, tile::TileConfig},
};

/// What this unit copies for a slab: of the rows' operand, and of the columns'.
#[derive(CubeType)]
pub(crate) struct Transfers {
    pub rows: Sequence<Transfer>,
    pub columns: Sequence<Transfer>,
}

/// Knows where a product finds its operands.
#[cube]
pub(crate) trait Feed: CubeType {
    /// For the stage that begins at `stage`. Past the last slab, no transfer is real.
    fn transfers(this: &Self, slab: usize, stage: usize) -> Transfers;
}

/// The product over `slabs` slabs. `E` is the type of the operands, `S` that of the stages, and
/// `M` the one that tensor cores take.
#[cube]
pub(crate) fn product<E: Float, S: Float, M: Float, N: Size, F: Feed>(
    rows: &Global<Vector<E, N>>,
    columns: &Global<Vector<E, N>>,
    feed: &F,
    slabs: usize,
    #[comptime] config: TileConfig,
) -> Accumulator {
    let (ahead, size) = (
        comptime!(config.tile.stages - 1),
        comptime!(config.tile.stage_chunks()),
    );
    let all = comptime!(config.tile.stages * size);
    let mut stages = aligned_shared_memory::<Vector<S, N>>(
        comptime!(all * config.chunk / config.piece),
        128usize,
    );
    let cube_barrier = CubeBarrier::new(config.asynchronous);
    let mut sums = Accumulator::new(config);
    #[unroll]
    for slab in 0..ahead {
        let stage = usize::cast_from(comptime!(slab * size));
        let transfers = F::transfers(feed, usize::cast_from(comptime!(slab as u32)), stage);
        copy::<E, S, N>(
            rows,
            columns,
            &mut stages,
            &transfers,
            comptime!((0, 1)),
            config,
        );
        cube_barrier.commit(comptime!(slab == 0));
    }
    cube_barrier.arrive_and_wait();
    cube_barrier.commit(comptime!(ahead == 2));

    let mut read = usize::cast_from(0u32);
    let mut write = usize::cast_from(comptime!(ahead * size));
    if comptime!(config.tensor_cores) {
        // The copies, the barrier and the loads for the next step hide among the multiplications.
        let steps = comptime!(config.tile.slab / 2);
        let barrier = cube_barrier.barrier.index(0usize);
        let mut fragments = Fragments::new(config);
        fragments.load::<S, N>(&stages, read, 0usize);
        for slab in 0..slabs {
            let transfers = F::transfers(feed, slab + ahead, write);
            #[unroll]
            for step in 0..comptime!(steps - 1) {
                fragments.load::<S, N>(&stages, read, comptime!(step + 1));
                let share = comptime!((step, steps - 1));
                copy::<E, S, N>(rows, columns, &mut stages, &transfers, share, config);
                if comptime!(step + 2 < steps) {
                    fragments.multiply::<M>(&mut sums, step);
                }
            }
            cube_barrier.commit(comptime!(ahead == 1));
            let token = barrier.arrive();
            fragments.multiply::<M>(&mut sums, comptime!(steps - 2));
            barrier.wait(token);
            cube_barrier.commit(comptime!(ahead == 2));
            write = read;
            read = following(read, size, all);
            fragments.load::<S, N>(&stages, read, 0usize);
            fragments.multiply::<M>(&mut sums, comptime!(steps - 1));
        }
    } else if comptime!(!config.asynchronous) {
        // The next slab waits in registers, so that its loads hide behind the multiplications.
        for slab in 0..slabs {
            let transfers = F::transfers(feed, slab + ahead, write);
            let left = fetch::<E, N>(rows, &transfers.rows);
            let right = fetch::<E, N>(columns, &transfers.columns);
            multiply_plainly::<S, N>(&mut sums, &stages, read, config);
            put::<E, S, N>(&mut stages, &transfers.rows, &left);
            put::<E, S, N>(&mut stages, &transfers.columns, &right);
            sync_cube();
            write = read;
            read = following(read, size, all);
        }
    } else {
        for slab in 0..slabs {
            let transfers = F::transfers(feed, slab + ahead, write);
            copy::<E, S, N>(
                rows,
                columns,
                &mut stages,
                &transfers,
                comptime!((0, 1)),
                config,
            );
            cube_barrier.commit(comptime!(ahead == 1));
            multiply_plainly::<S, N>(&mut sums, &stages, read, config);
            cube_barrier.arrive_and_wait();
            cube_barrier.commit(comptime!(ahead == 2));
            write = read;
            read = following(read, size, all);
        }
    }
    if comptime!(config.asynchronous && ahead == 2) {
        // No copy may outlive the cube.
        cube_barrier.arrive_and_wait();
    }
    sums
}

#[cube]
fn following(stage: usize, #[comptime] size: usize, #[comptime] all: usize) -> usize {
    select(stage + size == all, usize::cast_from(0u32), stage + size)
}

/// Starts a `share` of the transfers: which one, and of how many.
#[cube]
fn copy<E: Float, S: Float, N: Size>(
    rows: &Global<Vector<E, N>>,
    columns: &Global<Vector<E, N>>,
    stages: &mut SharedMemory<Vector<S, N>>,
    transfers: &Transfers,
    #[comptime] share: (usize, usize),
    #[comptime] config: TileConfig,
) {
    let of_rows = transfers.rows.len();
    let of_columns = transfers.columns.len();
    let all = comptime!(of_rows + of_columns);
    #[unroll]
    for at in comptime!(all * share.0 / share.1)..comptime!(all * (share.0 + 1) / share.1) {
        if comptime!(at < of_rows) {
            transfers
                .rows
                .index(at)
                .start::<E, S, N>(rows, stages, config.asynchronous);
        } else {
            let transfer = transfers.columns.index(comptime!(at - of_rows));
            transfer.start::<E, S, N>(columns, stages, config.asynchronous);
        }
    }
}

#[cube]
pub(super) fn fetch<E: Float, N: Size>(
    operand: &Global<Vector<E, N>>,
    transfers: &Sequence<Transfer>,
) -> Sequence<Vector<E, N>> {
    let mut pieces = Sequence::new();
    #[unroll]
    for at in 0..transfers.len() {
        pieces.push(transfers.index(at).load::<E, N>(operand));
    }
    pieces
}

#[cube]
pub(super) fn put<E: Float, S: Float, N: Size>(
    stages: &mut SharedMemory<Vector<S, N>>,
    transfers: &Sequence<Transfer>,
    pieces: &Sequence<Vector<E, N>>,
) {
    #[unroll]
    for at in 0..transfers.len() {
        transfers
            .index(at)
            .store::<E, S, N>(stages, *pieces.index(at));
    }
}
