//! Moves the operands through the stages of shared memory, and multiplies them on the way.

use cubecl::prelude::{
    barrier::{Barrier, copy_async_checked},
    *,
};

use super::{
    multiply::{Fragments, multiply_plainly},
    sums::Sums,
    tile::Scheme,
};

/// One chunk on its way from an operand to a stage.
#[derive(CubeType, Clone, Copy)]
pub(super) struct Transfer {
    pub from: usize,
    /// If not, the chunk is zeros, and nothing is read.
    pub real: bool,
    pub to: usize,
}

/// What this unit copies for a slab: of the rows' operand, and of the columns'.
#[derive(CubeType)]
pub(super) struct Transfers {
    pub rows: Sequence<Transfer>,
    pub columns: Sequence<Transfer>,
}

/// Knows where a pass finds its operands.
#[cube]
pub(super) trait Feed: CubeType {
    /// Past the last slab, no transfer is real.
    fn transfers(this: &Self, slab: usize) -> Transfers;
}

/// The product over `slabs` slabs. `E` is the type of the operands, `S` that of the stages, and
/// `M` the one that tensor cores take.
#[cube]
pub(super) fn product<E: Float, S: Float, M: Float, N: Size, F: Feed>(
    rows: &Array<Vector<E, N>>,
    columns: &Array<Vector<E, N>>,
    feed: &F,
    slabs: usize,
    #[comptime] scheme: Scheme,
) -> Sums {
    let count = comptime!(scheme.tile.stages);
    let size = comptime!(scheme.tile.stage_chunks());
    let mut stages = SharedMemory::<Vector<S, N>>::new_aligned(comptime!(count * size), 128usize);
    let gates = Gates::new(scheme);
    let mut sums = Sums::new(scheme);

    #[unroll]
    for stage in 0..comptime!(count - 1) {
        let transfers = F::transfers(feed, usize::cast_from(stage));
        let start = usize::cast_from(comptime!(stage * size));
        copy::<E, S, N>(
            rows,
            columns,
            &mut stages,
            &transfers,
            start,
            0usize,
            1usize,
            scheme,
        );
        gates.expect(usize::cast_from(stage));
    }
    let mut full = usize::cast_from(0u32);
    let mut free = usize::cast_from(comptime!(count - 1));
    for slab in 0..slabs {
        // Once every unit is here, all have also finished with the stage that fills next.
        gates.pass(full);
        let transfers = F::transfers(feed, slab + comptime!(count - 1));
        let (read, write) = (full * size, free * size);
        if comptime!(scheme.tensor_cores) {
            // The copies, and the loads for the next step, hide among the multiplications.
            let steps = comptime!(scheme.tile.slab / 2);
            let mut fragments = Sequence::<Fragments>::new();
            fragments.push(Fragments::load::<S, N>(&stages, read, 0usize, scheme));
            #[unroll]
            for step in 0..steps {
                if comptime!(step + 1 < steps) {
                    let next = comptime!(step + 1);
                    fragments.push(Fragments::load::<S, N>(&stages, read, next, scheme));
                }
                copy::<E, S, N>(
                    rows,
                    columns,
                    &mut stages,
                    &transfers,
                    write,
                    step,
                    steps,
                    scheme,
                );
                fragments.index(step).multiply::<M>(&mut sums, scheme);
            }
        } else {
            copy::<E, S, N>(
                rows,
                columns,
                &mut stages,
                &transfers,
                write,
                0usize,
                1usize,
                scheme,
            );
            multiply_plainly::<S, N>(&mut sums, &stages, read, scheme);
        }
        gates.expect(free);
        free = full;
        full = following(full, count);
    }
    if comptime!(scheme.asynchronous) {
        // No copy may outlive the cube.
        for _ in 1..count {
            gates.pass(full);
            full = following(full, count);
        }
    }
    sums
}

#[cube]
fn following(stage: usize, #[comptime] count: usize) -> usize {
    select(stage + 1 == count, usize::cast_from(0u32), stage + 1)
}

/// Starts one of `parts` shares of the transfers to the stage at `start`.
#[cube]
#[allow(clippy::too_many_arguments)]
fn copy<E: Float, S: Float, N: Size>(
    rows: &Array<Vector<E, N>>,
    columns: &Array<Vector<E, N>>,
    stages: &mut SharedMemory<Vector<S, N>>,
    transfers: &Transfers,
    start: usize,
    #[comptime] part: usize,
    #[comptime] parts: usize,
    #[comptime] scheme: Scheme,
) {
    let of_rows = transfers.rows.len();
    let of_columns = transfers.columns.len();
    let all = comptime!(of_rows + of_columns);
    #[unroll]
    for at in comptime!(all * part / parts)..comptime!(all * (part + 1) / parts) {
        if comptime!(at < of_rows) {
            copy_one::<E, S, N>(rows, stages, transfers.rows.index(at), start, scheme);
        } else {
            let transfer = transfers.columns.index(comptime!(at - of_rows));
            copy_one::<E, S, N>(columns, stages, transfer, start, scheme);
        }
    }
}

#[cube]
fn copy_one<E: Float, S: Float, N: Size>(
    operand: &Array<Vector<E, N>>,
    stages: &mut SharedMemory<Vector<S, N>>,
    transfer: &Transfer,
    start: usize,
    #[comptime] scheme: Scheme,
) {
    let to = start + transfer.to;
    if comptime!(scheme.asynchronous) {
        let end = transfer.from + usize::cast_from(transfer.real);
        copy_async_checked(
            &operand.slice(transfer.from, end).downcast(),
            &mut stages.slice_mut(to, to + 1),
            comptime!(scheme.chunk as u32),
        );
    } else {
        // Without a branch, a unit's loads are all in flight at once.
        let from = select(transfer.real, transfer.from, usize::cast_from(0u32));
        let chunk = Vector::<S, N>::cast_from(operand[from]);
        stages[to] = select(transfer.real, chunk, Vector::new(S::from_int(0)));
    }
}

/// A barrier for each stage, which opens when every unit has come and every copy has landed.
#[derive(CubeType)]
struct Gates {
    barriers: Sequence<Shared<Barrier>>,
}

#[cube]
impl Gates {
    fn new(#[comptime] scheme: Scheme) -> Gates {
        let mut barriers = Sequence::new();
        if comptime!(scheme.asynchronous) {
            #[unroll]
            for _ in 0..scheme.tile.stages {
                let barrier = Barrier::shared_uninit();
                if UNIT_POS == 0 {
                    barrier.init_manual(CUBE_DIM);
                }
                barriers.push(barrier);
            }
            sync_cube();
        }
        Gates { barriers }
    }

    /// Makes the stage's gate wait for this unit's copies so far.
    fn expect(&self, stage: usize) {
        #[unroll]
        for at in 0..self.barriers.len() {
            if stage == at {
                self.barriers.index(at).commit_copy_async();
            }
        }
    }

    fn pass(&self, stage: usize) {
        let count = self.barriers.len();
        if comptime!(count == 0) {
            sync_cube();
        }
        #[unroll]
        for at in 0..count {
            if stage == at {
                self.barriers.index(at).arrive_and_wait();
            }
        }
    }
}
