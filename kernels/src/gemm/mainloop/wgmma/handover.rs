//! Passes a tile's sums from the planes that multiply to those that store.
//!
//! The sums lie in shared memory as they will in the result. A storing unit keeps to one run of 16
//! bytes in each row, so that all its accesses are whole vectors, and it loads a bias once.

use super::{Moments, WgmmaConfig};
use crate::{
    compat::*,
    cuda::hopper::{arrive, init_barrier, store_matrix, store_one, store_two, wait},
    dtype,
    gemm::{epilogue::Epilogue, tile::PLANE},
    transform::Outputs,
};

/// The rows whose loads a storing unit has in flight.
const IN_FLIGHT: usize = 4;
/// The rows of a cube's first tile that a pivot comes from, in 64ths: at no usual boundary of an image.
const SAMPLES: [usize; 3] = [11, 37, 59];

#[derive(CubeType)]
pub(crate) struct Handover {
    memory: u32,
    parity: u32,
    #[cube(comptime)]
    config: WgmmaConfig,
}

#[cube]
impl Handover {
    /// For the cube's shared `memory`. The cube must meet before it is used.
    pub fn new(memory: u32, #[comptime] config: WgmmaConfig) -> Handover {
        #[allow(unused_mut, reason = "cubecl makes variables of its fields")]
        let mut handover = Handover {
            memory,
            parity: 0,
            config,
        };
        if UNIT_POS == PLANE as u32 {
            init_barrier(
                handover.full(),
                comptime!((4 * PLANE * config.groups()) as u32),
            );
            init_barrier(
                handover.full() + 8,
                comptime!((PLANE * config.storers()) as u32),
            );
        }
        handover
    }

    /// The barrier that opens when a round is in shared memory. The next one opens when it is stored.
    fn full(&self) -> u32 {
        self.memory + comptime!(self.config.barriers_start() as u32)
    }

    /// Hands over the `sums` of this `plane`.
    pub fn give(&mut self, sums: &Array<f32>, plane: u32) {
        let config = comptime!(self.config);
        let count = comptime!(config.tile[1] / 2 / config.rounds());
        #[unroll]
        for round in 0..config.rounds() {
            wait(self.full() + 8, self.parity ^ 1);
            if plane < comptime!(config.tile[0] as u32 / 16) {
                let start = self.memory + comptime!(config.handed_start() as u32);
                write(
                    sums,
                    start,
                    plane * 16,
                    comptime!(round * count),
                    count,
                    config,
                );
            }
            arrive(self.full());
            self.parity ^= 1;
        }
    }

    /// Stores a matrix's tile from the `result`'s row and column on, as one `unit` of those that store.
    /// It adds the tile to the `moments`, if there are any.
    #[allow(clippy::too_many_arguments)]
    #[allow(clippy::needless_range_loop, reason = "cubecl unrolls ranges alone")]
    pub fn take<S: Float, N: Size>(
        &mut self,
        memory: &SharedMemory<Vector<S, N>>,
        epilogue: &Epilogue,
        outputs: &mut Outputs,
        moments: &mut Sequence<Moments<N>>,
        matrix: usize,
        first_row: usize,
        first_column: usize,
        unit: usize,
    ) {
        let config = comptime!(self.config);
        let (shape, chunks) = (
            comptime!(config.handed_shape()),
            comptime!(config.handed_chunks()),
        );
        let sweep = comptime!(PLANE * config.storers() / chunks);
        let origins = epilogue.origins(matrix);
        let measures = moments.len();
        let has_sets = comptime!(measures > 0 && config.sets() > 1);
        #[unroll(has_sets)]
        for round in 0..config.rounds() {
            let round = usize::cast_from(round);
            let set = round * comptime!(usize::from(has_sets));
            let top = first_row + round * comptime!(usize::from(config.turned) * shape[0]);
            let left = first_column + round * comptime!(usize::from(!config.turned) * shape[1]);
            let column = left + unit % chunks * N::value();
            let end = min(top + comptime!(shape[0]), epilogue.rows);
            wait(self.full(), self.parity);
            if column < epilogue.columns && unit < comptime!(sweep * chunks) {
                let shared = epilogue.shared::<N>(&origins, column);
                let start = unit % chunks + comptime!(config.handed_start() / 16);
                let pitch = comptime!(config.handed_pitch());
                if comptime!(measures > 0) {
                    let moments = moments.index_mut(0usize);
                    if moments.is_empty(set) {
                        let mut samples = Sequence::<Vector<f32, N>>::new();
                        #[unroll]
                        for sample in 0..3usize {
                            let row = (end - top) * comptime!(SAMPLES[sample]) / 64;
                            samples.push(Vector::cast_from(memory[start + row * pitch]));
                        }
                        moments.centre(set, &samples);
                    }
                    moments.count(set, max(end, top) - top);
                }
                let mut first = top + unit / chunks;
                while first < end {
                    let mut sums = Sequence::<Vector<S, N>>::new();
                    let mut fetched = Sequence::<Sequence<Vector<f32, N>>>::new();
                    #[unroll]
                    for turn in 0..IN_FLIGHT {
                        let row = min(first + comptime!(turn * sweep), end - 1);
                        sums.push(memory[start + (row - top) * pitch]);
                        fetched.push(epilogue.fetch::<N>(&origins, row, column));
                    }
                    #[unroll]
                    for turn in 0..IN_FLIGHT {
                        let row = first + comptime!(turn * sweep);
                        if row < end {
                            let sums = Vector::<f32, N>::cast_from(*sums.index(turn));
                            let fetched = fetched.index(turn);
                            epilogue
                                .store::<N>(outputs, &origins, row, column, sums, &shared, fetched);
                            if comptime!(measures > 0) {
                                moments.index_mut(0usize).add(set, sums);
                            }
                        }
                    }
                    first += comptime!(IN_FLIGHT * sweep);
                }
            }
            arrive(self.full() + 8);
            self.parity ^= 1;
        }
    }
}

/// Writes `count` of a lane's `sums` from the `first` on. Of each 8 columns, it has two neighbours in
/// each of two rows, below its plane's first `row`.
#[cube]
fn write(
    sums: &Array<f32>,
    start: u32,
    row: u32,
    #[comptime] first: usize,
    #[comptime] count: usize,
    #[comptime] config: WgmmaConfig,
) {
    let lane = UNIT_POS % PLANE as u32;
    let pitch = comptime!(16 * config.handed_pitch() as u32);
    if comptime!(config.handed != dtype::F32) {
        let own = if comptime!(config.turned) {
            start + (lane / 16 * 8 + lane % 8) * pitch + row * 2 + lane / 8 % 2 * 16
        } else {
            start + (row + lane % 16) * pitch + lane / 16 * 16
        };
        let further = comptime!(if config.turned { 16 * pitch } else { 32 });
        #[unroll]
        for block in 0..comptime!(count / 8) {
            let (address, at) = (
                own + comptime!(further * block as u32),
                comptime!(first + 8 * block),
            );
            store_matrix(address, sums, at, config.handed, config.turned);
        }
    } else if comptime!(config.turned) {
        let own = start + lane % 4 * 2 * pitch + (row + lane / 4) * 4;
        #[unroll]
        for at in 0..count {
            let further = comptime!((at / 4 * 8 + at % 2) as u32 * pitch + at as u32 / 2 % 2 * 32);
            store_one(own + further, sums[comptime!(first + at)]);
        }
    } else {
        let own = start + (row + lane / 4) * pitch + lane % 4 * 8;
        #[unroll]
        for pair in 0..comptime!(count / 2) {
            let further = comptime!(pair as u32 % 2 * 8 * pitch + pair as u32 / 2 * 32);
            let at = comptime!(first + 2 * pair);
            store_two(own + further, sums[at], sums[comptime!(at + 1)]);
        }
    }
}
