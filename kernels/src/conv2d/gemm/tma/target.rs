//! The output or the input gradient.

use cubecl::prelude::barrier::Barrier;

use super::Operands;
use crate::{
    compat::*,
    conv2d::{
        gemm::target::{Share, Sizes},
        store::Channels,
        window::Window,
    },
    gemm::{
        TileConfig,
        mainloop::tma::{Cursor, Order, product},
    },
    layout::Buffer,
};

#[derive(CubeType)]
struct Patches<E: Float> {
    source: TensorMap<E, Im2col>,
    weight: TensorMap<E, Tiled>,
    window: Window,
    sizes: Sizes,
    share: Share,
    /// The map's lowest row and column.
    top: usize,
    left: usize,
    #[cube(comptime)]
    config: TileConfig,
}

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
pub(in crate::conv2d::gemm) fn tma_target<E: Float, M: Float, N: Size>(
    source: &TensorMap<E, Im2col>,
    weight: &TensorMap<E, Tiled>,
    _operands: &Operands,
    target: &mut Buffer,
    channels: &Channels,
    window: Window,
    sizes: Sizes,
    top: i32,
    left: i32,
    #[comptime] config: TileConfig,
    #[define(E, M)] _types: [StorageType; 2],
) {
    let share = sizes.share(&window, config);
    let patches = Patches::<E> {
        source: copy_of::<E, Im2col>(source),
        weight: copy_of::<E, Tiled>(weight),
        window,
        sizes,
        share,
        top: usize::cast_from(top),
        left: usize::cast_from(left),
        config,
    };
    let slabs = share.depth.div_ceil(comptime!(config.tile.slab));
    let sums = product::<E, M, N, Patches<E>>(&patches, slabs, config);
    share.store(&sums, target, channels, &window, config);
}

#[cube]
impl<E: Float, N: Size> Order<E, N> for Patches<E> {
    /// The first channel, the tap's row and column, and the place in a filter.
    fn cursor(this: &Self, slab: usize) -> Cursor {
        let (window, config) = (&this.window, comptime!(this.config));
        let piece = this.share.piece(
            &this.window,
            &this.sizes,
            slab * comptime!(config.tile.slab),
        );
        let mut cursor = Cursor::empty();
        cursor.insert(0usize, i32::cast_from(piece.channel * config.chunk));
        cursor.insert(
            1usize,
            i32::cast_from(this.share.down.origin - this.top + piece.y * window.down.gap),
        );
        cursor.insert(
            2usize,
            i32::cast_from(this.share.across.origin - this.left + piece.x * window.across.gap),
        );
        cursor.insert(3usize, i32::cast_from(piece.in_filter * config.chunk));
        cursor
    }

    fn request(
        this: &Self,
        barrier: &Barrier,
        into: &mut Stretch<Vector<E, N>>,
        cursor: Cursor,
        #[comptime] side: usize,
        #[comptime] _panel: usize,
    ) {
        if comptime!(side == 0) {
            let (image, row, column) = this.window.locate(this.share.first_pixel);
            barrier.tma_load_im2col_4d(
                &this.source,
                into,
                i32::cast_from(image),
                i32::cast_from(row * this.window.down.step + this.top),
                i32::cast_from(column * this.window.across.step + this.left),
                cursor.extract(0usize),
                u16::cast_from(cursor.extract(1usize)),
                u16::cast_from(cursor.extract(2usize)),
            );
        } else {
            let block = this.share.first_channel / comptime!(4 * this.config.run());
            barrier.tma_load_5d(
                &this.weight,
                into,
                i32::cast_from(block),
                0,
                0,
                0,
                cursor.extract(3usize),
            );
        }
    }
}
