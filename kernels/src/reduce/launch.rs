use cubecl::server::Handle;

use super::{
    Plan, Problem,
    kernel::{CutLaunch, Finish, Variant, WorkLaunch, reduce_kernel},
    plan::finishing_plan,
};
use crate::{
    Direction, Error, Layout, Limits, View,
    collective::team,
    compat::*,
    dtype,
    layout::BufferArg,
    transform::{Expression, Source, program, reader},
};

/// The results of a reduction.
#[derive(Debug, Clone)]
pub struct Output {
    /// The reduced values.
    pub values: View,
    /// Their indices, in the same layout, if the problem asks for them.
    pub indices: Option<View>,
}

impl Output {
    fn empty<R: Runtime>(client: &ComputeClient<R>, problem: &Problem) -> Self {
        let like_values = |dtype| Layout {
            dtype,
            ..problem.values.clone()
        };
        Self {
            values: View::empty(client, problem.values.clone()),
            indices: problem
                .indices
                .map(|dtype| View::empty(client, like_values(dtype))),
        }
    }
}

/// Runs `problem` on the tensors in `handles`, as `plan` says.
pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    plan: &Plan,
    handles: &[Handle],
) -> Result<Output, Error> {
    plan.check(problem, limits)?;
    problem.source.check_handles(handles)?;
    let address = limits.address_type(problem.source.extent())?;
    let whole = Pass {
        problem,
        plan: *plan,
        address,
        finish: problem.reduction.parts().1,
    };
    let mut output = whole.run_to_the_end(client, limits, handles, None);
    if let Some(padding) = problem.padding.filter(|padding| !padding.reduced) {
        padding.remove(&mut output);
    }
    Ok(output)
}

/// One launch of the kernel.
#[derive(Clone, Copy)]
struct Pass<'a> {
    problem: &'a Problem,
    plan: Plan,
    address: AddressType,
    finish: Finish,
}

impl Pass<'_> {
    /// Runs the pass, and then those that finish its splits and segments.
    fn run_to_the_end<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        handles: &[Handle],
        found: Option<&View>,
    ) -> Output {
        let Self { problem, plan, .. } = *self;
        let parts = problem.segments * plan.splits;
        if parts == 1 {
            return self.run(client, limits, handles, found);
        }

        // The partial results stay in the accumulating type. An output's parts lie side by side
        // along rows, and a whole set of outputs apart along columns.
        let order = match plan.direction {
            Direction::Rows => [0, 1],
            Direction::Columns => [1, 0],
        };
        let shape = [problem.values.elements(), parts];
        let partial = Layout::ordered(dtype::widened(problem.source.dtype), &shape, &order);
        let index = match self.address {
            AddressType::U32 => dtype::U32,
            AddressType::U64 => dtype::U64,
        };
        let first = Problem {
            on_store: Expression::identity(),
            values: partial.clone(),
            indices: problem.indices.and(Some(index)),
            ..problem.clone()
        };
        let second = problem.finishing(Source::plain(partial));

        let partly = Pass {
            problem: &first,
            finish: Finish::Keep,
            ..*self
        };
        let Output { values, indices } = partly.run(client, limits, handles, None);
        let plan = finishing_plan(&second, limits);
        let finishing = Pass {
            problem: &second,
            plan,
            ..*self
        };
        finishing.run_to_the_end(client, limits, &[values.handle], indices.as_ref())
    }

    fn run<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        handles: &[Handle],
        found: Option<&View>,
    ) -> Output {
        let Self { problem, plan, .. } = *self;
        let (source, geometry) = (&problem.source, &problem.geometry);
        let accumulate = dtype::widened(source.dtype);
        let (teams, loads) = geometry.teams_and_loads(plan.direction, plan.vector);
        let cubes = teams.div_ceil(plan.units / plan.lanes);
        let variant = Variant {
            operator: problem.reduction.parts().0,
            finish: self.finish,
            direction: plan.direction,
            in_flight: plan.in_flight,
            edges: !geometry.takes_vectors(plan.direction, plan.vector),
            indexed: problem.indices.is_some(),
        };
        let exchanged = match (variant.indexed, self.address) {
            (true, AddressType::U64) => dtype::U64,
            _ => accumulate,
        };
        let limits = &limits.exchanging(exchanged.size());
        let largest_divisor = match accumulate {
            dtype::I32 => i32::MAX as usize,
            dtype::U32 => u32::MAX as usize,
            _ => usize::MAX,
        };
        let cut = problem.padding.filter(|padding| padding.reduced);
        let cut = cut.map(|padding| CutLaunch::new(padding.wide, padding.len));
        let work = WorkLaunch::new(
            teams,
            cubes,
            plan.splits,
            loads.div_ceil(plan.splits).next_multiple_of(plan.lanes),
            geometry.len(),
            cut.into(),
            variant.operator.identity(accumulate),
            InputScalar::new(problem.count.min(largest_divisor), accumulate),
            program::<R>(&problem.on_store),
        );

        let output = Output::empty(client, problem);
        let stored = match plan.direction {
            Direction::Rows => 1,
            Direction::Columns => plan.vector,
        };
        // SAFETY: teams and loads are clamped to the geometry, which lies within the checked
        // buffers; the checked plan's vectors are whole and aligned; the output has an element
        // for each output and split.
        unsafe {
            reduce_kernel::launch_unchecked(
                client,
                limits.grid(cubes * plan.splits),
                CubeDim::new_1d(plan.units as u32),
                self.address,
                plan.vector,
                reader::<R>(
                    source,
                    handles,
                    geometry,
                    plan.direction,
                    plan.vector,
                    variant.edges,
                ),
                found.map(|view| BufferArg::of(view, 1)).into(),
                BufferArg::of(&output.values, stored),
                output
                    .indices
                    .as_ref()
                    .map(|view| BufferArg::of(view, stored))
                    .into(),
                team::<R>(limits, plan.direction, plan.units, plan.lanes),
                work,
                variant,
                accumulate.into(),
            );
        }
        output
    }
}
