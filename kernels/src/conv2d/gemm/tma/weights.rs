//! The weight gradient.

use cubecl::prelude::barrier::Barrier;

use crate::{
    compat::*,
    conv2d::{
        gemm::weights::{Share, Sizes},
        window::{Spot, Window},
    },
    gemm::{
        TileConfig,
        mainloop::tma::{Cursor, Order, product},
    },
    layout::Buffer,
};

#[derive(CubeType)]
struct Positions<E: Float> {
    gradient: TensorMap<E, Tiled>,
    input: TensorMap<E, Im2col>,
    window: Window,
    share: Share,
    /// For each panel of the columns: how far its tap lies down and across, and its first channel.
    taps: Sequence<Spot>,
    #[cube(comptime)]
    config: TileConfig,
}

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
pub(crate) fn tma_weights<E: Float, M: Float, N: Size>(
    gradient: &TensorMap<E, Tiled>,
    input: &TensorMap<E, Im2col>,
    parts: &mut Buffer,
    window: Window,
    sizes: Sizes,
    #[comptime] config: TileConfig,
    #[define(E, M)] _types: [StorageType; 2],
) {
    let share = sizes.share(&window);
    let columns = comptime!(config.side(1));
    let mut taps = Sequence::<Spot>::new();
    #[unroll]
    for panel in 0..comptime!(columns.panels()) {
        // A panel past the last column repeats some others, and its sums are not stored.
        let piece = share.column_tile * columns.width + panel * columns.panel;
        let (y, x, channel) = sizes.tap(min(piece, sizes.pieces - 1));
        // Without a broadcast, the compiler divides again before each request.
        taps.push(Spot {
            y: plane_broadcast(y * window.down.gap, 0u32),
            x: plane_broadcast(x * window.across.gap, 0u32),
            offset: plane_broadcast(channel * config.chunk, 0u32),
        });
    }
    let positions = Positions::<E> {
        gradient: copy_of::<E, Tiled>(gradient),
        input: copy_of::<E, Im2col>(input),
        window,
        share,
        taps,
        config,
    };
    let sums = product::<E, M, N, Positions<E>>(&positions, share.slabs(config), config);
    share.store(&sums, parts, &sizes, config);
}

#[cube]
impl<E: Float, N: Size> Order<E, N> for Positions<E> {
    /// The first position, and the image, row and column that its first tap meets.
    fn cursor(this: &Self, slab: usize) -> Cursor {
        let (window, share) = (&this.window, &this.share);
        let pixel = share.first + slab * comptime!(this.config.depth());
        let (image, row, column) = window.locate(pixel);
        let corner = window.corner_at(&share.down, &share.across, image, row, column);
        let mut cursor = Cursor::empty();
        cursor.insert(0usize, i32::cast_from(pixel));
        cursor.insert(1usize, i32::cast_from(image));
        cursor.insert(2usize, i32::cast_from(corner.y));
        cursor.insert(3usize, i32::cast_from(corner.x));
        cursor
    }

    fn request(
        this: &Self,
        barrier: &Barrier,
        into: &mut Stretch<Vector<E, N>>,
        cursor: Cursor,
        #[comptime] side: usize,
        #[comptime] panel: usize,
    ) {
        if comptime!(side == 0) {
            let (rows, chunk) = (comptime!(this.config.side(0)), comptime!(this.config.chunk));
            let filter = (this.share.row_tile * rows.width + panel * rows.panel) * chunk;
            barrier.tma_load_2d(
                &this.gradient,
                into,
                cursor.extract(0usize),
                i32::cast_from(filter),
            );
        } else {
            let tap = this.taps.index(panel);
            barrier.tma_load_im2col_4d(
                &this.input,
                into,
                cursor.extract(1usize),
                cursor.extract(2usize),
                cursor.extract(3usize),
                i32::cast_from(tap.offset),
                u16::cast_from(tap.y),
                u16::cast_from(tap.x),
            );
        }
    }
}
