//! The weight gradient. A slab is some positions, and each panel of its patches some channels of one tap.
//!
//! `wgmma` reads one operand of f32 only along the depth. So the output's gradient is transposed first.

use crate::{
    Error, Layout, View,
    compat::*,
    conv2d::{
        finish::finish,
        gemm::{launch::pixel_stride, tma},
        launch::Convolution,
        window::{Window, window},
    },
    cuda::hopper::{copy_patches, prefetch_map},
    gemm::{
        epilogue::{Epilogue, Stores},
        load::maps::{map, request},
        mainloop::wgmma::{Producer, Ring, WgmmaConfig, corner, take_roles},
        schedule::{Cut, Schedule, Work},
    },
    layout::Divisor,
    map::copy,
    transform::Outputs,
};

#[derive(CubeType, CubeLaunch)]
struct Positions {
    gradient: TensorMap<u32, Tiled>,
    input: TensorMap<u32, Im2col>,
    window: Window,
    /// The panels of all taps and of one, and the taps in a row.
    panels: usize,
    tap_panels: Divisor,
    taps: Divisor,
    /// The lowest row and column of the input's map.
    top: i32,
    left: i32,
}

#[cube]
impl Producer for Positions {
    fn prefetch(this: &Self) {
        prefetch_map::<Tiled>(&this.gradient);
        prefetch_map::<Im2col>(&this.input);
    }

    fn slabs(_this: &Self, work: &Work) -> usize {
        work.slabs
    }

    fn produce(this: &Self, work: &Work, ring: &mut Ring, #[comptime] config: WgmmaConfig) {
        let (window, depth) = (&this.window, comptime!(config.depth()));
        let (of_filters, of_taps) = (comptime!(config.side_of(0)), comptime!(config.side_of(1)));
        let (filter, first) = (
            corner(work, of_filters, config),
            corner(work, of_taps, config) / depth,
        );
        let mut plain = Array::<u32>::new(2usize);
        for slab in work.first_slab..work.first_slab + work.slabs {
            let (image, row, column) = window.locate(slab * depth);
            let stage = ring.acquire();
            request(
                &this.gradient,
                &mut plain,
                2usize,
                filter,
                slab,
                &stage,
                of_filters,
                config,
            );
            #[unroll]
            for panel in 0..comptime!(config.side(of_taps).panels) {
                // A panel past the last repeats that one, and its sums are not stored.
                let (tap, channels) = this.tap_panels.div_mod(min(first + panel, this.panels - 1));
                let (y, x) = this.taps.div_mod(tap);
                copy_patches(
                    stage.panel(of_taps, panel, config),
                    &this.input,
                    stage.full,
                    (channels * depth) as u32,
                    (column * window.across.step) as u32 + this.left as u32,
                    (row * window.down.step) as u32 + this.top as u32,
                    image as u32,
                    (x * window.across.gap) as u32,
                    (y * window.down.gap) as u32,
                );
            }
        }
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn wgmma_weights<S: Float, N: Size>(
    positions: &Positions,
    schedule: &Schedule,
    epilogue: &Epilogue,
    outputs: &mut Outputs,
    #[comptime] config: WgmmaConfig,
    #[define(S)] _handed: StorageType,
) {
    take_roles::<S, N, Positions>(
        positions,
        schedule,
        &Sequence::new(),
        epilogue,
        outputs,
        &mut Sequence::new(),
        config,
    );
}

pub(super) fn launch<R: Runtime>(
    call: &Convolution<R>,
    [input, gradient]: [&View; 2],
    config: WgmmaConfig,
    cut: Cut,
) -> Result<(), Error> {
    let (problem, chunk) = (call.problem, 16 / config.dtype.size());
    let [filters, channels, height, width] = problem.weight;
    let input = call.images(input, 1, chunk, tma::has_strides)?;
    let (gradient, axes) = if config.across[config.side_of(0)] {
        let is_plain = |layout: &Layout| tma::has_strides(layout) && pixel_stride(layout).is_some();
        let gradient = call.images(gradient, 1, chunk, is_plain)?;
        let stride = pixel_stride(&gradient.layout).expect("a compact copy is plain");
        (gradient, [(filters, 1), (problem.pixels(), stride)])
    } else {
        let mut by_filters = Layout::ordered(config.dtype, &problem.output, &[1, 0, 2, 3]);
        let pitch = problem.pixels().next_multiple_of(config.depth());
        by_filters.strides[1] = pitch;
        let (gradient, _) = copy(call.client, call.limits, gradient.clone(), by_filters)?;
        (gradient, [(problem.pixels(), 1), (filters, pitch)])
    };
    let tap_panels = channels.div_ceil(config.depth());
    let positions = PositionsLaunch::new(
        map::<R>(gradient.handle.clone(), &axes, config.side_of(0), config),
        tma::patches::<R>(problem, config.depth(), &input),
        window::<R>(problem, [0; 3], false),
        height * width * tap_panels,
        tap_panels,
        width,
        tma::origin(problem, 0),
        tma::origin(problem, 1),
    );

    let is_finished = super::is_finished(problem, cut.splits);
    let (dtype, padded) = (config.handed, super::padded(problem));
    let columns = height * width * padded;
    let layout = Layout::row_major(dtype, &[cut.splits, filters, columns]);
    let mut parts = match is_finished {
        true => View {
            layout,
            ..call.result.clone()
        },
        false => View::empty(call.client, layout),
    };
    let (epilogue, outputs) = Stores::plain(&parts, columns).arguments::<R>(config.run());
    let (grid, units) = config.launch_shape(cut, call.limits);
    // SAFETY: the accelerator keeps within its maps, and the epilogue guards its own tensors.
    unsafe {
        wgmma_weights::launch_unchecked(
            call.client,
            grid,
            units,
            call.address(&[&input, &gradient, &parts])?,
            config.run(),
            positions,
            cut.schedule::<R>(),
            epilogue,
            outputs,
            config,
            config.handed.into(),
        );
    }
    if is_finished {
        return Ok(());
    }
    parts.layout = Layout::row_major(dtype, &[cut.splits, 1, filters, height, width, padded]);
    parts.layout.shape[5] = channels;
    finish(call, &parts)
}
