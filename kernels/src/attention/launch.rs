//! Launches the pass for the output.

use super::{
    Pass, Plan, Problem,
    call::{Attention, Output, places},
    finish::{SizesLaunch, attention_finish},
    forward::{SplitsLaunch, attention_output},
    plan::Config,
};
use crate::{
    Error, Layout, Limits, View,
    compat::*,
    dtype,
    layout::{BufferArg, flat_grid},
};

/// The output, and each query's maximum and its sum of exponentials. `inputs` are the queries, the keys, the
/// values, the changes' tensors, and the seeds. The keys and the values may have one head for each group of heads in a row.
///
/// The output has each position's heads side by side, as a projection reads them.
pub fn forward<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    plan: &Plan,
    inputs: &[View],
) -> Result<Output, Error> {
    plan.check(problem, Pass::Output, limits)?;
    let call = Attention::new(client, limits, problem, inputs)?;
    let config = Config::new(problem, Pass::Output, plan, limits);
    let [queries, keys, values] = [0, 1, 2].map(|at| call.in_chunks(&inputs[at], config));
    let (queries, keys, values) = (queries?, keys?, values?);
    let shape @ [batch, heads, len, width] = problem.shapes()[3];
    let output = call.by_positions(shape);
    let totals = View::empty(
        client,
        Layout::row_major(dtype::F32, &[batch, heads, len, 2]),
    );

    let tiles = problem.scores[3].div_ceil(plan.tile.columns);
    let share = tiles.div_ceil(plan.splits.unwrap_or(1));
    let (splits, rows, pitch) = (
        tiles.div_ceil(share),
        batch * heads * len,
        width.next_multiple_of(2),
    );
    let parts = plan.splits.map(|_| {
        [pitch, 2].map(|width| {
            View::empty(
                client,
                Layout::row_major(dtype::F32, &[splits * batch, heads, len, width]),
            )
        })
    });
    let [first, first_totals] = parts
        .as_ref()
        .map_or([&output, &totals], |parts| parts.each_ref());
    let address = call.address(&[&queries, &keys, &values, &output, first])?;
    let unseeing = problem.scoring.unseeing.get();
    let shares = SplitsLaunch::new(splits, share, rows * pitch, rows * 2, parts.is_some());
    if config.wgmma {
        #[cfg(not(cubecl_0_11))]
        super::hopper::forward(
            &call,
            config,
            address,
            [&queries, &keys, &values],
            [first, first_totals],
            (splits, shares),
        )?;
    } else {
        let scores = call.scores(config, &call.changes(Pass::Output)?);
        let cubes = problem.row_tiles(Pass::Output, plan.tile.rows());
        // SAFETY: surplus cubes end; lines past an operand's end are not read; rows and columns are clamped for
        // the changes, and guarded for stores, whose odd rows have a pitch.
        unsafe {
            attention_output::launch_unchecked(
                client,
                limits.grid(cubes * splits),
                CubeDim::new_1d(plan.tile.units() as u32),
                address,
                config.chunk,
                queries.array::<R>(),
                keys.array::<R>(),
                values.array::<R>(),
                BufferArg::of(first, 2),
                BufferArg::of(first_totals, 2),
                call.lines(&queries, config),
                [&keys, &values]
                    .into_iter()
                    .map(|view| call.lines(view, config))
                    .collect(),
                places::<R>(first),
                scores,
                shares,
                unseeing,
                config,
                config.types(),
            );
        }
    }
    if parts.is_some() {
        let (grid, units) = flat_grid(limits, rows * pitch / 2);
        // SAFETY: surplus units do nothing, and the first launch has written every pair of the parts.
        unsafe {
            attention_finish::launch_unchecked(
                client,
                grid,
                units,
                address,
                BufferArg::of(first, 2),
                BufferArg::of(first_totals, 2),
                BufferArg::of(&output, 2),
                BufferArg::of(&totals, 2),
                places::<R>(&output),
                SizesLaunch::new(
                    pitch / 2,
                    len,
                    heads,
                    rows,
                    splits,
                    f32::NEG_INFINITY,
                    unseeing,
                ),
            );
        }
    }
    Ok(call.output(vec![output, totals]))
}
