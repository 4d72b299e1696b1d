//! One launch of a kernel of ours, which learns its strides and plans when its inputs exist.

use burn_backend::{DType, cubecl::dtype_to_elem_type};
use burn_cubecl::{CubeDevice, fusion::CubeFusionHandle};
use burn_fusion::stream::Context;
use burn_ir::{TensorId, TensorIr};
use burn_jet_kernels::{
    Error, Limits, View,
    transform::{Expression, Source},
};
use cubecl::{client::Client, ir::ElemType};

use super::{
    Name,
    input::{Input, Stored},
    job::Job,
    load::Load,
    planned::Planned,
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
    inputs: Vec<Input>,
    /// The tensor, if any, that each of the kernel's results is.
    outputs: Vec<Option<TensorId>>,
    /// For the latest launch.
    planned: Option<Planned>,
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
            .map(|(at, x)| Input {
                id: x.id,
                takes_copy: at >= operands && is_step_operand(x),
                shape: None,
            })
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

    /// Replaces each input for which `source` gives another tensor, and the shape under which to read that.
    pub(super) fn redirect(
        &mut self,
        mut source: impl FnMut(TensorId) -> Option<(TensorId, Vec<usize>)>,
    ) {
        // A scatter may take its table for itself.
        if matches!(self.job, Job::Scatter { .. }) {
            return;
        }
        for input in &mut self.inputs {
            if let Some((id, shape)) = source(input.id) {
                *input = Input {
                    id,
                    takes_copy: false,
                    shape: Some(shape),
                };
            }
        }
    }

    /// burn makes a panic here the error of every tensor that the run writes.
    pub fn launch(
        &mut self,
        context: &mut Context<CubeFusionHandle>,
        (device, client): (&CubeDevice, &Client),
        limits: &Limits,
    ) {
        let (_, operator) = self.name;
        let fail = |error| -> ! { panic!("burn-jet: {operator}: {error}") };
        let inputs = Vec::from_iter(self.inputs.iter().map(|input| input.read(context)));
        let planned = match self.planned {
            Some(ref mut planned) if planned.suits(&inputs) => planned,
            _ => {
                let planned = self.plan(limits, inputs.iter().map(Stored::view).collect());
                self.planned
                    .insert(planned.unwrap_or_else(|error| fail(error)))
            }
        };
        let inputs = Vec::from_iter(inputs.into_iter().map(|input| input.handle().clone()));
        if let Job::Scatter {
            takes_table: true, ..
        } = self.job
        {
            context
                .handles
                .remove_handle(context.tensors[&self.inputs[0].id].id);
        }
        let launched = planned.launch(client, limits, inputs);
        let results = launched.unwrap_or_else(|error| fail(error));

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

    fn plan(&self, limits: &Limits, inputs: Vec<View>) -> Result<Planned, Error> {
        let source = Source {
            shape: self.shape.clone(),
            dtype: self.dtype,
            tensors: inputs.iter().map(|view| view.layout.clone()).collect(),
            expression: self.expression.clone(),
        };
        let kernel = self.job.kernel(source, &inputs, limits)?;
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
        let counter = Counter::of(self.name.0, self.name.1, Route::Kernel(route));
        Ok(Planned::new(inputs, kernel, counter))
    }
}
