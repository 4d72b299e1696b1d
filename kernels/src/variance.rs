//! A row's squared distances from its mean, and their gradient, as expressions over rows.

use crate::transform::{Binary, Expression, Value};

#[derive(Debug, Clone, Copy)]
pub struct Variance {
    /// The number of elements in a row.
    pub len: usize,
    /// Whether the result is the mean of the squares, and not their sum.
    pub is_mean: bool,
}

impl Variance {
    /// The result for the row of `x`.
    pub fn forward(self, e: &mut Expression, x: Value) -> Value {
        let [_, sum] = e.deviations(x, self.len);
        if self.is_mean {
            e.mean(sum, self.len)
        } else {
            sum
        }
    }

    /// The gradient in `x`, given the `gradient` in its row's result. The mean takes none, since the
    /// distances from it add up to 0.
    pub fn backward(self, e: &mut Expression, x: Value, gradient: Value) -> Value {
        let count = if self.is_mean { self.len as f32 } else { 1.0 };
        let sum = e.row_sum(x);
        let (centred, slope) = (e.centred(x, sum, self.len), e.scaled(gradient, 2.0 / count));
        e.binary(Binary::Mul, centred, slope)
    }
}
