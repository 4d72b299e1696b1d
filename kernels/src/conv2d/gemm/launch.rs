use super::{
    target::{self, gemm_target},
    tma::{self, tma_weights},
    weights::{self, gemm_weights},
};
use crate::{
    Error, Layout, View,
    compat::*,
    conv2d::{finish::finish, launch::Convolution, window::window},
    dtype,
    gemm::TileConfig,
    layout::BufferArg,
};

/// A source of this size stays in an H100's second cache.
const CACHED_BYTES: usize = 16 << 20;
/// With fewer products for each element, a pass takes the time of its stores.
const DEEP: usize = 256;

/// Launches the output or the input gradient.
pub(crate) fn target<R: Runtime>(
    call: &Convolution<R>,
    [source, weight]: [&View; 2],
    config: TileConfig,
) -> Result<(), Error> {
    let (problem, tile, piece) = (call.problem, config.tile, config.piece);
    let (groups, [depth, channels]) = (problem.options.groups, problem.group_channels());
    let source = call.images(source, groups, piece, |_| true)?;
    let weight = call.filters(weight, piece, piece)?;
    let (strides, plain) = strides_in_pieces(call, &source.layout, piece);
    let (tap_pieces, taps) = (depth.div_ceil(piece), problem.taps(1));
    let column_tiles = channels.div_ceil(tile.cube[1]);
    let phases = problem.phases(0) * problem.phases(1);
    let row_tiles = problem.pixels().div_ceil(tile.cube[0]);
    let cubes = row_tiles * phases * groups * column_tiles;
    // With the deepest phase first, the shallow ones fill the gaps at the end. But each phase reads
    // the source, so a large one must be shared while the cache has it.
    let cached = source.layout.elements() * problem.dtype.size() <= CACHED_BYTES;
    let together = if cached && problem.depth() >= DEEP {
        row_tiles
    } else {
        1
    };
    let (epilogue, outputs) = call.stores(groups, true).arguments::<R>(config.run());
    let window = window::<R>(problem, [strides[0], strides[1], strides[2]], false);
    let sizes = target::SizesLaunch::new(
        column_tiles,
        groups,
        strides[3],
        together,
        tap_pieces,
        weight.layout.shape[4] / piece,
        taps,
        (taps - 1).max(1),
        plain,
    );
    let (grid, units) = (
        call.limits.grid(cubes),
        CubeDim::new_1d(tile.units() as u32),
    );
    let (address, types) = (
        call.address(&[&source, &weight])?,
        config.types(problem.dtype),
    );
    // SAFETY: positions are clamped for loads and guarded for stores; a piece off the image, the
    // depth or the channels reads nothing, or the first; both operands hold whole, aligned pieces.
    unsafe {
        gemm_target::launch_unchecked(
            call.client,
            grid,
            units,
            address,
            piece,
            source.array::<R>(),
            weight.array::<R>(),
            epilogue,
            outputs,
            window,
            sizes,
            config,
            types,
        );
    }
    Ok(())
}

/// Launches the weight gradient, in at most `splits` splits.
pub(crate) fn weight_gradient<R: Runtime>(
    call: &Convolution<R>,
    [input, gradient]: [&View; 2],
    config: TileConfig,
    splits: usize,
) -> Result<(), Error> {
    let (problem, tile, piece) = (call.problem, config.tile, config.piece);
    let (groups, [channels, filters]) = (problem.options.groups, problem.group_channels());
    let [.., height, width] = problem.weight;
    let suits = |layout: &Layout| !tile.tma || tma::has_strides(layout);
    let input = call.images(input, groups, piece, suits)?;
    let is_plain = |layout: &Layout| suits(layout) && pixel_stride(layout).is_some();
    let gradient = call.images(gradient, groups, piece, is_plain)?;
    let gradient_stride = pixel_stride(&gradient.layout).expect("a compact copy is plain");
    let (strides, plain) = strides_in_pieces(call, &input.layout, piece);

    let share = problem
        .pixels()
        .div_ceil(splits)
        .next_multiple_of(config.depth());
    let splits = problem.pixels().div_ceil(share);
    let padded = channels.next_multiple_of(piece);
    let stored = if splits == 1 {
        problem.dtype
    } else {
        dtype::F32
    };
    let layout = Layout::row_major(stored, &[splits, groups, filters, height, width, padded]);
    let finished = splits == 1 && padded == channels;
    let mut parts = match finished {
        true => call.result.clone(),
        false => View::empty(call.client, layout),
    };
    let columns = height * width * padded;
    let tiles = [
        filters.div_ceil(tile.cube[0]),
        columns.div_ceil(tile.cube[1]),
    ];
    let stored = BufferArg::of(&parts, config.run());
    let window = window::<R>(problem, [strides[0], strides[1], strides[2]], false);
    let sizes = weights::SizesLaunch::new(
        tiles[1],
        tiles[0],
        groups,
        share,
        filters,
        gradient_stride / piece,
        gradient.layout.strides[3] / piece,
        strides[3],
        columns / piece,
        padded / piece,
        width,
        plain && !tile.tma,
    );
    let grid = call.limits.grid(splits * groups * tiles[0] * tiles[1]);
    let (units, types) = (
        CubeDim::new_1d(tile.units() as u32),
        config.types(problem.dtype),
    );
    let address = call.address(&[&input, &gradient, &parts])?;
    // SAFETY: stores are guarded; a piece off the image, the split or the product reads nothing, or
    // the first; both operands hold whole, aligned pieces. The accelerator keeps within its maps.
    unsafe {
        match tile.tma {
            true => tma_weights::launch_unchecked(
                call.client,
                grid,
                units,
                address,
                piece,
                tma::gradients::<R>(problem, config, &gradient, gradient_stride),
                tma::patches::<R>(problem, config.depth(), &input),
                stored,
                window,
                sizes,
                config,
                [types[0], types[2]],
            ),
            false => gemm_weights::launch_unchecked(
                call.client,
                grid,
                units,
                address,
                piece,
                gradient.array::<R>(),
                input.array::<R>(),
                stored,
                window,
                sizes,
                config,
                types,
            ),
        }
    }
    if finished {
        return Ok(());
    }
    parts.layout.shape[5] = channels;
    finish(call, &parts)
}

/// The distance between positions, if it is the same from one row and one image to the next.
pub(super) fn pixel_stride(images: &Layout) -> Option<usize> {
    match &images.merged(0..3)[..] {
        [pixels] => Some(pixels.strides[0]),
        _ => None,
    }
}

/// The strides of the source's images, rows, columns and groups; and whether it is itself the
/// matrix of patches, whose rows are then a column's stride apart.
fn strides_in_pieces<R: Runtime>(
    call: &Convolution<R>,
    source: &Layout,
    piece: usize,
) -> ([usize; 4], bool) {
    let mut strides = [0, 1, 2, 3].map(|axis| source.strides[axis]);
    let plain = pixel_stride(source).filter(|_| call.problem.is_pointwise());
    strides[2] = plain.unwrap_or(strides[2]);
    (strides.map(|stride| stride / piece), plain.is_some())
}
