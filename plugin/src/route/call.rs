//! One launch of a kernel of ours, which learns its strides and plans when its inputs exist.

use burn_backend::{DType, Shape, cubecl::dtype_to_elem_type};
use burn_cubecl::{CubeBackend, fusion::CubeFusionHandle, kernel::untile};
use burn_fusion::stream::Context;
use burn_ir::{BackendIr, TensorHandle, TensorId, TensorIr, TensorStatus};
use burn_jet_kernels::{
    Error, Layout, Limits, View,
    transform::{Expression, Source},
};
use cubecl::{client::Client, ir::ElemType};

use super::{
    Name,
    job::{Job, Kernel},
    load::Load,
};
use crate::{Route, graph::Filled, report::Counter, strides, wide};

pub(crate) struct KernelCall {
    name: Name,
    /// Of the value that the kernel loads.
    shape: Vec<usize>,
    dtype: ElemType,
    expression: Expression,
    operations: usize,
    job: Job,
    /// Each with whether we read its copy in f32, if it has one.
    inputs: Vec<(TensorId, bool)>,
    /// The tensor, if any, that each of the kernel's results is.
    outputs: Vec<Option<TensorId>>,
    /// For the latest launch.
    planned: Option<Planned>,
}

struct Planned {
    /// The layout of each input, and the bytes of its buffer.
    inputs: Vec<(Layout, u64)>,
    kernel: Kernel,
    counter: Counter,
}

/// A dtype as the kernels name it.
pub(super) fn element(dtype: DType) -> ElemType {
    dtype_to_elem_type(match dtype {
        DType::Flex32 => DType::F32,
        dtype => dtype,
    })
}

impl KernelCall {
    pub(super) fn new(
        graph: &Filled,
        name: Name,
        (input, dtype): (&TensorIr, DType),
        load: Load,
        job: Job,
        outputs: Vec<Option<&TensorIr>>,
    ) -> Self {
        let is_step_operand = |tensor: &TensorIr| {
            let mut operands = load
                .operations
                .iter()
                .filter_map(|&at| graph.nodes[at].step_operand());
            operands.any(|operand| operand.id == tensor.id)
        };
        // A product takes its operands in their own type.
        let operands = match job {
            Job::Product { operands, .. } => operands,
            _ => 0,
        };
        let inputs = load.tensors.iter().enumerate();
        let inputs = inputs
            .map(|(at, x)| (x.id, at >= operands && is_step_operand(x)))
            .collect();
        Self {
            name,
            shape: graph.shape(input),
            dtype: element(dtype),
            expression: load.expression,
            operations: load.operations.len(),
            job,
            inputs,
            outputs: outputs
                .iter()
                .map(|tensor| tensor.map(|tensor| tensor.id))
                .collect(),
            planned: None,
        }
    }

    /// A call that reads its `inputs` as they are stored.
    pub(super) fn plain(
        graph: &Filled,
        name: Name,
        inputs: Vec<TensorIr>,
        job: Job,
        outputs: &[TensorIr],
    ) -> Self {
        let (first, mut load) = (&inputs[0], Load::stored(&inputs[0]));
        load.tensors.clone_from(&inputs);
        let outputs = outputs.iter().map(Some).collect();
        Self::new(graph, name, (first, first.dtype), load, job, outputs)
    }

    /// burn makes a panic here the error of every tensor that the run writes.
    pub fn launch(&mut self, context: &mut Context<CubeFusionHandle>, limits: &Limits) {
        let (_, operator) = self.name;
        let inputs = Vec::from_iter(self.inputs.iter().map(|&input| read(context, input)));
        if let Job::Scatter {
            takes_table: true, ..
        } = self.job
        {
            context
                .handles
                .remove_handle(context.tensors[&self.inputs[0].0].id);
        }
        let (client, device) = (inputs[0].0.client.clone(), inputs[0].0.device.clone());
        let views = inputs.into_iter().map(|(tensor, shape)| View {
            handle: tensor.handle,
            layout: Layout {
                dtype: element(tensor.dtype),
                shape: shape.to_vec(),
                strides: tensor.strides.to_vec(),
            },
        });
        let launched = self.run(&client, limits, &Vec::from_iter(views));
        let results = launched.unwrap_or_else(|error| panic!("burn-jet: {operator}: {error}"));

        for (view, id) in results.into_iter().zip(&self.outputs) {
            let Some(tensor) = id.map(|id| &context.tensors[&id]) else {
                continue;
            };
            let mut handle = CubeFusionHandle {
                client: client.clone(),
                device: device.clone(),
                strides: strides::usual(&view.layout.shape, &view.layout.strides, &tensor.shape)
                    .into(),
                handle: view.handle,
                dtype: tensor.dtype,
                tiles: None,
                qparams: None,
            };
            if tensor.dtype == DType::F16 && view.layout.dtype == element(DType::F32) {
                handle.dtype = DType::F32;
                handle = wide::keep(tensor, handle);
            }
            context.handles.register_handle(tensor.id, handle);
        }
    }

    fn plan(&self, limits: &Limits, inputs: &[View]) -> Result<Planned, Error> {
        let source = Source {
            shape: self.shape.clone(),
            dtype: self.dtype,
            tensors: inputs.iter().map(|view| view.layout.clone()).collect(),
            expression: self.expression.clone(),
        };
        let kernel = self.job.kernel(source, inputs, limits)?;
        let mut route = match self.operations {
            0 => kernel.to_string(),
            count if matches!(self.job, Job::Product { .. }) => {
                format!("{kernel}, {count} on store")
            }
            1 => format!("{kernel}, 1 operation on load"),
            count => format!("{kernel}, {count} operations on load"),
        };
        if let Job::Reduce {
            on_store: Some(_), ..
        } = self.job
        {
            route += ", arithmetic on store";
        }
        let stored = |view: &View| (view.layout.clone(), view.handle.size_in_used());
        Ok(Planned {
            inputs: inputs.iter().map(stored).collect(),
            kernel,
            counter: Counter::of(self.name.0, self.name.1, Route::Kernel(route)),
        })
    }

    fn run(
        &mut self,
        client: &Client,
        limits: &Limits,
        inputs: &[View],
    ) -> Result<Vec<View>, Error> {
        let planned = match self.planned.take() {
            Some(planned) if planned.suits(inputs) => planned,
            _ => self.plan(limits, inputs)?,
        };
        let planned = self.planned.insert(planned);
        let results = planned.kernel.launch(client, limits, inputs)?;
        planned.counter.count();
        Ok(results)
    }
}

impl Planned {
    fn suits(&self, inputs: &[View]) -> bool {
        let mut pairs = self.inputs.iter().zip(inputs);
        pairs.all(|((layout, bytes), view)| {
            *layout == view.layout && *bytes == view.handle.size_in_used()
        })
    }
}

/// A tensor of the run, and its shape.
fn read(
    context: &mut Context<CubeFusionHandle>,
    (id, takes_copy): (TensorId, bool),
) -> (CubeFusionHandle, Shape) {
    let tensor = &context.tensors[&id];
    let copy = takes_copy.then(|| wide::copy_of(tensor)).flatten();
    let mut handle = copy.unwrap_or_else(|| {
        context
            .handles
            .get_handle(&tensor.id, &TensorStatus::ReadOnly)
    });
    if handle.tiles.is_some() {
        let shape = tensor.shape.clone();
        handle = untile(CubeBackend::float_tensor(TensorHandle { handle, shape })).into();
    }
    (handle, tensor.shape.clone())
}
