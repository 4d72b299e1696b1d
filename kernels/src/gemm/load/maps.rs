//! Feeds the `wgmma` loop from matrices, by the tensor memory accelerator.
//!
//! The accelerator fills in zeros past each end, swizzles the lines, and rounds f32 to TF32.

use cubecl::{ir::ElemType, server::Handle};

use crate::{
    compat::*,
    cuda::hopper::copy_box,
    dtype,
    gemm::mainloop::wgmma::{LINE, Stage, WgmmaConfig},
    layout::{Axis, Indexer, indexer},
};

/// A map has five axes at most, of which two are a matrix's.
pub(crate) const MOST_BATCH_AXES: usize = 3;

/// Turns a matrix's number into its coordinates in each operand's map.
#[derive(CubeType, CubeLaunch)]
pub(crate) struct Batches {
    /// Its tensors are the coordinates, the first operand's first.
    coordinates: Indexer,
    #[cube(comptime)]
    pub axes: usize,
}

#[cube]
impl Batches {
    /// The corner of a matrix in an operand's map.
    pub fn corner(&self, matrix: usize, #[comptime] operand: usize) -> Array<u32> {
        let mut corner = Array::<u32>::new(comptime!(2 + self.axes));
        #[unroll]
        for axis in 0..self.axes {
            let at = comptime!(operand * self.axes + axis);
            corner[comptime!(2 + axis)] = self.coordinates.offset(matrix, at) as u32;
        }
        corner
    }
}

/// Asks for a `slab` of one `side`, from row or column `first` on. The matrix's `corner` has `rank` axes.
#[cube]
#[allow(clippy::too_many_arguments)]
pub(crate) fn request(
    map: &TensorMap<u32, Tiled>,
    corner: &mut Array<u32>,
    #[comptime] rank: usize,
    first: usize,
    slab: usize,
    stage: &Stage,
    #[comptime] side: usize,
    #[comptime] config: WgmmaConfig,
) {
    let (depth, across) = (
        comptime!(config.depth() as u32),
        comptime!(usize::from(config.across[side])),
    );
    #[unroll]
    for panel in 0..comptime!(config.side(side).panels) {
        corner[across] = slab as u32 * depth;
        corner[comptime!(1 - across)] = first as u32 + comptime!(panel as u32 * depth);
        copy_box(
            stage.panel(side, panel, config),
            map,
            stage.full,
            &*corner,
            rank,
        );
    }
}

/// The launch argument for a batch along `axes`, whose first two tensors are the operands.
pub(crate) fn batches<R: Runtime>(axes: &[Axis]) -> Arg<R, Batches> {
    let count = axes.len();
    let coordinates = |(own, axis): (usize, &Axis)| {
        let moves = |at: usize| usize::from(at % count == own && axis.strides[at / count] != 0);
        Axis {
            len: axis.len,
            strides: (0..2 * count).map(moves).collect(),
        }
    };
    let axes = Vec::from_iter(axes.iter().enumerate().map(coordinates));
    BatchesLaunch::new(indexer::<R>(&axes), count)
}

/// The map of an `operand` that begins at `handle`, along `axes`: the innermost first, each a length
/// and a stride.
pub(crate) fn map<R: Runtime>(
    handle: Handle,
    axes: &[(usize, usize)],
    operand: usize,
    config: WgmmaConfig,
) -> Arg<R, TensorMap<u32, Tiled>> {
    let element = match config.dtype {
        dtype::F32 => dtype::TF32,
        half => half,
    };
    map_of_lines::<R>(handle, axes, config.side(operand).lines, element)
}

/// The same for boxes of so many swizzled `lines`.
pub(crate) fn map_of_lines<R: Runtime>(
    handle: Handle,
    axes: &[(usize, usize)],
    lines: usize,
    element: ElemType,
) -> Arg<R, TensorMap<u32, Tiled>> {
    map_of_boxes::<R>(handle, axes, [lines, LINE / element.size()], element)
        .with_swizzle(TensorMapSwizzle::B128)
}

/// The same for boxes of any rows and columns, which keep their order.
pub(crate) fn map_of_boxes<R: Runtime>(
    handle: Handle,
    axes: &[(usize, usize)],
    sides: [usize; 2],
    element: ElemType,
) -> Arg<R, TensorMap<u32, Tiled>> {
    // The accelerator wants an aligned stride even where nothing moves.
    let fixed = |&(len, stride): &(usize, usize)| match len == 1 || stride == 0 {
        true => (1, 16),
        false => (len, stride),
    };
    let (shape, strides): (Vec<_>, Vec<_>) = axes.iter().rev().map(fixed).unzip();
    let mut tile_size = vec![1; axes.len() - 2];
    tile_size.extend(sides);
    // SAFETY: the axes cover elements of the operand alone.
    let tensor = unsafe { TensorArg::from_raw_parts(handle, strides.into(), shape.into()) };
    let tile_size = tile_size.into();
    TensorMapArg::new(TiledArgs { tile_size }, tensor, StorageType::from(element))
        .with_prefetch(TensorMapPrefetch::B128)
}
