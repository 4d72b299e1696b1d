//! The product on [the `wgmma` loop](crate::gemm::mainloop::wgmma).

use super::launch::Matmul;
use crate::{
    compat::*,
    cuda::hopper::prefetch_map,
    dtype,
    gemm::{
        epilogue::{Epilogue, Stores},
        load::maps::{Batches, batches, map, request},
        mainloop::wgmma::{Producer, Ring, WgmmaConfig, corner, take_roles},
        schedule::{Schedule, Work},
    },
    transform::Outputs,
};

#[derive(CubeType, CubeLaunch)]
struct Matrices {
    left: TensorMap<u32, Tiled>,
    right: TensorMap<u32, Tiled>,
    batches: Batches,
}

#[cube]
impl Producer for Matrices {
    fn prefetch(this: &Self) {
        prefetch_map::<Tiled>(&this.left);
        prefetch_map::<Tiled>(&this.right);
    }

    fn slabs(_this: &Self, work: &Work) -> usize {
        work.slabs
    }

    fn produce(this: &Self, work: &Work, ring: &mut Ring, #[comptime] config: WgmmaConfig) {
        let (row, column) = (corner(work, 0usize, config), corner(work, 1usize, config));
        let mut rows = this.batches.corner(work.matrix, 0usize);
        let mut columns = this.batches.corner(work.matrix, 1usize);
        let rank = comptime!(2 + this.batches.axes);
        for slab in work.first_slab..work.first_slab + work.slabs {
            let stage = ring.acquire();
            request(
                &this.left, &mut rows, rank, row, slab, &stage, 0usize, config,
            );
            request(
                &this.right,
                &mut columns,
                rank,
                column,
                slab,
                &stage,
                1usize,
                config,
            );
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn matmul_wgmma<S: Float, N: Size>(
    matrices: &Matrices,
    schedule: &Schedule,
    epilogue: &Epilogue,
    outputs: &mut Outputs,
    #[comptime] config: WgmmaConfig,
    #[define(S)] _handed: StorageType,
) {
    take_roles::<S, N, Matrices>(
        matrices,
        schedule,
        &Sequence::new(),
        epilogue,
        outputs,
        &mut Sequence::new(),
        config,
    );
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
    let (grid, units) = config.launch_shape(cut, call.limits);
    // Sums of 16 bits have been rounded on their way.
    let stores = Stores {
        rounded: dtype::F32,
        ..stores.clone()
    };
    let (epilogue, outputs) = stores.arguments::<R>(config.run());
    // SAFETY: the accelerator keeps within its maps, and the epilogue guards its own tensors.
    unsafe {
        matmul_wgmma::launch_unchecked(
            call.client,
            grid,
            units,
            call.address,
            config.run(),
            MatricesLaunch::new(left, right, batches::<R>(&product.matrices)),
            cut.schedule::<R>(),
            epilogue,
            outputs,
            config,
            config.handed.into(),
        );
    }
}
