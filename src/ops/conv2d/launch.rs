//! Launches a pass. On a GPU, the output and the input gradient wait for the elementwise work after them.

use std::slice;

use burn_backend::{DType, Shape};
use burn_jet_kernels::{
    Error, Limits, View,
    batch_norm::{self, Terms},
    conv2d::{self as kernel, After, Pass, Problem, add_height},
    gemm::Fused,
    transform::{Expression, Source},
};
use cubecl::{Runtime, client::ComputeClient};

use crate::{
    Config, Family,
    graph::{Anchor, Host, Inner, Jet, JetTensor, Node, OnStore, launch},
    runtime::{Engine, Job, Launch, Launched, element},
};
#[cfg(feature = "cpu")]
use {super::in_rank, crate::runtime::cpu};

/// A pass that our kernels take, less its tensors.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Convolving {
    pub name: &'static str,
    pub problem: Problem,
    pub tf32: bool,
}

impl Convolving {
    /// The result, of this shape and type, for both operands and any bias.
    pub fn start<B: Inner>(
        self,
        mut tensors: Vec<JetTensor<B>>,
        kind: (Shape, DType),
    ) -> JetTensor<B> {
        if !B::Engine::IS_GPU || self.problem.pass() == Pass::WeightGradient {
            return self.launch(tensors, vec![kind], None).remove(0);
        }
        for tensor in &tensors {
            tensor.value();
        }
        if let Some(reordered) = self.reordered(&tensors[1]) {
            tensors[1] = reordered;
        }
        let result = JetTensor::anchored(self, tensors, kind);
        result.prefer(1);
        result
    }

    /// The `weights` as the kernel reads them, if they are not so already and have been used before.
    fn reordered<B: Inner>(&self, weights: &JetTensor<B>) -> Option<JetTensor<B>> {
        let (problem, limits) = (self.problem, weights.device().limits());
        let mut layout = weights.value().layout();
        add_height(&mut layout);
        if !problem.reorders(&layout, limits) || Config::current().is_disabled(Family::Layout) {
            return None;
        }
        let shape @ [a, b, c, d, e] = problem.reordered_shape(limits);
        weights.derived([problem.pass() as usize, a, b, c, d, e], || {
            let (tensors, kinds) = (vec![weights.clone()], vec![(shape.into(), weights.dtype())]);
            launch(
                Family::Layout,
                "weights",
                tensors,
                kinds,
                Reordering(problem),
            )
            .remove(0)
        })
    }

    fn launch<B: Inner>(
        self,
        tensors: Vec<JetTensor<B>>,
        outputs: Vec<(Shape, DType)>,
        on_store: Option<OnStore>,
    ) -> Vec<JetTensor<B>> {
        let job = Passing {
            pass: self,
            on_store,
            moments: Vec::new(),
        };
        launch(Family::Conv2d, self.name, tensors, outputs, job)
    }
}

/// If `tensor` is a waiting convolution, computes it and gives each channel's moments: a mean and a variance in
/// each of `dtypes`.
#[cfg(feature = "autodiff")]
pub(crate) fn with_moments<B: Inner>(
    tensor: &JetTensor<B>,
    dtypes: Vec<DType>,
) -> Option<Vec<JetTensor<B>>> {
    let (pass, operands) = tensor.anchor::<Convolving>()?;
    let mut outputs = vec![(tensor.dims().clone(), tensor.dtype())];
    outputs.extend(crate::ops::channel_sums::kinds(tensor.dims()[1], &dtypes));
    let job = Passing {
        pass: *pass,
        on_store: None,
        moments: dtypes,
    };
    let operands = operands.iter().map(Node::held).collect();
    let mut results = launch(Family::Conv2d, pass.name, operands, outputs, job);
    tensor.supply(results.remove(0));
    Some(results)
}

impl<B: Inner> Anchor<B> for Convolving {
    fn compute(
        &self,
        operands: Vec<JetTensor<B>>,
        _: Expression,
        result: &Node<Jet<B>>,
    ) -> JetTensor<B> {
        let outputs = vec![(result.dims().clone(), result.dtype())];
        self.launch(operands, outputs, None).remove(0)
    }

    fn host(&self) -> Option<&dyn Host<B>> {
        Some(self)
    }
}

impl<B: Inner> Host<B> for Convolving {
    fn compute_with(&self, tensors: Vec<JetTensor<B>>, on_store: OnStore) -> Vec<JetTensor<B>> {
        self.launch(tensors, on_store.kinds(), Some(on_store))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Passing {
    pass: Convolving,
    on_store: Option<OnStore>,
    /// The types in which the moments of each channel follow the result.
    moments: Vec<DType>,
}

impl Job for Passing {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        mut inputs: Vec<View>,
    ) -> Launched {
        let Convolving { problem, tf32, .. } = &self.pass;
        let single_row = inputs[0].layout.shape.len() == 3;
        let (mut fused, tensors) = match &self.on_store {
            None => (Fused::nothing(inputs[0].layout.dtype), Vec::new()),
            Some(on_store) => on_store.fused(inputs.split_off(inputs.len() - on_store.tensors)),
        };
        let layouts = inputs.iter_mut().map(|view| &mut view.layout);
        layouts.chain(&mut fused.tensors).for_each(add_height);
        let after = After {
            bias: inputs.get(2),
            fused: &fused,
            tensors: &tensors,
            measures: !self.moments.is_empty(),
        };
        let plan = kernel::plan(problem, limits, *tf32);
        let operands = [&inputs[0], &inputs[1]];
        let mut output = kernel::launch(client, limits, problem, &plan, operands, after)?;
        for View { layout, .. } in output.values.iter_mut().filter(|_| single_row) {
            layout.shape.remove(2);
            layout.strides.remove(2);
        }
        let mut name = match &self.on_store {
            None => plan.to_string(),
            Some(on_store) => on_store.describe(plan),
        };
        if after.measures {
            name += if output.moments.is_some() {
                ", moments on store"
            } else {
                ", and then its moments"
            };
            let moments = moments(client, limits, &output, &self.moments)?;
            output.values.extend(moments);
        }
        Ok(Launch::new(output.values, name).with_copies(output.copies))
    }

    #[cfg(feature = "cpu")]
    fn run(&self, inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        let problem = &self.pass.problem;
        let images = [0, 1].map(|place| inputs[place].reshaped(&problem.operands()[place]));
        let (output, copies) = cpu::convolve(problem, images.each_ref(), inputs.get(2))?;
        let shape = in_rank(problem.result(), inputs[0].layout().shape.len());
        let kernel = match problem.is_depthwise() {
            true => "direct",
            false => "unfolded for gemm",
        };
        Ok(Launch::new(vec![output.reshaped(&shape)], kernel).with_copies(copies))
    }
}

/// Merges what the kernel has measured, or else reads its result again.
fn moments<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    output: &kernel::Output,
    dtypes: &[DType],
) -> Result<Vec<View>, Error> {
    let View { layout, handle } = &output.values[0];
    let dtypes = Vec::from_iter(dtypes.iter().copied().map(element));
    if let Some(moments) = &output.moments {
        let rows = layout.elements() / layout.shape[1];
        return batch_norm::merge(client, limits, moments, rows, &dtypes);
    }
    let problem = batch_norm::Problem::new(Source::plain(layout.clone()), Terms::Moments)?;
    let plan = batch_norm::plan(&problem, limits);
    batch_norm::launch(
        client,
        limits,
        &problem,
        &plan,
        slice::from_ref(handle),
        &dtypes,
    )
}

#[derive(PartialEq, Eq, Hash)]
struct Reordering(Problem);

impl Job for Reordering {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        mut inputs: Vec<View>,
    ) -> Launched {
        add_height(&mut inputs[0].layout);
        let weights = kernel::reorder(client, limits, &self.0, &inputs[0])?;
        Ok(Launch::new(vec![weights], "reordered and kept"))
    }
}
