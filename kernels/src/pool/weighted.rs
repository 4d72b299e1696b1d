//! Averages and interpolations: sums whose weight is a row's times a column's. A unit owns one vector
//! of channels of the result. Neighbours share their reads through the cache.

use std::f32::consts::PI;

use super::{
    Filter,
    band::{Band, Work},
};
use crate::{
    compat::*,
    layout::{Buffer, flat_position},
};

#[cube]
fn cubic(distance: f32) -> f32 {
    let near = (distance * 1.25 - 2.25) * distance * distance + 1.0;
    let far = ((distance * -0.75f32 + 3.75) * distance - 6.0) * distance + 3.0;
    select(distance <= 1.0, near, far)
}

/// The sine of `turns` times π, for up to 3 turns. Vulkan's own may err by 2^-11.
#[cube]
fn sine(turns: f32) -> f32 {
    let whole = (turns + 0.5).floor();
    let angle = (turns - whole) * PI;
    let square = angle * angle;
    let mut series = 1.0f32;
    #[unroll]
    for term in 0..6u32 {
        let factor = comptime!(-1.0 / ((12 - 2 * term) * (13 - 2 * term)) as f32);
        series = series * square * factor + 1.0;
    }
    select(whole as u32 % 2 == 1, -angle * series, angle * series)
}

#[cube]
fn lanczos(band: &Band, output: i32, input: i32) -> f32 {
    let distance = band.distance(output, input);
    let lobes = sine(distance) * sine(distance / 3.0) * comptime!(3.0 / (PI * PI));
    let weight = select(distance == 0.0, 1.0f32, lobes / (distance * distance));
    select(band.holds(input), weight, 0.0f32)
}

/// The number that an average divides by, along one axis.
#[cube]
fn count<A: Float>(#[comptime] filter: Filter, band: &Band, output: i32) -> A {
    let (first, end) = (band.first_input(output), band.end_of_inputs(output));
    if comptime!(filter.counts_padding()) {
        A::cast_from(min(end, band.input - band.add) - first)
    } else {
        A::cast_from(max(min(end, band.input) - max(first, 0), 0))
    }
}

/// The weight of an input that `output` meets.
#[cube]
fn weight(#[comptime] filter: Filter, band: &Band, output: i32, input: i32) -> f32 {
    let mut weight = 1.0f32;
    if comptime!(filter == Filter::Linear) {
        weight -= band.distance(output, input);
    } else if comptime!(filter == Filter::Cubic) {
        weight = cubic(band.distance(output, input));
    } else if comptime!(filter == Filter::Lanczos) {
        let first = band.first_input(output);
        let mut total = 0.0f32;
        for tap in first..first + 6 {
            total += lanczos(band, output, tap);
        }
        weight = lanczos(band, output, input) / total;
    }
    weight
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn average_kernel<A: Float, N: Size>(
    images: &Buffer,
    output: &mut Buffer,
    work: &Work,
    #[comptime] filter: Filter,
    #[define(A)] _arithmetic: StorageType,
) {
    let (origin, row, column) = work.place::<N>();
    let (down, across) = (&work.down, &work.across);
    let bottom = min(down.end_of_inputs(row), down.input);
    let left = max(across.first_input(column), 0);
    let right = min(across.end_of_inputs(column), across.input);
    let mut sum = Vector::<A, N>::new(A::from_int(0));
    for y in max(down.first_input(row), 0)..bottom {
        for x in left..right {
            sum += images.read::<A, N>(origin + down.offset(y) + across.offset(x));
        }
    }
    let divisor = count::<A>(filter, down, row) * count::<A>(filter, across, column);
    output.write::<A, N>(flat_position() * N::value(), sum / Vector::new(divisor));
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn interpolation_kernel<A: Float, N: Size>(
    images: &Buffer,
    output: &mut Buffer,
    work: &Work,
    #[comptime] filters: [Filter; 2],
    #[define(A)] _arithmetic: StorageType,
) {
    let (origin, row, column) = work.place::<N>();
    let (down, across) = (&work.down, &work.across);
    let height = comptime!(filters[0].taps().unwrap());
    let width = comptime!(filters[1].taps().unwrap());
    let (top, left) = (down.first_input(row), across.first_input(column));
    let mut weights = Sequence::<Vector<A, N>>::new();
    #[unroll]
    for tap in 0..width {
        let own = weight(comptime!(filters[1]), across, column, left + tap as i32);
        weights.push(Vector::cast_from(own));
    }
    let mut sum = Vector::<A, N>::empty();
    #[unroll]
    for y in 0..height {
        let start = origin + down.nearest_offset(top + y as i32);
        let mut line = images.read::<A, N>(start + across.nearest_offset(left));
        line *= *weights.index(0usize);
        #[unroll]
        for x in 1..width {
            let value = images.read::<A, N>(start + across.nearest_offset(left + x as i32));
            line += value * *weights.index(x);
        }
        line *= Vector::cast_from(weight(comptime!(filters[0]), down, row, top + y as i32));
        if comptime!(y == 0) {
            sum = line;
        } else {
            sum += line;
        }
    }
    output.write::<A, N>(flat_position() * N::value(), sum);
}

/// The first of the places that read `input`, and the one after the last. An edge stands for some
/// beyond it.
#[cube]
fn places(#[comptime] filter: Filter, band: &Band, input: i32) -> (i32, i32) {
    let overhang = comptime!(filter.overhang());
    (
        select(input == 0, input - overhang, input),
        select(input == band.input - 1, input + overhang, input) + 1,
    )
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn gradient_kernel<A: Float, N: Size>(
    gradient: &Buffer,
    output: &mut Buffer,
    work: &Work,
    #[comptime] filters: [Filter; 2],
    #[define(A)] _arithmetic: StorageType,
) {
    let (origin, own_y, own_x) = work.place::<N>();
    let (down, across) = (&work.down, &work.across);
    let (first_y, end_y) = places(comptime!(filters[0]), down, own_y);
    let (first_x, end_x) = places(comptime!(filters[1]), across, own_x);
    let mut sum = Vector::<A, N>::new(A::from_int(0));
    for y in first_y..end_y {
        let (top, bottom) = down.outputs(y);
        for x in first_x..end_x {
            let (left, right) = across.outputs(x);
            for row in top..bottom {
                let start = origin + down.offset(row);
                let of_row = share::<A>(comptime!(filters[0]), down, row, y);
                for column in left..right {
                    let of_column = share::<A>(comptime!(filters[1]), across, column, x);
                    let value = gradient.read::<A, N>(start + across.offset(column));
                    sum += value * Vector::new(of_row * of_column);
                }
            }
        }
    }
    output.write::<A, N>(flat_position() * N::value(), sum);
}

/// The part of `output` that comes from `input`, along one axis.
#[cube]
fn share<A: Float>(#[comptime] filter: Filter, band: &Band, output: i32, input: i32) -> A {
    if comptime!(filter.taps().is_some()) {
        A::cast_from(weight(filter, band, output, input))
    } else {
        A::from_int(1) / count::<A>(filter, band, output)
    }
}
