//! One pass of a merge sort. A unit owns one element of a sorted run. Its place in the merged run is
//! the number of elements before it, which a binary search of each neighbouring run gives.

use crate::{
    compat::*,
    device::is_nan,
    layout::{Buffer, Divisor, Indexer, flat_position},
};

/// How many runs a pass merges. More take fewer launches, and more loads for each element.
pub(super) const WAYS: usize = 8;

/// The sizes of a pass.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Pass {
    /// The other axes, with the strides of the source and then of the target.
    rows: Indexer,
    source_stride: usize,
    target_stride: usize,
    /// The length of a row of the input.
    len: usize,
    runs: Divisor,
    /// How many elements of the input a whole run stands for.
    span: usize,
    /// How many of those it has kept.
    width: Divisor,
    /// The largest power of two up to that.
    first_step: usize,
    merged_width: usize,
    units: usize,
}

#[cube]
impl Pass {
    /// How many elements a run holds; none past the end of the row.
    fn stored(&self, run: usize) -> usize {
        let left = self.len - min(run, self.runs.len() - 1) * self.span;
        select(run < self.runs.len(), min(left, self.width.len()), 0)
    }
}

#[cube]
fn is_before<A: Numeric>(a: Vector<A, Const<1>>, b: Vector<A, Const<1>>, descending: bool) -> bool {
    let (low, high) = (select(descending, b, a), select(descending, a, b));
    let low_is_nan = is_nan::<A, Const<1>>(low).extract(0usize);
    let high_is_nan = is_nan::<A, Const<1>>(high).extract(0usize);
    !low_is_nan && (high_is_nan || low.extract(0usize) < high.extract(0usize))
}

/// `order` has the positions that came with `values`, unless this is the first pass.
#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn merge_kernel<A: Numeric>(
    values: &Buffer,
    order: &Sequence<Buffer>,
    merged_values: &mut Buffer,
    merged_order: &mut Buffer,
    pass: &Pass,
    #[comptime] descending: bool,
    #[define(A)] _compared: StorageType,
) {
    let unit = flat_position();
    let (rest, place) = pass.width.div_mod(unit);
    let (row, run) = pass.runs.div_mod(rest);
    if unit >= pass.units || place >= pass.stored(run) {
        terminate!();
    }
    let origin = pass.rows.offset(row, 0usize);
    let own = origin + (run * pass.width.len() + place) * pass.source_stride;
    let value = values.read::<A, Const<1>>(own);
    let group = run / WAYS;

    // The searches take their steps together, so that their loads are in flight at once.
    let mut before = Array::<usize>::new(WAYS);
    #[unroll]
    for way in 0..WAYS {
        before[way] = 0;
    }
    let mut step = pass.first_step;
    while step > 0 {
        #[unroll]
        for way in 0..WAYS {
            let other = group * WAYS + way;
            let count = before[way] + step;
            let exists = other != run && count <= pass.stored(other);
            let probe = origin + (other * pass.width.len() + count - 1) * pass.source_stride;
            let found = values.read::<A, Const<1>>(select(exists, probe, own));
            let precedes = select(
                other < run,
                !is_before::<A>(value, found, descending.runtime()),
                is_before::<A>(found, value, descending.runtime()),
            );
            before[way] = select(exists && precedes, count, before[way]);
        }
        step /= 2;
    }
    let mut rank = place;
    #[unroll]
    for way in 0..WAYS {
        rank += before[way];
    }

    if rank < pass.merged_width {
        let mut position = run;
        if comptime!(order.len() == 1) {
            position = order.index(0usize).index_at(own);
        }
        let target = (group * pass.merged_width + rank) * pass.target_stride;
        let target = target + pass.rows.offset(row, 1usize);
        merged_values.write::<A, Const<1>>(target, value);
        merged_order.write::<usize, Const<1>>(target, Vector::new(position));
    }
}
