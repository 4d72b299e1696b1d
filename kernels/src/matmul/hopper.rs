//! A cube for each multiprocessor, in the three roles of [the `wgmma` loop](crate::gemm::mainloop::wgmma).

use super::launch::Matmul;
use crate::{
    compat::*,
    cuda::hopper::{address_of, fence_proxy, prefetch_map},
    dtype,
    gemm::{
        epilogue::{Epilogue, Stores},
        load::maps::{Batches, batches, map},
        mainloop::wgmma::{Handover, Ring, WgmmaConfig, multiply_group},
        schedule::{Schedule, Work},
        tile::PLANE,
    },
    transform::Outputs,
};

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
fn matmul_wgmma<E: Float, S: Float, N: Size>(
    left: &TensorMap<E, Tiled>,
    right: &TensorMap<E, Tiled>,
    batches: &Batches,
    schedule: &Schedule,
    epilogue: &Epilogue,
    outputs: &mut Outputs,
    #[comptime] config: WgmmaConfig,
    #[define(E, S)] _types: [StorageType; 2],
) {
    let multipliers = comptime!(4 * config.groups() as u32);
    let memory =
        aligned_shared_memory::<Vector<S, N>>(comptime!(config.shared_bytes() / 16), 1024usize);
    let mut address = 0u32;
    address_of::<Vector<S, N>>(&mut address, &memory);
    let plane = plane_broadcast(UNIT_POS / PLANE as u32, 0u32);
    if plane == multipliers {
        prefetch_map::<E>(left);
        prefetch_map::<E>(right);
    }
    let mut ring = Ring::new(address, config);
    let mut handover = Handover::new(address, config);
    fence_proxy();
    sync_cube();

    let (first, step) = (CUBE_POS_X as usize, CUBE_COUNT_X as usize);
    if plane < multipliers {
        let mut sums = Array::<f32>::new(comptime!(config.tile[1] / 2));
        for number in range_stepped(first, schedule.count, step) {
            multiply_group(
                &mut sums,
                &mut ring,
                schedule.work(number).slabs as u32,
                plane,
                config,
            );
            handover.give(&sums, plane);
        }
    } else if plane > multipliers {
        let unit = (UNIT_POS - comptime!((multipliers + 1) * PLANE as u32)) as usize;
        for number in range_stepped(first, schedule.count, step) {
            let work = schedule.work(number);
            let row = corner(&work, comptime!(usize::from(config.turned)), config);
            let column = corner(&work, comptime!(usize::from(!config.turned)), config);
            handover.take::<S, N>(&memory, epilogue, outputs, work.part, row, column, unit);
        }
    } else if UNIT_POS.is_multiple_of(PLANE as u32) {
        for number in range_stepped(first, schedule.count, step) {
            let work = schedule.work(number);
            let row = corner(&work, 0usize, config) as u32;
            let column = corner(&work, 1usize, config) as u32;
            let mut rows = batches.corner(work.matrix, 0usize);
            let mut columns = batches.corner(work.matrix, 1usize);
            for slab in work.first_slab as u32..(work.first_slab + work.slabs) as u32 {
                let (full, stage) = (ring.acquire(), ring.address());
                batches.request::<E>(left, &mut rows, row, slab, stage, full, 0usize, config);
                batches.request::<E>(
                    right,
                    &mut columns,
                    column,
                    slab,
                    stage,
                    full,
                    1usize,
                    config,
                );
                ring.advance();
            }
        }
    }
}

/// The first row (`side` 0) or column of a tile.
#[cube]
fn corner(work: &Work, #[comptime] side: usize, #[comptime] config: WgmmaConfig) -> usize {
    let tile = if comptime!(side == 0) {
        work.row
    } else {
        work.column
    };
    tile * comptime!(config.tile[side])
}

pub(super) fn launch<R: Runtime>(
    call: &Matmul<R>,
    config: WgmmaConfig,
    splits: usize,
    stores: &Stores,
) {
    let (product, tile) = (&call.product, config.tile);
    let [left, right] = [0, 1].map(|side| {
        let skipped = product.firsts[side] * config.dtype.size();
        let handle = call.operands[side].clone().offset_start(skipped as u64);
        map::<R>(
            handle,
            &product.axes(side, config.across[side]),
            side,
            config,
        )
    });
    let cut = product.cut([tile[0], tile[1], config.depth()], splits);
    let cubes = cut.count().min(call.limits.multiprocessors);
    let run = 16 / config.handed.size();
    // Sums of 16 bits have been rounded on their way.
    let stores = Stores {
        rounded: dtype::F32,
        ..stores.clone()
    };
    let (epilogue, outputs) = stores.arguments::<R>(run);
    // SAFETY: the accelerator keeps within its maps, and the epilogue guards its own tensors.
    unsafe {
        matmul_wgmma::launch_unchecked(
            call.client,
            CubeCount::new_1d(cubes as u32),
            CubeDim::new_1d(config.units() as u32),
            call.address,
            run,
            left,
            right,
            batches::<R>(&product.matrices),
            cut.schedule::<R>(),
            epilogue,
            outputs,
            config,
            [config.dtype, config.handed].map(Into::into),
        );
    }
}
