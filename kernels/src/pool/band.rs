//! Which inputs and outputs meet, in exact integers at any length.

use super::Side;
use crate::{
    Layout,
    compat::*,
    layout::{Divisor, flat_position},
};

/// A [`Side`], in a kernel.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Band {
    pub input: i32,
    pub output: i32,
    pub mul: i32,
    pub add: i32,
    div: i32,
    low: i32,
    high: i32,
    pub dilation: i32,
    over_mul: f32,
    over_div: f32,
    /// The stride of the tensor that is read.
    stride: usize,
    /// Whether `div` is 1.
    #[cube(comptime)]
    is_window: bool,
}

/// `x * mul + add - y * div`. The products may wrap, as long as the result is small.
#[cube]
fn difference(x: i32, mul: i32, add: i32, y: i32, div: i32) -> i32 {
    (x as u32 * mul as u32 + add as u32 - y as u32 * div as u32) as i32
}

/// `(x * mul + add) / div`, rounded down: estimated in floats, and corrected by its remainder.
#[cube]
fn quotient(x: i32, mul: i32, add: i32, div: i32, over_div: f32) -> i32 {
    let mut quotient = ((x as f32 * mul as f32 + add as f32) * over_div).floor() as i32;
    let mut rest = difference(x, mul, add, quotient, div);
    while rest < 0 || rest >= div {
        let step = select(rest < 0, -1i32, 1i32);
        quotient += step;
        rest -= step * div;
    }
    quotient
}

#[cube]
impl Band {
    fn input_past(&self, output: i32, bound: i32) -> i32 {
        if comptime!(self.is_window) {
            output * self.mul + self.add - bound + 1
        } else {
            quotient(output, self.mul, self.add - bound, self.div, self.over_div) + 1
        }
    }

    fn output_past(&self, input: i32, bound: i32) -> i32 {
        let add = bound - self.add - 1;
        let past = quotient(input, self.div, add, self.mul, self.over_mul) + 1;
        clamp(past, 0, self.output)
    }

    /// The first input that `output` meets. It may lie outside the image.
    pub fn first_input(&self, output: i32) -> i32 {
        self.input_past(output, self.high)
    }

    /// The first input after those.
    pub fn end_of_inputs(&self, output: i32) -> i32 {
        self.input_past(output, self.low)
    }

    /// The first output that meets `input`, and the first after those.
    pub fn outputs(&self, input: i32) -> (i32, i32) {
        (
            self.output_past(input, self.low),
            self.output_past(input, self.high),
        )
    }

    pub fn distance(&self, output: i32, input: i32) -> f32 {
        (difference(output, self.mul, self.add, input, self.div) as f32 * self.over_div).abs()
    }

    pub fn holds(&self, input: i32) -> bool {
        input >= 0 && input < self.input
    }

    /// The offset of a place along this axis.
    pub fn offset(&self, place: i32) -> usize {
        self.stride * place as usize
    }

    /// The offset of `input`, or of the edge that it lies past.
    pub fn nearest_offset(&self, input: i32) -> usize {
        self.offset(clamp(input, 0, self.input - 1))
    }
}

/// Both bands, and the units of a launch: one for each vector of a channels-last result.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Work {
    pub down: Band,
    pub across: Band,
    vectors: Divisor,
    width: Divisor,
    height: Divisor,
    /// The distance between the images that are read.
    stride: usize,
    units: usize,
}

#[cube]
impl Work {
    /// The offset of this unit's channels in the image that it reads, and its row and column in the
    /// result. Surplus units end here.
    pub fn place<N: Size>(&self) -> (usize, i32, i32) {
        let unit = flat_position();
        if unit >= self.units {
            terminate!();
        }
        let (rest, vector) = self.vectors.div_mod(unit);
        let (rest, column) = self.width.div_mod(rest);
        let (image, row) = self.height.div_mod(rest);
        let origin = image * self.stride + vector * N::value();
        (origin, row as i32, column as i32)
    }
}

/// The work of reading `source` for a `result`.
pub(super) fn work<R: Runtime>(
    sides: [Side; 2],
    source: &Layout,
    result: &Layout,
    vector: usize,
) -> Arg<R, Work> {
    let band = |axis: usize| {
        let side = sides[axis];
        BandLaunch::new(
            side.input as i32,
            side.output as i32,
            side.mul as i32,
            side.add as i32,
            side.div as i32,
            side.low as i32,
            side.high as i32,
            side.dilation as i32,
            (side.mul as f32).recip(),
            (side.div as f32).recip(),
            source.strides[2 + axis],
            side.filter.is_window(),
        )
    };
    WorkLaunch::new(
        band(0),
        band(1),
        result.shape[1] / vector,
        result.shape[3],
        result.shape[2],
        source.strides[0],
        result.elements() / vector,
    )
}
