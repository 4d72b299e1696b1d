use super::Array;

/// The sizes of a convolution. Pairs are height, then width.
#[derive(Debug, Clone, Copy)]
pub struct Convolution {
    pub input: [usize; 4],
    pub filters: usize,
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
}

impl Convolution {
    /// A dense convolution with a square kernel, a step of 1 and no padding.
    pub fn plain(input: [usize; 4], filters: usize, kernel: usize) -> Self {
        Self {
            input,
            filters,
            kernel: [kernel; 2],
            stride: [1; 2],
            padding: [0; 2],
            dilation: [1; 2],
            groups: 1,
        }
    }

    pub fn weight(&self) -> [usize; 4] {
        let [height, width] = self.kernel;
        [self.filters, self.input[1] / self.groups, height, width]
    }

    pub fn output(&self) -> [usize; 4] {
        let [height, width] = [0, 1].map(|axis| {
            let reach = self.dilation[axis] * (self.kernel[axis] - 1) + 1;
            (self.input[2 + axis] + 2 * self.padding[axis] - reach) / self.stride[axis] + 1
        });
        [self.input[0], self.filters, height, width]
    }

    pub fn apply(&self, input: &Array, weight: &Array, bias: Option<&Array>) -> Array {
        self.apply_within(&self.output(), input, weight, bias)
    }

    /// The part of the output that has this `shape`.
    pub fn apply_within(
        &self,
        shape: &[usize],
        input: &Array,
        weight: &Array,
        bias: Option<&Array>,
    ) -> Array {
        let mut output = of_bias(shape, bias);
        self.products(shape, |x, w, y| {
            output.values[y] += input.values[x] * weight.values[w]
        });
        output
    }

    /// With a `bias`, this is a transposed convolution.
    pub fn input_gradient(&self, gradient: &Array, weight: &Array, bias: Option<&Array>) -> Array {
        let mut input = of_bias(&self.input, bias);
        self.products(&gradient.shape, |x, w, y| {
            input.values[x] += gradient.values[y] * weight.values[w]
        });
        input
    }

    pub fn weight_gradient(&self, input: &Array, gradient: &Array) -> Array {
        let mut weight = of_bias(&self.weight(), None);
        self.products(&gradient.shape, |x, w, y| {
            weight.values[w] += input.values[x] * gradient.values[y]
        });
        weight
    }

    /// Visits the places in the input, the weights and an `output` that meet in a product.
    fn products(&self, output: &[usize], mut visit: impl FnMut(usize, usize, usize)) {
        let ([_, all_channels, rows, columns], [taps_y, taps_x]) = (self.input, self.kernel);
        let [filters, channels, ..] = self.weight();
        let source = |axis: usize, at: usize, tap: usize| {
            let padded = at * self.stride[axis] + tap * self.dilation[axis];
            let at = padded.checked_sub(self.padding[axis]);
            at.filter(|&at| at < self.input[2 + axis])
        };
        let (pixels, taps) = (output[2] * output[3], taps_y * taps_x);
        for place in 0..output.iter().product() {
            let (image, filter) = (place / pixels / filters, place / pixels % filters);
            let (row, column) = (place % pixels / output[3], place % output[3]);
            let first = image * all_channels + filter / (filters / self.groups) * channels;
            for tap in 0..taps {
                if let (Some(y), Some(x)) = (
                    source(0, row, tap / taps_x),
                    source(1, column, tap % taps_x),
                ) {
                    for channel in 0..channels {
                        let input = ((first + channel) * rows + y) * columns + x;
                        visit(input, (filter * channels + channel) * taps + tap, place);
                    }
                }
            }
        }
    }
}

fn of_bias(shape: &[usize], bias: Option<&Array>) -> Array {
    Array::from_fn(shape, |at| bias.map_or(0.0, |bias| bias.values[at[1]]))
}
