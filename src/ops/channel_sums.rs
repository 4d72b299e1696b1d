//! Two sums for each channel in one reading, for the norms.

use burn_backend::{DType, Shape};
use burn_jet_kernels::{
    Limits, View,
    batch_norm::{self as kernel, Problem, Terms},
};
use cubecl::{Runtime, client::ComputeClient};

#[cfg(feature = "cpu")]
use crate::runtime::cpu;
use crate::{
    Family,
    graph::{Inner, JetTensor, Load, Loaded, launch},
    runtime::{Job, Launch, Launched, element},
};

/// The shape and the type of each result for so many `channels`: both in each of `dtypes`.
pub(crate) fn kinds(channels: usize, dtypes: &[DType]) -> Vec<(Shape, DType)> {
    let dtypes = dtypes.iter().flat_map(|&dtype| [dtype; 2]);
    Vec::from_iter(dtypes.map(|dtype| (Shape::new([channels]), dtype)))
}

/// Those results of the `terms` of `load`, which has the shape and the type of `input`, and its channels along `axes`.
pub(crate) fn of<B: Inner>(
    operator: &'static str,
    (input, axes): (&JetTensor<B>, Vec<usize>),
    (load, terms): (Load<B>, Terms),
    dtypes: Vec<DType>,
) -> Vec<JetTensor<B>> {
    let (source, tensors) = load.finish(input.dims(), input.dtype());
    let outputs = kinds(
        axes.iter().map(|&axis| input.dims()[axis]).product(),
        &dtypes,
    );
    let job = Summing {
        source,
        axes,
        terms,
        dtypes,
    };
    launch(Family::Reduce, operator, tensors, outputs, job)
}

#[derive(PartialEq, Eq, Hash)]
struct Summing {
    source: Loaded,
    axes: Vec<usize>,
    terms: Terms,
    dtypes: Vec<DType>,
}

impl Job for Summing {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        let (source, handles) = self.source.over(inputs);
        let problem = Problem::along(&self.axes, source, self.terms)?;
        let plan = kernel::plan(&problem, limits);
        let dtypes = Vec::from_iter(self.dtypes.iter().copied().map(element));
        let results = kernel::launch(client, limits, &problem, &plan, &handles, &dtypes)?;
        Ok(Launch::new(results, self.source.describe(plan)))
    }

    #[cfg(feature = "cpu")]
    fn run(&self, inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        let dtypes = Vec::from_iter(self.dtypes.iter().copied().map(element));
        let results =
            cpu::channel_sums(self.source.on_cpu(inputs), &self.axes, self.terms, &dtypes)?;
        Ok(Launch::new(
            results,
            self.source.describe("two sums for each channel"),
        ))
    }
}
