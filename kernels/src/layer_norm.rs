//! Layer normalisation and its gradients, as expressions over rows.

use crate::transform::{Binary, Expression, Value};

/// The normalisation of rows to a mean square of 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LayerNorm {
    /// The number of elements in a row.
    pub len: usize,
    /// What is added to the variance.
    pub epsilon: f32,
    /// Whether the mean is taken away first. RMS normalisation leaves it.
    pub is_centred: bool,
}

impl LayerNorm {
    /// The normalised `x`. Its totals are each row's sum if it is centred, and then its sum of squares.
    pub fn forward(self, e: &mut Expression, x: Value) -> Value {
        let sum = self.is_centred.then(|| e.row_sum(x));
        let centred = sum.map_or(x, |sum| self.centred(e, x, sum));
        let square = e.binary(Binary::Mul, centred, centred);
        let squares = e.row_sum(square);
        let scale = self.scale(e, squares);
        e.binary(Binary::Mul, centred, scale)
    }

    /// The normalised `x` again, from the totals of [`forward`](Self::forward).
    pub fn normalised(self, e: &mut Expression, x: Value, totals: &[Value]) -> Value {
        let centred = if self.is_centred {
            self.centred(e, x, totals[0])
        } else {
            x
        };
        let scale = self.scale(e, totals[totals.len() - 1]);
        e.binary(Binary::Mul, centred, scale)
    }

    /// The gradient in `x`, given the `gradient` in its normalised value.
    pub fn backward(
        self,
        e: &mut Expression,
        x: Value,
        totals: &[Value],
        gradient: Value,
    ) -> Value {
        let normalised = self.normalised(e, x, totals);
        let sum = self.is_centred.then(|| e.row_sum(gradient));
        let product = e.binary(Binary::Mul, gradient, normalised);
        let products = e.row_sum(product);
        let centred = sum.map_or(gradient, |sum| self.centred(e, gradient, sum));
        let slope = self.mean(e, products);
        let along = e.binary(Binary::Mul, normalised, slope);
        let (across, scale) = (
            e.binary(Binary::Sub, centred, along),
            self.scale(e, totals[totals.len() - 1]),
        );
        e.binary(Binary::Mul, across, scale)
    }

    fn mean(self, e: &mut Expression, sum: Value) -> Value {
        let len = e.constant(self.len as f32);
        e.binary(Binary::Div, sum, len)
    }

    fn centred(self, e: &mut Expression, x: Value, sum: Value) -> Value {
        let mean = self.mean(e, sum);
        e.binary(Binary::Sub, x, mean)
    }

    /// One over the standard deviation.
    fn scale(self, e: &mut Expression, squares: Value) -> Value {
        let variance = self.mean(e, squares);
        e.inverse_deviation(variance, self.epsilon)
    }
}
