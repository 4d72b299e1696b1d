//! The output or the input gradient. Each phase is a matrix, and a slab is some channels of one tap.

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
        load::maps::{map, request},
        mainloop::wgmma::{Producer, Ring, WgmmaConfig, corner, take_roles},
        schedule::{Cut, Schedule, Work},
    },
    layout::{Axis, merge},
    transform::{Binary, Expression, Outputs},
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
    let weight = call.in_vectors(call.weights(weight), chunk, Layout::is_row_major)?;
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
    let (epilogue, outputs) = stores(call).arguments::<R>(config.run());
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

/// Adds the bias, and puts each phase's positions between those of the others.
fn stores<R: Runtime>(call: &Convolution<R>) -> Stores {
    let (
        problem,
        Layout {
            shape,
            strides,
            dtype,
        },
    ) = (call.problem, &call.result.layout);
    let mut expression = Expression::identity();
    if call.bias.is_some() {
        let (sums, bias) = (expression.result(), expression.input(1));
        expression.binary(Binary::Add, sums, bias);
    }
    // The last positions of a phase may lie outside the target.
    let overhangs = |axis: &usize| !shape[*axis].is_multiple_of(problem.phases(axis - 2));
    let bounded = Vec::from_iter([2, 3].into_iter().filter(overhangs));
    let along = |axis: usize, len: usize, step: usize| {
        let of_bias = call
            .bias
            .map(|bias| bias.layout.strides[0] * usize::from(axis == 1));
        let coordinates = bounded.iter().map(|&own| step * usize::from(own == axis));
        let strides = [strides[axis] * step]
            .into_iter()
            .chain(of_bias)
            .chain(coordinates);
        Axis {
            len,
            strides: strides.collect(),
        }
    };
    let positions =
        [1, 0].map(|axis| along(2 + axis, problem.positions(axis), problem.phases(axis)));
    let rows = positions.into_iter().chain([along(0, shape[0], 1)]);
    Stores {
        outputs: vec![(expression.result(), call.result.handle.clone(), *dtype)],
        expression,
        product: 0,
        rounded: dtype::F32,
        tensors: Vec::from_iter(call.bias.map(|bias| (bias.handle.clone(), *dtype))),
        matrices: Vec::from([1, 0].map(|axis| along(2 + axis, problem.phases(axis), 1))),
        rows: merge(rows, 0),
        columns: along(1, shape[1], 1),
        room: shape[1],
        bounds: bounded.iter().map(|&axis| shape[axis]).collect(),
    }
}
