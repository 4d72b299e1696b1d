//! The forward pass of conv2d.

use burn_backend::{DType, Shape, TensorMetadata, ops::ConvOptions};
use burn_jet_kernels::{
    Limits, View,
    conv2d::{self as kernel, Options, Plan, Problem},
};
use cubecl::{Runtime, client::ComputeClient};

use super::{
    Fallback, check,
    job::{Job, Launched},
    stream::{self, element},
};
use crate::{
    Config, Family,
    backend::Inner,
    deferred::{JetTensor, queue},
};

const NAME: &str = "conv2d";

/// The most products behind an output with which the direct kernel takes an f32 convolution on a
/// device without tensor cores. Deeper ones are matrix products, which burn tiles.
const DIRECT_DEPTH: usize = 288;

pub(crate) fn forward<B: Inner>(
    input: JetTensor<B>,
    weight: JetTensor<B>,
    bias: Option<JetTensor<B>>,
    options: ConvOptions<2>,
) -> JetTensor<B> {
    let problem = checked_problem(&input, &weight, bias.as_ref(), &options);
    let (dtype, device, shape) = (
        input.dtype(),
        input.device().clone(),
        Shape::new(problem.output()),
    );
    if shape.contains(&0) {
        return JetTensor::ready(B::float_empty(shape, &device, dtype.into()));
    }

    let (config, limits) = (Config::current(), stream::limits::<B>(&device));
    let plan = kernel::plan(&problem, &limits, config.tf32);
    let sizes = [input.dims(), weight.dims(), &shape].map(Shape::num_elements);
    let largest = sizes.into_iter().max().unwrap_or(0);
    let fallback = Fallback::common::<B>(Family::Conv2d, NAME, &device, largest, &config)
        .or((!check::is_kernel_float(dtype)).then_some(Fallback::Dtype(dtype)))
        .or(sizes.contains(&0).then_some(Fallback::Empty))
        .or_else(|| slower(&problem, dtype, &limits, &config));
    if let Some(fallback) = fallback {
        fallback.record(Family::Conv2d, NAME, &config);
    }

    queue::flush();
    let (input, weight, bias) = (
        input.into_ready(),
        weight.into_ready(),
        bias.map(JetTensor::into_ready),
    );
    if fallback.is_some() {
        return JetTensor::ready(B::conv2d(input, weight, bias, options));
    }
    let tensors = [input, weight].into_iter().chain(bias).collect();
    let outputs = vec![(shape, dtype)];
    let job = Convolving { problem, plan };
    JetTensor::ready(stream::register::<B>(Family::Conv2d, NAME, tensors, outputs, job).remove(0))
}

#[derive(PartialEq, Eq, Hash)]
struct Convolving {
    problem: Problem,
    plan: Plan,
}

impl Job for Convolving {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        let (operands, bias) = ([&inputs[0], &inputs[1]], inputs.get(2));
        let output = kernel::launch(client, limits, &self.problem, &self.plan, operands, bias)?;
        Ok((vec![output], self.plan.to_string()))
    }
}

fn checked_problem<B: Inner>(
    input: &JetTensor<B>,
    weight: &JetTensor<B>,
    bias: Option<&JetTensor<B>>,
    options: &ConvOptions<2>,
) -> Problem {
    for other in [weight].into_iter().chain(bias) {
        check::same_dtype(NAME, input, other);
        check::same_device(NAME, input, other);
    }
    let weights: [usize; 4] = weight.dims().dims();
    if let Some(bias) = bias.map(|bias| &bias.dims()[..]) {
        assert!(
            bias == &weights[..1],
            "burn-jet: {NAME}: weights {weights:?} need a bias for each filter, but the bias has shape {bias:?}"
        );
    }
    let options = Options {
        stride: options.stride,
        padding: options.padding,
        dilation: options.dilation,
        groups: options.groups,
    };
    Problem::new(
        element(input.dtype()),
        input.dims().dims(),
        weights,
        options,
    )
    .unwrap_or_else(|error| panic!("burn-jet: {NAME}: {error}"))
}

/// The fallback for the kinds of shape where burn's kernel may be the faster.
fn slower(problem: &Problem, dtype: DType, limits: &Limits, config: &Config) -> Option<Fallback> {
    let is_f32 = dtype == DType::F32;
    // burn has no switch for TF32, so only our kernel keeps the promise of full precision.
    let must = config.strict || is_f32 && !config.tf32;
    let ours =
        limits.tensor_cores || problem.is_depthwise() || is_f32 && problem.depth() <= DIRECT_DEPTH;
    (!must && !ours).then_some(Fallback::Slower(
        "deep or half-precision filters without tensor cores",
    ))
}
