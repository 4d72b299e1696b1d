//! Copies the elements that indices name. A unit owns one vector of the row-major result, and
//! reads its index and its elements once.

use super::{
    Form,
    aim::{Aim, aim, index_type},
    problem::{INDICES, Lookup, TABLE},
};
use crate::{
    Error, Layout, Limits, View,
    compat::*,
    layout::{Buffer, BufferArg, Indexer, flat_grid, flat_position, indexer},
};

/// The elements of `table` that `indices` name, with `missing` for an index out of range.
pub fn gather<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    form: Form,
    [table, indices]: [&View; 2],
    missing: f32,
) -> Result<View, Error> {
    let dtype = table.layout.dtype;
    let shape = form.picked(&table.layout.shape, &indices.layout.shape)?;
    let output = View::empty(client, Layout::row_major(dtype, &shape));
    let views = [table, indices, &output];
    View::check_all(&views)?;
    let lookup = Lookup::new(form, views.map(|view| view.layout.clone()))?;
    let (address, vector) = (limits.address_type(lookup.extent())?, lookup.vector(limits));
    let vectors = output.layout.elements() / vector;
    let (grid, cube) = flat_grid(limits, vectors);
    // SAFETY: positions and checked indices lie within the layouts, and those within the buffers.
    unsafe {
        gather_kernel::launch_unchecked(
            client,
            grid,
            cube,
            address,
            vector,
            BufferArg::of(table, vector),
            BufferArg::of(indices, 1),
            BufferArg::of(&output, vector),
            indexer::<R>(&lookup.axes(None)),
            aim::<R>(&lookup),
            vectors,
            missing,
            [dtype.into(), index_type(&lookup, address).into()],
        );
    }
    Ok(output)
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn gather_kernel<E: Numeric, I: Int, N: Size>(
    table: &Buffer,
    indices: &Buffer,
    output: &mut Buffer,
    axes: &Indexer,
    aim: &Aim,
    vectors: usize,
    missing: f32,
    #[define(E, I)] _types: [StorageType; 2],
) {
    let unit = flat_position();
    if unit >= vectors {
        terminate!();
    }
    let place = unit * N::value();
    let offset = aim.offset::<I>(indices, axes.offset(place, INDICES));
    let mut value = Vector::<E, N>::cast_from(missing);
    if offset != aim.outside {
        value = table.read::<E, N>(offset + axes.offset(place, TABLE));
    }
    output.write::<E, N>(place, value);
}
