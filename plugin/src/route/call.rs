//! One launch of a kernel of ours, which learns its strides and plans when its inputs exist.

use burn_backend::{DType, Shape, cubecl::dtype_to_elem_type};
use burn_cubecl::{CubeBackend, fusion::CubeFusionHandle, kernel::untile};
use burn_fusion::stream::Context;
use burn_ir::{BackendIr, TensorHandle, TensorId, TensorIr, TensorStatus};
use burn_jet_kernels::{
    Error, Layout, Limits, View, conv2d,
    reduce::{self, Reduction},
    rows,
    transform::{Expression, Source},
};
use cubecl::{client::Client, ir::ElemType, server::Handle};

use super::{Name, load::Load};
use crate::{Route, graph::Filled, report::Counter};

pub(super) enum Job {
    Reduce {
        reduction: Reduction,
        axes: Vec<usize>,
        /// The type of the values, or of the indices if it is `indexed`.
        result: ElemType,
        indexed: bool,
    },
    Rows {
        axis: usize,
        picked: bool,
        with_totals: bool,
    },
    Conv2d(Box<conv2d::Problem>, conv2d::Plan),
}

pub(crate) struct Call {
    name: Name,
    /// Of the value that the kernel loads.
    shape: Vec<usize>,
    dtype: ElemType,
    expression: Expression,
    operations: usize,
    job: Job,
    inputs: Vec<TensorId>,
    /// The tensor, if any, that each of the kernel's results is.
    outputs: Vec<Option<TensorId>>,
}

/// A dtype as the kernels name it.
pub(super) fn element(dtype: DType) -> ElemType {
    dtype_to_elem_type(match dtype {
        DType::Flex32 => DType::F32,
        dtype => dtype,
    })
}

impl Call {
    pub(super) fn new(
        graph: &Filled,
        name: Name,
        (input, dtype): (&TensorIr, DType),
        load: Load,
        job: Job,
        outputs: Vec<Option<&TensorIr>>,
    ) -> Self {
        Self {
            name,
            shape: graph.shape(input),
            dtype: element(dtype),
            expression: load.expression,
            operations: load.operations.len(),
            job,
            inputs: load.tensors.iter().map(|tensor| tensor.id).collect(),
            outputs: outputs
                .iter()
                .map(|tensor| tensor.map(|tensor| tensor.id))
                .collect(),
        }
    }

    /// burn makes a panic here the error of every tensor that the run writes.
    pub fn launch(&self, context: &mut Context<CubeFusionHandle>, limits: &Limits) {
        let (family, operator) = self.name;
        let inputs = Vec::from_iter(self.inputs.iter().map(|id| read(context, id)));
        let (client, device) = (inputs[0].0.client.clone(), inputs[0].0.device.clone());
        let views = inputs.into_iter().map(|(tensor, shape)| View {
            handle: tensor.handle,
            layout: Layout {
                dtype: element(tensor.dtype),
                shape: shape.to_vec(),
                strides: tensor.strides.to_vec(),
            },
        });
        let launched = self.run(&client, limits, views.collect());
        let (results, plan) =
            launched.unwrap_or_else(|error| panic!("burn-jet: {operator}: {error}"));

        for (view, id) in results.into_iter().zip(&self.outputs) {
            let Some(tensor) = id.map(|id| &context.tensors[&id]) else {
                continue;
            };
            let handle = CubeFusionHandle {
                client: client.clone(),
                device: device.clone(),
                strides: strides_for(&view.layout, &tensor.shape).into(),
                handle: view.handle,
                dtype: tensor.dtype,
                tiles: None,
                qparams: None,
            };
            context.handles.register_handle(tensor.id, handle);
        }
        let kernel = match self.operations {
            0 => plan,
            1 => format!("{plan}, 1 operation on load"),
            count => format!("{plan}, {count} operations on load"),
        };
        Counter::of(family, operator, Route::Kernel(kernel)).count();
    }

    /// Returns the results, and the plan's name.
    fn run(
        &self,
        client: &Client,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Result<(Vec<View>, String), Error> {
        match self.job {
            Job::Reduce {
                reduction,
                ref axes,
                result,
                indexed,
            } => {
                let (source, handles) = self.source(inputs);
                let problem = match indexed {
                    true => reduce::Problem::indexed(source, axes[0], reduction, result),
                    false => reduce::Problem::new(source, axes, reduction, result),
                };
                let problem = problem?.over_pitch(&handles);
                let plan = reduce::plan(&problem, limits);
                let output = reduce::launch(&client, limits, &problem, &plan, &handles)?;
                let views = [output.values].into_iter().chain(output.indices);
                Ok((views.collect(), plan.to_string()))
            }
            Job::Rows {
                axis,
                picked,
                with_totals,
            } => {
                let (source, handles) = self.source(inputs);
                let mut problem = match picked {
                    true => rows::Problem::picked(source, axis),
                    false => rows::Problem::new(source, axis),
                }?;
                if with_totals {
                    problem = problem.with_totals(self.dtype);
                }
                let plan = rows::plan(&problem, limits);
                let output = rows::launch(&client, limits, &problem, &plan, &handles)?;
                let views = [output.values].into_iter().chain(output.totals);
                Ok((views.collect(), plan.to_string()))
            }
            Job::Conv2d(ref problem, ref plan) => {
                let (operands, bias) = ([&inputs[0], &inputs[1]], inputs.get(2));
                let output = conv2d::launch(&client, limits, problem, plan, operands, bias)?;
                Ok((vec![output.values], plan.to_string()))
            }
        }
    }

    fn source(&self, inputs: Vec<View>) -> (Source, Vec<Handle>) {
        let (tensors, handles) = inputs
            .into_iter()
            .map(|view| (view.layout, view.handle))
            .unzip();
        let source = Source {
            shape: self.shape.clone(),
            dtype: self.dtype,
            tensors,
            expression: self.expression.clone(),
        };
        (source, handles)
    }
}

/// A tensor of the run, and its shape.
fn read(context: &mut Context<CubeFusionHandle>, id: &TensorId) -> (CubeFusionHandle, Shape) {
    let tensor = &context.tensors[id];
    let mut handle = context
        .handles
        .get_handle(&tensor.id, &TensorStatus::ReadOnly);
    if handle.tiles.is_some() {
        let shape = tensor.shape.clone();
        handle = untile(CubeBackend::float_tensor(TensorHandle { handle, shape })).into();
    }
    (handle, tensor.shape.clone())
}

/// The strides of a result under burn's `shape` for it, which may lack axes of length 1.
///
/// Such an axis gets the stride that it has in a compact tensor. With a smaller one, burn's fused
/// kernels load no vectors, and then go wrong where they overwrite the tensor.
fn strides_for(layout: &Layout, shape: &[usize]) -> Vec<usize> {
    let axes = layout.shape.iter().zip(&layout.strides);
    let mut long = axes.filter(|(len, _)| **len > 1).map(|(_, stride)| *stride);
    let compact = Layout::row_major(layout.dtype, shape).strides;
    let stride = |(&len, compact)| match len {
        1 => compact,
        _ => long.next().expect("the same long axes"),
    };
    shape.iter().zip(compact).map(stride).collect()
}
