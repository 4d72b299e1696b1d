//! Launches the passes for the gradients.

use super::{
    Cores, Pass, Plan, Problem,
    backward::{ResultsLaunch, Wanted, attention_facts, attention_gradients},
    call::{Attention, Output, check, places, stride},
    hopper,
    plan::Config,
};
use crate::{
    Error, Layout, Limits, View,
    compat::*,
    dtype,
    error::ensure,
    layout::{Axis, BufferArg, flat_grid, indexer},
};

/// The units that read a line of the output together, where they can shuffle.
const FACT_LANES: usize = 4;

/// What [`forward`](super::forward) gave, and the gradient in its output.
pub struct Saved<'a> {
    pub output: &'a View,
    pub totals: &'a View,
    pub gradient: &'a View,
}

/// Those that are `wanted` of the gradients in the queries, the keys, the values and the scores, each in its
/// whole [shape](Problem::shapes). The `plans` are for the queries and for the keys.
pub fn backward<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    plans: &[Plan; 2],
    (inputs, saved): (&[View], Saved),
    wanted: [bool; 4],
) -> Result<Output, Error> {
    let passes = [Pass::Queries, Pass::Keys];
    (plans.iter().zip(passes)).try_for_each(|(plan, pass)| plan.check(problem, pass, limits))?;
    ensure!(
        plans[0].cores == plans[1].cores,
        Plan,
        "the passes multiply differently"
    );
    ensure!(
        !(wanted[3] && plans[0].cores == Cores::Wgmma),
        Plan,
        "wgmma gives no gradient in the scores"
    );
    let call = Attention::new(client, limits, problem, inputs)?;
    let [of_queries, of_keys] =
        [0, 1].map(|at| Config::new(problem, passes[at], &plans[at], limits));
    let shapes = problem.shapes();
    let [batch, heads, len, _] = shapes[3];
    check(
        saved.totals,
        dtype::F32,
        saved.totals.layout.shape == [batch, heads, len, 2] && saved.totals.layout.is_row_major(),
    )?;
    for view in [saved.output, saved.gradient] {
        check(view, problem.dtype, view.layout.shape == shapes[3])?;
    }
    let views = [
        &inputs[0],
        saved.gradient,
        &inputs[1],
        &inputs[2],
        saved.output,
    ];
    let views = views.into_iter().map(|view| call.in_chunks(view, of_keys));
    let views = views.collect::<Result<Vec<_>, _>>()?;
    let facts = call.facts([&views[4], &views[1]], saved.totals, of_keys)?;

    let result = |at: usize| match at {
        3 => call.pitched(problem.scores, [0, 1, 2, 3]),
        _ => call.by_positions(shapes[at]),
    };
    let results = [0, 1, 2, 3].map(|at| wanted[at].then(|| result(at)));
    let [queries, keys, values, scores] = results.each_ref().map(Option::as_ref);
    let mut launches = vec![(of_queries, [queries, scores])];
    match of_keys.is_apart() {
        true => launches.extend([(of_keys, [keys, None]), (of_keys, [None, values])]),
        false => launches.push((of_keys, [keys, values])),
    }
    for (config, stored) in launches {
        call.gradients(config, &views[..4], &facts, stored)?;
    }
    Ok(call.output(results.into_iter().flatten().collect()))
}

impl<R: Runtime> Attention<'_, R> {
    /// What the gradients need of each query, from the output and its gradient.
    fn facts(&self, views: [&View; 2], totals: &View, config: Config) -> Result<View, Error> {
        let (shape, chunk) = (&views[0].layout.shape, config.chunk);
        let count = shape[..3].iter().product();
        let facts = View::empty(self.client, Layout::row_major(dtype::F32, &[count, 4]));
        let own = [shape[1] * shape[2], shape[2], 1];
        let axes = [2, 1, 0].map(|axis| Axis {
            len: shape[axis],
            strides: vec![
                stride(&views[0].layout, axis),
                stride(&views[1].layout, axis),
                own[axis],
            ],
        });
        let lanes = if config.tensor_cores { FACT_LANES } else { 1 };
        let (grid, units) = flat_grid(self.limits, count * lanes);
        // SAFETY: surplus units store nothing, and both tensors have whole, aligned chunks.
        unsafe {
            attention_facts::launch_unchecked(
                self.client,
                grid,
                units,
                self.address(&views)?,
                chunk,
                BufferArg::of(views[0], chunk),
                BufferArg::of(views[1], chunk),
                BufferArg::of(totals, 2),
                BufferArg::of(&facts, 4),
                indexer::<R>(&axes),
                count,
                shape[3] / chunk,
                f32::NEG_INFINITY,
                lanes,
            );
        }
        Ok(facts)
    }

    /// Launches a pass, if it has anything `stored`. `views` are the queries, the gradient, the keys and the values.
    fn gradients(
        &self,
        config: Config,
        views: &[View],
        facts: &View,
        stored: [Option<&View>; 2],
    ) -> Result<(), Error> {
        let wanted = Wanted {
            first: stored[0].is_some(),
            other: stored[1].is_some(),
        };
        let stored = Vec::from_iter(stored.into_iter().flatten());
        if stored.is_empty() {
            return Ok(());
        }
        let (own, others) = match config.pass {
            Pass::Keys => (&views[2..], &views[..2]),
            _ => views.split_at(2),
        };
        let address = self.address(&Vec::from_iter(views.iter().chain(stored.iter().copied())))?;
        let vector = |view: &View| match config.wgmma {
            true => hopper::in_words(view),
            false => BufferArg::of(view, 2),
        };
        let results = ResultsLaunch::new(
            stored.iter().map(|view| vector(view)).collect(),
            stored.iter().map(|view| places::<R>(view)).collect(),
        );
        if config.wgmma {
            return hopper::backward(
                self,
                config,
                address,
                [own, others],
                facts,
                (results, wanted),
            );
        }
        let scores = self.scores(config, &self.changes(config.pass)?);
        let cubes = self.problem.row_tiles(config.pass, config.tile.rows());
        let all_lines =
            |views: &[View]| views.iter().map(|view| self.lines(view, config)).collect();
        // SAFETY: as in the forward pass; queries are clamped for their facts.
        unsafe {
            attention_gradients::launch_unchecked(
                self.client,
                self.limits.grid(cubes),
                CubeDim::new_1d(config.tile.units() as u32),
                address,
                config.chunk,
                own[0].array::<R>(),
                own[1].array::<R>(),
                others[0].array::<R>(),
                others[1].array::<R>(),
                BufferArg::of(facts, 4),
                results,
                all_lines(own),
                all_lines(others),
                scores,
                wanted,
                config,
                config.types(),
            );
        }
        Ok(())
    }
}
