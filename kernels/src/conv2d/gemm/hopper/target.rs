//! The output or the input gradient. Each phase is a matrix, and a slab is some channels of one tap.

use crate::{
    Error, View,
    compat::*,
    conv2d::{
        gemm::tma,
        launch::Convolution,
        window::{Window, window},
    },
    cuda::hopper::{copy_patches, prefetch_map},
    dtype,
    gemm::{
        epilogue::Epilogue,
        load::maps::{map, request},
        mainloop::wgmma::{Producer, Ring, WgmmaConfig, corner, take_roles},
        schedule::{Cut, Schedule, Work},
    },
    transform::Outputs,
};

#[derive(CubeType, CubeLaunch)]
struct Patches {
    source: TensorMap<u32, Im2col>,
    weight: TensorMap<u32, Tiled>,
    window: Window,
    /// The slabs of a tap.
    tap_slabs: usize,
    /// The lowest row and column of the source's map.
    top: i32,
    left: i32,
}

#[cube]
impl Producer for Patches {
    fn prefetch(this: &Self) {
        prefetch_map::<Im2col>(&this.source);
        prefetch_map::<Tiled>(&this.weight);
    }

    fn slabs(this: &Self, work: &Work) -> usize {
        let (down, across) = this.window.nth_phase(work.matrix);
        max(
            down.taps * across.taps * this.tap_slabs,
            usize::cast_from(1u32),
        )
    }

    fn produce(this: &Self, work: &Work, ring: &mut Ring, #[comptime] config: WgmmaConfig) {
        let (window, top, left) = (&this.window, this.top as u32, this.left as u32);
        let (of_pixels, of_filters) = (comptime!(config.side_of(0)), comptime!(config.side_of(1)));
        let (down, across) = window.nth_phase(work.matrix);
        let (image, row, column) = window.locate(corner(work, of_pixels, config));
        let (row, column) = (
            (row * window.down.step) as u32,
            (column * window.across.step) as u32,
        );
        let filter = corner(work, of_filters, config);

        // A phase without taps takes the slab after the last channel, which is zeros.
        let is_empty = down.taps * across.taps == 0;
        let zero = usize::cast_from(0u32);
        let mut slab = select(is_empty, this.tap_slabs, zero);
        let mut y = usize::cast_from(0u32);
        let mut x = usize::cast_from(0u32);
        let mut tap = Array::<u32>::new(3usize);
        for _ in 0..Patches::slabs(this, work) {
            let below = (down.origin + y * window.down.gap) as u32 - top;
            let beside = (across.origin + x * window.across.gap) as u32 - left;
            let in_kernel = window.down.in_kernel(&down, y) * window.across.kernel
                + window.across.in_kernel(&across, x);
            tap[2] = in_kernel as u32;
            let stage = ring.acquire();
            copy_patches(
                stage.panel(of_pixels, 0usize, config),
                &this.source,
                stage.full,
                (slab * comptime!(config.depth())) as u32,
                column + left,
                row + top,
                image as u32,
                select(is_empty, 0u32, beside),
                select(is_empty, 0u32, below),
            );
            request(
                &this.weight,
                &mut tap,
                3usize,
                filter,
                slab,
                &stage,
                of_filters,
                config,
            );
            slab += 1;
            if slab == this.tap_slabs {
                slab = zero;
                x += 1;
                if x == across.taps {
                    x = zero;
                    y += 1;
                }
            }
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn wgmma_target<S: Float, N: Size>(
    patches: &Patches,
    schedule: &Schedule,
    epilogue: &Epilogue,
    outputs: &mut Outputs,
    #[comptime] config: WgmmaConfig,
    #[define(S)] _handed: StorageType,
) {
    take_roles::<S, N, Patches>(patches, schedule, epilogue, outputs, config);
}

pub(super) fn launch<R: Runtime>(
    call: &Convolution<R>,
    [source, weight]: [&View; 2],
    config: WgmmaConfig,
    cut: Cut,
) -> Result<(), Error> {
    let (problem, chunk) = (call.problem, 16 / config.dtype.size());
    let source = call.images(source, 1, chunk, tma::has_strides)?;
    let weight = call.filters(weight, chunk)?;
    let [_, filters, height, width, channels] = weight.layout.shape[..] else {
        unreachable!("weights have five axes")
    };
    let taps = height * width;
    let axes = [(channels, 1), (filters, taps * channels), (taps, channels)];
    let patches = PatchesLaunch::new(
        tma::patches::<R>(problem, config.tile[config.side_of(0)], &source),
        map::<R>(weight.handle.clone(), &axes, config.side_of(1), config),
        window::<R>(problem, [0; 3], true),
        channels.div_ceil(config.depth()),
        tma::origin(problem, 0),
        tma::origin(problem, 1),
    );
    let (grid, units) = config.launch_shape(cut, call.limits);
    let mut stores = call.stores(1, true);
    // Sums of 16 bits have been rounded on their way.
    if config.handed != dtype::F32 {
        stores.rounded = dtype::F32;
    }
    let (epilogue, outputs) = stores.arguments::<R>(config.run());
    // SAFETY: the accelerator keeps within its maps, and the epilogue guards its own tensors.
    unsafe {
        wgmma_target::launch_unchecked(
            call.client,
            grid,
            units,
            call.address(&[&source, &weight])?,
            config.run(),
            patches,
            cut.schedule::<R>(),
            epilogue,
            outputs,
            config,
            config.handed.into(),
        );
    }
    Ok(())
}
