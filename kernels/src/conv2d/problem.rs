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

/// Which tensor of a convolution is computed from the other two.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Pass {
    /// From the input and the weights.
    Output,
    /// From the output's gradient and the weights. This is a transposed convolution.
    InputGradient,
    /// From the input and the output's gradient.
    WeightGradient,
}

/// A checked convolution. It holds no strides: every plan takes every layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Problem {
    pub(super) pass: Pass,
    pub(super) dtype: ElemType,
    pub(super) input: [usize; 4],
    pub(super) weight: [usize; 4],
    pub(super) output: [usize; 4],
    pub(super) options: Options,
}

impl Problem {
    /// The output for an input of `[images, channels, height, width]` and weights of
    /// `[filters, channels / groups, height, width]`.
    pub fn new(
        dtype: ElemType,
        input: [usize; 4],
        weight: [usize; 4],
        options: Options,
    ) -> Result<Self, Error> {
        let reach = options.reach(input, weight)?;
        let Options {
            stride,
            padding,
            dilation,
            groups,
        } = options;
        ensure!(
            input[1] == weight[1] * groups,
            Problem,
            "weights {weight:?} in {groups} groups take {} channels, but input {input:?} has {}",
            weight[1] * groups,
            input[1]
        );
        let mut output = [input[0], weight[0], 0, 0];
        for axis in 0..2 {
            let padded = input[2 + axis] + 2 * padding[axis];
            ensure!(
                reach[axis] <= padded,
                Problem,
                "the kernel of weights {weight:?} with dilation {dilation:?} is larger than input {input:?} with padding {padding:?}"
            );
            output[2 + axis] = (padded - reach[axis]) / stride[axis] + 1;
        }
        Ok(Self {
            pass: Pass::Output,
            dtype,
            input,
            weight,
            output,
            options,
        })
    }

    /// The transposed convolution of `source`, with `extra` more rows and columns in its result.
    pub fn transposed(
        dtype: ElemType,
        source: [usize; 4],
        weight: [usize; 4],
        options: Options,
        extra: [usize; 2],
    ) -> Result<Self, Error> {
        let reach = options.reach(source, weight)?;
        ensure!(
            source[1] == weight[0],
            Problem,
            "weights {weight:?} take {} channels, but input {source:?} has {}",
            weight[0],
            source[1]
        );
        let mut input = [source[0], weight[1] * options.groups, 0, 0];
        for axis in 0..2 {
            let (stride, padding) = (options.stride[axis], options.padding[axis]);
            let covered = source[2 + axis] * stride + reach[axis] + extra[axis];
            ensure!(
                covered > stride + 2 * padding,
                Problem,
                "padding {:?} leaves nothing of input {source:?} under weights {weight:?}",
                options.padding
            );
            input[2 + axis] = covered - stride - 2 * padding;
        }
        Ok(Self {
            pass: Pass::InputGradient,
            dtype,
            input,
            weight,
            output: source,
            options,
        })
    }

    /// Which tensor is computed.
    pub fn pass(&self) -> Pass {
        self.pass
    }

    /// How the filters move.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Another pass of the same convolution.
    pub fn with_pass(self, pass: Pass) -> Self {
        Self { pass, ..self }
    }

    /// The shapes of the two tensors that are read.
    pub fn operands(&self) -> [[usize; 4]; 2] {
        match self.pass {
            Pass::Output => [self.input, self.weight],
            Pass::InputGradient => [self.output, self.weight],
            Pass::WeightGradient => [self.input, self.output],
        }
    }

    /// The shape of the tensor that is written.
    pub fn result(&self) -> [usize; 4] {
        match self.pass {
            Pass::Output => self.output,
            Pass::InputGradient => self.input,
            Pass::WeightGradient => self.weight,
        }
    }

    /// The most products behind an element of the result.
    pub fn depth(&self) -> usize {
        match self.pass {
            Pass::WeightGradient => self.pixels(),
            _ => self.group_channels()[0] * self.taps(0) * self.taps(1),
        }
    }

    /// The number of products in all.
    pub fn products(&self) -> usize {
        self.output.iter().chain(&self.weight[1..]).product()
    }

    /// Whether each filter reads one channel, which no other reads.
    pub fn is_depthwise(&self) -> bool {
        self.weight[1] == 1 && self.options.groups == self.weight[0]
    }

    /// The tensor that the weights slide over, and the one that has an element for each position.
    pub(super) fn source_and_target(&self) -> [[usize; 4]; 2] {
        match self.pass {
            Pass::InputGradient => [self.output, self.input],
            _ => [self.input, self.output],
        }
    }

    /// The channels of a group in the source and in the target.
    pub(super) fn group_channels(&self) -> [usize; 2] {
        self.source_and_target()
            .map(|shape| shape[1] / self.options.groups)
    }

    /// Along an axis, how many sets of positions there are that meet different taps.
    pub(super) fn phases(&self, axis: usize) -> usize {
        match self.pass {
            Pass::InputGradient => self.options.stride[axis],
            _ => 1,
        }
    }

    /// Along an axis: how far the source moves for the next position of a phase, and for its next
    /// tap; and how far apart those taps lie in the kernel.
    pub(super) fn distances(&self, axis: usize) -> [usize; 3] {
        let (stride, dilation) = (self.options.stride[axis], self.options.dilation[axis]);
        if self.pass != Pass::InputGradient {
            return [stride, dilation, 1];
        }
        let skip = (1..=stride).find(|skip| (skip * dilation).is_multiple_of(stride));
        let skip = skip.unwrap_or(stride);
        [1, skip * dilation / stride, skip]
    }

    /// Along an axis, the inverse of the second of the [distances](Self::distances), modulo the third.
    pub(super) fn inverse_gap(&self, axis: usize) -> usize {
        let [_, gap, skip] = self.distances(axis);
        (0..skip)
            .find(|inverse| inverse * gap % skip == 1)
            .unwrap_or(0)
    }

    /// The most taps along an axis that one position meets.
    pub(super) fn taps(&self, axis: usize) -> usize {
        self.weight[2 + axis].div_ceil(self.distances(axis)[2])
    }

    /// The positions of a phase along an axis. The last may lie outside the target.
    pub(super) fn positions(&self, axis: usize) -> usize {
        self.source_and_target()[1][2 + axis].div_ceil(self.phases(axis))
    }

    /// The positions of a phase, over all images.
    pub(super) fn pixels(&self) -> usize {
        self.input[0] * self.positions(0) * self.positions(1)
    }

    /// Whether each position reads the same one of the source, and nothing else.
    pub(super) fn is_pointwise(&self) -> bool {
        self.weight[2..] == [1, 1]
            && self.options.stride == [1, 1]
            && self.options.padding == [0, 0]
            && self.input[2..] == self.output[2..]
    }
}

impl Options {
    /// The rows and columns that a dilated kernel spans, if the options suit the weights.
    fn reach(&self, input: [usize; 4], weight: [usize; 4]) -> Result<[usize; 2], Error> {
        let Self {
            stride,
            dilation,
            groups,
            ..
        } = *self;
        ensure!(
            groups > 0 && !stride.contains(&0) && !dilation.contains(&0),
            Problem,
            "groups {groups}, stride {stride:?} and dilation {dilation:?} must all be positive"
        );
        ensure!(
            weight[0].is_multiple_of(groups),
            Problem,
            "{groups} groups do not divide the {} filters of weights {weight:?}, for input {input:?}",
            weight[0]
        );
        ensure!(
            !weight[2..].contains(&0),
            Problem,
            "weights {weight:?} have an empty kernel"
        );
        Ok([0, 1].map(|axis| dilation[axis] * (weight[2 + axis] - 1) + 1))
    }
}
