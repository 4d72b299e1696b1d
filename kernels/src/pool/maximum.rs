//! Max pooling. A unit owns one vector of channels of the result, and reads its window, or for a
//! gradient the windows over its place. Neighbours share those reads through the cache.

use super::band::Work;
use crate::{
    compat::*,
    device::is_nan,
    layout::{Buffer, flat_position},
};

/// The most elements along one axis of a window whose loop is unrolled.
const UNROLLED: usize = 5;

/// `places` is empty, or takes where each maximum was: the first of equals, or the last NaN.
#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn maximum_kernel<A: Float, N: Size>(
    images: &Buffer,
    output: &mut Buffer,
    places: &mut Sequence<Buffer>,
    work: &Work,
    lowest: f32,
    #[comptime] height: usize,
    #[comptime] width: usize,
    #[define(A)] _arithmetic: StorageType,
) {
    let (origin, row, column) = work.place::<N>();
    let top = work.down.first_input(row);
    let left = work.across.first_input(column);
    let mut largest = Vector::<A, N>::cast_from(lowest);
    let mut found = Vector::<u32, N>::new(0);
    let mut is_first = true;
    #[unroll(height <= UNROLLED)]
    for down in 0..height {
        let y = top + work.down.dilation * down as i32;
        let start = origin + work.down.nearest_offset(y);
        #[unroll(width <= UNROLLED)]
        for across in 0..width {
            let x = left + work.across.dilation * across as i32;
            // The load does not wait for a branch.
            let value = images.read::<A, N>(start + work.across.nearest_offset(x));
            if work.down.holds(y) && work.across.holds(x) {
                let place = Vector::new(y as u32 * work.across.input as u32 + x as u32);
                let nan = is_nan::<A, N>(value);
                let wins = select_many(nan, nan, greater_than::<A, N>(value, largest));
                largest = select_many(wins, value, largest);
                found = select_many(wins, place, select(is_first, place, found));
                is_first = false;
            }
        }
    }
    let target = flat_position() * N::value();
    output.write::<A, N>(target, largest);
    if comptime!(places.len() == 1) {
        places.index_mut(0usize).write::<u32, N>(target, found);
    }
}

/// `places` lies in memory as `gradient` does.
#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn maximum_gradient_kernel<A: Float, N: Size>(
    gradient: &Buffer,
    places: &Buffer,
    output: &mut Buffer,
    work: &Work,
    #[define(A)] _arithmetic: StorageType,
) {
    let (origin, y, x) = work.place::<N>();
    let (top, bottom) = work.down.outputs(y);
    let (left, right) = work.across.outputs(x);
    let place = Vector::<u32, N>::new(y as u32 * work.across.input as u32 + x as u32);
    let zero = Vector::<A, N>::new(A::from_int(0));
    let mut sum = Vector::<A, N>::new(A::from_int(0));
    for row in top..bottom {
        for column in left..right {
            let offset = origin + work.down.offset(row) + work.across.offset(column);
            let is_here = equal::<u32, N>(places.read::<u32, N>(offset), place);
            sum += select_many(is_here, gradient.read::<A, N>(offset), zero);
        }
    }
    output.write::<A, N>(flat_position() * N::value(), sum);
}
