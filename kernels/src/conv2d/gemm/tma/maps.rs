//! Describes the operands to the accelerator.

use cubecl::zspace::Strides;

use crate::{
    Layout, Limits, View,
    compat::*,
    conv2d::{Pass, Problem},
    dtype,
    gemm::TileConfig,
};

/// The accelerator takes a corner, and the distance of a tap, in 8 bits.
const REACH: usize = 63;
/// Its widest stride between positions, and the most lines of a panel.
const STRIDE: usize = 8;
const LINES: usize = 256;
/// The chunks in a line of a panel: the 128 bytes over which the accelerator swizzles.
const PANEL: usize = 8;

/// Whether the accelerator can find the patches of `problem`.
pub(crate) fn reaches(problem: &Problem) -> bool {
    let options = problem.options;
    let near = |axis: usize| {
        let reach = (problem.weight[2 + axis] - 1) * options.dilation[axis];
        let [_, upper] = corners(problem, axis);
        reach.max(options.padding[axis]) <= REACH
            && upper.unsigned_abs() as usize <= REACH
            && options.stride[axis] <= STRIDE
    };
    options.groups == 1 && (0..2).all(near) && problem.pixels() < Limits::NARROW_ELEMENTS / 2
}

/// Whether it can copy the operands of `problem` for the `mma` loop.
pub(crate) fn takes(problem: &Problem, config: &TileConfig) -> bool {
    // A panel must not run from one tap into the next.
    let channels = problem.group_channels()[0];
    let whole_taps = channels.is_multiple_of(PANEL * config.chunk) || problem.weight[2..] == [1, 1];
    let in_panels =
        |side: usize| config.side(side).panel == PANEL && config.side(side).lines <= LINES;
    problem.pass == Pass::WeightGradient
        && problem.dtype == dtype::F32
        && reaches(problem)
        && whole_taps
        && (0..2).all(in_panels)
}

/// Whether a tensor repeats no element.
pub(crate) fn has_strides(layout: &Layout) -> bool {
    let mut axes = layout.shape.iter().zip(&layout.strides);
    axes.all(|(&len, &stride)| len == 1 || stride > 0)
}

/// Along an axis, a coordinate of the source before which no phase begins.
pub(crate) fn origin(problem: &Problem, axis: usize) -> i32 {
    let options = problem.options;
    let padding = options.padding[axis] as i32;
    match problem.pass {
        Pass::InputGradient => {
            let reach = (problem.weight[2 + axis] - 1) * options.dilation[axis];
            -(reach as i32 - padding).div_euclid(options.stride[axis] as i32)
        }
        _ => -padding,
    }
}

/// How far the first and the last position lie from the source's first and last element.
fn corners(problem: &Problem, axis: usize) -> [i32; 2] {
    let covered = (problem.positions(axis) - 1) * problem.distances(axis)[0] + 1;
    let surplus = covered as i64 - problem.source_and_target()[0][2 + axis] as i64;
    let lower = origin(problem, axis);
    [lower, lower.saturating_add(surplus as i32)]
}

/// The patches of `images`, which are `[images, height, width, 1, channels]`, at so many `positions`.
pub(crate) fn patches<R: Runtime>(
    problem: &Problem,
    positions: usize,
    images: &View,
) -> Arg<R, TensorMap<u32, Im2col>> {
    let corner = |end: usize| Vec::from([0, 1].map(|axis| corners(problem, axis)[end]));
    let format = Im2colArgs {
        pixel_box_lower_corner: corner(0),
        pixel_box_upper_corner: corner(1),
        channels_per_pixel: (PANEL * 16 / problem.dtype.size()) as u32,
        pixels_per_column: positions as u32,
    };
    let Layout { shape, strides, .. } = &images.layout;
    let axes = [0, 1, 2, 4].map(|axis| (shape[axis], strides[axis]));
    let [down, across] = [0, 1].map(|axis| problem.distances(axis)[0]);
    map::<R, Im2col>(format, images, &axes)
        .with_elem_stride(Strides::from(vec![1, down, across, 1]))
}

/// The output's `gradient`, whose positions are `stride` apart.
pub(crate) fn gradients<R: Runtime>(
    problem: &Problem,
    config: TileConfig,
    gradient: &View,
    stride: usize,
) -> Arg<R, TensorMap<u32, Tiled>> {
    let axes = [(problem.pixels(), stride), (gradient.layout.shape[4], 1)];
    let tile_size = vec![config.side(0).lines, PANEL * config.chunk].into();
    map::<R, Tiled>(TiledArgs { tile_size }, gradient, &axes)
}

/// A map over `axes`, each a length and a stride.
fn map<R: Runtime, K: TensorMapKind>(
    format: K::Args,
    view: &View,
    axes: &[(usize, usize)],
) -> Arg<R, TensorMap<u32, K>> {
    let element = match view.layout.dtype {
        dtype::F32 => dtype::TF32,
        half => half,
    };
    // An axis of length 1 may have any stride, but the accelerator wants an aligned one.
    let stride = |&(len, stride): &(usize, usize)| if len == 1 { 16 } else { stride };
    let shape = Vec::from_iter(axes.iter().map(|&(len, _)| len));
    let strides = Vec::from_iter(axes.iter().map(stride));
    // SAFETY: the axes cover elements of the view alone.
    let tensor =
        unsafe { TensorArg::from_raw_parts(view.handle.clone(), strides.into(), shape.into()) };
    TensorMapArg::new(format, tensor, StorageType::from(element))
        .with_swizzle(TensorMapSwizzle::B128)
}
