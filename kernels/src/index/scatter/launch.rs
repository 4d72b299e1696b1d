use super::{
    Plan, Problem,
    kernel::{WorkLaunch, chunks_kernel, offsets_kernel, serial_kernel, sorted_kernel},
};
use crate::{
    Error, Layout, Limits, View,
    compat::*,
    dtype,
    error::ensure,
    index::{
        aim::{aim, index_type},
        problem::Role,
    },
    layout::{BufferArg, flat_grid, indexer},
    sort,
};

/// Applies the `terms` to the `table`, as `plan` says.
pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    plan: Plan,
    views @ [table, indices, terms]: [&View; 3],
) -> Result<(), Error> {
    let Problem { lookup, update } = problem;
    View::check_all(&views)?;
    ensure!(
        views.map(|view| &view.layout) == lookup.layouts.each_ref(),
        Problem,
        "the tensors are not those of the problem"
    );
    let (address, vector) = (limits.address_type(lookup.extent())?, lookup.vector(limits));
    let (index, accumulate) = (
        index_type(lookup, address),
        dtype::widened(table.layout.dtype),
    );
    let [rows, len, slice] = [Role::Row, Role::Term, Role::Slice].map(|role| lookup.count(role));
    let work = |parts: usize, vectors: usize| {
        let axes = |role| indexer::<R>(&lookup.axes(Some(role)));
        let units = rows * parts * vectors;
        let [rows, terms, slice] = [Role::Row, Role::Term, Role::Slice].map(axes);
        let work = WorkLaunch::new(rows, terms, slice, len, vectors, parts, units);
        (flat_grid(limits, units), work)
    };

    let Plan::Sorted { chunk } = plan else {
        let ((grid, cube), work) = work(1, slice / vector);
        // SAFETY: positions and checked indices lie within the layouts, and those within the buffers.
        unsafe {
            serial_kernel::launch_unchecked(
                client,
                grid,
                cube,
                address,
                vector,
                BufferArg::of(table, vector),
                BufferArg::of(indices, 1),
                BufferArg::of(terms, vector),
                work,
                aim::<R>(lookup),
                f32::NAN,
                *update,
                [accumulate.into(), index.into()],
            );
        }
        return Ok(());
    };
    ensure!(chunk > 0, Plan, "a chunk has no terms");

    let offsets = View::empty(client, Layout::row_major(index, &[rows, len]));
    let ((grid, cube), terms_alone) = work(len, 1);
    // SAFETY: there is an offset for each unit.
    unsafe {
        offsets_kernel::launch_unchecked(
            client,
            grid,
            cube,
            address,
            BufferArg::of(indices, 1),
            BufferArg::of(&offsets, 1),
            terms_alone,
            aim::<R>(lookup),
            index.into(),
        );
    }
    let ascending = sort::Problem {
        axis: 1,
        descending: false,
        keep: len,
        positions: index,
    };
    let [offsets, order] = sort::launch(client, limits, &ascending, &offsets)?;

    let parts = len / chunk;
    let chunks = Layout::row_major(accumulate, &[rows, parts.max(1), slice]);
    let chunks = View::empty(client, chunks);
    if parts > 0 {
        let ((grid, cube), work) = work(parts, slice / vector);
        // SAFETY: a chunk lies within its row, and the order holds positions within a row.
        unsafe {
            chunks_kernel::launch_unchecked(
                client,
                grid,
                cube,
                address,
                vector,
                BufferArg::of(&offsets, 1),
                BufferArg::of(&order, 1),
                BufferArg::of(terms, vector),
                BufferArg::of(&chunks, vector),
                work,
                chunk,
                *update,
                accumulate.into(),
            );
        }
    }
    let ((grid, cube), work) = work(len, slice / vector);
    // SAFETY: as above, and every offset but the one for outside lies within the table.
    unsafe {
        sorted_kernel::launch_unchecked(
            client,
            grid,
            cube,
            address,
            vector,
            BufferArg::of(table, vector),
            BufferArg::of(&offsets, 1),
            BufferArg::of(&order, 1),
            BufferArg::of(terms, vector),
            BufferArg::of(&chunks, vector),
            work,
            chunk,
            table.layout.extent(),
            *update,
            accumulate.into(),
        );
    }
    Ok(())
}
