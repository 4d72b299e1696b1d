use cubecl::{ir::ElemType, server::Handle};

use super::{kernel::Finish, padding::Padding};
use crate::{
    Direction, Error, Layout,
    collective::Operator,
    error::ensure,
    layout::Geometry,
    transform::{Expression, Source, Unary},
};

/// What a reduction computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reduction {
    Sum,
    /// The sum over the count, divided before the result is narrowed. Integers truncate.
    Mean,
    Prod,
    /// NaN if there is one.
    Max,
    /// NaN if there is one.
    Min,
    /// 1 if any element is not zero, else 0.
    Any,
    /// 1 if no element is zero, else 0.
    All,
}

impl Reduction {
    pub(super) fn parts(self) -> (Operator, Finish) {
        match self {
            Self::Sum => (Operator::Sum, Finish::Keep),
            Self::Mean => (Operator::Sum, Finish::Divide),
            Self::Prod => (Operator::Prod, Finish::Keep),
            Self::Max => (Operator::Max, Finish::Keep),
            Self::Min => (Operator::Min, Finish::Keep),
            Self::Any => (Operator::Max, Finish::NonZero),
            Self::All => (Operator::Min, Finish::NonZero),
        }
    }
}

/// The shortest run that gets a partial result of its own, which keeps those under 1% of the input.
pub(super) const SEGMENT_BYTES: usize = 1024;

/// A checked reduction, in normal form.
#[derive(Debug, Clone)]
pub struct Problem {
    pub(super) source: Source,
    pub(super) axes: Vec<usize>,
    /// The elements behind each output, without padding.
    pub(super) count: usize,
    pub(super) padding: Option<Padding>,
    /// The axes as the first launch sees them.
    pub(super) geometry: Geometry,
    /// The results of that geometry behind each output. More than one takes a second launch.
    pub(super) segments: usize,
    pub(super) reduction: Reduction,
    pub(super) on_store: Expression,
    pub(super) values: Layout,
    pub(super) indices: Option<ElemType>,
}

impl Problem {
    /// The reduction of `axes` to values of `dtype`.
    ///
    /// The result keeps those axes with length 1. It is compact, and its axes lie in memory in the
    /// order of the input's.
    pub fn new(
        mut source: Source,
        axes: &[usize],
        reduction: Reduction,
        dtype: ElemType,
    ) -> Result<Self, Error> {
        source.check(axes)?;
        let plain = source.expression.is_elementwise();
        ensure!(plain, Problem, "a transform on load must be elementwise");
        // An extreme of unsigned values shows by itself whether any, or all, are not zero.
        if reduction.parts().1 == Finish::NonZero && !source.dtype.is_unsigned_int() {
            let value = source.expression.result();
            source.expression.unary(Unary::NonZero, value);
        }
        let (geometry, segments, values) = normal_form(&source, axes, dtype);
        Ok(Self {
            count: geometry.len() * segments,
            axes: axes.to_vec(),
            padding: None,
            geometry,
            segments,
            values,
            source,
            reduction,
            on_store: Expression::identity(),
            indices: None,
        })
    }

    /// Reads over the pitch of the tensors in `handles`, where that gives odd rows whole vectors.
    /// The result may then be pitched too.
    pub fn over_pitch(self, handles: &[Handle]) -> Self {
        let padded = Padding::apply(&self.source, &self.axes, handles);
        let Some((source, padding)) = padded else {
            return self;
        };
        let (geometry, segments, values) = normal_form(&source, &self.axes, self.values.dtype);
        Self {
            padding: Some(padding),
            geometry,
            segments,
            values,
            source,
            ..self
        }
    }

    /// The same reduction of the partial results in `source`, which lie along its axis 1.
    pub(super) fn finishing(&self, source: Source) -> Self {
        Self {
            geometry: Geometry::new(&source.shape, &source.tensors, 1, &[1]),
            axes: vec![1],
            segments: 1,
            padding: None,
            source,
            on_store: self.on_store.clone(),
            values: self.values.clone(),
            ..*self
        }
    }

    /// Applies `expression` to each result, which it reads as tensor 0, before that is stored.
    pub fn then(self, expression: Expression) -> Result<Self, Error> {
        ensure!(
            expression.inputs().max() == Some(0),
            Problem,
            "a transform on store must read the result, and nothing else"
        );
        Ok(Self {
            on_store: expression,
            ..self
        })
    }

    /// The maximum or minimum along `axis`, and the lowest index at which it lies.
    pub fn indexed(
        source: Source,
        axis: usize,
        reduction: Reduction,
        index_dtype: ElemType,
    ) -> Result<Self, Error> {
        let extreme = matches!(reduction, Reduction::Max | Reduction::Min);
        ensure!(extreme, Problem, "{reduction:?} has no index");
        let dtype = source.dtype;
        Ok(Self {
            indices: Some(index_dtype),
            ..Self::new(source, &[axis], reduction, dtype)?
        })
    }
}

/// The first launch's geometry, its results behind each output, and the layout of the outputs.
fn normal_form(source: &Source, axes: &[usize], dtype: ElemType) -> (Geometry, usize, Layout) {
    let (full, tensors) = (&source.shape, &source.tensors);
    let mut shape = full.clone();
    for &axis in axes {
        shape[axis] = 1;
    }
    let values = Layout::ordered(dtype, &shape, &Geometry::order(full, tensors));
    let whole = Geometry::new(full, tensors, tensors.len(), axes);
    match segmented(source, &whole) {
        Some(rows) => {
            let segments = whole.len() / rows.len();
            (rows, segments, values)
        }
        None => (whole, 1, values),
    }
}

/// The geometry that reduces each long row by itself, where only that lets rows of an odd width be
/// loaded as vectors.
fn segmented(source: &Source, whole: &Geometry) -> Option<Geometry> {
    let vector = source.widest_vector(whole, Direction::Rows);
    let pays = whole.direction == Direction::Rows
        && whole.reduced.len() > 1
        && whole.reduced[0].len * 16 / vector >= SEGMENT_BYTES
        && !whole.takes_vectors(Direction::Rows, vector);
    pays.then(|| whole.segmented())
        .filter(|rows| rows.takes_vectors_between_edges(vector))
}
