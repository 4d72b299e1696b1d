use cubecl::ir::ElemType;

use crate::{Error, error::ensure};

/// How the filters move over the image. Pairs are height, then width.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Options {
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
}

/// A checked convolution. It holds no strides: every plan takes every layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Problem {
    pub(super) dtype: ElemType,
    pub(super) input: [usize; 4],
    pub(super) weight: [usize; 4],
    pub(super) output: [usize; 4],
    pub(super) options: Options,
}

impl Problem {
    /// The convolution of an input of `[images, channels, height, width]` with weights of
    /// `[filters, channels / groups, height, width]`.
    pub fn new(
        dtype: ElemType,
        input: [usize; 4],
        weight: [usize; 4],
        options: Options,
    ) -> Result<Self, Error> {
        let Options {
            stride,
            padding,
            dilation,
            groups,
        } = options;
        let filters = weight[0];
        ensure!(
            groups > 0 && !stride.contains(&0) && !dilation.contains(&0),
            Problem,
            "groups {groups}, stride {stride:?} and dilation {dilation:?} must all be positive"
        );
        ensure!(
            filters.is_multiple_of(groups),
            Problem,
            "{groups} groups do not divide the {filters} filters of weights {weight:?}, for input {input:?}"
        );
        ensure!(
            input[1] == weight[1] * groups,
            Problem,
            "weights {weight:?} in {groups} groups take {} channels, but input {input:?} has {}",
            weight[1] * groups,
            input[1]
        );
        let mut output = [input[0], filters, 0, 0];
        for axis in 0..2 {
            let (taps, padded) = (weight[2 + axis], input[2 + axis] + 2 * padding[axis]);
            ensure!(taps > 0, Problem, "weights {weight:?} have an empty kernel");
            let reach = dilation[axis] * (taps - 1) + 1;
            ensure!(
                reach <= padded,
                Problem,
                "the kernel of weights {weight:?} with dilation {dilation:?} is larger than input {input:?} with padding {padding:?}"
            );
            output[2 + axis] = (padded - reach) / stride[axis] + 1;
        }
        Ok(Self {
            dtype,
            input,
            weight,
            output,
            options,
        })
    }

    /// The shape of the result: `[images, filters, height, width]`.
    pub fn output(&self) -> [usize; 4] {
        self.output
    }

    /// The number of products behind each output.
    pub fn depth(&self) -> usize {
        self.weight[1..].iter().product()
    }

    /// The number of products in all.
    pub fn products(&self) -> usize {
        self.pixels() * self.filters() * self.depth()
    }

    /// The number of output positions, over all images.
    pub(super) fn pixels(&self) -> usize {
        self.output[0] * self.output[2] * self.output[3]
    }

    pub(super) fn filters(&self) -> usize {
        self.weight[0]
    }
}
