use cubecl::server::Handle;

use super::{
    Plan, Problem,
    batch::ResultsLaunch,
    kernel::{Task, Variant, WorkLaunch, rows_kernel},
    totals::ScratchLaunch,
};
use crate::{
    Direction, Error, Limits, View,
    collective::{Operator, team},
    compat::*,
    dtype,
    layout::BufferArg,
    transform::reader,
};

/// The results of an expression over rows.
#[derive(Debug, Clone)]
pub struct Output {
    /// The expression's value.
    pub values: View,
    /// Each row's totals, if the problem asks for them.
    pub totals: Vec<View>,
}

/// Runs `problem` on the tensors in `handles`, as `plan` says.
pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    plan: &Plan,
    handles: &[Handle],
) -> Result<Output, Error> {
    let (source, geometry) = (&problem.source, &problem.geometry);
    plan.check(problem, limits)?;
    source.check_handles(handles)?;
    let address = limits.address_type(source.extent().max(problem.output.extent()))?;
    let (direction, expression) = (plan.direction, &source.expression);
    let (teams, loads) = geometry.teams_and_loads(direction, plan.vector);
    let (rows, cubes) = (geometry.outputs(), teams.div_ceil(plan.units / plan.lanes));
    let edges = !geometry.takes_vectors(direction, plan.vector);
    let (stages, totals) = (expression.stages(), expression.totals());

    let total = |layout| (0..totals).map(move |_| View::empty(client, Clone::clone(layout)));
    let output = Output {
        values: View::empty(client, problem.output.clone()),
        totals: problem.totals.iter().flat_map(total).collect(),
    };
    let launches = 1 + if plan.splits > 1 { stages.len() } else { 0 };
    let scratch = (launches > 1).then(|| client.empty(4 * totals * rows * plan.splits));
    // A row's splits lie side by side along rows, and a whole set of rows apart along columns.
    let (per_team, row_stride, split_stride) = match direction {
        Direction::Rows => (1, plan.splits, 1),
        Direction::Columns => (plan.vector, 1, rows),
    };
    let picks = expression.picks();
    let pick_type = picks.map_or(dtype::I32, |picks| source.tensors[picks].dtype);

    for merged in 0..launches {
        let task = match (merged + 1 == launches, problem.picked) {
            (false, _) => Task::Part,
            (true, false) => Task::All,
            (true, true) => Task::Picked,
        };
        let (stages, totals) = match task {
            Task::Part => (&stages[..=merged], &[][..]),
            _ => (stages, &output.totals[..]),
        };
        let launched = cubes * if task == Task::Picked { 1 } else { plan.splits };
        let variant = Variant {
            direction,
            held: plan.held,
            in_flight: if plan.streams(loads) {
                plan.in_flight
            } else {
                0
            },
            edges,
            // A NaN reaches the results through the sum in any case.
            max: match problem.totals {
                Some(_) => Operator::Max,
                None => Operator::MaxOfNumbers,
            },
            picks,
            merged,
            task,
            result: expression.result(),
        };
        let stored = if problem.picked {
            per_team
        } else {
            plan.vector
        };
        let singles = (edges && task == Task::All).then(|| BufferArg::of(&output.values, 1));
        let scratch = scratch.as_ref().map(|handle| {
            let buffer = BufferArg::new(handle, dtype::F32, per_team);
            ScratchLaunch::new(
                buffer,
                rows * plan.splits,
                row_stride,
                split_stride,
                direction,
            )
        });
        let work = WorkLaunch::new(
            teams,
            cubes,
            launched,
            plan.splits,
            loads.div_ceil(plan.splits).next_multiple_of(plan.lanes),
            geometry.len(),
            f32::NEG_INFINITY,
            f32::NAN,
        );
        // SAFETY: teams, loads and picks are clamped to the geometry, which lies within the checked
        // buffers and the output; the checked plan's vectors are whole and aligned; the scratch has
        // an element for each total, row and split.
        unsafe {
            rows_kernel::launch_unchecked(
                client,
                limits.grid(launched),
                CubeDim::new_1d(plan.units as u32),
                address,
                plan.vector,
                reader::<R>(
                    source,
                    handles,
                    geometry,
                    direction,
                    plan.vector,
                    edges || problem.picked,
                ),
                ResultsLaunch::new(
                    BufferArg::of(&output.values, stored),
                    singles.into(),
                    handles.len(),
                ),
                totals
                    .iter()
                    .map(|view| BufferArg::of(view, per_team))
                    .collect(),
                scratch.into(),
                team::<R>(limits, direction, plan.units, plan.lanes),
                work,
                stages.to_vec(),
                variant,
                dtype::widened(pick_type).into(),
            );
        }
    }
    Ok(output)
}
