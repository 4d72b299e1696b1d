use cubecl::{ir::ElemType, server::Handle};

use super::{
    Plan, Problem, Terms,
    kernel::{FINISHING_WIDTH, WorkLaunch, finishing_kernel, sums_kernel},
    plan::UNITS,
};
use crate::{
    Direction, Error, Layout, Limits, View,
    collective::{SplitsLaunch, team},
    compat::*,
    dtype,
    layout::BufferArg,
    transform::reader,
};

/// Where the pivot's rows lie among all: at no usual boundary of an image, which padding sets apart.
const SAMPLES: [f64; 3] = [0.2137, 0.5413, 0.8731];

/// Runs `problem` on the tensors in `handles`, as `plan` says. Returns its two results in each of
/// `dtypes`, with one axis.
pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    plan: &Plan,
    handles: &[Handle],
    dtypes: &[ElemType],
) -> Result<Vec<View>, Error> {
    let (source, geometry) = (&problem.source, &problem.geometry);
    plan.check(problem, limits)?;
    source.check_handles(handles)?;
    let Plan { vector, splits, .. } = *plan;
    let (channels, units) = (source.shape[1], CubeDim::new_1d(UNITS as u32));
    let partials = Layout::row_major(dtype::F32, &[2 * splits + 1, channels]);
    let address = limits.address_type(source.extent().max(partials.extent()))?;
    let partials = View::empty(client, partials);
    let result = |dtype| View::empty(client, Layout::row_major(dtype, &[channels]));
    let results = Vec::from_iter(dtypes.iter().flat_map(|&dtype| [dtype; 2]).map(result));

    let (columns, rows) = geometry.teams_and_loads(Direction::Columns, vector);
    let (blocks, lanes) = (columns.div_ceil(plan.width), UNITS / plan.width);
    let work = WorkLaunch::new(
        columns,
        plan.width,
        blocks,
        lanes,
        rows,
        splits,
        rows.div_ceil(splits).next_multiple_of(lanes),
        SAMPLES
            .iter()
            .map(|at| (at * rows as f64) as usize)
            .collect(),
    );
    // SAFETY: columns and rows are clamped to the geometry, which lies within the checked buffers;
    // the checked plan's vectors are whole and aligned; the partials have a place for each channel
    // and split, and the results for each channel.
    unsafe {
        sums_kernel::launch_unchecked(
            client,
            limits.grid(blocks * splits),
            units,
            address,
            vector,
            reader::<R>(source, handles, geometry, Direction::Columns, vector, false),
            BufferArg::of(&partials, vector),
            work,
            problem.terms,
            plan.in_flight,
        );
        finishing_kernel::launch_unchecked(
            client,
            limits.grid(channels.div_ceil(FINISHING_WIDTH)),
            units,
            address,
            SplitsLaunch::new(BufferArg::of(&partials, 1), splits, 2 * channels),
            results.iter().map(|view| BufferArg::of(view, 1)).collect(),
            team::<R>(limits, Direction::Columns, UNITS, UNITS / FINISHING_WIDTH),
            channels,
            rows as f32,
            problem.terms == Terms::Moments,
        );
    }
    Ok(results)
}
