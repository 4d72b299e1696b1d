//! Launches an elementwise expression, into a layout of our choice.

use burn_backend::{DType, Shape};
use burn_jet_kernels::{
    Layout, Limits, View,
    map::{self as kernel, Problem},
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
    deferred::{Load, Order},
};

/// What the kernel is asked for.
pub(super) struct Call {
    pub family: Family,
    pub operator: &'static str,
    /// The shape that the tensors broadcast to.
    pub shape: Shape,
    pub dtype: DType,
    pub order: Order,
}

impl Call {
    /// Registers the kernel.
    pub fn launch<B: Inner>(self, load: Load<B>) -> Ready<B> {
        let shape = self.shape.clone();
        self.register(load, shape, false)
    }

    /// The same as a copy that changes the layout, to a row-major tensor of another `shape`.
    pub fn launch_copy<B: Inner>(self, load: Load<B>, shape: Shape) -> Ready<B> {
        self.register(load, shape, true)
    }

    fn register<B: Inner>(self, load: Load<B>, shape: Shape, is_copy: bool) -> Ready<B> {
        let Self { dtype, order, .. } = self;
        let (source, tensors) = PartialSource::new(&self.shape, dtype, load);
        let job = Mapping {
            source,
            dtype,
            innermost: order.innermost().unwrap_or(self.shape.num_dims() - 1),
            is_copy,
        };
        let outputs = vec![(shape, dtype)];
        stream::register::<B>(self.family, self.operator, tensors, outputs, job).remove(0)
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Mapping {
    source: PartialSource,
    dtype: DType,
    innermost: usize,
    is_copy: bool,
}

impl<R: Runtime> Job<R> for Mapping {
    fn launch(&self, client: &ComputeClient<R>, limits: &Limits, inputs: Vec<View>) -> Launched {
        let (source, handles) = self.source.complete(inputs);
        let output = Layout::with_innermost(element(self.dtype), &source.shape, self.innermost);
        let problem = Problem::new(source, output)?;
        let plan = kernel::plan(&problem, limits);
        let output = kernel::launch(client, limits, &problem, &plan, &handles)?;
        let launch = Launch::new(vec![output], self.source.describe(plan));
        Ok(launch.with_copies(self.is_copy.into()))
    }
}
