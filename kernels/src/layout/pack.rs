//! Copies a view into a compact tensor whose last axis is padded with zeros.
//!
//! A unit gathers a few vectors along that axis and stores them side by side. Units follow the
//! order of the source in memory, so each gather is coalesced across a plane, and each unit's
//! stores fill whole sectors. Global memory is read once and written once.

use std::cmp::Reverse;

use super::{Axis, Buffer, BufferArg, Indexer, Layout, View, indexer};
use crate::{Error, Limits, compat::*};

const UNITS: usize = Limits::PORTABLE_UNITS;
const SOURCE: usize = 0;
const TARGET: usize = 1;
/// A tensor that exists only as strides: its offset is the coordinate along the last axis.
const COLUMN: usize = 2;

#[cube(launch_unchecked, address_type = "dynamic")]
fn pack_kernel<E: Numeric, N: Size>(
    source: &Buffer,
    target: &mut Buffer,
    axes: &Indexer,
    jobs: usize,
    columns: usize,
    column_stride: usize,
    #[comptime] vectors: usize,
    #[define(E)] _dtype: StorageType,
) {
    let job = CUBE_POS * UNITS + UNIT_POS as usize;
    if job >= jobs {
        terminate!();
    }
    let from = axes.offset(job, SOURCE);
    let to = axes.offset(job, TARGET);
    let first = axes.offset(job, COLUMN);
    let size = N::value();
    #[unroll]
    for v in 0..vectors {
        let mut vector = Vector::<E, N>::new(E::from_int(0));
        #[unroll]
        for k in 0..size {
            let step = v * size + k;
            if first + step < columns {
                vector.insert(
                    k,
                    source
                        .read::<E, Const<1>>(from + column_stride * step)
                        .extract(0usize),
                );
            }
        }
        target.write::<E, N>(to + v * size, vector);
    }
}

/// A row-major copy of `source` whose last axis is padded to a multiple of `vector`.
pub(crate) fn pack<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    source: &View,
    vector: usize,
) -> Result<View, Error> {
    pack_to(client, limits, source, [vector; 2])
}

/// The same, padded to a `multiple` of several vectors.
pub(crate) fn pack_to<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    source: &View,
    [vector, multiple]: [usize; 2],
) -> Result<View, Error> {
    let from = &source.layout;
    let last = from.shape.len() - 1;
    let mut shape = from.shape.clone();
    shape[last] = shape[last].next_multiple_of(multiple);
    let to = Layout::row_major(from.dtype, &shape);
    let address = limits.address_type(to.extent().max(from.extent()))?;

    let vectors = 1 + usize::from(shape[last].is_multiple_of(2 * vector));
    let axis = |axis: usize| {
        let step = if axis == last { vectors * vector } else { 1 };
        let strides = [
            from.strides[axis],
            to.strides[axis],
            usize::from(axis == last),
        ];
        Axis {
            len: shape[axis] / step,
            strides: strides.map(|stride| stride * step).to_vec(),
        }
    };
    let mut order: Vec<usize> = (0..=last).collect();
    order.sort_by_key(|&axis| (from.strides[axis], Reverse(axis)));
    let axes: Vec<Axis> = order.into_iter().map(axis).collect();
    let jobs = to.elements() / (vectors * vector);

    let target = View::empty(client, to);
    // SAFETY: the jobs tile the target exactly, and the source is read only at coordinates within
    // its shape, which the caller has checked against its buffer.
    unsafe {
        pack_kernel::launch_unchecked(
            client,
            limits.grid(jobs.div_ceil(UNITS)),
            CubeDim::new_1d(UNITS as u32),
            address,
            vector,
            BufferArg::new(&source.handle, from.dtype, 1),
            BufferArg::new(&target.handle, from.dtype, vector),
            indexer::<R>(&axes),
            jobs,
            from.shape[last],
            from.strides[last],
            vectors,
            from.dtype.into(),
        );
    }
    Ok(target)
}
