use cubecl::{ir::ElemType, prelude::*, server::Handle};

use super::{
    Form, Plan, Problem, Registers,
    registers::{StatisticsLaunch, Variant, softmax_kernel},
};
use crate::{
    Direction, Error, Limits, View,
    collective::team,
    dtype::F32,
    layout::BufferArg,
    reduce::{self, Reduction},
    transform::{Binary, Source, Unary, reader},
};

/// The results of a softmax.
#[derive(Debug, Clone)]
pub struct Output {
    /// The softmax, or its logarithm.
    pub values: View,
    /// Each row's maximum and its sum of exponentials, if the problem asks for them.
    pub statistics: Option<[View; 2]>,
}

/// Runs `problem` on the tensors in `handles`, as `plan` says.
pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    plan: &Plan,
    handles: &[Handle],
) -> Result<Output, Error> {
    match plan {
        Plan::Registers(plan) => in_registers(client, limits, problem, plan, handles),
        Plan::ThreePass => in_three_passes(client, limits, problem, handles),
    }
}

fn in_registers<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    plan: &Registers,
    handles: &[Handle],
) -> Result<Output, Error> {
    let source = &problem.source;
    plan.check(problem, limits)?;
    source.check_handles(handles)?;
    let address = limits.address_type(source.extent())?;
    let (teams, loads) = problem
        .geometry
        .teams_and_loads(plan.direction, plan.vector);

    let values = View::empty(client, problem.output.clone());
    let statistics = problem.statistics.as_ref();
    let statistics = statistics.map(|layout| [(); 2].map(|()| View::empty(client, layout.clone())));
    let buffer = |view: &View, vector| BufferArg::new(&view.handle, view.layout.dtype, vector);
    let per_team = match plan.direction {
        Direction::Rows => 1,
        Direction::Columns => plan.vector,
    };
    let statistics_argument = statistics
        .as_ref()
        .map(|[max, sum]| StatisticsLaunch::new(buffer(max, per_team), buffer(sum, per_team)));
    // SAFETY: teams and loads are clamped to the geometry, which lies within the checked buffers
    // and the output; the checked plan's vectors are whole and aligned.
    unsafe {
        softmax_kernel::launch_unchecked::<R>(
            client,
            limits.grid(teams.div_ceil(plan.units / plan.lanes)),
            CubeDim::new_1d(plan.units as u32),
            address,
            plan.vector,
            reader(
                source,
                handles,
                &problem.geometry,
                plan.direction,
                plan.vector,
                false,
            ),
            buffer(&values, plan.vector),
            statistics_argument.into(),
            team(limits, plan.direction, plan.units, plan.lanes),
            teams,
            loads,
            f32::NEG_INFINITY,
            Variant {
                form: problem.form,
                direction: plan.direction,
                held: plan.held,
                output: handles.len(),
            },
        );
    }
    Ok(Output { values, statistics })
}

/// Each pass is a reduction whose transform reads the results of the earlier ones, which stay in
/// f32. The last reduces no axis, and so stores its transform.
fn in_three_passes<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    handles: &[Handle],
) -> Result<Output, Error> {
    let run = |source: Source, handles: &[Handle], axes: &[usize], reduction, dtype: ElemType| {
        let problem = reduce::Problem::new(source, axes, reduction, dtype)?;
        let plan = reduce::plan(&problem, limits);
        reduce::launch(client, limits, &problem, &plan, handles).map(|output| output.values)
    };
    let read = |source: &mut Source, handles: &mut Vec<Handle>, view: &View| {
        source.tensors.push(view.layout.clone());
        handles.push(view.handle.clone());
        source.expression.input(handles.len() - 1)
    };
    let (mut source, mut handles) = (problem.source.clone(), handles.to_vec());
    let (axes, dtype) = ([problem.axis], source.dtype);

    let max = run(source.clone(), &handles, &axes, Reduction::Max, F32)?;
    let x = source.expression.result();
    let largest = read(&mut source, &mut handles, &max);
    let shifted = source.expression.binary(Binary::Sub, x, largest);
    let exponential = source.expression.unary(Unary::Exp, shifted);

    let sum = run(source.clone(), &handles, &axes, Reduction::Sum, F32)?;
    let total = read(&mut source, &mut handles, &sum);
    let expression = &mut source.expression;
    match problem.form {
        Form::Softmax => expression.binary(Binary::Div, exponential, total),
        Form::LogSoftmax => {
            let log = expression.unary(Unary::Log, total);
            expression.binary(Binary::Sub, shifted, log)
        }
    };
    let values = run(source, &handles, &[], Reduction::Max, dtype)?;

    let narrowed = |view: View| match dtype {
        F32 => Ok(view),
        _ => run(
            Source::plain(view.layout),
            &[view.handle],
            &[],
            Reduction::Max,
            dtype,
        ),
    };
    let statistics = match problem.statistics {
        Some(_) => Some([narrowed(max)?, narrowed(sum)?]),
        None => None,
    };
    Ok(Output { values, statistics })
}
