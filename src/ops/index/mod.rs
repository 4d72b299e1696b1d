//! Lookups and scatters, of every form and kind. burn's own check no index, and its `scatter_nd` loses
//! terms that name the same element.

#[cfg(feature = "autodiff")]
pub(crate) mod gradient;

use burn_backend::{Shape, TensorMetadata, ops::*, tensor::IndexingUpdateOp};
use burn_jet_kernels::{
    Limits, View,
    index::{
        self as kernel, Form,
        scatter::{self, Update},
    },
};
use cubecl::{Runtime, client::ComputeClient};

#[cfg(feature = "cpu")]
use crate::runtime::cpu;
use crate::{
    Family,
    graph::{Fallback, Inner, JetTensor, check, launch, queue},
    runtime::{Job, Launch, Launched},
};

/// A lookup as a backend operation.
pub(crate) fn lookup<B: Inner>(form: Form, operands: [JetTensor<B>; 2]) -> JetTensor<B> {
    let missing = form.missing(operands[0].rank(), operands[0].dtype().is_float());
    gather(form, operands, missing)
}

/// The elements of a table that its indices name, with `missing` for an index out of range.
pub(crate) fn gather<B: Inner>(
    form: Form,
    [table, indices]: [JetTensor<B>; 2],
    missing: f32,
) -> JetTensor<B> {
    let name = form.lookup_name();
    let (shape, dtype) = (picked(name, form, &table, &indices), table.dtype());
    if shape.contains(&0) || table.is_empty() {
        return JetTensor::filled(table.device(), (shape, dtype), missing.into());
    }
    // A lookup of class weights comes in the middle of a chain, so it settles nothing.
    if Fallback::of_sizes(Family::Index, name, &table, &shape) {
        return gather_by_burn(form, [table, indices]);
    }
    let missing = missing.to_bits();
    let (job, outputs) = (Gathering { form, missing }, vec![(shape, dtype)]);
    launch(Family::Index, name, vec![table, indices], outputs, job).remove(0)
}

pub(crate) fn update_of(update: IndexingUpdateOp) -> Update {
    match update {
        IndexingUpdateOp::Assign => Update::Assign,
        IndexingUpdateOp::Add => Update::Add,
        IndexingUpdateOp::Mul => Update::Mul,
        IndexingUpdateOp::Min => Update::Min,
        IndexingUpdateOp::Max => Update::Max,
    }
}

/// A table after each of the terms has updated the element that its index names.
pub(crate) fn scatter<B: Inner>(
    form: Form,
    operands: [JetTensor<B>; 3],
    update: Update,
) -> JetTensor<B> {
    check_scatter(form, &operands);
    let name = form.scatter_name();
    let [table, indices, terms] = operands;
    let shape = terms.shape();
    if shape.contains(&0) || table.is_empty() {
        return table;
    }
    let falls_back = Fallback::of_sizes(Family::Index, name, &table, &shape);
    queue::flush();
    let outputs = vec![(table.shape(), table.dtype())];
    let operands = [table.for_update(), indices, terms];
    if falls_back {
        return scatter_by_burn(form, operands, update);
    }
    launch(
        Family::Index,
        name,
        operands.into(),
        outputs,
        Scattering { form, update },
    )
    .remove(0)
}

/// Panics if a scatter's operands do not fit.
pub(crate) fn check_scatter<B: Inner>(form: Form, [table, indices, terms]: &[JetTensor<B>; 3]) {
    let name = form.scatter_name();
    let shape = picked(name, form, table, indices);
    check::same_dtype(name, table, terms);
    check::same_device(name, table, terms);
    assert!(
        shape == *terms.dims(),
        "burn-jet: {name} needs values of shape {:?}, but got {:?}",
        &shape[..],
        &terms.dims()[..]
    );
}

/// The shape of what `indices` pick from `table`. Panics if they do not suit it.
fn picked<B: Inner>(name: &str, form: Form, table: &JetTensor<B>, indices: &JetTensor<B>) -> Shape {
    check::same_device(name, table, indices);
    let shape = form.picked(table.dims(), indices.dims());
    shape
        .unwrap_or_else(|error| panic!("burn-jet: {name}: {error}"))
        .into()
}

fn gather_by_burn<B: Inner>(form: Form, [table, indices]: [JetTensor<B>; 2]) -> JetTensor<B> {
    match (form, table.dtype().is_float(), table.dtype().is_bool()) {
        (Form::Elements(axis), true, _) => by_burn!(float_gather(axis, table, indices)),
        (Form::Elements(axis), _, true) => by_burn!(bool_gather(axis, table, indices)),
        (Form::Elements(axis), ..) => by_burn!(int_gather(axis, table, indices)),
        (Form::Slices(axis), true, _) => by_burn!(float_select(table, axis, indices)),
        (Form::Slices(axis), _, true) => by_burn!(bool_select(table, axis, indices)),
        (Form::Slices(axis), ..) => by_burn!(int_select(table, axis, indices)),
        (Form::Points, true, _) => by_burn!(float_gather_nd(table, indices)),
        (Form::Points, ..) => by_burn!(int_gather_nd(table, indices)),
    }
}

fn scatter_by_burn<B: Inner>(
    form: Form,
    [table, indices, terms]: [JetTensor<B>; 3],
    update: Update,
) -> JetTensor<B> {
    let update = match update {
        Update::Assign => IndexingUpdateOp::Assign,
        Update::Add | Update::AddToClass => IndexingUpdateOp::Add,
        Update::Mul => IndexingUpdateOp::Mul,
        Update::Min => IndexingUpdateOp::Min,
        Update::Max => IndexingUpdateOp::Max,
    };
    match (form, table.dtype().is_float(), table.dtype().is_bool()) {
        (Form::Elements(axis), true, _) => by_burn!(float_scatter_add(axis, table, indices, terms)),
        (Form::Elements(axis), _, true) => by_burn!(bool_scatter_or(axis, table, indices, terms)),
        (Form::Elements(axis), ..) => by_burn!(int_scatter_add(axis, table, indices, terms)),
        (Form::Slices(axis), true, _) => by_burn!(float_select_add(table, axis, indices, terms)),
        (Form::Slices(axis), _, true) => by_burn!(bool_select_or(table, axis, indices, terms)),
        (Form::Slices(axis), ..) => by_burn!(int_select_add(table, axis, indices, terms)),
        (Form::Points, true, _) => by_burn!(float_scatter_nd(table, indices, terms, update)),
        (Form::Points, ..) => by_burn!(int_scatter_nd(table, indices, terms, update)),
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Gathering {
    form: Form,
    /// The bits of an f32.
    missing: u32,
}

impl Job for Gathering {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        let (operands, missing) = ([&inputs[0], &inputs[1]], f32::from_bits(self.missing));
        let output = kernel::gather(client, limits, self.form, operands, missing)?;
        Ok(Launch::new(vec![output], "checked"))
    }

    #[cfg(feature = "cpu")]
    fn run(&self, inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        let output = cpu::gather(
            self.form,
            &inputs[0],
            &inputs[1],
            f32::from_bits(self.missing),
        )?;
        Ok(Launch::new(vec![output], "checked"))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Scattering {
    form: Form,
    update: Update,
}

impl Job for Scattering {
    const UPDATES_FIRST: bool = true;

    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        let operands = [&inputs[0], &inputs[1], &inputs[2]];
        let layouts = operands.map(|view| view.layout.clone());
        let problem = scatter::Problem::new(self.form, layouts, self.update)?;
        let plan = scatter::plan(&problem);
        scatter::launch(client, limits, &problem, plan, operands)?;
        Ok(Launch::new(vec![inputs[0].clone()], plan))
    }

    #[cfg(feature = "cpu")]
    fn run(&self, mut inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        let table = cpu::scatter(
            self.form,
            inputs.remove(0),
            [&inputs[0], &inputs[1]],
            self.update,
        )?;
        Ok(Launch::new(vec![table], "term by term"))
    }
}
