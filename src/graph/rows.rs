//! Launches an expression over rows.

use burn_backend::{DType, Shape, TensorMetadata};
use burn_jet_kernels::{
    Limits, View,
    rows::{self as kernel, Problem},
};
use cubecl::{Runtime, client::ComputeClient};

use super::{Inner, JetTensor, Load, Loaded, launch};
#[cfg(feature = "cpu")]
use crate::runtime::cpu;
use crate::{
    Family,
    runtime::{Job, Launch, Launched, element},
};

/// Which of an expression's values are stored.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Extent {
    /// All, with rows along this axis.
    Along(usize),
    /// All, with rows that span this axis and those after it.
    From(usize),
    /// The picked one of each row along this axis.
    Picked(usize),
    /// The first of each row along this axis, for an expression that ends in its totals.
    First(usize),
    /// All, of an expression without rows.
    #[cfg(feature = "autodiff")]
    Elementwise,
}

/// What the kernel is asked for.
pub(crate) struct Rows {
    pub family: Family,
    pub operator: &'static str,
    /// The shape that the tensors broadcast to.
    pub shape: Shape,
    pub dtype: DType,
    pub extent: Extent,
    /// The type of each row's totals, if they are wanted.
    pub totals: Option<DType>,
}

impl Rows {
    /// The call over values like `tensor`, without totals.
    pub fn like<B: Inner>(
        family: Family,
        operator: &'static str,
        tensor: &JetTensor<B>,
        extent: Extent,
    ) -> Self {
        Self {
            family,
            operator,
            shape: tensor.shape(),
            dtype: tensor.dtype(),
            extent,
            totals: None,
        }
    }

    /// Launches the kernel. Returns the result, and the totals.
    pub fn launch<B: Inner>(self, load: Load<B>) -> (JetTensor<B>, Vec<JetTensor<B>>) {
        let Self {
            shape,
            dtype,
            extent,
            totals,
            ..
        } = self;
        let per_row = |axis: usize| {
            let mut per_row = shape.clone();
            match extent {
                Extent::From(_) => per_row[axis..].fill(1),
                _ => per_row[axis] = 1,
            }
            per_row
        };
        let mut outputs = match extent {
            Extent::Picked(axis) | Extent::First(axis) => vec![(per_row(axis), dtype)],
            _ => vec![(shape.clone(), dtype)],
        };
        if let (
            Some(dtype),
            Extent::Along(axis) | Extent::From(axis) | Extent::Picked(axis) | Extent::First(axis),
        ) = (totals, extent)
        {
            outputs.resize(1 + load.expression.totals(), (per_row(axis), dtype));
        }
        let (source, tensors) = load.finish(&shape, dtype);
        let job = Evaluating {
            source,
            extent,
            totals,
        };
        let mut outputs = launch(self.family, self.operator, tensors, outputs, job);
        (outputs.remove(0), outputs)
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Evaluating {
    source: Loaded,
    extent: Extent,
    totals: Option<DType>,
}

impl Job for Evaluating {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        let (source, handles) = self.source.over(inputs);
        let mut problem = match self.extent {
            Extent::Along(axis) => Problem::new(source, axis),
            Extent::From(axis) => Problem::spanning(source, axis),
            Extent::Picked(axis) => Problem::picked(source, axis),
            Extent::First(axis) => Problem::first(source, axis),
            #[cfg(feature = "autodiff")]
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

    #[cfg(feature = "cpu")]
    fn run(&self, inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        let (source, totals) = (self.source.on_cpu(inputs), self.totals.map(element));
        let outputs = match self.extent {
            Extent::Along(axis) => cpu::rows(source, &[axis], false, totals),
            Extent::From(axis) => {
                let axes = Vec::from_iter(axis..source.shape.len());
                cpu::rows(source, &axes, false, totals)
            }
            Extent::Picked(axis) | Extent::First(axis) => cpu::rows(source, &[axis], true, totals),
            #[cfg(feature = "autodiff")]
            Extent::Elementwise => {
                let (own, order) = ((source.expression.result(), source.dtype), source.order());
                cpu::map(source, &[own], &order)
            }
        }?;
        Ok(Launch::new(outputs, self.source.describe(cpu::TILES)))
    }
}
