//! Launches an expression over rows.

use burn_backend::{DType, Shape};
use burn_jet_kernels::{
    Limits, View,
    rows::{self as kernel, Problem},
};
use cubecl::{Runtime, client::ComputeClient};

use super::{
    job::{Job, Launch, Launched},
    source::PartialSource,
    stream::{self, element},
};
use crate::{
    Family,
    backend::{Inner, Ready},
    deferred::Load,
};

/// Which of an expression's values are stored.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Extent {
    /// All, with rows along this axis.
    Along(usize),
    /// The picked one of each row along this axis.
    Picked(usize),
    /// All, of an expression without rows.
    Elementwise,
}

/// What the kernel is asked for.
pub(super) struct Call {
    pub family: Family,
    pub operator: &'static str,
    /// The shape that the tensors broadcast to.
    pub shape: Shape,
    pub dtype: DType,
    pub extent: Extent,
    /// The type of each row's totals, if they are wanted.
    pub totals: Option<DType>,
}

impl Call {
    /// Registers the kernel. Returns the result, and the totals.
    pub fn launch<B: Inner>(self, load: Load<B>) -> (Ready<B>, Vec<Ready<B>>) {
        let Self {
            shape,
            dtype,
            extent,
            totals,
            ..
        } = self;
        let per_row = |axis: usize| {
            let mut per_row = shape.clone();
            per_row[axis] = 1;
            per_row
        };
        let mut outputs = match extent {
            Extent::Picked(axis) => vec![(per_row(axis), dtype)],
            _ => vec![(shape.clone(), dtype)],
        };
        if let (Some(dtype), Extent::Along(axis) | Extent::Picked(axis)) = (totals, extent) {
            outputs.resize(1 + load.expression.totals(), (per_row(axis), dtype));
        }
        let (source, tensors) = PartialSource::new(&shape, dtype, load);
        let job = Rows {
            source,
            extent,
            totals,
        };
        let mut outputs = stream::register::<B>(self.family, self.operator, tensors, outputs, job);
        (outputs.remove(0), outputs)
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Rows {
    source: PartialSource,
    extent: Extent,
    totals: Option<DType>,
}

impl<R: Runtime> Job<R> for Rows {
    fn launch(&self, client: &ComputeClient<R>, limits: &Limits, inputs: Vec<View>) -> Launched {
        let (source, handles) = self.source.complete(inputs);
        let mut problem = match self.extent {
            Extent::Along(axis) => Problem::new(source, axis),
            Extent::Picked(axis) => Problem::picked(source, axis),
            Extent::Elementwise => Problem::elementwise(source),
        }?;
        if let Some(dtype) = self.totals {
            problem = problem.with_totals(element(dtype));
        }
        let plan = kernel::plan(&problem, limits);
        let output = kernel::launch(client, limits, &problem, &plan, &handles)?;
        let views = [output.values].into_iter().chain(output.totals);
        Ok(Launch::new(views.collect(), self.source.describe(plan)))
    }
}
