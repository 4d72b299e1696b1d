//! A unit owns one vector of a slice, for a row's terms, a chunk of them, or those of one element.
//! Each term is read once. Sorted, each element is read and written once too.

use super::Update;
use crate::{
    compat::*,
    device::is_nan,
    index::{
        aim::Aim,
        problem::{INDICES, PICKED, TABLE},
    },
    layout::{Buffer, Divisor, Indexer, flat_position},
};

/// The axes of the terms, and the units of a launch.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Work {
    rows: Indexer,
    terms: Indexer,
    slice: Indexer,
    /// The terms in a row.
    len: usize,
    /// The vectors in a slice.
    vectors: Divisor,
    /// How many units share one vector of a row.
    parts: Divisor,
    units: usize,
}

#[cube]
impl Work {
    /// This unit's row, its part of that, and its vector. Surplus units end here.
    fn place(&self) -> (usize, usize, usize) {
        let unit = flat_position();
        if unit >= self.units {
            terminate!();
        }
        let (rest, vector) = self.vectors.div_mod(unit);
        let (row, part) = self.parts.div_mod(rest);
        (row, part, vector)
    }

    fn origin(&self, row: usize, column: usize, #[comptime] tensor: usize) -> usize {
        self.rows.offset(row, tensor) + self.slice.offset(column, tensor)
    }

    /// The term at a place of the sorted `order`.
    fn term<A: Numeric, N: Size>(
        &self,
        terms: &Buffer,
        order: &Buffer,
        origin: usize,
        place: usize,
    ) -> Vector<A, N> {
        terms.read::<A, N>(origin + self.terms.offset(order.index_at(place), PICKED))
    }
}

#[cube]
fn updated<A: Numeric, N: Size>(
    #[comptime] update: Update,
    held: Vector<A, N>,
    term: Vector<A, N>,
) -> Vector<A, N> {
    match update {
        Update::Assign => term,
        Update::Add => held + term,
        Update::AddToClass => held + term,
        Update::Mul => held * term,
        Update::Min => extreme::<A, N>(less_than::<A, N>(term, held), held, term),
        Update::Max => extreme::<A, N>(greater_than::<A, N>(term, held), held, term),
    }
}

#[cube]
fn extreme<A: Numeric, N: Size>(
    further: Vector<bool, N>,
    held: Vector<A, N>,
    term: Vector<A, N>,
) -> Vector<A, N> {
    select_many(is_nan::<A, N>(term), term, select_many(further, term, held))
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn serial_kernel<A: Numeric, I: Int, N: Size>(
    table: &mut Buffer,
    indices: &Buffer,
    terms: &Buffer,
    work: &Work,
    aim: &Aim,
    nan: f32,
    #[comptime] update: Update,
    #[define(A, I)] _types: [StorageType; 2],
) {
    let (row, _part, vector) = work.place();
    let target = work.origin(row, vector * N::value(), TABLE);
    let source = work.origin(row, vector * N::value(), PICKED);
    let first = work.rows.offset(row, INDICES);
    for place in 0..work.len {
        let offset = aim.offset::<I>(indices, first + work.terms.offset(place, INDICES));
        let term = terms.read::<A, N>(source + work.terms.offset(place, PICKED));
        if offset != aim.outside {
            let held = table.read::<A, N>(target + offset);
            table.write::<A, N>(target + offset, updated::<A, N>(update, held, term));
        } else if comptime!(update == Update::AddToClass) {
            let held = table.read::<A, N>(target).extract(0usize);
            if term.abs().extract(0usize) > A::from_int(0) && held == A::from_int(0) {
                table.write::<A, N>(target, Vector::cast_from(nan));
            }
        }
    }
}

/// Stores the offset that each term names. A unit owns one term.
#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn offsets_kernel<I: Int>(
    indices: &Buffer,
    offsets: &mut Buffer,
    work: &Work,
    aim: &Aim,
    #[define(I)] _index: StorageType,
) {
    let (row, term, _vector) = work.place();
    let place = work.rows.offset(row, INDICES) + work.terms.offset(term, INDICES);
    let offset = Vector::cast_from(aim.offset::<I>(indices, place));
    offsets.write::<I, Const<1>>(flat_position(), offset);
}

/// Combines each chunk of sorted terms that all name one element.
#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn chunks_kernel<A: Numeric, N: Size>(
    offsets: &Buffer,
    order: &Buffer,
    terms: &Buffer,
    chunks: &mut Buffer,
    work: &Work,
    chunk: usize,
    #[comptime] update: Update,
    #[define(A)] _accumulate: StorageType,
) {
    let (row, part, vector) = work.place();
    let first = row * work.len + part * chunk;
    if offsets.index_at(first) == offsets.index_at(first + chunk - 1) {
        let source = work.origin(row, vector * N::value(), PICKED);
        let mut held = work.term::<A, N>(terms, order, source, first);
        for place in first + 1..first + chunk {
            let term = work.term::<A, N>(terms, order, source, place);
            held = updated::<A, N>(update, held, term);
        }
        chunks.write::<A, N>(flat_position() * N::value(), held);
    }
}

/// The unit of an element's first term applies them all.
#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn sorted_kernel<A: Numeric, N: Size>(
    table: &mut Buffer,
    offsets: &Buffer,
    order: &Buffer,
    terms: &Buffer,
    chunks: &Buffer,
    work: &Work,
    chunk: Divisor,
    outside: usize,
    #[comptime] update: Update,
    #[define(A)] _accumulate: StorageType,
) {
    let (row, first, vector) = work.place();
    let start = row * work.len;
    let offset = offsets.index_at(start + first);
    let before = offsets.index_at(start + first - usize::cast_from(first > 0));
    if offset == outside || first > 0 && before == offset {
        terminate!();
    }
    let target = offset + work.origin(row, vector * N::value(), TABLE);
    let source = work.origin(row, vector * N::value(), PICKED);
    let (chunks_in_row, _rest) = chunk.div_mod(work.len);
    let last = start + work.len - 1;

    let mut held = table.read::<A, N>(target);
    let mut next = first;
    loop {
        let (part, within) = chunk.div_mod(next);
        let chunk_ends_in = offsets.index_at(min(start + next + chunk.len() - 1, last));
        if within == 0 && part < chunks_in_row && chunk_ends_in == offset {
            let place = (row * chunks_in_row + part) * work.vectors.len() + vector;
            held = updated::<A, N>(update, held, chunks.read::<A, N>(place * N::value()));
            next += chunk.len();
        } else {
            let term = work.term::<A, N>(terms, order, source, start + next);
            held = updated::<A, N>(update, held, term);
            next += 1;
        }
        if next >= work.len || offsets.index_at(min(start + next, last)) != offset {
            break;
        }
    }
    table.write::<A, N>(target, held);
}
