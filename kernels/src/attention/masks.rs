//! Packs a mask into bits, so that a unit tests 32 columns with one load. A unit owns a word.

use crate::{
    Error, Layout, Limits, View,
    compat::*,
    dtype,
    layout::{Axis, Buffer, BufferArg, Indexer, flat_grid, flat_position, indexer},
};

pub(super) const WORD: usize = 32;

/// The `axes` give the offsets in the mask and in the words, and the first column.
#[cube(launch_unchecked, address_type = "dynamic")]
fn pack_mask(
    mask: &Buffer,
    words: &mut Buffer,
    axes: &Indexer,
    count: usize,
    last: usize,
    stride: usize,
) {
    let number = flat_position();
    if number < count {
        let (line, first) = (axes.offset(number, 0usize), axes.offset(number, 2usize));
        let mut word = 0u32;
        #[unroll]
        for bit in 0..WORD {
            let at = line + min(first + bit, last) * stride;
            let holds = mask.read::<u32, Const<1>>(at).extract(0usize) != 0;
            word |= select(holds, comptime!(1u32 << bit), 0u32);
        }
        words.write::<u32, Const<1>>(axes.offset(number, 1usize), Vector::new(word));
    }
}

/// The distinct elements along each axis of a `mask` of four.
pub(super) fn distinct(mask: &View) -> [usize; 4] {
    let Layout { shape, strides, .. } = &mask.layout;
    [0, 1, 2, 3].map(|axis| if strides[axis] == 0 { 1 } else { shape[axis] })
}

/// Room for its words. The bits past the end of a row are to repeat its last.
pub(super) fn room<R: Runtime>(client: &ComputeClient<R>, mask: &View) -> View {
    let mut shape = distinct(mask);
    shape[3] = shape[3].div_ceil(WORD);
    View::empty(client, Layout::row_major(dtype::U32, &shape))
}

/// Its words.
pub(super) fn packed<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    mask: &View,
) -> Result<View, Error> {
    let (strides, words) = (&mask.layout.strides, room(client, mask));
    let (own, last) = (&words.layout.shape, distinct(mask)[3] - 1);
    let axis = |axis: usize| Axis {
        len: own[axis],
        strides: match axis {
            3 => vec![0, 1, WORD],
            _ => vec![strides[axis], words.layout.strides[axis], 0],
        },
    };
    // Neighbouring units read neighbours in memory where they can.
    let order = if strides[2] == 1 {
        [2, 3, 1, 0]
    } else {
        [3, 2, 1, 0]
    };
    let count = words.layout.elements();
    let (grid, units) = flat_grid(limits, count);
    // SAFETY: surplus units do nothing, and columns are clamped to the mask's.
    unsafe {
        pack_mask::launch_unchecked(
            client,
            grid,
            units,
            limits.address_type(mask.layout.extent().max(count))?,
            BufferArg::of(mask, 1),
            BufferArg::of(&words, 1),
            indexer::<R>(&order.map(axis)),
            count,
            last,
            strides[3],
        );
    }
    Ok(words)
}
