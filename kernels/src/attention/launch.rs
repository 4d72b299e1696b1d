//! Checks the tensors, brings them into the layouts that the kernels read, and launches the passes.

use std::cell::Cell;

use cubecl::ir::ElemType;

use super::{
    Change, Pass, Plan, Problem,
    backward::{ResultsLaunch, Wanted, attention_facts, attention_gradients},
    finish::{SizesLaunch, attention_finish},
    forward::{SplitsLaunch, attention_output},
    masks::packed,
    plan::Config,
    scores::{NEGLIGIBLE, Places, PlacesLaunch, Scores, ScoresLaunch, last_masks},
    stages::{Lines, LinesLaunch},
};
use crate::{
    Error, Layout, Limits, View,
    compat::*,
    dtype,
    error::ensure,
    layout::{Axis, BufferArg, flat_grid, indexer, pack},
};

pub struct Output {
    pub values: Vec<View>,
    /// How many operands were copied into another layout.
    pub copies: usize,
}

/// What [`forward`] gave, and the gradient in its output.
pub struct Saved<'a> {
    pub output: &'a View,
    pub totals: &'a View,
    pub gradient: &'a View,
}

/// The output, and each query's maximum and its sum of exponentials. `inputs` are the queries, the keys, the
/// values, and the changes' tensors. The keys and the values may have one head for each group of heads in a row.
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
    let [queries, keys, values] = [0, 1, 2].map(|at| call.in_chunks(&inputs[at], config.chunk));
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
    let (scores, cubes) = call.scores(config)?;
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
            SplitsLaunch::new(splits, share, rows * pitch, rows * 2, parts.is_some()),
            unseeing,
            config,
            config.types(problem),
        );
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
        plans[0].tensor_cores == plans[1].tensor_cores,
        Plan,
        "the passes multiply differently"
    );
    let call = Attention::new(client, limits, problem, inputs)?;
    let [of_queries, of_keys] =
        [0, 1].map(|at| Config::new(problem, passes[at], &plans[at], limits));
    let (shapes, chunk) = (problem.shapes(), of_keys.chunk);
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
    let views = views.into_iter().map(|view| call.in_chunks(view, chunk));
    let views = views.collect::<Result<Vec<_>, _>>()?;
    let facts = call.facts([&views[4], &views[1]], saved.totals, chunk)?;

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

fn check(view: &View, dtype: ElemType, fits: bool) -> Result<(), Error> {
    let layout = &view.layout;
    ensure!(
        fits && layout.dtype == dtype,
        Problem,
        "a tensor of {} {:?} does not belong to this attention",
        layout.dtype,
        layout.shape
    );
    layout.check(&view.handle)
}

/// A tensor's stride, or 0 along an axis that broadcasts.
fn stride(layout: &Layout, axis: usize) -> usize {
    layout.strides[axis] * usize::from(layout.shape[axis] > 1)
}

fn places<R: Runtime>(View { layout, .. }: &View) -> Arg<R, Places> {
    PlacesLaunch::new(
        layout.strides[0],
        layout.strides[1],
        layout.strides[2],
        layout.shape[3],
    )
}

/// What every kernel is launched with.
struct Attention<'a, R: Runtime> {
    client: &'a ComputeClient<R>,
    limits: &'a Limits,
    problem: &'a Problem,
    /// Those of the changes.
    tensors: &'a [View],
    copies: Cell<usize>,
}

impl<'a, R: Runtime> Attention<'a, R> {
    fn new(
        client: &'a ComputeClient<R>,
        limits: &'a Limits,
        problem: &'a Problem,
        inputs: &'a [View],
    ) -> Result<Self, Error> {
        let changes = problem.scoring.changes.iter();
        let (given, needed) = (
            inputs.len(),
            3 + changes.filter(|change| change.has_tensor()).count(),
        );
        ensure!(
            given == needed,
            Problem,
            "{given} tensors where attention needs {needed}"
        );
        let (mut shapes, heads) = (
            [0, 1, 2].map(|at| inputs[at].layout.shape.clone()),
            problem.scores[1],
        );
        for own in shapes[1..].iter_mut().filter_map(|shape| shape.get_mut(1)) {
            *own = if heads.is_multiple_of(*own) {
                heads
            } else {
                *own
            };
        }
        let shapes = shapes.each_ref().map(Vec::as_slice);
        let own = Problem::new(problem.dtype, shapes, problem.scoring.clone())?;
        for view in &inputs[..3] {
            check(view, problem.dtype, own == *problem)?;
        }
        for view in &inputs[3..] {
            check(view, view.layout.dtype, problem.spreads(&view.layout.shape))?;
        }
        Ok(Self {
            client,
            limits,
            problem,
            tensors: &inputs[3..],
            copies: Cell::new(0),
        })
    }

    fn output(&self, values: Vec<View>) -> Output {
        Output {
            values,
            copies: self.copies.get(),
        }
    }

    fn lines(&self, View { layout, .. }: &View, config: Config) -> Arg<R, Lines> {
        let [batch, head, line] = [0, 1, 2].map(|axis| stride(layout, axis) / config.chunk);
        let group = self.problem.scores[1] / layout.shape[1];
        let (len, chunks) = (layout.shape[2], layout.shape[3] / config.chunk);
        LinesLaunch::new(batch, head, group, line, len, chunks)
    }

    /// `view` with its last axis in whole, aligned chunks: in place, or as a copy that zeros pad.
    fn in_chunks(&self, view: &View, chunk: usize) -> Result<View, Error> {
        if view.layout.has_vectors(chunk) {
            return Ok(view.clone());
        }
        self.copies.set(self.copies.get() + 1);
        pack(self.client, self.limits, view, chunk)
    }

    /// A new tensor with its axes in `order`, whose rows are whole pairs.
    fn pitched(&self, shape: [usize; 4], order: [usize; 4]) -> View {
        let mut padded = shape;
        padded[3] = shape[3].next_multiple_of(2);
        let mut view = View::empty(
            self.client,
            Layout::ordered(self.problem.dtype, &padded, &order),
        );
        view.layout.shape[3] = shape[3];
        view
    }

    fn by_positions(&self, shape: [usize; 4]) -> View {
        self.pitched(shape, [0, 2, 1, 3])
    }

    /// The index type for a kernel that reads or writes `views`, beside the changes' tensors.
    fn address(&self, views: &[&View]) -> Result<AddressType, Error> {
        let [batch, heads, queries, keys] = self.problem.scores;
        let extents = views
            .iter()
            .copied()
            .chain(self.tensors)
            .map(|view| view.layout.extent());
        let counts = [4 * batch * heads * queries, 2 * (queries + keys)];
        self.limits
            .address_type(extents.chain(counts).max().unwrap_or(0))
    }

    /// The argument for a pass, and its cubes.
    fn scores(&self, config: Config) -> Result<(Arg<R, Scores>, usize), Error> {
        let ([batch, heads, queries, keys], scoring) = (self.problem.scores, &self.problem.scoring);
        let is_turned = config.pass == Pass::Keys;
        let (rows, columns) = if is_turned {
            (keys, queries)
        } else {
            (queries, keys)
        };
        let mut tensors = Vec::new();
        for (change, view) in
            (scoring.changes.iter().filter(|change| change.has_tensor())).zip(self.tensors)
        {
            let view = view.permuted(if is_turned {
                &[0, 1, 3, 2]
            } else {
                &[0, 1, 2, 3]
            });
            tensors.push(match change {
                Change::Fill(_) => packed(self.client, self.limits, &view)?,
                _ => view,
            });
        }
        let split = |change: &Change| match *change {
            Change::Scale(number) => (Change::Scale(0.0.into()), number.get()),
            Change::Fill(number) => (Change::Fill(0.0.into()), number.get()),
            other => (other, 0.0),
        };
        let (changes, numbers): (Vec<_>, Vec<_>) = scoring.changes.iter().map(split).unzip();
        let fills = &numbers[numbers.len() - last_masks(&changes)..];
        let highest = fills
            .iter()
            .copied()
            .reduce(|a, b| if b > a || b.is_nan() { b } else { a });
        // The sum of a large value and a small one may round to the large one.
        let drowning = match highest.unwrap_or(f32::NEG_INFINITY) {
            f32::NEG_INFINITY => f32::NEG_INFINITY,
            fill => (fill + NEGLIGIBLE).next_up(),
        };
        // Key `k` is seen by the queries from `k + queries - keys` on.
        let (before, after) = match (scoring.is_causal, is_turned) {
            (true, false) => (rows + columns + config.tile.rows(), columns + 1),
            (true, true) => (rows, rows + columns),
            (false, _) => (rows + columns + config.tile.rows(), rows + columns),
        };
        let row_tiles = rows.div_ceil(config.tile.rows());
        let strides = |view: &View| (0..4).map(|axis| stride(&view.layout, axis)).collect();
        let scores = ScoresLaunch::new(
            rows,
            columns,
            batch * heads,
            heads,
            row_tiles,
            before,
            after,
            changes,
            numbers.into_iter().collect(),
            tensors.iter().map(|view| BufferArg::of(view, 1)).collect(),
            tensors.iter().map(strides).collect(),
            f32::NEG_INFINITY,
            drowning,
        );
        Ok((scores, batch * heads * row_tiles))
    }

    /// What the gradients need of each query, from the output and its gradient.
    fn facts(&self, views: [&View; 2], totals: &View, chunk: usize) -> Result<View, Error> {
        let shape = &views[0].layout.shape;
        let count = shape[..3].iter().product();
        let facts = View::empty(self.client, Layout::row_major(dtype::F32, &[count, 4]));
        let axes = [2, 1, 0].map(|axis| Axis {
            len: shape[axis],
            strides: views
                .iter()
                .map(|view| stride(&view.layout, axis))
                .collect(),
        });
        let (grid, units) = flat_grid(self.limits, count);
        // SAFETY: surplus units do nothing, and both tensors have whole, aligned chunks.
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
        let (scores, cubes) = self.scores(config)?;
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
                ResultsLaunch::new(
                    stored.iter().map(|view| BufferArg::of(view, 2)).collect(),
                    stored.iter().map(|view| places::<R>(view)).collect(),
                ),
                all_lines(own),
                all_lines(others),
                scores,
                wanted,
                config,
                config.types(self.problem),
            );
        }
        Ok(())
    }
}
