//! Checks a plan, copies what its kernel cannot read, and launches it.

use std::slice;

use cubecl::server::Handle;

use super::{
    Operand, Plan, Problem,
    product::{Product, RESULT},
    streamed, tiled,
};
use crate::{
    Error, Layout, Limits, View,
    compat::*,
    error::ensure,
    gemm::{
        epilogue::Stores,
        finish::{finish, parts},
    },
    layout::{Axis, pack},
    map,
    transform::Source,
};

pub struct Output {
    /// The epilogue's outputs.
    pub values: Vec<View>,
    /// How many operands were copied into another layout.
    pub copies: usize,
}

/// What every kernel is launched with.
pub(super) struct Matmul<'a, R: Runtime> {
    pub client: &'a ComputeClient<R>,
    pub limits: &'a Limits,
    pub problem: &'a Problem,
    /// These two are turned if the plan is.
    pub product: Product,
    pub operands: [Handle; 2],
    pub address: AddressType,
}

/// Runs `plan` on the `handles` of both operands, and then of the epilogue's tensors.
pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    plan: &Plan,
    handles: &[Handle],
) -> Result<Output, Error> {
    plan.check(problem, limits)?;
    let operands = problem.operands.iter().map(|operand| &operand.whole);
    let layouts = Vec::from_iter(operands.chain(&problem.fused.tensors));
    let (given, needed) = (handles.len(), layouts.len());
    ensure!(
        given == needed,
        Problem,
        "{given} buffers for {needed} tensors"
    );
    (layouts.iter().zip(handles)).try_for_each(|(layout, handle)| layout.check(handle))?;

    let (turned, original) = (plan.is_turned(), problem.product(plan.is_turned()));
    let across = plan.across(problem, &original);
    let (mut problem, mut copies) = (problem.clone(), 0);
    let mut operands = [0, 1].map(|side| handles[side ^ usize::from(turned)].clone());
    for side in 0..2 {
        if let Some(vector) = plan.needs_copy(&problem, &original, across, side, limits) {
            let at = side ^ usize::from(turned);
            // The first operand has the depth last.
            let is_last = across[side] == (at == 1);
            let (operand, handle) = (&problem.operands[at], &operands[side]);
            let copy = in_vectors(client, limits, operand, handle, is_last, vector)?;
            (problem.operands[at], operands[side]) = copy;
            copies += 1;
        }
    }

    let outputs = problem.fused.outputs.iter().map(|&(_, dtype)| Layout {
        dtype,
        ..problem.result.clone()
    });
    let values = Vec::from_iter(outputs.map(|layout| View::empty(client, layout)));
    let upright = problem.product(false);
    let stores = stores(&problem, &upright, &values, &handles[2..]);
    let product = problem.product(turned);
    let splits = plan.splits(&problem, &product, limits);
    let parts = (splits > 1).then(|| parts(client, &stores, splits));

    let all = (problem.operands.iter().map(|operand| &operand.whole))
        .chain(&problem.fused.tensors)
        .chain([&problem.result])
        .chain(parts.iter().map(|parts| &parts.layout));
    let largest = all
        .map(|layout| layout.extent().max(layout.elements()))
        .max();
    let call = Matmul {
        client,
        limits,
        problem: &problem,
        product,
        operands,
        address: limits.address_type(largest.unwrap_or(0))?,
    };
    let first = parts
        .as_ref()
        .map(|parts| Stores::plain(parts, stores.columns.len));
    let first = first.as_ref().unwrap_or(&stores);
    match *plan {
        Plan::Streamed { stream, .. } if turned => {
            streamed::launch(
                &call,
                stream,
                across[1],
                splits,
                &first.clone().transposed(),
            );
        }
        Plan::Streamed { stream, .. } => streamed::launch(&call, stream, across[1], splits, first),
        Plan::Tiled { .. } => {
            tiled::launch(&call, plan.tiled(&problem, across, limits), splits, first)
        }
        Plan::Wgmma { .. } => {
            let config = plan.wgmma(&problem, across, splits, limits);
            super::hopper::launch(&call, config.expect("the plan is checked"), splits, first);
        }
    }
    if let Some(parts) = &parts {
        finish(client, limits, call.address, (parts, splits), &stores);
    }
    Ok(Output { values, copies })
}

/// The problem's epilogue, from its `tensors` to its `outputs`.
fn stores(problem: &Problem, product: &Product, outputs: &[View], tensors: &[Handle]) -> Stores {
    let (fused, last) = (&problem.fused, problem.result.shape.len() - 1);
    let own = |axis: &Axis| Axis {
        len: axis.len,
        strides: axis.strides[RESULT..].to_vec(),
    };
    let outputs = fused.outputs.iter().zip(outputs);
    let dtypes = fused.tensors.iter().map(|tensor| tensor.dtype);
    Stores {
        expression: fused.expression.clone(),
        product: fused.product,
        rounded: problem.dtype,
        outputs: (outputs.map(|(&(step, dtype), view)| (step, view.handle.clone(), dtype)))
            .collect(),
        tensors: tensors.iter().cloned().zip(dtypes).collect(),
        biased: false,
        matrices: product.matrices.iter().map(own).collect(),
        rows: vec![own(&product.sides[0])],
        columns: own(&product.sides[1]),
        room: problem.result.strides[last - 1],
        bounds: Vec::new(),
    }
}

/// A compact copy of `operand` with one of its last two axes innermost, padded with zeros to whole vectors.
fn in_vectors<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    operand: &Operand,
    handle: &Handle,
    last_is_innermost: bool,
    vector: usize,
) -> Result<(Operand, Handle), Error> {
    let (mut whole, mut spans) = (operand.whole.clone(), operand.spans.clone());
    let (mut shape, rank) = (operand.layout.shape.clone(), whole.shape.len());
    // Matrices that repeat are copied once.
    for axis in (0..rank - 2).filter(|&axis| operand.layout.strides[axis] == 0) {
        (whole.shape[axis], shape[axis]) = (1, 1);
        if let Some(span) = spans.get_mut(axis) {
            (span.first, span.len) = (0, 1);
        }
    }
    let innermost = rank - 1 - usize::from(!last_is_innermost);
    let is_odd = !shape[innermost].is_multiple_of(vector);
    let mut copy = View {
        handle: handle.clone(),
        layout: whole,
    };
    if !is_odd || !spans.is_empty() {
        let to = Layout::with_innermost(copy.layout.dtype, &shape, innermost);
        let source = Source {
            shape: shape.clone(),
            ..Source::plain(copy.layout)
        };
        let problem = map::Problem::of_parts(source, slice::from_ref(&spans), to)?;
        let plan = map::plan(&problem, limits);
        copy = map::launch(client, limits, &problem, &plan, &[copy.handle])?.remove(0);
    }
    if is_odd {
        let order = Layout::order_with_innermost(rank, innermost);
        copy = pack(client, limits, &copy.permuted(&order), vector)?.permuted(&order);
        copy.layout.shape = shape;
    }
    Ok((Operand::new(&copy, &[])?, copy.handle))
}
