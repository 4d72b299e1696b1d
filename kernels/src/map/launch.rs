use std::slice::from_ref;

use cubecl::server::Handle;

use super::{
    Plan, Problem,
    plan::UNITS,
    straight::{self, straight_kernel},
    tiled::{self, SideLaunch, tiled_kernel},
};
use crate::{
    Direction, Error, Layout, Limits, View,
    compat::*,
    error::ensure,
    layout::{Axis, BufferArg, Geometry, indexer},
    layout::{BACKWARDS, wrapped},
    transform::OutputsLaunch,
    transform::{Skew, Source, program, skewed_reader},
};

/// Runs `problem` on the tensors in `handles`, as `plan` says. Returns its outputs.
pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    plan: &Plan,
    handles: &[Handle],
) -> Result<Vec<View>, Error> {
    let outputs = problem.outputs();
    let outputs = Vec::from_iter(outputs.map(|(_, layout)| View::empty(client, layout)));
    let targets = Vec::from_iter(outputs.iter().map(|output| output.handle.clone()));
    launch_into(client, limits, problem, plan, handles, &targets)?;
    Ok(outputs)
}

/// Copies `view` to a new tensor with the layout of `output`. Returns that, and the plan that was chosen.
pub fn copy<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    view: View,
    output: Layout,
) -> Result<(View, Plan), Error> {
    let problem = Problem::new(Source::plain(view.layout), output)?;
    let plan = super::plan(&problem, limits);
    Ok((
        launch(client, limits, &problem, &plan, &[view.handle])?.remove(0),
        plan,
    ))
}

/// The `parts` one after another along `axis`, in a tensor with this `innermost` axis. Returns that, and how many
/// of them lay in another order.
pub fn join<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    parts: &[View],
    axis: usize,
    innermost: usize,
) -> Result<(View, usize), Error> {
    let Layout {
        dtype, mut shape, ..
    } = parts[0].layout.clone();
    shape[axis] = parts.iter().map(|part| part.layout.shape[axis]).sum();
    let output = View::empty(client, Layout::with_innermost(dtype, &shape, innermost));
    let (mut first, mut turned) = (0, 0);
    for View { handle, layout } in parts {
        let place = Layout {
            shape: layout.shape.clone(),
            ..output.layout.clone()
        };
        let problem = Problem::new(Source::plain(layout.clone()), place)?.stored_from(first);
        let plan = super::plan(&problem, limits);
        let (handles, targets) = (from_ref(handle), from_ref(&output.handle));
        launch_into(client, limits, &problem, &plan, handles, targets)?;
        first += layout.shape[axis] * output.layout.strides[axis];
        turned += usize::from(matches!(plan, Plan::Tiled { .. }));
    }
    Ok((output, turned))
}

/// As [`launch`], into memory that the caller has.
pub fn launch_into<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    plan: &Plan,
    handles: &[Handle],
    targets: &[Handle],
) -> Result<(), Error> {
    let (source, output, origins) = (&problem.source, &problem.output, &problem.origins);
    plan.check(problem, limits)?;
    source.check_handles(handles)?;
    let (to, mut from) = (origins[handles.len()].first, 0);
    for ((tensor, handle), origin) in source.tensors.iter().zip(handles).zip(origins) {
        tensor.check_from(origin.lowest, handle)?;
        from = from.max(origin.lowest);
    }
    let (steps, layouts): (Vec<_>, Vec<_>) = problem.outputs().unzip();
    let (given, wanted) = (targets.len(), layouts.len());
    ensure!(
        given == wanted,
        Problem,
        "{given} buffers for {wanted} outputs"
    );
    for (layout, target) in layouts.iter().zip(targets) {
        layout.check_from(to, target)?;
    }
    let outputs = |vector| {
        let buffer = |(layout, target): (&Layout, _)| BufferArg::new(target, layout.dtype, vector);
        OutputsLaunch::new(
            layouts.iter().zip(targets).map(buffer).collect(),
            steps.clone(),
        )
    };
    let address = limits.address_type((source.extent() + from).max(output.extent() + to))?;
    let (arithmetic, units) = (problem.arithmetic(), CubeDim::new_1d(UNITS as u32));
    let firsts = origins.iter().map(|origin| origin.first).collect();
    let wrapped = |mut geometry: Geometry| {
        let axes = geometry.kept.iter_mut().chain(&mut geometry.reduced);
        let strides = axes.flat_map(|axis| &mut axis.strides);
        strides.for_each(|stride| *stride = wrapped(*stride, address));
        geometry
    };

    match *plan {
        Plan::Straight {
            vector,
            in_flight,
            rounds,
        } => {
            let geometry = wrapped(problem.rows(vector));
            let skew = |tensor: usize| {
                let reversed = vector > 1 && problem.across().strides[tensor] == BACKWARDS;
                let edge = origins[tensor].first + usize::from(reversed);
                Skew {
                    reversed,
                    unaligned: !edge.is_multiple_of(vector),
                }
            };
            let (teams, rows) = geometry.teams_and_loads(Direction::Columns, vector);
            let columns = geometry.kept[0].len / vector;
            let lanes = rows.div_ceil(in_flight * rounds);
            // SAFETY: lanes and rows are clamped to the geometry, which lies within the checked
            // buffers; the checked plan's vectors are whole and aligned.
            unsafe {
                straight_kernel::launch_unchecked(
                    client,
                    limits.grid((teams * lanes).div_ceil(UNITS)),
                    units,
                    address,
                    vector,
                    skewed_reader::<R>(
                        source,
                        handles,
                        &geometry,
                        Direction::Columns,
                        vector,
                        false,
                        skew,
                    ),
                    outputs(vector),
                    straight::WorkLaunch::new(columns, rows, lanes, teams / columns, firsts),
                    in_flight,
                    arithmetic.into(),
                );
            }
        }
        Plan::Tiled { vectors, sides } => {
            let place = problem.down().expect("the plan is checked");
            let mut geometry = wrapped(problem.geometry.clone());
            let axes = [geometry.kept.remove(0), geometry.reduced.remove(place)];
            let mut rest = geometry.reduced;
            if rest.is_empty() {
                rest.push(Axis::unit(handles.len() + 1));
            }
            let tiles = [0, 1].map(|side| axes[side].len.div_ceil(sides[side]));
            let cubes = rest.iter().map(|axis| axis.len).chain(tiles).product();
            let side = |side: usize| {
                let strides = axes[side].strides.iter().copied().collect();
                SideLaunch::new(axes[side].len, tiles[side], strides, sides[side])
            };
            let mut places = 0..;
            let stage = |tensor| problem.is_staged(tensor, place).then(|| places.next())?;
            let stages = Vec::from_iter((0..handles.len()).map(stage));
            let buffer = |(tensor, handle): (usize, &Handle)| {
                let vector = match (stages[tensor], axes[0].strides[tensor]) {
                    (Some(_), _) => vectors[1],
                    (None, 0) => 1,
                    (None, _) => vectors[0],
                };
                BufferArg::new(handle, problem.dtype(tensor), vector)
            };
            // SAFETY: loads are clamped to the axes and stores kept within them; those lie within
            // the checked buffers; the checked plan's vectors are whole and aligned.
            unsafe {
                tiled_kernel::launch_unchecked(
                    client,
                    limits.grid(cubes),
                    units,
                    address,
                    vectors[0],
                    vectors[1],
                    handles.iter().enumerate().map(buffer).collect(),
                    program::<R>(&source.expression),
                    outputs(vectors[0]),
                    tiled::WorkLaunch::new(side(0), side(1), indexer::<R>(&rest), cubes, firsts),
                    stages.clone(),
                    arithmetic.into(),
                );
            }
        }
    }
    Ok(())
}
