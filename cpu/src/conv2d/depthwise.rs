//! The sums of a depthwise layer, for a vector of channels at a time.

use std::slice::from_raw_parts;

use super::window::{Position, Window};

/// The channels whose sums stay in registers.
const LANES: usize = 32;

/// The pixels that the taps of one position after another meet.
pub(super) struct Taps<'a> {
    window: &'a Window<'a>,
    source: &'a [f32],
    channels: usize,
    /// For each tap, the place of its weights, and how far its pixel lies past the first tap's.
    all: Vec<[usize; 2]>,
    /// The same for those of a position at an edge that meet no padding.
    some: Vec<[usize; 2]>,
}

impl<'a> Taps<'a> {
    pub fn new(window: &'a Window<'a>) -> Self {
        let ([down, across], source) = (window.walks, window.source);
        let (channels, width) = (source.shape()[1], source.shape()[3]);
        let pixel = |tap: usize| {
            tap / across.taps.len * down.sources.step as usize * width
                + tap % across.taps.len * across.sources.step as usize
        };
        Self {
            all: Vec::from_iter(
                (0..window.taps()).map(|tap| [tap * channels, pixel(tap) * channels]),
            ),
            some: Vec::new(),
            // SAFETY: the images are compact.
            source: unsafe { from_raw_parts(source.at(0), source.layout().elements()) },
            channels,
            window,
        }
    }

    /// The offset of a position's first tap, which may have wrapped, and the taps that meet a pixel.
    #[inline(always)]
    fn of(&mut self, [image, row, column]: Position) -> (usize, &[[usize; 2]]) {
        let ([down, across], shape) = (&self.window.walks, self.window.source.shape());
        let y = |tap| down.sources.get(tap) + row as isize * down.stride;
        let x = |tap| across.sources.get(tap) + column as isize * across.stride;
        let (height, width) = (shape[2] as isize, shape[3] as isize);
        let first = ((image as isize * height + y(0)) * width + x(0)) * self.channels as isize;
        let is_inside =
            |outer, inner| (0..height).contains(&y(outer)) && (0..width).contains(&x(inner));
        if self.all.is_empty()
            || is_inside(0, 0) && is_inside(down.taps.len - 1, across.taps.len - 1)
        {
            return (first as usize, &self.all);
        }
        self.some.clear();
        for (outer, taps) in self.all.chunks(across.taps.len).enumerate() {
            let met = taps
                .iter()
                .enumerate()
                .filter(|(inner, _)| is_inside(outer, *inner));
            self.some.extend(met.map(|(_, tap)| tap));
        }
        (first as usize, &self.some)
    }

    /// The `sums` of the `bias` and each pixel of a position, times its tap's `weights`.
    #[inline(always)]
    pub fn weigh(&mut self, position: Position, weights: &[f32], bias: &[f32], sums: &mut [f32]) {
        let (source, (first, taps)) = (self.source, self.of(position));
        let operands = ([source, weights, bias], first, taps);
        let done = in_vectors::<LANES>(operands, 0, sums);
        let done = in_vectors::<8>(operands, done, sums);
        in_vectors::<1>(operands, done, sums);
    }

    /// Adds each pixel of a position, times the position's `terms`, to its tap's `sums`.
    #[inline(always)]
    pub fn add_products(&mut self, position: Position, terms: &[f32], sums: &mut [f32]) {
        let (source, (first, taps)) = (self.source, self.of(position));
        for &[own, pixel] in taps {
            add_products(
                &mut sums[own..],
                &source[first.wrapping_add(pixel)..],
                terms,
            );
        }
    }
}

/// Does as many whole vectors of the channels from `done` on as there are. Returns the first that is left.
#[inline(always)]
fn in_vectors<const N: usize>(
    ([source, weights, bias], first, taps): ([&[f32]; 3], usize, &[[usize; 2]]),
    mut done: usize,
    sums: &mut [f32],
) -> usize {
    for sums in sums[done..].as_chunks_mut::<N>().0 {
        let mut own = *bias[done..]
            .first_chunk::<N>()
            .expect("each channel has one");
        for &[tap, pixel] in taps {
            let (values, weights) = (
                &source[first.wrapping_add(pixel) + done..][..N],
                &weights[tap + done..][..N],
            );
            for lane in 0..N {
                own[lane] = values[lane].mul_add(weights[lane], own[lane]);
            }
        }
        (*sums, done) = (own, done + N);
    }
    done
}

#[inline(always)]
fn add_products(sums: &mut [f32], a: &[f32], b: &[f32]) {
    for ((sum, a), b) in sums.iter_mut().zip(a).zip(b) {
        *sum = a.mul_add(*b, *sum);
    }
}
