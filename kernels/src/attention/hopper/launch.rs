//! Launches a pass, after the survey of its masks.

use super::{
    backward::{BOXED_QUERIES, attention_gradients_wgmma},
    forward::attention_output_wgmma,
    operand::operand,
    schedule::{Schedule, schedule},
    survey::survey,
};
use crate::{
    Error, View,
    attention::{
        backward::{Results, Wanted},
        call::{Attention, places},
        forward::Splits,
        plan::Config,
        scores::Scores,
    },
    compat::*,
    dtype,
    gemm::load::maps::map_of_boxes,
    layout::BufferArg,
};

/// A result of 16 bits, as the kernels store it.
pub(in crate::attention) fn in_words(view: &View) -> BufferArg {
    BufferArg::new(&view.handle, dtype::U32, 4)
}

/// The scores and the schedule of a pass, and its cubes.
type Prepared<R> = (Arg<R, Scores>, Arg<R, Schedule>, CubeCount);

/// With `facts`, hidden keys are left out only where they have no weight.
fn prepare<R: Runtime>(
    call: &Attention<R>,
    config: Config,
    address: AddressType,
    splits: usize,
    facts: Option<&View>,
) -> Result<Prepared<R>, Error> {
    let (problem, (masks, survey)) = (call.problem, survey(call, config, address, facts)?);
    let [rows, _] = problem.sides(config.pass);
    let counts = [
        problem.scores[0] * problem.scores[1],
        rows.div_ceil(config.tile.rows()),
        splits,
    ];
    let varies = |mask: &View| mask.layout.shape[2] > 1;
    let is_uneven = problem.scoring.is_causal || masks.iter().any(varies);
    let (schedule, cubes) = schedule::<R>(counts, is_uneven, survey, call.limits.multiprocessors);
    Ok((call.scores(config, &masks), schedule, cubes))
}

/// Fills the output, or its parts in f32, and the totals.
pub(in crate::attention) fn forward<R: Runtime>(
    call: &Attention<R>,
    config: Config,
    address: AddressType,
    operands: [&View; 3],
    [output, totals]: [&View; 2],
    (count, splits): (usize, Arg<R, Splits>),
) -> Result<(), Error> {
    let (scores, schedule, cubes) = prepare(call, config, address, count, None)?;
    let (heads, tile) = (call.problem.scores[1], config.tile);
    let operands = operands
        .into_iter()
        .zip([tile.rows(), tile.columns, tile.columns]);
    // SAFETY: the accelerator keeps within its maps; rows and columns are clamped for the masks, and guarded for stores.
    unsafe {
        attention_output_wgmma::launch_unchecked(
            call.client,
            cubes,
            CubeDim::new_1d(config.all_units() as u32),
            address,
            operands
                .map(|(view, lines)| operand::<R>(view, heads, lines))
                .collect(),
            match output.layout.dtype {
                dtype::F32 => BufferArg::of(output, 2),
                _ => in_words(output),
            },
            BufferArg::of(totals, 2),
            places::<R>(output),
            scores,
            schedule,
            splits,
            call.problem.scoring.unseeing.get(),
            config,
        );
    }
    Ok(())
}

/// Fills the `results`, from the cube's `own` operands and the `others`.
pub(in crate::attention) fn backward<R: Runtime>(
    call: &Attention<R>,
    config: Config,
    address: AddressType,
    [own, others]: [&[View]; 2],
    facts: &View,
    (results, wanted): (Arg<R, Results>, Wanted),
) -> Result<(), Error> {
    let (scores, schedule, cubes) =
        prepare(call, config, address, 1, wanted.other.then_some(facts))?;
    let ([batch, heads, queries, _], tile) = (call.problem.scores, config.tile);
    let own = own
        .iter()
        .map(|view| operand::<R>(view, heads, tile.rows()));
    let others = others
        .iter()
        .map(|view| operand::<R>(view, heads, tile.columns));
    let axes = [(4 * queries, 1), (batch * heads, 4 * queries)];
    // SAFETY: as in the forward pass; queries are clamped for their facts.
    unsafe {
        attention_gradients_wgmma::launch_unchecked(
            call.client,
            cubes,
            CubeDim::new_1d(config.all_units() as u32),
            address,
            own.chain(others).collect(),
            map_of_boxes::<R>(
                facts.handle.clone(),
                &axes,
                [1, 4 * BOXED_QUERIES],
                dtype::F32,
            ),
            BufferArg::of(facts, 4),
            results,
            scores,
            schedule,
            wanted,
            config,
        );
    }
    Ok(())
}
