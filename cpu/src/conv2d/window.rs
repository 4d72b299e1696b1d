//! Which elements of a *source* each position of a *target* meets.
//!
//! A strided input gradient has *phases*: sets of positions that meet the same taps.

use std::{
    ops::Range,
    slice::{from_raw_parts, from_raw_parts_mut},
};

use burn_jet_kernels::conv2d::{Options, Pass};

use crate::Tensor;

/// `len` numbers, from `first` on and `step` apart.
#[derive(Clone, Copy, Default)]
pub(super) struct Series {
    pub first: isize,
    pub step: isize,
    pub len: usize,
}

impl Series {
    #[inline(always)]
    pub fn get(&self, place: usize) -> isize {
        self.first + self.step * place as isize
    }
}

/// One phase along one axis.
#[derive(Clone, Copy)]
pub(super) struct Walk {
    pub targets: Series,
    /// The taps' places in the kernel.
    pub taps: Series,
    /// The places in the source that those meet, for the first position. They ascend.
    pub sources: Series,
    /// How far they move for the next position.
    pub stride: isize,
}

impl Walk {
    /// The phases along an `axis` with so many `targets`, under a kernel of this `size`.
    pub fn all(
        pass: Pass,
        options: &Options,
        axis: usize,
        targets: usize,
        size: usize,
    ) -> Vec<Self> {
        let [stride, padding, dilation] =
            [options.stride, options.padding, options.dilation].map(|pair| pair[axis] as isize);
        let series = |first, step, len| Series { first, step, len };
        if pass != Pass::InputGradient {
            return vec![Self {
                targets: series(0, 1, targets),
                taps: series(0, 1, size),
                sources: series(-padding, dilation, size),
                stride,
            }];
        }
        let phase = |first: isize| {
            let reach = |tap: isize| first + padding - tap * dilation;
            let taps = Vec::from_iter(
                (0..size as isize)
                    .rev()
                    .filter(|&tap| reach(tap) % stride == 0),
            );
            let last = taps.first().copied().unwrap_or(0);
            let skip = taps.get(1).map_or(1, |next| last - next);
            Self {
                targets: series(
                    first,
                    stride,
                    (targets - first as usize).div_ceil(stride as usize),
                ),
                taps: series(last, -skip, taps.len()),
                sources: series(reach(last) / stride, skip * dilation / stride, taps.len()),
                stride: 1,
            }
        };
        (0..stride.min(targets as isize)).map(phase).collect()
    }
}

/// One phase over compact, channels-last images of f32.
pub(super) struct Window<'a> {
    pub source: &'a Tensor,
    pub walks: [Walk; 2],
}

/// A position of a phase: its image, and its row and column among the phase's own.
pub(super) type Position = [usize; 3];

impl Window<'_> {
    pub fn taps(&self) -> usize {
        self.walks[0].taps.len * self.walks[1].taps.len
    }

    /// The positions, over all images.
    pub fn len(&self) -> usize {
        self.source.shape()[0] * self.walks[0].targets.len * self.walks[1].targets.len
    }

    /// Whether each position meets the same one of the source, and nothing else.
    pub fn is_pointwise(&self) -> bool {
        let is_plain = |(walk, &len): (&Walk, &usize)| {
            (
                walk.taps.len,
                walk.sources.first,
                walk.stride,
                walk.targets.len,
            ) == (1, 0, 1, len)
        };
        self.walks
            .iter()
            .zip(&self.source.shape()[2..])
            .all(is_plain)
    }

    #[inline(always)]
    pub fn positions(&self, range: Range<usize>) -> impl Iterator<Item = Position> + use<> {
        let [rows, columns] = self.walks.map(|walk| walk.targets.len);
        let mut next = [
            range.start / columns / rows,
            range.start / columns % rows,
            range.start % columns,
        ];
        range.map(move |_| {
            let own @ [image, row, column] = next;
            next = match (row + 1 == rows, column + 1 == columns) {
                (_, false) => [image, row, column + 1],
                (false, true) => [image, row + 1, 0],
                (true, true) => [image + 1, 0, 0],
            };
            own
        })
    }

    /// The offset of a position's first channel in the `target`.
    #[inline(always)]
    pub fn offset_in(&self, target: &Tensor, [image, row, column]: Position) -> isize {
        let strides = &target.layout().strides;
        (image * strides[0]) as isize
            + self.walks[0].targets.get(row) * strides[2] as isize
            + self.walks[1].targets.get(column) * strides[3] as isize
    }

    /// The row of the source that a position's tap meets, unless that is padding.
    #[inline(always)]
    fn row(&self, [image, row, _]: Position, tap: usize) -> Option<&[f32]> {
        let (walk, &[_, channels, height, width]) = (&self.walks[0], self.source.shape()) else {
            unreachable!("images have four axes");
        };
        let y = (walk.sources.get(tap) + row as isize * walk.stride) as usize;
        let first = |y| {
            self.source
                .at::<f32>(0)
                .wrapping_add((image * height + y) * width * channels)
        };
        assert!(image < self.source.shape()[0]);
        // SAFETY: the row lies within the compact images.
        (y < height).then(|| unsafe { from_raw_parts(first(y), width * channels) })
    }

    /// Writes a row for each of the `positions`: these `channels` of each of its taps.
    ///
    /// # Safety
    /// There is room for those at `matrix`, and nothing else uses it.
    pub unsafe fn unfold(&self, positions: Range<usize>, channels: Range<usize>, matrix: *mut f32) {
        let ([down, across], (all, width)) = (
            &self.walks,
            (self.source.shape()[1], self.source.shape()[3]),
        );
        let (own, span) = (channels.len(), across.taps.len * channels.len());
        let is_unbroken = own == all && (across.sources.step == 1 || across.taps.len == 1);
        // SAFETY: the caller's.
        let matrix = unsafe { from_raw_parts_mut(matrix, positions.len() * down.taps.len * span) };
        let mut spans = matrix.chunks_exact_mut(span);
        vectorised!(for position in self.positions(positions) {
            let left = across.sources.first + position[2] as isize * across.stride;
            let is_inside = left >= 0 && left as usize + across.taps.len <= width;
            for (tap, span) in (0..down.taps.len).zip(&mut spans) {
                match self.row(position, tap) {
                    None => span.fill(0.0),
                    Some(row) if is_unbroken && is_inside => {
                        span.copy_from_slice(&row[left as usize * all..][..span.len()])
                    }
                    Some(row) => {
                        for (tap, part) in (0..).zip(span.chunks_exact_mut(own)) {
                            match (left + tap * across.sources.step) as usize {
                                x if x < width => {
                                    part.copy_from_slice(&row[x * all..][channels.clone()])
                                }
                                _ => part.fill(0.0),
                            }
                        }
                    }
                }
            }
        })
    }
}
