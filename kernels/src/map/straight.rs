//! Evaluates an expression in the order of its output, which it writes once.
//!
//! A unit owns one vector of the innermost axis in a few rows. Those lie far apart, so that
//! neighbouring units stay neighbours in memory at any width. What depends on the column alone,
//! such as a channel's scale, is computed once for all of a unit's rows. Where that differs between
//! images, a unit keeps to one.
//!
//! A unit reads each of its elements before it writes there, so an output may lie over an input.

use super::plan::UNITS;
use crate::{compat::*, layout::Divisor, transform::Outputs, transform::Reader};

/// The sizes of a launch.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Work {
    /// The vectors in a row.
    columns: Divisor,
    rows: usize,
    /// The units that share a column of an image.
    lanes: Divisor,
    images: usize,
    /// The first element of each tensor, and then of the output.
    firsts: Sequence<usize>,
}

/// Whether the kernel of this `name` may get one buffer as an input and as an output.
#[cfg(not(cubecl_0_11))]
pub(crate) fn overwrites(name: &str) -> bool {
    name.contains(module_path!())
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn straight_kernel<A: Float, N: Size>(
    reader: &Reader,
    outputs: &mut Outputs,
    work: &Work,
    #[comptime] in_flight: usize,
    #[define(A)] _arithmetic: StorageType,
) {
    let (rest, column) = work.columns.div_mod(CUBE_POS * UNITS + UNIT_POS as usize);
    let (image, lane) = work.lanes.div_mod(rest);
    if image >= work.images {
        terminate!();
    }
    let lanes = work.lanes.len();
    let first = (image * work.columns.len() + column) * N::value();
    let within = reader.origins(first);
    let place = within.len();
    let mut origins = Sequence::<usize>::new();
    #[unroll]
    for tensor in 0..place {
        origins.push(*within.index(tensor) + *work.firsts.index(tensor));
    }
    let target = reader.kept.offset(first, place) + *work.firsts.index(place);

    let shared = reader.shared::<A, N>(&origins);
    let mut next = lane;
    while next < work.rows {
        // A load past the end repeats the last one, so that no branch parts the loads.
        let mut fetched = Sequence::<Sequence<Vector<A, N>>>::new();
        #[unroll]
        for turn in 0..in_flight {
            let row = min(next + lanes * turn, work.rows - 1);
            fetched.push(reader.fetch_some::<A, N>(&origins, row, false));
        }
        #[unroll]
        for turn in 0..in_flight {
            let row = next + lanes * turn;
            let values = reader.values::<A, N>(&shared, fetched.index(turn));
            if row < work.rows {
                outputs.write::<A, N>(target + reader.reduced.offset(row, place), &values);
            }
        }
        next += lanes * in_flight;
    }
}
