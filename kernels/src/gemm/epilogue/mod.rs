//! Applies an expression to the sums and to other tensors, and stores its values.
//!
//! The sums are rounded to the operands' type first. So a product has the same bits whether or not
//! what follows it is fused.

mod stores;

use cubecl::ir::ElemType;
pub use stores::Fused;
pub(crate) use stores::Stores;

use super::{accumulator::Accumulator, tile::TileConfig};
use crate::{
    compat::*,
    layout::{Buffer, Indexer},
    transform::{Outputs, Program, Step, rounded, uniform},
};

/// An expression of which more steps differ between rows is compiled once, in a loop over a lane's rows.
const UNROLLED_STEPS: usize = 6;

/// How a run of neighbouring columns is read or written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    /// As one vector, or else an element at a time.
    whole: bool,
    /// Whether all rows are the same.
    fixed: bool,
}

#[derive(CubeType, CubeLaunch)]
pub(crate) struct Epilogue {
    pub rows: usize,
    pub columns: usize,
    program: Program,
    tensors: Sequence<Buffer>,
    /// These four are of the outputs, and then of each tensor.
    matrices: Indexer,
    lines: Indexer,
    column_strides: Sequence<usize>,
    #[cube(comptime)]
    accesses: Vec<Access>,
    bounds: Sequence<usize>,
    /// The place of the sums among the expression's inputs.
    #[cube(comptime)]
    product: usize,
    #[cube(comptime)]
    rounded: ElemType,
    #[cube(comptime)]
    biased: bool,
}

/// Which steps are `shared` by all rows, or else which are not.
fn steps_of(steps: &[Step], accesses: &[Access], product: usize, shared: bool) -> Vec<bool> {
    let is_fixed = |input| input != product && accesses[1 + tensor_of(input, product)].fixed;
    Vec::from_iter(uniform(steps, is_fixed).into_iter().map(|it| it == shared))
}

/// The tensor behind an input of the expression other than the `product`.
fn tensor_of(input: usize, product: usize) -> usize {
    input - usize::from(input > product)
}

#[cube]
impl Epilogue {
    /// Where a matrix begins in the outputs, and then in each tensor.
    pub fn origins(&self, matrix: usize) -> Sequence<usize> {
        let mut origins = Sequence::new();
        #[unroll]
        for at in 0..self.column_strides.len() {
            origins.push(self.matrices.offset(matrix, at));
        }
        origins
    }

    fn line(&self, origins: &Sequence<usize>, row: usize, #[comptime] at: usize) -> usize {
        if comptime!(self.accesses[at].fixed) {
            *origins.index(at)
        } else {
            *origins.index(at) + self.lines.offset(row, at)
        }
    }

    /// Whether a `row` lies within the bounds, or if that is `fixed`, the first.
    fn is_within(&self, origins: &Sequence<usize>, row: usize, #[comptime] fixed: bool) -> bool {
        let mut is_within = true;
        #[unroll]
        for bound in 0..self.bounds.len() {
            let at = comptime!(self.accesses.len() + bound);
            let coordinate = if fixed {
                *origins.index(at)
            } else {
                *origins.index(at) + self.lines.offset(row, at)
            };
            is_within = is_within && coordinate < *self.bounds.index(bound);
        }
        is_within
    }

    /// Where a tensor is read for a `row`. One beyond the bounds reads its first line.
    fn source(&self, origins: &Sequence<usize>, row: usize, #[comptime] at: usize) -> usize {
        let is_within = self.is_within(origins, row, comptime!(self.accesses[at].fixed));
        select(
            is_within,
            self.line(origins, row, at),
            usize::cast_from(0u32),
        )
    }

    /// Each tensor's run from `column` on: of those that are `fixed`, or else of the others.
    fn runs<W: Size>(
        &self,
        origins: &Sequence<usize>,
        row: usize,
        column: usize,
        #[comptime] fixed: bool,
    ) -> Sequence<Vector<f32, W>> {
        let mut runs = Sequence::new();
        #[unroll]
        for tensor in 0..self.tensors.len() {
            let (buffer, at) = (self.tensors.index(tensor), comptime!(tensor + 1));
            if comptime!(self.accesses[at].fixed != fixed) {
                runs.push(Vector::new(0.0));
            } else if comptime!(self.accesses[at].whole) {
                runs.push(buffer.read::<f32, W>(self.source(origins, row, at) + column));
            } else {
                let line = self.source(origins, row, at);
                let mut run = Vector::<f32, W>::empty();
                #[unroll]
                for k in 0..W::value() {
                    let along = min(column + k, self.columns - 1) * *self.column_strides.index(at);
                    run.insert(
                        k,
                        buffer.read::<f32, Const<1>>(line + along).extract(0usize),
                    );
                }
                runs.push(run);
            }
        }
        runs
    }

    /// The value of each step that is `shared` by all rows. For the others, those are `known`.
    fn values<W: Size>(
        &self,
        product: Vector<f32, W>,
        runs: &Sequence<Vector<f32, W>>,
        known: &Sequence<Vector<f32, W>>,
        #[comptime] shared: bool,
    ) -> Sequence<Vector<f32, W>> {
        let mut inputs = Sequence::<Vector<f32, W>>::new();
        let others = runs.len();
        #[unroll]
        for at in 0..comptime!(others + 1) {
            if comptime!(at == self.product) {
                inputs.push(product);
            } else {
                inputs.push(*runs.index(comptime!(tensor_of(at, self.product))));
            }
        }
        let wanted = comptime!(steps_of(
            &self.program.steps,
            &self.accesses,
            self.product,
            shared
        ));
        self.program.some_values::<f32, W>(&inputs, known, wanted)
    }

    /// What all rows share of the run from `column` on, which must exist: steps, and then the bias.
    pub fn shared<W: Size>(
        &self,
        origins: &Sequence<usize>,
        column: usize,
    ) -> Sequence<Vector<f32, W>> {
        let biased = comptime!(self.biased);
        let runs = self.runs::<W>(origins, column, column, true);
        let mut shared = self.values::<W>(Vector::new(0.0), &runs, &Sequence::new(), true);
        if comptime!(biased) {
            let tensors = runs.len();
            shared.push(*runs.index(comptime!(tensors - 1)));
        }
        shared
    }

    /// What else is read for the run in this `row`, which must exist.
    pub fn fetch<W: Size>(
        &self,
        origins: &Sequence<usize>,
        row: usize,
        column: usize,
    ) -> Sequence<Vector<f32, W>> {
        self.runs::<W>(origins, row, column, false)
    }

    /// Stores the values of a run, given its `sums` and what is `shared` and `fetched` for it.
    #[allow(clippy::too_many_arguments)]
    pub fn store<W: Size>(
        &self,
        outputs: &mut Outputs,
        origins: &Sequence<usize>,
        row: usize,
        column: usize,
        sums: Vector<f32, W>,
        shared: &Sequence<Vector<f32, W>>,
        fetched: &Sequence<Vector<f32, W>>,
    ) {
        let sums = if comptime!(self.biased) {
            sums + *shared.index(comptime!(self.program.steps.len()))
        } else {
            sums
        };
        let product = rounded::<f32, W>(sums, comptime!(self.rounded));
        let values = self.values::<W>(product, fetched, shared, false);
        let line = self.line(origins, row, 0usize);
        let is_within = self.is_within(origins, row, false);
        if comptime!(self.accesses[0].whole) {
            if is_within {
                outputs.write::<f32, W>(line + column, &values);
            }
        } else {
            #[unroll]
            for k in 0..W::value() {
                if is_within && column + k < self.columns {
                    let along = (column + k) * *self.column_strides.index(0usize);
                    outputs.write_element::<f32, W>(line + along, &values, k);
                }
            }
        }
    }

    /// `column`, or the first if there is no such.
    pub fn near(&self, column: usize) -> usize {
        select(column < self.columns, column, usize::cast_from(0u32))
    }

    /// Fetches and stores a run, if it exists.
    pub fn apply<W: Size>(
        &self,
        outputs: &mut Outputs,
        origins: &Sequence<usize>,
        row: usize,
        column: usize,
        sums: Vector<f32, W>,
        shared: &Sequence<Vector<f32, W>>,
    ) {
        // Without a branch around the loads, those of several runs are in flight at once.
        let fetched = self.fetch::<W>(origins, min(row, self.rows - 1), self.near(column));
        if row < self.rows && column < self.columns {
            self.store::<W>(outputs, origins, row, column, sums, shared, &fetched);
        }
    }

    /// Applies it to a lane's `sums`, of the tile that begins at this `row` and `column`.
    pub fn apply_to_tile(
        &self,
        outputs: &mut Outputs,
        matrix: usize,
        row: usize,
        column: usize,
        sums: &Accumulator,
        #[comptime] config: TileConfig,
    ) {
        let len = comptime!(config.run());
        let size!(W) = len;
        let (rows, runs) = (
            comptime!(config.tile.plane[0] / 8),
            comptime!(config.tile.plane[1] / 4 / len),
        );
        let mut all = Array::<Vector<f32, W>>::new(comptime!(rows * runs));
        #[unroll]
        for at in 0..comptime!(rows * runs) {
            all[at] = sums.run::<W>(comptime!(at / runs), comptime!(at % runs));
        }
        let (down, across) = sums.corner();
        let origins = self.origins(matrix);
        let mut shared = Sequence::<Sequence<Vector<f32, W>>>::new();
        #[unroll]
        for run in 0..runs {
            let column = column + across + comptime!(config.run_offset(run));
            shared.push(self.shared::<W>(&origins, self.near(column)));
        }
        let are_own = comptime!(steps_of(
            &self.program.steps,
            &self.accesses,
            self.product,
            false
        ));
        let is_short = comptime!(are_own.iter().filter(|&&own| own).count() <= UNROLLED_STEPS);
        #[unroll(is_short)]
        for at in 0..rows {
            let at = usize::cast_from(at);
            let below = if comptime!(config.by_chunks(0)) {
                at / 4 * 32 + at % 4
            } else {
                at * 8
            };
            #[unroll]
            for run in 0..runs {
                let column = column + across + comptime!(config.run_offset(run));
                let (row, sums) = (row + down + below, all[at * runs + run]);
                self.apply::<W>(outputs, &origins, row, column, sums, shared.index(run));
            }
        }
    }
}
