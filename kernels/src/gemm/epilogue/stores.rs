//! What an epilogue computes, and its launch arguments.

use cubecl::{ir::ElemType, server::Handle};

use super::{Access, Epilogue, EpilogueLaunch};
use crate::{
    Error, Layout,
    compat::*,
    error::ensure,
    layout::{Axis, BufferArg, indexer},
    transform::{Expression, Outputs, OutputsLaunch, Value, program},
};

/// What is computed from the product before anything is stored.
#[derive(Debug, Clone, PartialEq)]
pub struct Fused {
    /// Elementwise arithmetic in f32.
    pub expression: Expression,
    /// The place of the product among its inputs.
    pub product: usize,
    /// The other inputs in their order, which broadcast to the product's shape.
    pub tensors: Vec<Layout>,
    /// The steps that are stored, each in its type.
    pub outputs: Vec<(Value, ElemType)>,
}

impl Fused {
    /// The product as it is.
    pub fn nothing(dtype: ElemType) -> Self {
        let expression = Expression::identity();
        Self {
            outputs: vec![(expression.result(), dtype)],
            expression,
            product: 0,
            tensors: Vec::new(),
        }
    }

    /// Checks that it can follow a product of this `shape`.
    pub(crate) fn check(&self, shape: &[usize]) -> Result<(), Error> {
        for tensor in &self.tensors {
            let mut lens = tensor.shape.iter().zip(shape);
            ensure!(
                tensor.shape.len() == shape.len()
                    && lens.all(|(&own, &len)| own == len || own == 1),
                Problem,
                "shape {:?} does not broadcast to {shape:?}",
                tensor.shape
            );
        }
        let (expression, last) = (&self.expression, self.tensors.len());
        ensure!(
            expression.is_elementwise()
                && expression.inputs().chain([self.product]).max() <= Some(last),
            Problem,
            "an epilogue must be elementwise work on the product and its {last} tensors"
        );
        Ok(())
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
    /// Whether the last tensor is no input, but is added to the sums before they are rounded.
    pub biased: bool,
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
            self.biased,
        );
        (epilogue, outputs)
    }

    /// The epilogue that stores the sums as they are, in so many `columns` of `[matrices, rows, pitch]`.
    pub fn plain(view: &crate::View, columns: usize) -> Self {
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
            rounded: crate::dtype::F32,
            tensors: Vec::new(),
            biased: false,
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
