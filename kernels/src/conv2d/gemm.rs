//! A dense convolution as an implicit matrix product on tensor cores.
//!
//! The rows of the product are output positions, its columns are filters, and its depth runs over
//! taps and channels in chunks of 16 bytes. Input and weights are both channels-last, with channels
//! padded to whole chunks, so a chunk is one load.
//!
//! A cube owns a tile of the product, and each plane a part of the tile, summed in f32. The cube
//! moves along the depth a slab at a time through two stages of shared memory: while the planes
//! multiply one slab, the next is on its way into registers. The input is read once for each tap
//! and tile of filters, and the weights once for each tile of positions.

use cubecl::{
    ir::MatrixIdent,
    prelude::{cmma::MmaDefinition, *},
};
use half::f16;

use super::{
    Tile,
    window::{Corner, Window},
};
use crate::layout::{Buffer, Divisor};

/// Sixteen bytes of any operand type. cubecl offers `ldmatrix` for 16-bit elements only, and the
/// instruction's layout suits TF32 as it is.
type Chunk = Vector<f16, Const<8>>;
type Sums = Array<Vector<f32, Const<2>>>;

/// The sizes of the product.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Product {
    filters: usize,
    filter_tiles: Divisor,
    /// The chunks along the whole depth.
    depth: usize,
    /// The chunks of one tap.
    tap_chunks: Divisor,
    taps_across: Divisor,
}

/// `E` is the type of the tensors, `M` the type that the tensor cores take, and `N` the number of
/// elements in a chunk.
#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn gemm_kernel<E: Float, M: Float, N: Size>(
    input: &Buffer,
    weight: &Buffer,
    bias: &ComptimeOption<Buffer>,
    output: &mut Buffer,
    window: &Window,
    product: &Product,
    bias_stride: usize,
    #[comptime] tile: Tile,
    #[comptime] store_pairs: bool,
    #[define(E)] _stored: StorageType,
    #[define(M)] _multiply: StorageType,
) {
    let (pixel_tile, filter_tile) = product.filter_tiles.div_mod(CUBE_POS);
    let first_pixel = pixel_tile * tile.pixels;
    let first_filter = filter_tile * tile.filters;
    if first_pixel >= window.pixels {
        terminate!();
    }
    let unit = UNIT_POS as usize;
    let (plane, lane) = (unit / 32, unit % 32);
    let plane_pixel = plane / comptime!(tile.filters / tile.plane_filters) * tile.plane_pixels;
    let plane_filter = plane % comptime!(tile.filters / tile.plane_filters) * tile.plane_filters;

    // A unit moves one column of chunks, in rows that lie `sweep` apart.
    let sweep = comptime!(tile.units() / tile.slab);
    let (row, column) = (unit / tile.slab, unit % tile.slab);
    let mut corners = Sequence::<Corner>::new();
    #[unroll]
    for turn in 0..comptime!(tile.pixels / sweep) {
        corners.push(window.corner(first_pixel + row + turn * sweep));
    }
    let moved = comptime!((tile.pixels + tile.filters) / sweep);
    let mut incoming = Array::<Vector<E, N>>::new(moved);
    let mut stages =
        SharedMemory::<Chunk>::new_aligned(comptime!(2 * tile.stage_chunks()), 16usize);

    let mut sums = Sequence::<Sums>::new();
    #[unroll]
    for _ in 0..comptime!(tile.plane_pixels / 16 * tile.plane_filters / 8) {
        let mut fragment = Array::new(2usize);
        fragment[0] = Vector::new(0.0);
        fragment[1] = Vector::new(0.0);
        sums.push(fragment);
    }

    let filter = first_filter + row;
    fetch::<E, N>(
        &mut incoming,
        input,
        weight,
        window,
        product,
        &corners,
        filter,
        column,
        tile,
    );
    let slabs = product.depth.div_ceil(tile.slab);
    for slab in 0..slabs {
        // One barrier a slab is enough: the stage written here was last read before the previous.
        let stage = slab % 2 * comptime!(tile.stage_chunks());
        #[unroll]
        for turn in 0..moved {
            // Rounding to TF32 here, not at the load, keeps the multiplication from waiting for it.
            let chunk = Chunk::reinterpret(Vector::<M, N>::cast_from(incoming[turn]));
            stages[stage + place(row + turn * sweep, column, tile)] = chunk;
        }
        sync_cube();
        if slab + 1 < slabs {
            let chunk = (slab + 1) * tile.slab + column;
            fetch::<E, N>(
                &mut incoming,
                input,
                weight,
                window,
                product,
                &corners,
                filter,
                chunk,
                tile,
            );
        }
        multiply::<M, N>(
            &mut sums,
            &stages,
            stage,
            plane_pixel,
            tile.pixels + plane_filter,
            lane,
            tile,
        );
    }

    // Of a fragment's 16 rows and 8 columns, a lane holds two neighbours in each of two rows.
    let across = comptime!(tile.plane_filters / 8);
    #[unroll]
    for j in 0..across {
        let filter = first_filter + plane_filter + j * 8 + lane % 4 * 2;
        let mut start = Vector::<f32, Const<2>>::new(0.0);
        #[comptime]
        if let ComptimeOption::Some(bias) = bias {
            #[unroll]
            for k in 0..2usize {
                let offset = min(filter + k, product.filters - 1) * bias_stride;
                start[k] = bias.read::<f32, Const<1>>(offset)[0];
            }
        }
        #[unroll]
        for i in 0..comptime!(tile.plane_pixels / 8) {
            let pixel = first_pixel + plane_pixel + i * 8 + lane / 4;
            let pair = sums.index(comptime!(i / 2 * across + j))[comptime!(i % 2)] + start;
            let offset = pixel * product.filters + filter;
            if pixel < window.pixels && filter < product.filters {
                if store_pairs {
                    output.write::<f32, Const<2>>(offset, pair);
                } else {
                    output.write::<f32, Const<1>>(offset, Vector::new(pair[0]));
                    if filter + 1 < product.filters {
                        output.write::<f32, Const<1>>(offset + 1, Vector::new(pair[1]));
                    }
                }
            }
        }
    }
}

/// Where a chunk lies in a stage, whose rows are the tile's positions and then its filters.
///
/// The columns are shuffled so that the eight rows that `ldmatrix` reads together fall in
/// different banks.
#[cube]
fn place(row: usize, column: usize, #[comptime] tile: Tile) -> usize {
    let rows_across_banks = comptime!(8 / tile.slab);
    row * tile.slab + (column ^ (row / rows_across_banks % tile.slab))
}

/// Loads a unit's chunks at depth `chunk`: zeros on the padding and past the depth.
#[cube]
#[allow(clippy::too_many_arguments)]
fn fetch<E: Float, N: Size>(
    incoming: &mut Array<Vector<E, N>>,
    input: &Buffer,
    weight: &Buffer,
    window: &Window,
    product: &Product,
    corners: &Sequence<Corner>,
    first_filter: usize,
    chunk: usize,
    #[comptime] tile: Tile,
) {
    let size = N::value();
    let sweep = comptime!(tile.units() / tile.slab);
    let (tap, channel_chunk) = product.tap_chunks.div_mod(chunk);
    let (tap_y, tap_x) = product.taps_across.div_mod(tap);
    let within = chunk < product.depth;
    let zeros = Vector::<E, N>::reinterpret(Vector::<u32, Const<4>>::new(0));
    let pixel_turns = corners.len();
    #[unroll]
    for turn in 0..pixel_turns {
        let corner = corners.index(turn);
        incoming[turn] = zeros;
        if within && window.covers(corner, tap_y, tap_x) {
            let offset = window.offset(corner, tap_y, tap_x) + channel_chunk * size;
            incoming[turn] = input.read::<E, N>(offset);
        }
    }
    #[unroll]
    for turn in 0..comptime!(tile.filters / sweep) {
        let filter = min(first_filter + turn * sweep, product.filters - 1);
        incoming[pixel_turns + turn] = zeros;
        if within {
            let offset = (filter * product.depth + chunk) * size;
            incoming[pixel_turns + turn] = weight.read::<E, N>(offset);
        }
    }
}

/// Adds the product of a plane's rows of one stage to its sums, two chunks of depth at a time.
#[cube]
fn multiply<M: Float, N: Size>(
    sums: &mut Sequence<Sums>,
    stages: &SharedMemory<Chunk>,
    stage: usize,
    pixel_row: usize,
    filter_row: usize,
    lane: usize,
    #[comptime] tile: Tile,
) {
    let size = N::value();
    let mma = MmaDefinition::<M, M, f32>::new(16usize, 8usize, comptime!(2 * size));
    let size!(Register) = mma.vector_size(MatrixIdent::A);
    let across = comptime!(tile.plane_filters / 8);
    #[unroll]
    for step in 0..comptime!(tile.slab / 2) {
        // Each lane names one row of the four 8×8 matrices that an `ldmatrix` loads.
        let mut filters = Sequence::<Array<Vector<M, Register>>>::new();
        #[unroll]
        for j in 0..comptime!(across / 2) {
            let row = filter_row + j * 16 + lane / 16 * 8 + lane % 8;
            let at = stage + place(row, 2 * step + lane / 8 % 2, tile);
            let both = mma.load_matrix::<_, Const<2>>(
                &stages.slice(at, at + 1),
                MatrixIdent::B,
                4usize,
                false,
            );
            filters.push(registers::<M, Register>(&both, 0usize, 2usize));
            filters.push(registers::<M, Register>(&both, 2usize, 2usize));
        }
        #[unroll]
        for i in 0..comptime!(tile.plane_pixels / 16) {
            let at = stage + place(pixel_row + i * 16 + lane % 16, 2 * step + lane / 16, tile);
            let bits = mma.load_matrix::<_, Const<2>>(
                &stages.slice(at, at + 1),
                MatrixIdent::A,
                4usize,
                false,
            );
            let pixels = registers::<M, Register>(&bits, 0usize, 4usize);
            #[unroll]
            for j in 0..across {
                mma.execute_inplace(
                    &pixels,
                    filters.index(j),
                    sums.index_mut(comptime!(i * across + j)),
                );
            }
        }
    }
}

/// Some of the registers that `ldmatrix` filled, as a fragment of `M`.
#[cube]
fn registers<M: Float, Register: Size>(
    bits: &Array<Vector<f16, Const<2>>>,
    #[comptime] first: usize,
    #[comptime] count: usize,
) -> Array<Vector<M, Register>> {
    let mut fragment = Array::new(count);
    #[unroll]
    for k in 0..count {
        fragment[k] = Vector::<M, Register>::reinterpret(bits[first + k]);
    }
    fragment
}
