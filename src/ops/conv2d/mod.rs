//! Convolutions in one and two dimensions, plain and transposed, and their gradients.
//!
//! All are passes of one two-dimensional problem. One dimension is an image of a single row.

mod launch;

use burn_backend::{
    Shape, TensorMetadata,
    ops::{ConvOptions, ConvTransposeOptions, FloatTensorOps},
};
use burn_jet_kernels::{
    Error,
    conv2d::{Options, Pass, Problem, four, pair},
};
use launch::Convolving;
#[cfg(feature = "autodiff")]
pub(crate) use launch::with_moments;

use crate::{
    Config, Family,
    graph::{Fallback, Inner, Jet, JetTensor, check, queue},
    ops::matmul,
    runtime::{Engine, element},
    workarounds::strides,
};

/// A checked call, by the report's name for it.
pub(crate) struct Convolution {
    name: &'static str,
    problem: Problem,
}

impl Convolution {
    /// A pass of the convolution of `input` with `weight`.
    pub fn plain<B: Inner, const N: usize>(
        name: &'static str,
        pass: Pass,
        [input, weight]: [&JetTensor<B>; 2],
        options: &ConvOptions<N>,
    ) -> Self {
        let options = Options::of_rank(
            options.stride,
            options.padding,
            options.dilation,
            options.groups,
        );
        let problem = Problem::new(
            element(input.dtype()),
            four(input.dims()),
            four(weight.dims()),
            options,
        );
        Self::new(name, pass, problem)
    }

    /// A pass of the convolution whose input gradient is the transposed one of an `input` of this
    /// shape.
    pub fn transposed<B: Inner, const N: usize>(
        name: &'static str,
        pass: Pass,
        input: &[usize],
        weight: &JetTensor<B>,
        options: &ConvTransposeOptions<N>,
    ) -> Self {
        let problem = Problem::transposed(
            element(weight.dtype()),
            four(input),
            four(weight.dims()),
            Options::of_rank(
                options.stride,
                options.padding,
                options.dilation,
                options.groups,
            ),
            pair(options.padding_out, 0),
        );
        Self::new(name, pass, problem)
    }

    fn new(name: &'static str, pass: Pass, problem: Result<Problem, Error>) -> Self {
        let problem = problem.unwrap_or_else(|error| panic!("burn-jet: {name}: {error}"));
        Self {
            name,
            problem: problem.with_pass(pass),
        }
    }

    /// Launches our kernel on the pass's `operands`, or else gives them to `by_burn`.
    pub fn run<B: Inner>(
        self,
        operands: [JetTensor<B>; 2],
        bias: Option<JetTensor<B>>,
        by_burn: impl FnOnce([JetTensor<B>; 2], Option<JetTensor<B>>) -> JetTensor<B>,
    ) -> JetTensor<B> {
        self.check(&operands, bias.as_ref());
        let Self { name, problem } = self;
        let (dtype, limits) = (operands[0].dtype(), operands[0].device().limits());
        let shape = in_rank(problem.result(), operands[0].rank());
        let sizes = [operands[0].dims(), operands[1].dims(), &shape].map(Shape::num_elements);
        if shape.contains(&0) || sizes.contains(&0) && bias.is_none() {
            return operands[0].zeros_as(shape);
        }

        let config = Config::current();
        let largest = sizes.into_iter().max().unwrap_or(0);
        let fallback = Fallback::common(Family::Conv2d, name, limits, largest, &config)
            .or((!check::is_kernel_float(dtype)).then_some(Fallback::Dtype(dtype)))
            .or(sizes.contains(&0).then_some(Fallback::Empty));
        queue::flush();
        if let Some(fallback) = fallback {
            fallback.record(Family::Conv2d, name, &config);
            return by_burn(operands, strides::bias(bias));
        }
        if B::Engine::IS_GPU && problem.suits_matmul() && !config.is_disabled(Family::Matmul) {
            return by_matmul(problem.pass(), operands, bias, config).reshaped(shape);
        }
        let pass = Convolving {
            name,
            problem,
            tf32: config.tf32,
        };
        pass.start(operands.into_iter().chain(bias).collect(), (shape, dtype))
    }

    fn check<B: Inner>(&self, operands: &[JetTensor<B>; 2], bias: Option<&JetTensor<B>>) {
        let Self { name, problem } = self;
        for other in operands[1..].iter().chain(bias) {
            check::same_dtype(name, &operands[0], other);
            check::same_device(name, &operands[0], other);
        }
        for (operand, expected) in operands.iter().zip(problem.operands()) {
            let (given, expected) = (&operand.dims()[..], &in_rank(expected, operand.rank())[..]);
            assert!(
                given == expected,
                "burn-jet: {name}: the output has shape {expected:?}, but its gradient has {given:?}"
            );
        }
        if let Some(bias) = bias.map(|bias| &bias.dims()[..]) {
            let weights = &operands[1].dims()[..];
            assert!(
                bias == &problem.result()[1..2],
                "burn-jet: {name}: weights {weights:?} need a bias for each filter, but the bias has shape {bias:?}"
            );
        }
    }
}

/// The output or the input gradient for images of one pixel, as a matrix.
fn by_matmul<B: Inner>(
    pass: Pass,
    operands: [JetTensor<B>; 2],
    bias: Option<JetTensor<B>>,
    config: Config,
) -> JetTensor<B> {
    let [rows, mut weights] = operands.map(|operand| {
        let matrix = Shape::from(&operand.dims()[..2]);
        operand.reshaped(matrix)
    });
    if pass == Pass::Output {
        weights = weights.permuted(&[1, 0]);
    }
    let row = Shape::new([1, weights.dims()[1]]);
    let bias = bias.map(|bias| bias.reshaped(row));
    let product = matmul::under(config.tf32(false), rows, weights);
    bias.into_iter().fold(product, Jet::<B>::float_add)
}

/// The shape of the input whose transposed convolution has the shape of `output`.
pub(crate) fn transposed_input<const N: usize>(
    output: &[usize],
    weight: &[usize],
    options: &ConvTransposeOptions<N>,
) -> Vec<usize> {
    let len = |axis: usize| {
        let reach = options.dilation[axis] * weight[2 + axis].saturating_sub(1) + 1;
        let covered = output[2 + axis] + 2 * options.padding[axis] + options.stride[axis];
        covered.saturating_sub(reach + options.padding_out[axis]) / options.stride[axis].max(1)
    };
    [output[0], weight[0]]
        .into_iter()
        .chain((0..N).map(len))
        .collect()
}

/// The sum of `gradient` over all but its channels, which the reductions join into one.
pub(crate) fn bias_gradient<B: Inner>(mut gradient: JetTensor<B>) -> JetTensor<B> {
    gradient.compute_channels_last();
    let channels = Shape::new([gradient.dims()[1]]);
    for axis in (0..gradient.rank()).filter(|&axis| axis != 1) {
        gradient = Jet::<B>::float_sum_dim(gradient, axis);
    }
    Jet::<B>::float_reshape(gradient, channels)
}

fn in_rank(shape @ [a, b, _, width]: [usize; 4], rank: usize) -> Shape {
    match rank {
        3 => Shape::new([a, b, width]),
        _ => Shape::new(shape),
    }
}
