//! A convolution as plain loops in f32, for every shape on every device.
//!
//! A unit owns a vector of filters at a few neighbouring output positions, and neighbouring units
//! own neighbouring filters. So weights, packed as `[height, width, channels, filters]`, and the
//! channels-last output move coalesced. The input is read in place, in any layout, once for each
//! tap and vector of filters; the caches serve the repeats.

use cubecl::prelude::*;

use super::window::{Corner, Window};
use crate::layout::{Buffer, Divisor};

pub(super) const UNITS: usize = 128;

/// The sizes of the weights.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Filters {
    count: usize,
    vectors: Divisor,
    per_group: Divisor,
    /// The channels of one group.
    channels: usize,
    height: usize,
    width: usize,
}

/// The input is bound as scalars where the filters of a vector share a group, and as vectors where
/// each has one channel to itself.
#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn direct_kernel<N: Size>(
    input: &Buffer,
    weight: &Buffer,
    bias: &ComptimeOption<Buffer>,
    output: &mut Buffer,
    window: &Window,
    filters: &Filters,
    channel_stride: usize,
    bias_stride: usize,
    #[comptime] pixels: usize,
) {
    let (run, vector) = filters
        .vectors
        .div_mod(CUBE_POS * UNITS + UNIT_POS as usize);
    let first_pixel = run * pixels;
    if first_pixel >= window.pixels {
        terminate!();
    }
    let filter = vector * N::value();
    let (group, _) = filters.per_group.div_mod(filter);
    let first_channel = group * filters.channels;

    let mut start = Vector::<f32, N>::new(0.0);
    #[comptime]
    if let ComptimeOption::Some(bias) = bias {
        #[unroll]
        for k in 0..N::value() {
            start[k] = bias.read::<f32, Const<1>>((filter + k) * bias_stride)[0];
        }
    }
    let mut corners = Sequence::<Corner>::new();
    let mut sums = Array::<Vector<f32, N>>::new(pixels);
    #[unroll]
    for pixel in 0..pixels {
        corners.push(window.corner(first_pixel + pixel));
        sums[pixel] = start;
    }

    let mut weight_offset = filter;
    for tap_y in 0..filters.height {
        for tap_x in 0..filters.width {
            // A tap on the padding reads the first pixel instead, and counts as zero.
            let mut covered = Sequence::<bool>::new();
            let mut offsets = Sequence::<usize>::new();
            #[unroll]
            for pixel in 0..pixels {
                let covers = window.covers(corners.index(pixel), tap_y, tap_x);
                covered.push(covers);
                offsets.push(select(
                    covers,
                    window.offset(corners.index(pixel), tap_y, tap_x),
                    0,
                ));
            }
            for channel in first_channel..first_channel + filters.channels {
                let weights = weight.read::<f32, N>(weight_offset);
                weight_offset += filters.count;
                #[unroll]
                for pixel in 0..pixels {
                    let value =
                        input.read::<f32, N>(*offsets.index(pixel) + channel * channel_stride);
                    sums[pixel] += select(*covered.index(pixel), value, Vector::new(0.0)) * weights;
                }
            }
        }
    }

    #[unroll]
    for pixel in 0..pixels {
        if first_pixel + pixel < window.pixels {
            output.write::<f32, N>((first_pixel + pixel) * filters.count + filter, sums[pixel]);
        }
    }
}
