//! Attention, called as such or written as its products and softmax.

#[cfg(feature = "autodiff")]
pub(crate) mod gradient;
mod parts;
pub(crate) mod pattern;

use burn_backend::{DType, Shape, ops::AttentionModuleOptions};
use burn_jet_kernels::{
    Limits, View,
    attention::{self as kernel, Pass, Plan, Problem, Scoring},
};
use cubecl::{Runtime, client::ComputeClient};

use crate::{
    Config, Family, Route,
    graph::{Fallback, Inner, JetTensor, check, launch, queue},
    ops::repeated_heads,
    report::Counter,
    runtime::{Engine, Job, Launch, Launched, element},
};

const NAME: &str = "attention";

/// Attention as a backend operation, of tensors that are not empty.
pub(crate) fn call<B: Inner>(
    operands: [JetTensor<B>; 3],
    [mask, bias]: [Option<JetTensor<B>>; 2],
    options: AttentionModuleOptions,
) -> JetTensor<B> {
    if let Some(attention) = Attention::called(&operands, [&mask, &bias], options) {
        return attention.forward().0;
    }
    report_parts();
    parts::by_parts(operands, [mask, bias], options)
}

fn report_parts() {
    let config = Config::current();
    match config.is_disabled(Family::Attention) {
        true => Fallback::Disabled.record(Family::Attention, NAME, &config),
        false => Counter::of(Family::Attention, NAME, Route::Kernel("by parts".into())).count(),
    }
}

/// A call that our kernel takes.
#[derive(Clone)]
struct Attention<B: Inner> {
    job: Attending,
    /// The queries, the keys, the values, the tensors of the changes, and the seeds.
    tensors: Vec<JetTensor<B>>,
}

impl<B: Inner> Attention<B> {
    /// Panics if the operands do not fit.
    fn called(
        operands: &[JetTensor<B>; 3],
        [mask, bias]: [&Option<JetTensor<B>>; 2],
        options: AttentionModuleOptions,
    ) -> Option<Self> {
        let query = &operands[0];
        for other in operands[1..].iter().chain(bias) {
            check::same_dtype(NAME, query, other);
        }
        let scoring = Scoring::of_call(
            query.dims()[3],
            [options.scale, options.softcap],
            [mask.is_some(), bias.is_some()],
            options.is_causal,
        );
        let scoring = scoring.unwrap_or_else(|error| panic!("burn-jet: {NAME}: {error}"));
        Self::new(
            operands.iter().chain(mask).chain(bias).cloned().collect(),
            scoring,
        )
    }

    fn new(mut tensors: Vec<JetTensor<B>>, scoring: Scoring) -> Option<Self> {
        let (query, config) = (&tensors[0], Config::current());
        for other in &tensors[1..] {
            check::same_device(NAME, query, other);
        }
        let shapes = [0, 1, 2].map(|at| &tensors[at].dims()[..]);
        let changing = scoring.with_tensors().count();
        let problem = Problem::new(element(query.dtype()), shapes, scoring);
        let problem = problem.unwrap_or_else(|error| panic!("burn-jet: {NAME}: {error}"));
        let limits = query.device().limits();
        let whole = problem.shapes().map(|shape| shape.iter().product());
        let sizes = tensors
            .iter()
            .map(|tensor| tensor.dims().num_elements())
            .chain(whole);
        let is_ours = B::Engine::IS_GPU
            && check::is_kernel_float(query.dtype())
            && !config.is_disabled(Family::Attention)
            && limits.address_type(sizes.max()?).is_ok()
            && (tensors[3..].iter().take(changing)).all(|tensor| problem.spreads(tensor.dims()));
        let plan = is_ours.then(|| kernel::plan(&problem, Pass::Output, limits, config.tf32))??;
        let pays = plan.pays(&problem);
        let job = Attending { problem, plan };
        for tensor in &mut tensors[1..3] {
            *tensor = repeated_heads::distinct(tensor);
        }
        pays.then_some(Self { job, tensors })
    }

    /// The output, and each query's totals.
    fn forward(self) -> (JetTensor<B>, JetTensor<B>) {
        queue::flush();
        let shape @ [batch, heads, queries, _] = self.job.problem.shapes()[3];
        let kinds = vec![
            (Shape::new(shape), self.tensors[0].dtype()),
            (Shape::new([batch, heads, queries, 2]), DType::F32),
        ];
        let mut results = launch(Family::Attention, NAME, self.tensors, kinds, self.job);
        (results.remove(0), results.remove(0))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Attending {
    problem: Problem,
    plan: Plan,
}

impl Job for Attending {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        let output = kernel::forward(client, limits, &self.problem, &self.plan, &inputs)?;
        Ok(Launch::new(output.values, self.plan).with_copies(output.copies))
    }
}
