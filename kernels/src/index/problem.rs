use crate::{
    Error, Layout, Limits,
    error::ensure,
    layout::{Axis, merge},
};

/// The places of the three tensors among an axis's strides.
pub(super) const TABLE: usize = 0;
pub(super) const INDICES: usize = 1;
pub(super) const PICKED: usize = 2;

/// How indices name elements of a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    /// Each replaces its own coordinate along this axis, as in `gather`.
    Elements(usize),
    /// Each of a list names a slice across this axis, as in `select`.
    Slices(usize),
    /// The last axis holds coordinates along the table's first axes, as in `gather_nd`.
    Points,
}

/// What changes along an axis of the picked elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// The index, and the part of the table in which it counts.
    Row,
    /// The index alone, so two positions may name the same element.
    Term,
    /// The place within what one index names.
    Slice,
}

impl Form {
    /// burn's name for a lookup of this form.
    pub fn lookup_name(self) -> &'static str {
        match self {
            Self::Elements(_) => "gather",
            Self::Slices(_) => "select",
            Self::Points => "gather_nd",
        }
    }

    /// The same for a scatter.
    pub fn scatter_name(self) -> &'static str {
        match self {
            Self::Elements(_) => "scatter",
            Self::Slices(_) => "select_assign",
            Self::Points => "scatter_nd",
        }
    }

    /// What an index out of range reads from a table of `rank` axes: NaN for floats, and else 0. So
    /// does a `gather` of one axis: burn's cross-entropy takes its class weights by that, and a
    /// padding token out of range must weigh nothing.
    pub fn missing(self, rank: usize, is_float: bool) -> f32 {
        let is_weights = matches!(self, Self::Elements(_)) && rank == 1;
        if is_float && !is_weights {
            f32::NAN
        } else {
            0.0
        }
    }

    /// The shape of the elements that `indices` pick from a `table`.
    pub fn picked(self, table: &[usize], indices: &[usize]) -> Result<Vec<usize>, Error> {
        let fits = match self {
            Self::Elements(axis) => {
                let agrees = |other: usize| other == axis || indices[other] == table[other];
                axis < table.len() && indices.len() == table.len() && (0..table.len()).all(agrees)
            }
            Self::Slices(axis) => axis < table.len() && indices.len() == 1,
            Self::Points => indices.last().is_some_and(|&axes| axes <= table.len()),
        };
        let along = match self {
            Self::Elements(axis) | Self::Slices(axis) => format!(" along axis {axis}"),
            Self::Points => String::new(),
        };
        ensure!(
            fits,
            Problem,
            "indices of shape {indices:?} do not suit a tensor of shape {table:?}{along}"
        );
        Ok(match self {
            Self::Elements(_) => indices.to_vec(),
            Self::Slices(axis) => [&table[..axis], indices, &table[axis + 1..]].concat(),
            Self::Points => {
                let (&axes, points) = indices.split_last().expect("it has an axis");
                [points, &table[axes..]].concat()
            }
        })
    }
}

/// A table, its indices and the picked elements, in one form for all three kinds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Lookup {
    /// The axes of the picked elements that are longer than 1, the innermost first.
    axes: Vec<(Role, Axis)>,
    /// The length and stride of each axis of the table that the indices count along.
    pub indexed: Vec<(usize, usize)>,
    /// The distance between the coordinates of one point.
    pub step: usize,
    pub layouts: [Layout; 3],
}

impl Lookup {
    pub fn new(form: Form, layouts: [Layout; 3]) -> Result<Self, Error> {
        let [table, indices, picked] = &layouts;
        let shape = form.picked(&table.shape, &indices.shape)?;
        ensure!(
            shape == picked.shape && picked.dtype == table.dtype,
            Problem,
            "the indices pick {shape:?} of {}, and not {:?} of {}",
            table.dtype,
            picked.shape,
            picked.dtype
        );
        ensure!(
            layouts.iter().all(|layout| layout.elements() > 0),
            Problem,
            "a tensor is empty"
        );
        let last = indices.shape.len() - 1;
        let indexed = match form {
            Form::Elements(axis) | Form::Slices(axis) => axis..axis + 1,
            Form::Points => 0..indices.shape[last],
        };
        let describe = |axis: usize| {
            let (role, in_table, in_indices) = match form {
                Form::Elements(own) if axis == own => (Role::Term, 0, indices.strides[axis]),
                Form::Elements(_) => (Role::Row, table.strides[axis], indices.strides[axis]),
                Form::Slices(own) if axis == own => (Role::Term, 0, indices.strides[0]),
                Form::Slices(_) => (Role::Slice, table.strides[axis], 0),
                Form::Points if axis < last => (Role::Term, 0, indices.strides[axis]),
                Form::Points => (Role::Slice, table.strides[axis - last + indexed.end], 0),
            };
            let (len, strides) = (
                shape[axis],
                vec![in_table, in_indices, picked.strides[axis]],
            );
            (role, Axis { len, strides })
        };
        let axes = (0..shape.len()).rev().filter(|&axis| shape[axis] > 1);
        Ok(Self {
            axes: axes.map(describe).collect(),
            indexed: Vec::from_iter(indexed.map(|axis| (table.shape[axis], table.strides[axis]))),
            step: indices.strides[last],
            layouts,
        })
    }

    /// The axes of one role or of all, merged where they can be.
    pub fn axes(&self, role: Option<Role>) -> Vec<Axis> {
        let own = |(its, _): &&(Role, Axis)| role.is_none_or(|role| role == *its);
        merge(
            self.axes.iter().filter(own).map(|(_, axis)| axis.clone()),
            3,
        )
    }

    pub fn count(&self, role: Role) -> usize {
        self.axes(Some(role)).iter().map(|axis| axis.len).product()
    }

    /// The most neighbours that one index names, and that lie in aligned vectors on both sides.
    pub fn vector(&self, limits: &Limits) -> usize {
        let Some(((Role::Slice, inner), outer)) = self.axes.split_first() else {
            return 1;
        };
        let strides = outer.iter().map(|(_, axis)| &axis.strides);
        let strides = strides.flat_map(|strides| [strides[TABLE], strides[PICKED]]);
        let steps = Vec::from_iter(strides.chain(self.indexed.iter().map(|axis| axis.1)));
        let fits = |vector: &usize| {
            inner.strides == [1, 0, 1]
                && inner.len.is_multiple_of(*vector)
                && steps.iter().all(|step| step.is_multiple_of(*vector))
        };
        let widest = limits.widest_vector(self.layouts[TABLE].dtype);
        limits.vectors(widest).find(fits).unwrap_or(1)
    }

    /// The most elements that an offset or a position counts.
    pub fn extent(&self) -> usize {
        let size = |layout: &Layout| layout.extent().max(layout.elements());
        self.layouts.iter().map(size).fold(0, usize::max)
    }
}
