//! Applies an expression to the sums and to other tensors, and stores its values.
//!
//! The sums are rounded to the operands' type first. So a product has the same bits whether or not
//! what follows it is fused.

use cubecl::{ir::ElemType, server::Handle};

use super::{accumulator::Accumulator, tile::TileConfig};
use crate::{
    Layout, View,
    compat::*,
    dtype::F32,
    layout::{Axis, Buffer, BufferArg, Indexer, indexer},
    transform::{Expression, Outputs, OutputsLaunch, Program, Value, program},
};

/// An expression of more steps is compiled once, in a loop over a lane's sums.
const UNROLLED_STEPS: usize = 6;

/// How a run of neighbouring columns is read or written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    /// As one vector, or else an element at a time.
    whole: bool,
    /// Whether all rows are the same, so that the compiler loads them once.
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
}

define_scalar!(Rounded);
define_size!(RoundedSize);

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

    /// Each tensor's run from `column` on. That and the `row` must exist.
    pub fn fetch<W: Size>(
        &self,
        origins: &Sequence<usize>,
        row: usize,
        column: usize,
    ) -> Sequence<Vector<f32, W>> {
        let mut runs = Sequence::new();
        #[unroll]
        for tensor in 0..self.tensors.len() {
            let (buffer, at) = (self.tensors.index(tensor), comptime!(tensor + 1));
            let line = self.line(origins, row, at);
            if comptime!(self.accesses[at].whole) {
                runs.push(buffer.read::<f32, W>(line + column));
            } else {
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

    /// Stores the values of a run, given its `sums` and what was `fetched` for it.
    pub fn store<W: Size>(
        &self,
        outputs: &mut Outputs,
        origins: &Sequence<usize>,
        row: usize,
        column: usize,
        sums: Vector<f32, W>,
        fetched: &Sequence<Vector<f32, W>>,
    ) {
        set_polyfill::<Rounded, RoundedSize>(comptime!(vector_type(self.rounded, 1)));
        let mut inputs = Sequence::<Vector<f32, W>>::new();
        let others = fetched.len();
        #[unroll]
        for at in 0..comptime!(others + 1) {
            if comptime!(at == self.product) {
                inputs.push(Vector::cast_from(Vector::<Rounded, W>::cast_from(sums)));
            } else {
                inputs.push(*fetched.index(comptime!(at - usize::from(at > self.product))));
            }
        }
        let values = self.program.values::<f32, W>(&inputs);
        let line = self.line(origins, row, 0usize);
        let mut is_within = true;
        #[unroll]
        for bound in 0..self.bounds.len() {
            let at = comptime!(self.accesses.len() + bound);
            let coordinate = *origins.index(at) + self.lines.offset(row, at);
            is_within = is_within && coordinate < *self.bounds.index(bound);
        }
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

    /// Fetches and stores a run, if it exists.
    pub fn apply<W: Size>(
        &self,
        outputs: &mut Outputs,
        origins: &Sequence<usize>,
        row: usize,
        column: usize,
        sums: Vector<f32, W>,
    ) {
        // Without a branch around the loads, those of several runs are in flight at once.
        let near = select(column < self.columns, column, usize::cast_from(0u32));
        let fetched = self.fetch::<W>(origins, min(row, self.rows - 1), near);
        if row < self.rows && column < self.columns {
            self.store::<W>(outputs, origins, row, column, sums, &fetched);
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
        let is_short = comptime!(self.program.steps.len() <= UNROLLED_STEPS);
        #[unroll(is_short)]
        for at in 0..comptime!(rows * runs) {
            let at = usize::cast_from(at);
            let below = if comptime!(config.by_chunks(0)) {
                at / runs / 4 * 32 + at / runs % 4
            } else {
                at / runs * 8
            };
            let beside = at % runs * comptime!(config.run_offset(1));
            let (row, column) = (row + down + below, column + across + beside);
            self.apply::<W>(outputs, &origins, row, column, all[at]);
        }
    }
}

/// An epilogue and its tensors, on the host.
#[derive(Clone)]
pub(crate) struct Stores {
    pub expression: Expression,
    /// The place of the sums among its inputs, and the type that they are rounded to.
    pub product: usize,
    pub rounded: ElemType,
    pub outputs: Vec<(Value, Handle, ElemType)>,
    pub tensors: Vec<(Handle, ElemType)>,
    /// The axes, with the strides of the outputs and then of each tensor.
    pub matrices: Vec<Axis>,
    pub rows: Vec<Axis>,
    pub columns: Axis,
    /// The columns that may be written, for outputs with a pitch.
    pub room: usize,
    /// Any further strides give coordinates. A row is stored only where each is below its bound.
    pub bounds: Vec<usize>,
}

impl Stores {
    /// The launch arguments, for runs of `run` columns.
    pub fn arguments<R: Runtime>(&self, run: usize) -> (Arg<R, Epilogue>, Arg<R, Outputs>) {
        let access = |at: usize| {
            let mut outer = self.matrices.iter().chain(&self.rows);
            let aligned = outer.all(|axis| axis.len == 1 || axis.strides[at].is_multiple_of(run));
            let width = if at == 0 { self.room } else { self.columns.len };
            Access {
                whole: aligned && self.columns.strides[at] == 1 && width.is_multiple_of(run),
                fixed: at > 0 && self.rows.iter().all(|axis| axis.strides[at] == 0),
            }
        };
        let accesses = Vec::from_iter((0..=self.tensors.len()).map(access));
        let buffer = |handle, dtype, at: usize| {
            BufferArg::new(handle, dtype, if accesses[at].whole { run } else { 1 })
        };
        let (outputs, tensors) = (self.outputs.iter(), self.tensors.iter().zip(1..));
        let outputs = OutputsLaunch::new(
            (outputs.clone())
                .map(|(_, handle, dtype)| buffer(handle, *dtype, 0))
                .collect(),
            (outputs.map(|(step, _, dtype)| self.expression.for_store(*step, *dtype))).collect(),
        );
        let epilogue = EpilogueLaunch::new(
            self.rows.iter().map(|axis| axis.len).product(),
            self.columns.len,
            program::<R>(&self.expression),
            (tensors.map(|((handle, dtype), at)| buffer(handle, *dtype, at))).collect(),
            indexer::<R>(&self.matrices),
            indexer::<R>(&self.rows),
            self.columns.strides.iter().copied().collect(),
            accesses.clone(),
            self.bounds.iter().copied().collect(),
            self.product,
            self.rounded,
        );
        (epilogue, outputs)
    }

    /// The epilogue that stores the sums as they are, in so many `columns` of `[matrices, rows, pitch]`.
    pub fn plain(view: &View, columns: usize) -> Self {
        let (
            Layout {
                shape,
                strides,
                dtype,
            },
            expression,
        ) = (&view.layout, Expression::identity());
        let axis = |axis: usize, len| Axis {
            len,
            strides: vec![strides[axis]],
        };
        Self {
            outputs: vec![(expression.result(), view.handle.clone(), *dtype)],
            expression,
            product: 0,
            rounded: F32,
            tensors: Vec::new(),
            matrices: vec![axis(0, shape[0])],
            rows: vec![axis(1, shape[1])],
            columns: axis(2, columns),
            room: shape[2],
            bounds: Vec::new(),
        }
    }

    /// The same for the transposed product, whose rows must be one axis.
    pub fn transposed(mut self) -> Self {
        std::mem::swap(&mut self.rows[0], &mut self.columns);
        self.room = self.columns.len;
        self
    }
}
