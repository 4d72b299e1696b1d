//! The output or the input gradient. Each phase is a matrix, and a slab is some channels of one tap.
//!
//! All taps take the same channels before any takes the next, so that the cache still has what they share.
//! Phases differ in depth, so each is split by its own number of slabs.

use crate::{
    Error, Layout, View,
    compat::*,
    conv2d::{
        gemm::tma,
        launch::Convolution,
        window::{Window, window},
    },
    cuda::hopper::{copy_patches, prefetch_map},
    dtype,
    gemm::{
        epilogue::{Epilogue, Stores},
        finish::{finish, parts},
        load::maps::{map, request},
        mainloop::wgmma::{Bias, BiasLaunch, Producer, Ring, WgmmaConfig, corner, take_roles},
        schedule::{Cut, Schedule, Work},
    },
    layout::{Buffer, BufferArg, Divisor},
    transform::Outputs,
};

#[derive(CubeType, CubeLaunch)]
struct Patches {
    source: TensorMap<u32, Im2col>,
    weight: TensorMap<u32, Tiled>,
    window: Window,
    /// The slabs of a tap.
    tap_slabs: usize,
    splits: Divisor,
    /// The lowest row and column of the source's map.
    top: i32,
    left: i32,
}

#[cube]
impl Patches {
    /// The first slab of `work` in its phase, and how many it has. They may be none.
    fn range(&self, work: &Work) -> (usize, usize) {
        let (down, across) = self.window.nth_phase(work.matrix);
        let all = down.taps * across.taps * self.tap_slabs;
        let (share, _) = self.splits.div_mod(all + self.splits.len() - 1);
        let first = min((work.part - work.matrix * self.splits.len()) * share, all);
        (first, min(share, all - first))
    }
}

#[cube]
impl Producer for Patches {
    fn prefetch(this: &Self) {
        prefetch_map::<Im2col>(&this.source);
        prefetch_map::<Tiled>(&this.weight);
    }

    fn slabs(this: &Self, work: &Work) -> usize {
        let (_, slabs) = this.range(work);
        max(slabs, usize::cast_from(1u32))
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

        // Work without slabs takes the one after the last channel, which is zeros.
        let (first, slabs) = this.range(work);
        let (is_empty, zero) = (slabs == 0, usize::cast_from(0u32));
        let mut slab = select(is_empty, this.tap_slabs, zero);
        let mut y = usize::cast_from(0u32);
        let mut x = usize::cast_from(0u32);
        if first > 0 && !is_empty {
            let rows = first / across.taps;
            slab = rows / down.taps;
            y = rows % down.taps;
            x = first % across.taps;
        }
        let mut tap = Array::<u32>::new(3usize);
        for _ in 0..max(slabs, usize::cast_from(1u32)) {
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
            x += 1;
            if x == across.taps {
                x = zero;
                y += 1;
                if y == down.taps {
                    y = zero;
                    slab += 1;
                }
            }
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn wgmma_target<S: Float, N: Size>(
    patches: &Patches,
    schedule: &Schedule,
    bias: &Sequence<Bias>,
    epilogue: &Epilogue,
    outputs: &mut Outputs,
    measured: &mut Sequence<Buffer>,
    #[comptime] config: WgmmaConfig,
    #[define(S)] _handed: StorageType,
) {
    take_roles::<S, N, Patches>(patches, schedule, bias, epilogue, outputs, measured, config);
}

pub(super) fn launch<R: Runtime>(
    call: &Convolution<R>,
    [source, weight]: [&View; 2],
    config: WgmmaConfig,
    mut cut: Cut,
) -> Result<(), Error> {
    let (problem, chunk) = (call.problem, 16 / config.dtype.size());
    let source = call.images(source, 1, chunk, tma::has_strides)?;
    let weight = call.filters(weight, chunk, config.depth())?;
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
        cut.splits,
        tma::origin(problem, 0),
        tma::origin(problem, 1),
    );
    let (mut grid, units) = config.launch_shape(cut, call.limits);
    let kept = (config.keeping_columns(cut, call.limits)).filter(|_| call.after.measures);
    if let Some((ordered, parts)) = kept {
        cut = ordered;
        grid = CubeCount::new_1d((parts * cut.tiles[config.side_of(1)]) as u32);
        let layout = Layout::row_major(dtype::F32, &[parts, 3, filters]);
        _ = call.moments.set(View::empty(call.client, layout));
    }
    let (bias, stores) = match cut.splits {
        // The sums have their bias and are rounded when they are handed over.
        1 => (
            call.after.bias,
            Stores {
                rounded: dtype::F32,
                ..call.stores_with(None, 1, true)
            },
        ),
        _ => (None, call.stores(1, true)),
    };
    let bias =
        bias.map(|it| BiasLaunch::new(BufferArg::of(it, 1), it.layout.strides[0], filters - 1));
    let measured = call.moments.get().map(|parts| BufferArg::of(parts, 1));
    let parts = (cut.splits > 1).then(|| parts(call.client, &stores, cut.splits));
    let first = (parts.as_ref()).map(|parts| Stores::plain(parts, filters));
    let (epilogue, outputs) = (first.as_ref().unwrap_or(&stores)).arguments::<R>(config.run());
    let address = call.address(&[&source, &weight, parts.as_ref().unwrap_or(&weight)])?;
    // SAFETY: the accelerator keeps within its maps, and the epilogue guards its own tensors.
    unsafe {
        wgmma_target::launch_unchecked(
            call.client,
            grid,
            units,
            address,
            config.run(),
            patches,
            cut.schedule::<R>(),
            bias.into_iter().collect(),
            epilogue,
            outputs,
            measured.into_iter().collect(),
            config,
            config.handed.into(),
        );
    }
    if let Some(parts) = &parts {
        finish(
            call.client,
            call.limits,
            address,
            (parts, cut.splits),
            &stores,
        );
    }
    Ok(())
}
