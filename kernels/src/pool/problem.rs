use std::ops::Range;

use crate::{Error, error::ensure};

/// What an output makes of the inputs that it meets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Filter {
    /// The largest of a window, where a NaN wins.
    Max,
    /// The mean of a window.
    Average {
        counts_padding: bool,
    },
    /// The mean of a cell of a grid.
    Adaptive,
    Nearest,
    Linear,
    /// Keys's cubic convolution, with `a` = -0.75.
    Cubic,
    /// Three lobes, scaled to a sum of 1 within the image.
    Lanczos,
}

impl Filter {
    /// How many inputs an interpolation meets along one axis.
    pub(super) fn taps(self) -> Option<usize> {
        match self {
            Self::Max | Self::Average { .. } | Self::Adaptive => None,
            Self::Nearest => Some(1),
            Self::Linear => Some(2),
            Self::Cubic => Some(4),
            Self::Lanczos => Some(6),
        }
    }

    /// How many places past the image's edge repeat its last input.
    pub(super) fn overhang(self) -> i32 {
        match self {
            Self::Linear => 1,
            Self::Cubic => 2,
            _ => 0,
        }
    }

    pub(super) fn counts_padding(self) -> bool {
        matches!(self, Self::Average { counts_padding } if counts_padding)
    }

    pub(super) fn is_window(self) -> bool {
        matches!(self, Self::Max | Self::Average { .. })
    }
}

/// A pooling window along one axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
    /// Whether a last window may end past the padding. It never starts in it.
    pub ceil: bool,
}

impl Window {
    const ONE: Self = Self {
        size: 1,
        stride: 1,
        padding: 0,
        dilation: 1,
        ceil: false,
    };

    /// The window of each axis, from their sizes, strides, paddings and dilations.
    pub fn each<const N: usize>(
        [size, stride, padding, dilation]: [[usize; N]; 4],
        ceil: bool,
    ) -> [Self; N] {
        std::array::from_fn(|axis| Self {
            size: size[axis],
            stride: stride[axis],
            padding: padding[axis],
            dilation: dilation[axis],
            ceil,
        })
    }
}

/// One axis of a problem. Output `o` meets input `t` if `o * mul + add - t * div` is at least `low`
/// and below `high`. Over `div`, that number is their distance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Side {
    pub(super) filter: Filter,
    pub input: usize,
    pub output: usize,
    pub(super) mul: i64,
    pub(super) add: i64,
    pub(super) div: i64,
    pub(super) low: i64,
    pub(super) high: i64,
    pub(super) dilation: usize,
}

impl Side {
    /// A [`Filter::Max`] or a [`Filter::Average`] over `input` elements.
    pub fn pooled(filter: Filter, input: usize, window: Window) -> Result<Self, Error> {
        let Window {
            size,
            stride,
            padding,
            dilation,
            ceil,
        } = window;
        ensure!(
            size > 0 && stride > 0 && dilation > 0,
            Problem,
            "a window's size, stride and dilation must be above 0, but it is {window:?}"
        );
        let span = (size - 1) * dilation + 1;
        let reach = input + 2 * padding + if ceil { stride - 1 } else { 0 };
        ensure!(
            input > 0 && span <= reach,
            Problem,
            "a window that spans {span} does not fit an axis of {input} with a padding of {padding}"
        );
        let last = (reach - span) / stride;
        let starts_in_padding = ceil && last * stride >= input + padding;
        let side = Self {
            filter,
            input,
            output: last + usize::from(!starts_in_padding),
            mul: stride as i64,
            add: -(padding as i64),
            div: 1,
            low: 1 - span as i64,
            high: 1,
            dilation,
        };
        side.checked()
    }

    /// Any other filter, from `input` elements to `output`. With `corners`, the first and the last
    /// of both coincide; the nearest input and a grid's cells ignore that.
    pub fn resized(
        mut filter: Filter,
        input: usize,
        output: usize,
        corners: bool,
    ) -> Result<Self, Error> {
        ensure!(
            input > 0 && output > 0,
            Problem,
            "an axis of length {input} cannot be resized to {output}"
        );
        if filter != Filter::Adaptive && (input == 1 || input == output) {
            filter = Filter::Nearest;
        }
        let (from, to) = (input as i64, output as i64);
        let (mul, add, div) = match filter {
            Filter::Adaptive | Filter::Nearest => (from, 0, to),
            _ if corners => (from - 1, 0, (to - 1).max(1)),
            _ => (2 * from, from - to, 2 * to),
        };
        let common = [add.abs(), div].into_iter().fold(mul, common_divisor);
        let [mul, add, div] = [mul, add, div].map(|value| value / common);
        let (low, high) = match filter.taps() {
            None => (1 - mul, div),
            Some(1) => (0, div),
            Some(taps) => (-div * taps as i64 / 2, div * taps as i64 / 2),
        };
        let side = Self {
            filter,
            input,
            output,
            mul,
            add,
            div,
            low,
            high,
            dilation: 1,
        };
        side.checked()
    }

    /// An axis that an interpolation leaves as it is.
    pub(super) fn unchanged(len: usize) -> Result<Self, Error> {
        Self::resized(Filter::Nearest, len, len, false)
    }

    /// The side, if the kernels' 32-bit remainders are exact for it.
    fn checked(self) -> Result<Self, Error> {
        let Self { input, output, .. } = self;
        let sizes = [self.mul, self.div, self.add.abs()];
        ensure!(
            input.max(output) <= 1 << 30
                && sizes.iter().all(|&size| size <= 1 << 26)
                && self.low >= -(1 << 30)
                && self.mul * output as i64 <= 1 << 50
                && self.div * input as i64 <= 1 << 50,
            Problem,
            "an axis of {input} to {output} elements is past the limit of 2^30, or of 2^24 for \
             lengths without a common factor"
        );
        Ok(self)
    }

    /// What an output makes of its inputs.
    pub fn filter(&self) -> Filter {
        self.filter
    }

    /// The distance between the elements of a window.
    pub fn dilation(&self) -> usize {
        self.dilation
    }

    /// The inputs that `output` meets. Some may lie outside the image.
    pub fn inputs(&self, output: usize) -> Range<i64> {
        let past =
            |bound: i64| (output as i64 * self.mul + self.add - bound).div_euclid(self.div) + 1;
        past(self.high)..past(self.low)
    }

    /// How far `input` lies from the place of `output`.
    pub fn distance(&self, output: usize, input: i64) -> f64 {
        (output as i64 * self.mul + self.add - input * self.div).abs() as f64 / self.div as f64
    }

    /// Whether there is one output, the mean of all inputs, and it is a grid's.
    pub fn is_whole_mean(&self) -> bool {
        self.filter == Filter::Adaptive && self.output == 1
    }

    /// Whether each input is repeated the same number of times.
    pub fn repeats(&self) -> bool {
        self.filter == Filter::Nearest && self.output.is_multiple_of(self.input)
    }

    /// The elements in a window.
    pub(super) fn size(&self) -> usize {
        -self.low as usize / self.dilation + 1
    }

    /// About how many outputs meet one input.
    pub(super) fn fan_out(&self) -> usize {
        ((self.high - self.low) as usize).div_ceil(self.mul as usize)
    }
}

fn common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

/// A pooling or an interpolation of images with the axes `[batch, channels, height, width]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Problem {
    /// The height and the width.
    pub sides: [Side; 2],
}

impl Problem {
    /// A window along each of the `lens`, which are those of an image or of a sequence.
    pub fn pooled(filter: Filter, lens: &[usize], windows: &[Window]) -> Result<Self, Error> {
        Self::new(lens, |axis, len| {
            Side::pooled(filter, len, axis.map_or(Window::ONE, |axis| windows[axis]))
        })
    }

    /// From those `lens` to the lengths of `size`. See [`Side::resized`].
    pub fn resized(
        filter: Filter,
        lens: &[usize],
        size: &[usize],
        corners: bool,
    ) -> Result<Self, Error> {
        Self::new(lens, |axis, len| {
            Side::resized(filter, len, axis.map_or(1, |axis| size[axis]), corners)
        })
    }

    /// `side` takes a place among the `lens`, and that length. A sequence is one row, which has no place.
    fn new(
        lens: &[usize],
        side: impl Fn(Option<usize>, usize) -> Result<Side, Error>,
    ) -> Result<Self, Error> {
        let [down, across] = [0, 1].map(|place: usize| {
            let axis = (place + lens.len()).checked_sub(2);
            side(axis, axis.map_or(1, |axis| lens[axis]))
        });
        Ok(Self {
            sides: [down?, across?],
        })
    }

    /// Whether it is an interpolation.
    pub fn interpolates(&self) -> bool {
        self.sides[0].filter.taps().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_without_a_common_factor_have_the_lower_limit() {
        let linear = |input, output| Side::resized(Filter::Linear, input, output, false);
        assert!(linear((1 << 24) - 1, 1 << 24).is_ok() && linear(1 << 29, 1 << 30).is_ok());
        for (input, output) in [((1 << 27) - 1, 1 << 27), (1 << 30, 1 << 31)] {
            assert!(
                linear(input, output)
                    .unwrap_err()
                    .to_string()
                    .contains("limit")
            );
        }
    }
}
