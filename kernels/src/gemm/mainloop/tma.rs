//! The `mma` loop with its operands copied by the tensor memory accelerator (TMA).
//!
//! One unit asks for a whole panel of a stage. The accelerator finds its elements, fills in
//! zeros, shuffles the chunks as [`place`](crate::gemm::tile::place) does, and rounds f32 to TF32.
//!
//! Each stage has a barrier. It opens when the stage has landed and every unit has read the one
//! before, which can then be filled again. The accelerator writes through PTX's async proxy, which
//! a barrier does not order with those reads, so a proxy fence comes before each refill.

use cubecl::prelude::barrier::Barrier;

use super::multiply::Fragments;
use crate::{
    compat::*,
    gemm::{
        accumulator::Accumulator,
        tile::{PLANE, TileConfig},
    },
};

pub(crate) type Cursor = Vector<i32, Const<4>>;

/// Knows where a product finds its operands.
#[cube]
pub(crate) trait Order<E: Float, N: Size>: CubeType {
    /// The coordinates that change from slab to slab.
    fn cursor(this: &Self, slab: usize) -> Cursor;

    /// Asks for a `panel` of the rows' operand (`side` 0) or the columns', for one slab.
    fn request(
        this: &Self,
        barrier: &Barrier,
        into: &mut Stretch<Vector<E, N>>,
        cursor: Cursor,
        #[comptime] side: usize,
        #[comptime] panel: usize,
    );
}

/// The product over `slabs` slabs. `M` is the type that tensor cores take.
#[cube]
pub(crate) fn product<E: Float, M: Float, N: Size, O: Order<E, N>>(
    order: &O,
    slabs: usize,
    #[comptime] config: TileConfig,
) -> Accumulator {
    let (count, size, steps) = (
        comptime!(config.tile.stages),
        comptime!(config.tile.stage_chunks()),
        comptime!(config.tile.slab / 2),
    );
    let ahead = comptime!(count - 1);
    let mut stages = aligned_shared_memory::<Vector<E, N>>(comptime!(count * size), 1024usize);
    let barriers = barriers(count);
    if UNIT_POS == 0 {
        #[unroll]
        for stage in 0..count {
            barriers[stage].init_manual(CUBE_DIM);
        }
        sync_async_proxy_shared();
    }
    sync_cube();
    let plane = plane_broadcast(UNIT_POS / PLANE as u32, 0u32);
    // It is a slab ahead, so that its arithmetic hides among the multiplications.
    let mut cursor = O::cursor(order, usize::cast_from(0u32));
    for slab in 0..min(usize::cast_from(comptime!(ahead as u32)), slabs) {
        fill::<E, N, O>(
            order,
            &barriers[slab],
            &mut stages,
            plane,
            cursor,
            slab,
            false,
            config,
        );
        cursor = O::cursor(order, slab + 1);
    }
    let mut sums = Accumulator::new(config);
    barriers[0].arrive_and_wait();

    let mut read = usize::cast_from(0u32);
    let mut write = usize::cast_from(ahead);
    let mut fragments = Fragments::new(config);
    fragments.load::<E, N>(&stages, read, 0usize);
    for slab in 0..slabs {
        if slab + ahead < slabs {
            fill::<E, N, O>(
                order,
                &barriers[write],
                &mut stages,
                plane,
                cursor,
                write,
                true,
                config,
            );
        }
        cursor = O::cursor(order, slab + count);
        #[unroll]
        for step in 0..comptime!(steps - 1) {
            fragments.load::<E, N>(&stages, read * size, comptime!(step + 1));
            if comptime!(step + 2 < steps) {
                fragments.multiply::<M>(&mut sums, step);
            }
        }
        write = read;
        read = select(read == ahead, usize::cast_from(0u32), read + 1);
        let barrier = &barriers[read];
        declare_token(barrier);
        let token = barrier.arrive();
        fragments.multiply::<M>(&mut sums, comptime!(steps - 2));
        barrier.wait(token);
        fragments.load::<E, N>(&stages, read * size, 0usize);
        fragments.multiply::<M>(&mut sums, comptime!(steps - 1));
    }
    sums
}

/// Asks for a slab. The planes take turns with its panels, so that none falls far behind.
///
/// To `refill` a stage, each plane that asks fences once. Here its last loads have had a step's
/// multiplications in which to land. Before the barrier, every plane would have to wait for them.
#[cube]
fn fill<E: Float, N: Size, O: Order<E, N>>(
    order: &O,
    barrier: &Barrier,
    stages: &mut SharedMemory<Vector<E, N>>,
    plane: u32,
    cursor: Cursor,
    stage: usize,
    #[comptime] refill: bool,
    #[comptime] config: TileConfig,
) {
    #[unroll]
    for at in 0..comptime!(config.side(0).panels() + config.side(1).panels()) {
        let operand = comptime!(usize::from(at >= config.side(0).panels()));
        let panel = comptime!(at - operand * config.side(0).panels());
        let side = comptime!(config.side(operand));
        let len = comptime!(side.lines * side.panel);
        if plane == comptime!((at % config.tile.planes()) as u32) {
            if comptime!(refill && at < config.tile.planes()) {
                sync_async_proxy_shared();
            }
            if plane_elect() {
                let start = stage * comptime!(config.tile.stage_chunks())
                    + comptime!(side.start + panel * len);
                barrier.expect_tx(comptime!(16 * len as u32));
                let mut into = stages.slice_mut(start, start + len);
                O::request(order, barrier, &mut into, cursor, operand, panel);
            }
        }
    }
}
