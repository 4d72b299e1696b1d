//! A row's totals on their way: in a lane, and in memory.

use super::batch::{Batch, first_alone};
use crate::{
    Direction,
    collective::{Operator, Partial},
    compat::*,
    layout::Buffer,
    transform::{Value, quick_exp},
};

/// A maximum, and the sum of the exponentials of the distances from it, in one pass.
#[derive(CubeType)]
pub(super) struct Online<N: Size> {
    pub max: Partial<f32, N>,
    sum: Vector<f32, N>,
    minus_infinity: f32,
}

#[cube]
impl<N: Size> Online<N> {
    pub fn new(minus_infinity: f32, #[comptime] max: Operator) -> Self {
        Online::<N> {
            max: Partial::<f32, N>::new(Vector::new(minus_infinity), Vector::new(0), max, false),
            sum: Vector::new(0.0),
            minus_infinity,
        }
    }

    /// Takes in `x` of a batch of whole vectors.
    pub fn append(
        &mut self,
        batch: &Batch<N>,
        #[comptime] x: Value,
        #[comptime] direction: Direction,
    ) {
        let before = self.max.current();
        batch.compare(&mut self.max, x);
        if comptime!(direction == Direction::Rows) {
            // One maximum for the whole vector is one exponential for rescaling its sums.
            self.max.value = Vector::cast_from(self.max.fold().value);
        }
        let base = self.base(self.max.value);
        self.sum *= quick_exp::<f32, N>(before - base);
        #[unroll]
        for slot in 0..batch.len() {
            if batch.counts(slot) {
                self.sum += quick_exp::<f32, N>(batch.value(slot, x) - base);
            }
        }
    }

    /// Takes in the maximum and the sum of other elements.
    pub fn merge(&mut self, max: Vector<f32, N>, sum: Vector<f32, N>) {
        let before = self.max.current();
        self.max.append(max, 0);
        let base = self.base(self.max.value);
        self.sum = self.sum * (before - base).exp() + sum * (max - base).exp();
    }

    /// The sum, with distances taken from `base`.
    pub fn sum_from(&self, base: Vector<f32, N>) -> Vector<f32, N> {
        self.sum * (self.max.value - base).exp()
    }

    /// What distances are taken from while more may follow: `-inf` would make NaN of `-inf`.
    pub fn base(&self, max: Vector<f32, N>) -> Vector<f32, N> {
        let nothing = equal::<f32, N>(max, Vector::new(self.minus_infinity));
        select_many(nothing, Vector::new(0.0), max)
    }
}

/// A sum, and the sum of the squares of the distances from its mean, in one pass.
///
/// Each batch takes its distances from its own mean, so a large mean costs no digits.
#[derive(CubeType)]
pub(super) struct Moments<N: Size> {
    count: f32,
    pub sum: Vector<f32, N>,
    squares: Vector<f32, N>,
}

#[cube]
impl<N: Size> Moments<N> {
    pub fn new() -> Self {
        Moments::<N> {
            count: 0.0,
            sum: Vector::new(0.0),
            squares: Vector::new(0.0),
        }
    }

    /// Takes in `x` of a batch of whole vectors, of which one counts at least.
    pub fn append(&mut self, batch: &Batch<N>, #[comptime] x: Value) {
        let mut count = 0.0f32;
        let mut sum = Vector::<f32, N>::new(0.0);
        #[unroll]
        for slot in 0..batch.len() {
            if batch.counts(slot) {
                count += 1.0;
                sum += batch.value(slot, x);
            }
        }
        let mean = sum * Vector::new(1.0 / count);
        #[unroll]
        for slot in 0..batch.len() {
            if batch.counts(slot) {
                let distance = batch.value(slot, x) - mean;
                self.squares += distance * distance;
            }
        }
        let share = count / (self.count + count);
        self.squares += offset::<N>(self.count, self.sum, mean) * Vector::new(share);
        self.count += count;
        self.sum += sum;
    }

    /// The sum of squares, with distances taken from `base`.
    pub fn squares_from(&self, base: Vector<f32, N>) -> Vector<f32, N> {
        self.squares + offset::<N>(self.count, self.sum, base)
    }
}

/// What the squared distances of `count` elements with this `sum` gain, when they are taken from `base` and not from their mean.
#[cube]
pub(super) fn offset<N: Size>(
    count: f32,
    sum: Vector<f32, N>,
    base: Vector<f32, N>,
) -> Vector<f32, N> {
    let distance = sum * Vector::new(1.0 / max(count, 1.0)) - base;
    select(
        count > 0.0,
        distance * distance * Vector::new(count),
        Vector::new(0.0),
    )
}

/// The totals of each split of each row, between launches.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Scratch {
    buffer: Buffer,
    total_stride: usize,
    row_stride: usize,
    split_stride: usize,
    #[cube(comptime)]
    direction: Direction,
}

#[cube]
impl Scratch {
    fn offset(&self, #[comptime] total: usize, row: usize, split: usize) -> usize {
        self.total_stride * total + row * self.row_stride + split * self.split_stride
    }

    pub fn read<N: Size>(
        &self,
        #[comptime] total: usize,
        row: usize,
        split: usize,
    ) -> Vector<f32, N> {
        self.buffer.read::<f32, N>(self.offset(total, row, split))
    }

    /// As `read`, for a sum, which must count once when the vector is added up.
    pub fn read_sum<N: Size>(
        &self,
        #[comptime] total: usize,
        row: usize,
        split: usize,
    ) -> Vector<f32, N> {
        self.once::<N>(self.read::<N>(total, row, split))
    }

    /// A `sum` of each row, in the form that counts once when the vector is added up.
    pub fn once<N: Size>(&self, sum: Vector<f32, N>) -> Vector<f32, N> {
        match comptime!(self.direction) {
            Direction::Rows => first_alone::<N>(sum),
            Direction::Columns => sum,
        }
    }

    pub fn write<N: Size>(
        &mut self,
        #[comptime] total: usize,
        row: usize,
        split: usize,
        value: Vector<f32, N>,
    ) {
        let offset = self.offset(total, row, split);
        write_per_row::<N>(&mut self.buffer, offset, value, self.direction);
    }
}

/// Stores a team's value for each of its rows.
#[cube]
pub(super) fn write_per_row<N: Size>(
    buffer: &mut Buffer,
    offset: usize,
    value: Vector<f32, N>,
    #[comptime] direction: Direction,
) {
    match direction {
        Direction::Rows => {
            buffer.write::<f32, Const<1>>(offset, Vector::new(value.extract(0usize)))
        }
        Direction::Columns => buffer.write::<f32, N>(offset, value),
    }
}
