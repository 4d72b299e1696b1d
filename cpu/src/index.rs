//! Reads and updates a table at the places that a tensor of indices names.
//!
//! Every index is checked. One out of range reads a stand-in value, and its update is dropped.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use burn_jet_kernels::{
    Layout,
    dtype::{self, I64},
    index::{Form, scatter::Update},
};

use crate::{
    Result, Tensor,
    map::{arranged, owned, row_major},
    number::{Cast, Number},
    space::{Space, Tile},
    threads,
    transfer::{self, Strided},
};

/// The offset of an index that is out of range.
const OUTSIDE: i64 = i64::MIN;

/// The places of the three tensors in the space.
const TABLE: usize = 0;
const OFFSETS: usize = 1;
const PICKED: usize = 2;

/// The picked elements of a table, each with the offset that its index adds.
struct Lookup<'a> {
    tensors: [&'a Tensor; 3],
    /// Its reduced axes are those along which two positions may name the same element.
    space: Space,
}

/// The offset in `table` of each index, under the axes of the picked elements.
fn offsets(form: Form, table: &Tensor, indices: &Tensor) -> Result<Tensor> {
    let (given, rank) = (indices.shape(), table.shape().len());
    let (indexed, shape) = match form {
        Form::Elements(axis) => (axis..axis + 1, given.to_vec()),
        Form::Slices(axis) => (
            axis..axis + 1,
            [&vec![1; axis], given, &vec![1; rank - axis - 1]].concat(),
        ),
        Form::Points => {
            let (&axes, points) = given.split_last().expect("it has an axis");
            (0..axes, [points, &vec![1; rank - axes]].concat())
        }
    };
    let (indices, offsets) = (
        row_major(indices, I64)?,
        Tensor::empty(Layout::row_major(I64, &shape))?,
    );
    let count = offsets.layout().elements();
    // SAFETY: both are compact, and the offsets are new.
    let (points, all) = unsafe {
        let points = from_raw_parts(indices.at::<i64>(0), count * indexed.len());
        (points, from_raw_parts_mut(offsets.at::<i64>(0), count))
    };
    all.fill(0);
    for (place, axis) in indexed.clone().enumerate() {
        let (len, stride) = (
            table.shape()[axis] as u64,
            table.layout().strides[axis] as i64,
        );
        for (offset, point) in all.iter_mut().zip(points.chunks(indexed.len())) {
            *offset = match *offset != OUTSIDE && (point[place] as u64) < len {
                true => *offset + point[place] * stride,
                false => OUTSIDE,
            };
        }
    }
    Ok(offsets)
}

impl<'a> Lookup<'a> {
    fn new(
        form: Form,
        tensors @ [table, offsets, picked]: [&'a Tensor; 3],
        points: usize,
        is_update: bool,
    ) -> Self {
        let (shape, mut strides) = (picked.shape(), table.layout().strides.clone());
        let (indexed, terms) = match form {
            Form::Elements(axis) | Form::Slices(axis) => (axis..axis + 1, axis..axis + 1),
            Form::Points => (0..strides.len() + points - shape.len(), 0..points),
        };
        strides.splice(indexed, terms.clone().map(|_| 0));
        let corner = table.view(0, shape, &strides);
        let layouts = [corner.layout(), offsets.layout(), picked.layout()];
        let (order, terms) = (
            Vec::from_iter(0..shape.len()),
            Vec::from_iter(terms.filter(|_| is_update)),
        );
        Self {
            space: Space::new(shape, &layouts, &order, &terms, usize::MAX),
            tensors,
        }
    }

    /// Calls `visit` with the offsets of each row's first element, and the row's length. Rows that may
    /// name the same element come in their order, on one thread.
    fn for_each_row(&self, visit: impl Fn([isize; 3], usize) + Sync) -> Result<()> {
        let (space, [kept, terms]) = (&self.space, self.space.tiles());
        threads::share(kept, 2 * terms * space.block(), |claims| {
            let mut tile = Tile::default();
            for places in claims.flat_map(|kept| (0..terms).map(move |term| [kept, term])) {
                space.locate(places, &mut tile);
                for row in 0..tile.rows as isize {
                    let first =
                        |tensor: usize| tile.offsets[tensor] + row * space.strides(tensor)[0];
                    visit([TABLE, OFFSETS, PICKED].map(first), tile.columns);
                }
            }
            Ok(())
        })
    }

    /// The distances between the elements of a row.
    fn steps(&self) -> [isize; 3] {
        [TABLE, OFFSETS, PICKED].map(|tensor| self.space.strides(tensor)[1])
    }

    /// The offset in the table that an index adds, if it is in range.
    ///
    /// # Safety
    /// `place` is that of an element of the offsets.
    #[inline(always)]
    unsafe fn offset(&self, place: isize) -> Option<isize> {
        // SAFETY: the caller's.
        let offset = unsafe { *self.tensors[OFFSETS].at::<i64>(0).offset(place) };
        (offset != OUTSIDE).then_some(offset as isize)
    }

    fn read<T: Copy + Sync>(&self, missing: T) -> Result<()> {
        let (steps, [table, _, picked]) = (self.steps(), self.tensors);
        // SAFETY: positions and checked offsets lie within the tensors, and each result has one thread.
        self.for_each_row(|first, len| unsafe {
            let (from, to) = (table.at::<T>(first[TABLE]), picked.at::<T>(first[PICKED]));
            if let (0, Some(offset)) = (steps[OFFSETS], self.offset(first[OFFSETS])) {
                let [from, to] =
                    [(from.offset(offset), TABLE), (to, PICKED)].map(|(first, own)| Strided {
                        first: first.cast(),
                        strides: [0, steps[own]],
                    });
                return transfer::copy(table.dtype(), from, to, [1, len]);
            }
            for column in 0..len as isize {
                let offset = self.offset(first[OFFSETS] + column * steps[OFFSETS]);
                let read = |offset| *from.offset(offset + column * steps[TABLE]);
                *to.offset(column * steps[PICKED]) = offset.map_or(missing, read);
            }
        })
    }

    /// A term whose index is out of range goes to the first element of its row, by `missed`.
    fn update<A: Copy>(
        &self,
        updated: impl Fn(A, A) -> A + Sync,
        missed: impl Fn(A, A) -> A + Sync,
    ) -> Result<()> {
        let (steps, [table, _, terms]) = (self.steps(), self.tensors);
        // SAFETY: positions and checked offsets lie within the tensors, the table is this kernel's, and
        // the terms of one element have one thread.
        self.for_each_row(|first, len| unsafe {
            let (to, from) = (table.at::<A>(first[TABLE]), terms.at::<A>(first[PICKED]));
            if let ([1, 0, 1], Some(offset)) = (steps, self.offset(first[OFFSETS])) {
                let held = from_raw_parts_mut(to.offset(offset), len).iter_mut();
                return (held.zip(from_raw_parts(from, len)))
                    .for_each(|(held, &term)| *held = updated(*held, term));
            }
            for column in 0..len as isize {
                let (to, term) = (
                    to.offset(column * steps[TABLE]),
                    *from.offset(column * steps[PICKED]),
                );
                match self.offset(first[OFFSETS] + column * steps[OFFSETS]) {
                    Some(offset) => *to.offset(offset) = updated(*to.offset(offset), term),
                    None => *to = missed(*to, term),
                }
            }
        })
    }
}

/// The elements of `table` that `indices` name, with `missing` for an index out of range.
pub fn gather(form: Form, table: &Tensor, indices: &Tensor, missing: f32) -> Result<Tensor> {
    let shape = form.picked(table.shape(), indices.shape())?;
    let output = Tensor::empty(Layout::row_major(table.dtype(), &shape))?;
    let offsets = offsets(form, table, indices)?;
    let lookup = Lookup::new(
        form,
        [table, &offsets, &output],
        indices.shape().len() - 1,
        false,
    );
    let mut stand_in = 0u64;
    let place = (&raw mut stand_in).cast();
    // SAFETY: there is room for an element of any type.
    unsafe { transfer::narrow(table.dtype(), &[missing], place) };
    // SAFETY: that element was just written.
    with_bits!(table.dtype(), T => lookup.read(unsafe { *place.cast::<T>() }))?;
    Ok(output)
}

/// `table` after each of the `terms` has updated the element that its index names, in their order. It
/// is updated in place if no other tensor has its buffer.
pub fn scatter(
    form: Form,
    table: Tensor,
    [indices, terms]: [&Tensor; 2],
    update: Update,
) -> Result<Tensor> {
    assert_eq!(form.picked(table.shape(), indices.shape())?, terms.shape());
    let dtype = table.dtype();
    let wide = match update {
        Update::Assign => dtype,
        _ => dtype::widened(dtype),
    };
    let table = owned(table, wide)?;
    // Compact, the axes of the points merge into one, and so keep their order.
    let (offsets, terms) = (offsets(form, &table, indices)?, row_major(terms, wide)?);
    let lookup = Lookup::new(
        form,
        [&table, &offsets, &terms],
        indices.shape().len() - 1,
        true,
    );
    match update {
        Update::Assign => with_bits!(dtype, T => lookup.update(|_, term: T| term, |held, _| held)),
        Update::AddToClass => with_number!(wide, A => lookup.update(A::plus, spoilt)),
        Update::Add => with_number!(wide, A => lookup.update(A::plus, |held, _| held)),
        Update::Mul => with_number!(wide, A => lookup.update(A::times, |held, _| held)),
        Update::Min => with_number!(wide, A => lookup.update(A::lesser, |held, _| held)),
        Update::Max => with_number!(wide, A => lookup.update(A::greater, |held, _| held)),
    }?;
    arranged(&table, dtype, &table.order())
}

/// The first element of a row after the `term` of a class that is out of range.
fn spoilt<A: Number>(held: A, term: A) -> A {
    match term != A::ZERO && !term.is_nan() && held == A::ZERO {
        true => Cast::of(f32::NAN),
        false => held,
    }
}
