//! Checks the tensors of a call, and makes the arguments that its kernels share.

use std::cell::Cell;

use cubecl::ir::ElemType;

use super::{
    Change, Pass, Problem,
    dropout::{check_seed, dropout},
    masks::packed,
    plan::Config,
    scores::{NEGLIGIBLE, Places, PlacesLaunch, Scores, ScoresLaunch, last_masks},
    stages::{Lines, LinesLaunch},
};
use crate::{
    Error, Layout, Limits, View,
    compat::*,
    error::ensure,
    layout::{BufferArg, pack},
};

pub struct Output {
    pub values: Vec<View>,
    /// How many operands were copied into another layout.
    pub copies: usize,
}

pub(super) fn check(view: &View, dtype: ElemType, fits: bool) -> Result<(), Error> {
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
pub(super) fn stride(layout: &Layout, axis: usize) -> usize {
    layout.strides[axis] * usize::from(layout.shape[axis] > 1)
}

pub(super) fn places<R: Runtime>(View { layout, .. }: &View) -> Arg<R, Places> {
    PlacesLaunch::new(
        layout.strides[0],
        layout.strides[1],
        layout.strides[2],
        layout.shape[3],
    )
}

/// What every kernel is launched with.
pub(super) struct Attention<'a, R: Runtime> {
    pub client: &'a ComputeClient<R>,
    pub limits: &'a Limits,
    pub problem: &'a Problem,
    /// Those of the changes.
    tensors: &'a [View],
    seeds: &'a [View],
    copies: Cell<usize>,
}

impl<'a, R: Runtime> Attention<'a, R> {
    pub fn new(
        client: &'a ComputeClient<R>,
        limits: &'a Limits,
        problem: &'a Problem,
        inputs: &'a [View],
    ) -> Result<Self, Error> {
        let seeds = 3 + problem.scoring.with_tensors().count();
        let (given, needed) = (inputs.len(), seeds + problem.scoring.dropouts().count());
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
        inputs[seeds..].iter().try_for_each(check_seed)?;
        for view in &inputs[3..seeds] {
            check(view, view.layout.dtype, problem.spreads(&view.layout.shape))?;
        }
        Ok(Self {
            client,
            limits,
            problem,
            tensors: &inputs[3..seeds],
            seeds: &inputs[seeds..],
            copies: Cell::new(0),
        })
    }

    pub fn output(&self, values: Vec<View>) -> Output {
        Output {
            values,
            copies: self.copies.get(),
        }
    }

    pub fn lines(&self, View { layout, .. }: &View, config: Config) -> Arg<R, Lines> {
        let [batch, head, line] = [0, 1, 2].map(|axis| stride(layout, axis) / config.chunk);
        let group = self.problem.scores[1] / layout.shape[1];
        let (len, chunks) = (layout.shape[2], layout.shape[3] / config.chunk);
        LinesLaunch::new(batch, head, group, line, len, chunks)
    }

    /// `view` with its last axis in whole, aligned chunks: in place, or as a copy that zeros pad.
    pub fn in_chunks(&self, view: &View, config: Config) -> Result<View, Error> {
        let (layout, chunk) = (&view.layout, config.chunk);
        // A map cannot repeat a line.
        let repeats = config.wgmma && layout.shape[2] > 1 && layout.strides[2] == 0;
        if layout.has_vectors(chunk) && !repeats {
            return Ok(view.clone());
        }
        self.copies.set(self.copies.get() + 1);
        pack(self.client, self.limits, view, chunk)
    }

    /// A new tensor with its axes in `order`, whose rows are whole pairs.
    pub fn pitched(&self, shape: [usize; 4], order: [usize; 4]) -> View {
        let mut padded = shape;
        padded[3] = shape[3].next_multiple_of(2);
        let mut view = View::empty(
            self.client,
            Layout::ordered(self.problem.dtype, &padded, &order),
        );
        view.layout.shape[3] = shape[3];
        view
    }

    pub fn by_positions(&self, shape: [usize; 4]) -> View {
        self.pitched(shape, [0, 2, 1, 3])
    }

    /// The index type for a kernel that reads or writes `views`, beside the changes' tensors.
    pub fn address(&self, views: &[&View]) -> Result<AddressType, Error> {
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

    /// The tensors of the changes, with the rows and the columns of a `pass`.
    pub fn turned(&self, pass: Pass) -> impl Iterator<Item = View> {
        let order = match pass {
            Pass::Keys => [0, 1, 3, 2],
            _ => [0, 1, 2, 3],
        };
        self.tensors.iter().map(move |view| view.permuted(&order))
    }

    /// The same with the masks packed.
    pub fn changes(&self, pass: Pass) -> Result<Vec<View>, Error> {
        let read = |(change, view): (&Change, View)| match change {
            Change::Fill(_) => packed(self.client, self.limits, &view),
            _ => Ok(view),
        };
        let with_tensors = self.problem.scoring.with_tensors();
        with_tensors.zip(self.turned(pass)).map(read).collect()
    }

    /// The argument for a pass, given the `tensors` of its [changes](Self::changes).
    pub fn scores(&self, config: Config, tensors: &[View]) -> Arg<R, Scores> {
        let ([batch, heads, ..], scoring) = (self.problem.scores, &self.problem.scoring);
        let (is_turned, [rows, columns]) =
            (config.pass == Pass::Keys, self.problem.sides(config.pass));
        let split = |change: &Change| match *change {
            Change::Scale(number) => (Change::Scale(0.0.into()), number.get()),
            Change::Fill(number) => (Change::Fill(0.0.into()), number.get()),
            Change::Drop(_) => (Change::Drop(0.0.into()), 0.0),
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
        let strides = |view: &View| (0..4).map(|axis| stride(&view.layout, axis)).collect();
        ScoresLaunch::new(
            rows,
            columns,
            batch * heads,
            heads,
            rows.div_ceil(config.tile.rows()),
            before,
            after,
            changes,
            numbers.into_iter().collect(),
            tensors.iter().map(|view| BufferArg::of(view, 1)).collect(),
            tensors.iter().map(strides).collect(),
            (self.seeds.iter().zip(scoring.dropouts()))
                .map(|(seed, keep)| dropout::<R>(seed, keep))
                .collect(),
            scoring
                .thinning
                .iter()
                .map(|[_, factor]| factor.get())
                .collect(),
            f32::NEG_INFINITY,
            drowning,
        )
    }
}
