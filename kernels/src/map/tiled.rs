//! Evaluates an expression over tensors that disagree on their innermost axis.
//!
//! A cube owns a tile that runs *across* the output's innermost axis and *down* that of the staged
//! tensors. Those are loaded down the tile into shared memory, and read from there across it. The
//! others, and the output, are touched across it alone. So each moves once, in whole vectors.

use super::plan::UNITS;
use crate::{
    compat::*,
    layout::{Buffer, Divisor, Indexer},
    transform::Outputs,
    transform::Program,
};

/// One axis of the tiles.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Side {
    len: usize,
    tiles: Divisor,
    /// The stride of each tensor, and then of the output.
    strides: Sequence<usize>,
    /// The elements of a tile along it.
    #[cube(comptime)]
    size: usize,
}

/// The sizes of a launch.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Work {
    across: Side,
    down: Side,
    /// The other axes.
    rest: Indexer,
    cubes: usize,
    /// The first element of each tensor, and then of the output.
    firsts: Sequence<usize>,
}

/// A cube's tile.
#[derive(CubeType)]
struct Tile {
    left: usize,
    top: usize,
    rest: usize,
}

#[cube]
impl Tile {
    /// The offset in a tensor of the vector at `[x, y]` in the tile. One off the tensor's edge
    /// repeats the last, so that no branch parts the loads.
    fn offset(
        &self,
        work: &Work,
        x: usize,
        y: usize,
        #[comptime] vectors: [usize; 2],
        #[comptime] tensor: usize,
    ) -> usize {
        let column = min(self.left + x, work.across.len - comptime!(vectors[0]));
        let row = min(self.top + y, work.down.len - comptime!(vectors[1]));
        *work.firsts.index(tensor)
            + work.rest.offset(self.rest, tensor)
            + column * *work.across.strides.index(tensor)
            + row * *work.down.strides.index(tensor)
    }
}

/// Where a unit's vector of this `turn` lies: along a side of `size` elements, and along the other.
#[cube]
fn place(
    #[comptime] turn: usize,
    #[comptime] size: usize,
    #[comptime] vector: usize,
) -> (usize, usize) {
    let element = (UNIT_POS as usize + comptime!(turn * UNITS)) * vector;
    (element % size, element / size)
}

/// `stages` gives each staged tensor its place in shared memory.
#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::needless_range_loop, reason = "cubecl unrolls ranges alone")]
pub(super) fn tiled_kernel<A: Float, N: Size, M: Size>(
    inputs: &Sequence<Buffer>,
    program: &Program,
    outputs: &mut Outputs,
    work: &Work,
    #[comptime] stages: Vec<Option<usize>>,
    #[define(A)] _arithmetic: StorageType,
) {
    if CUBE_POS >= work.cubes {
        terminate!();
    }
    let (width, height) = comptime!((work.across.size, work.down.size));
    let across = N::value();
    let down = M::value();
    let (outer, x) = work.across.tiles.div_mod(CUBE_POS);
    let (rest, y) = work.down.tiles.div_mod(outer);
    let tile = Tile {
        left: x * width,
        top: y * height,
        rest,
    };
    // An odd pitch spreads a column over the banks.
    let pitch = comptime!(width + 1);
    let stage = comptime!(pitch * height);
    let mut shared = shared_memory::<A>(comptime!(stages.iter().flatten().count() * stage));
    let tensors = inputs.len();
    let turns = comptime!(width * height / (UNITS * across));

    // The loads across are in flight while the others pass through shared memory.
    let mut direct = Sequence::<Sequence<Vector<A, N>>>::new();
    #[unroll]
    for turn in 0..turns {
        let (x, y) = place(turn, width, across);
        let mut values = Sequence::<Vector<A, N>>::new();
        #[unroll]
        for tensor in 0..tensors {
            if comptime!(stages[tensor].is_none()) {
                let at = tile.offset(work, x, y, comptime!([across, 1]), tensor);
                values.push(inputs.index(tensor).read::<A, N>(at));
            } else {
                values.push(Vector::empty());
            }
        }
        direct.push(values);
    }
    #[unroll]
    for tensor in 0..tensors {
        if comptime!(stages[tensor].is_some()) {
            #[unroll]
            for turn in 0..comptime!(width * height / (UNITS * down)) {
                let (y, x) = place(turn, height, down);
                let at = tile.offset(work, x, y, comptime!([1, down]), tensor);
                let value = inputs.index(tensor).read::<A, M>(at);
                let first = y * pitch + x + comptime!(stages[tensor].unwrap() * stage);
                #[unroll]
                for k in 0..down {
                    shared[first + comptime!(k * pitch)] = value.extract(k);
                }
            }
        }
    }
    sync_cube();

    #[unroll]
    for turn in 0..turns {
        let (x, y) = place(turn, width, across);
        let mut values = Sequence::<Vector<A, N>>::new();
        #[unroll]
        for tensor in 0..tensors {
            if comptime!(stages[tensor].is_none()) {
                values.push(*direct.index(turn).index(tensor));
            } else {
                let first = y * pitch + x + comptime!(stages[tensor].unwrap() * stage);
                let mut value = Vector::<A, N>::empty();
                #[unroll]
                for k in 0..across {
                    value.insert(k, shared[first + k]);
                }
                values.push(value);
            }
        }
        let steps = program.values::<A, N>(&values);
        if tile.left + x < work.across.len && tile.top + y < work.down.len {
            let at = tile.offset(work, x, y, comptime!([across, 1]), tensors);
            outputs.write::<A, N>(at, &steps);
        }
    }
}
