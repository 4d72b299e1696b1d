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
    let (channels, units) = (problem.channels, CubeDim::new_1d(UNITS as u32));
    let partials = Layout::row_major(dtype::F32, &[2 * splits + 1, channels]);
    let address = limits.address_type(source.extent().max(partials.extent()))?;
    let partials = View::empty(client, partials);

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
    // and split.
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
    }
    let parts = (&partials, [splits, 2, channels]);
    finish(client, limits, parts, rows, problem.terms, dtypes)
}

/// The same results for the `moments` that [a convolution](crate::conv2d::Output) has taken of so many `rows`.
pub fn merge<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    moments: &View,
    rows: usize,
    dtypes: &[ElemType],
) -> Result<Vec<View>, Error> {
    let layout = &moments.layout;
    layout.check(&moments.handle)?;
    match layout.shape[..] {
        [splits @ (1..), 3, channels @ (1..)]
            if layout.dtype == dtype::F32 && layout.is_row_major() =>
        {
            finish(
                client,
                limits,
                (moments, [splits, 3, channels]),
                rows,
                Terms::Moments,
                dtypes,
            )
        }
        _ => Err(Error::Problem(format!("{layout:?} are no moments"))),
    }
}

fn finish<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    (partials, [splits, sums, channels]): (&View, [usize; 3]),
    rows: usize,
    terms: Terms,
    dtypes: &[ElemType],
) -> Result<Vec<View>, Error> {
    let result = |dtype| View::empty(client, Layout::row_major(dtype, &[channels]));
    let results = Vec::from_iter(dtypes.iter().flat_map(|&dtype| [dtype; 2]).map(result));
    // SAFETY: channels and splits are clamped to the partials, and the results have a place for each channel.
    unsafe {
        finishing_kernel::launch_unchecked(
            client,
            limits.grid(channels.div_ceil(FINISHING_WIDTH)),
            CubeDim::new_1d(UNITS as u32),
            limits.address_type(partials.layout.extent())?,
            SplitsLaunch::new(BufferArg::of(partials, 1), splits, sums * channels),
            results.iter().map(|view| BufferArg::of(view, 1)).collect(),
            team::<R>(limits, Direction::Columns, UNITS, UNITS / FINISHING_WIDTH),
            channels,
            rows as f32,
            terms == Terms::Moments,
            sums == 3,
        );
    }
    Ok(results)
}
