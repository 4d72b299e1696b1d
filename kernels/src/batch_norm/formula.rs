use crate::transform::{Binary, Expression, Value};

/// Whether the input has the shape of the `result`, and the `others` one value for each of its channels.
pub fn is_by_channel(result: &[usize], [input, others @ ..]: [&[usize]; 5]) -> bool {
    let channels = (result.iter().enumerate()).map(|(axis, len)| if axis == 1 { len } else { &1 });
    input == result && others.iter().all(|own| own.iter().eq(channels.clone()))
}

/// The statistics of an element's channel, in an expression.
#[derive(Debug, Clone, Copy)]
pub struct Channel {
    mean: Value,
    /// One over the standard deviation.
    scale: Value,
}

impl Channel {
    /// The channel with this mean and variance, to which `epsilon` is added.
    pub fn new(e: &mut Expression, [mean, variance]: [Value; 2], epsilon: f32) -> Self {
        let scale = e.inverse_deviation(variance, epsilon);
        Self { mean, scale }
    }

    /// `x`, brought to a mean of 0 and a variance of 1.
    pub fn normalised(self, e: &mut Expression, x: Value) -> Value {
        self.centred_times(e, x, self.scale)
    }

    /// The normalised `x`, times a gain and plus a shift.
    pub fn forward(self, e: &mut Expression, x: Value, [gain, shift]: [Value; 2]) -> Value {
        let factor = e.binary(Binary::Mul, self.scale, gain);
        let scaled = self.centred_times(e, x, factor);
        e.binary(Binary::Add, scaled, shift)
    }

    /// The gradient in `x`, through the statistics too. `sums` are those of the incoming `gradient`
    /// and of its product with the normalised `x`, over the channel's `count` elements.
    pub fn backward(
        self,
        e: &mut Expression,
        [x, gradient, gain]: [Value; 3],
        sums: [Value; 2],
        count: usize,
    ) -> Value {
        let [mean, slope] = sums.map(|sum| e.scaled(sum, (count as f32).recip()));
        let slope = e.binary(Binary::Mul, slope, self.scale);
        let along = self.centred_times(e, x, slope);
        let centred = e.binary(Binary::Sub, gradient, mean);
        let across = e.binary(Binary::Sub, centred, along);
        let factor = e.binary(Binary::Mul, self.scale, gain);
        e.binary(Binary::Mul, across, factor)
    }

    fn centred_times(self, e: &mut Expression, x: Value, factor: Value) -> Value {
        let centred = e.binary(Binary::Sub, x, self.mean);
        e.binary(Binary::Mul, centred, factor)
    }
}
