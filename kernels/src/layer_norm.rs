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
        let [centred, squares] = if self.is_centred {
            e.deviations(x, self.len)
        } else {
            let square = e.binary(Binary::Mul, x, x);
            [x, e.row_sum(square)]
        };
        let scale = self.scale(e, squares);
        e.binary(Binary::Mul, centred, scale)
    }

    /// The normalised `x` again, from the totals of [`forward`](Self::forward).
    pub fn normalised(self, e: &mut Expression, x: Value, totals: &[Value]) -> Value {
        let centred = if self.is_centred {
            e.centred(x, totals[0], self.len)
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
        let centred = sum.map_or(gradient, |sum| e.centred(gradient, sum, self.len));
        let slope = e.mean(products, self.len);
        let along = e.binary(Binary::Mul, normalised, slope);
        let (across, scale) = (
            e.binary(Binary::Sub, centred, along),
            self.scale(e, totals[totals.len() - 1]),
        );
        e.binary(Binary::Mul, across, scale)
    }

    /// One over the standard deviation of a row with this `mean`, from a row of its equal `parts`: the sum and the
    /// variance of each.
    pub fn scale_of_parts(
        self,
        e: &mut Expression,
        [sum, variance]: [Value; 2],
        mean: Value,
        parts: usize,
    ) -> Value {
        let own = e.mean(sum, self.len / parts);
        let distance = e.binary(Binary::Sub, own, mean);
        let square = e.binary(Binary::Mul, distance, distance);
        let spread = e.binary(Binary::Add, variance, square);
        let all = e.row_sum(spread);
        let variance = e.mean(all, parts);
        e.inverse_deviation(variance, self.epsilon)
    }

    /// One over the standard deviation.
    fn scale(self, e: &mut Expression, squares: Value) -> Value {
        let variance = e.mean(squares, self.len);
        e.inverse_deviation(variance, self.epsilon)
    }
}
