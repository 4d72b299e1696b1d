//! A plane's two kinds of product, on tensor cores or plainly in f32.
//!
//! Of each 16 rows and 8 columns of scores, a lane holds two neighbours in each of two rows, as tensor cores
//! want it. So four lanes, a *quad*, share a row. On tensor cores the weights go from there straight into the
//! second product; otherwise they pass through shared memory.

use cubecl::prelude::cmma::MmaDefinition;

use super::plan::Config;
#[cfg(not(cubecl_0_11))]
use crate::cuda::hopper::exp2;
use crate::{
    compat::*,
    gemm::{
        mainloop::multiply::{load_matrices, register},
        tile::PLANE,
    },
    transform::quick_exp,
};

pub(super) type Pair = Vector<f32, Const<2>>;

/// A lane's pairs, in each of its rows.
#[derive(CubeType)]
pub(super) struct Pairs {
    fragments: Sequence<Array<Vector<f32, Const<2>>>>,
    /// In a row.
    #[cube(comptime)]
    pub len: usize,
}

#[cube]
impl Pairs {
    /// Zeros, for so many `columns`.
    pub fn new(#[comptime] columns: usize, #[comptime] config: Config) -> Pairs {
        let mut fragments = Sequence::new();
        #[unroll]
        for _ in 0..comptime!(config.tile.blocks * columns / 8) {
            let mut fragment = Array::new(2usize);
            fragment[0] = Vector::new(0.0);
            fragment[1] = Vector::new(0.0);
            fragments.push(fragment);
        }
        Pairs {
            fragments,
            len: comptime!(columns / 8),
        }
    }

    /// The `sums` of a `wgmma` over so many `columns`.
    pub fn of(sums: &Array<f32>, #[comptime] columns: usize, #[comptime] config: Config) -> Pairs {
        let mut pairs = Pairs::new(columns, config);
        #[unroll]
        for at in 0..comptime!(columns / 4) {
            let pair = pair_of(sums[comptime!(2 * at)], sums[comptime!(2 * at + 1)]);
            pairs.set(comptime!(at % 2), comptime!(at / 2), pair);
        }
        pairs
    }

    pub fn get(&self, #[comptime] row: usize, #[comptime] at: usize) -> Pair {
        self.fragments.index(comptime!(row / 2 * self.len + at))[comptime!(row % 2)]
    }

    pub fn set(&mut self, #[comptime] row: usize, #[comptime] at: usize, pair: Pair) {
        let fragment = self.fragments.index_mut(comptime!(row / 2 * self.len + at));
        fragment[comptime!(row % 2)] = pair;
    }

    /// Two neighbours of what [`add_weighted`] has summed, and the column of the first.
    pub fn summed(
        &self,
        #[comptime] row: usize,
        #[comptime] at: usize,
        #[comptime] config: Config,
    ) -> (Pair, usize) {
        let quad = UNIT_POS as usize % 4;
        if comptime!(config.chunk == 8) {
            (self.get(row, at), quad * 2 + comptime!(8 * at))
        } else {
            // The lane has two whole chunks of each eight: one in the first of each pair, and one in the second.
            let (first, chunk) = (comptime!(at / 4 * 4 + at % 2 * 2), comptime!(at / 2 % 2));
            let pair = pair_of(
                self.get(row, first).extract(chunk),
                self.get(row, comptime!(first + 1)).extract(chunk),
            );
            (pair, quad * 8 + comptime!(at / 4 * 32 + at % 4 * 2))
        }
    }
}

#[cube]
pub(super) fn pair_of(first: f32, second: f32) -> Pair {
    let mut pair = Vector::<f32, Const<2>>::empty();
    pair.insert(0usize, first);
    pair.insert(1usize, second);
    pair
}

/// Two to the power of each, on CUDA.
#[cfg(not(cubecl_0_11))]
#[cube]
pub(super) fn powers(pair: Pair) -> Pair {
    let mut first = pair.extract(0usize);
    let mut second = pair.extract(1usize);
    exp2(&mut first);
    exp2(&mut second);
    pair_of(first, second)
}

/// The exponentials of scores that are at most 0.
#[cfg(cubecl_0_11)]
#[cube]
pub(super) fn exponentials(pair: Pair, #[comptime] _config: Config) -> Pair {
    quick_exp::<f32, Const<2>>(pair)
}

/// The exponentials of scores that are at most 0.
#[cfg(not(cubecl_0_11))]
#[cube]
pub(super) fn exponentials(pair: Pair, #[comptime] config: Config) -> Pair {
    if comptime!(config.tensor_cores) {
        powers(pair * Vector::new(std::f32::consts::LOG2_E))
    } else {
        quick_exp::<f32, Const<2>>(pair)
    }
}

/// The cube's row that is this lane's `row`th.
#[cube]
pub(super) fn row_of(#[comptime] row: usize, #[comptime] config: Config) -> usize {
    let (plane, lane) = (UNIT_POS as usize / PLANE, UNIT_POS as usize % PLANE);
    plane * comptime!(16 * config.tile.blocks) + lane / 4 + comptime!(8 * row)
}

/// What units pass to one another. All units of the cube must make each call.
#[derive(CubeType)]
pub(super) struct Exchange {
    pairs: SharedMemory<Vector<f32, Const<2>>>,
    #[cube(comptime)]
    config: Config,
}

#[cube]
impl Exchange {
    pub fn new(#[comptime] config: Config) -> Exchange {
        let pairs = shared_memory::<Vector<f32, Const<2>>>(comptime!(config.exchanged()));
        Exchange { pairs, config }
    }

    fn publish(&mut self, pair: Pair) {
        sync_cube();
        self.pairs[UNIT_POS as usize] = pair;
        sync_cube();
    }

    /// The maxima over the quad, or else the sums.
    pub fn of_quad(&mut self, pair: Pair, #[comptime] is_max: bool) -> Pair {
        if comptime!(self.config.tensor_cores) {
            shuffled(pair, is_max)
        } else {
            self.publish(pair);
            let first = UNIT_POS as usize / 4 * 4;
            let near = joined(self.pairs[first], self.pairs[first + 1], is_max);
            joined(
                near,
                joined(self.pairs[first + 2], self.pairs[first + 3], is_max),
                is_max,
            )
        }
    }

    /// The maxima over the cube.
    pub fn most(&mut self, pair: Pair) -> Pair {
        let is_shuffled = comptime!(self.config.tensor_cores);
        let step = comptime!(if is_shuffled { PLANE } else { 1 });
        let mut most = pair;
        if is_shuffled {
            most = pair_of(
                plane_max(pair.extract(0usize)),
                plane_max(pair.extract(1usize)),
            );
        }
        self.publish(most);
        #[unroll(is_shuffled)]
        for turn in 0..comptime!(self.config.tile.units() / step) {
            most = max(most, self.pairs[turn * step]);
        }
        most
    }
}

/// The maxima over the quad, or else the sums, on a device with shuffles.
#[cube]
pub(super) fn shuffled(pair: Pair, #[comptime] is_max: bool) -> Pair {
    let mut total = pair;
    #[unroll]
    for distance in 1..3u32 {
        let first = plane_shuffle_xor(total.extract(0usize), distance);
        let second = plane_shuffle_xor(total.extract(1usize), distance);
        total = joined(total, pair_of(first, second), is_max);
    }
    total
}

#[cube]
fn joined(a: Pair, b: Pair, #[comptime] is_max: bool) -> Pair {
    if is_max { max(a, b) } else { a + b }
}

/// The products of the plane's rows of those at `own`, and the lines at `other`, of one `operand`.
#[cube]
pub(super) fn products<S: Float, M: Float, N: Size>(
    memory: &SharedMemory<Vector<S, N>>,
    own: usize,
    other: usize,
    #[comptime] operand: usize,
    #[comptime] config: Config,
) -> Pairs {
    let (pitch, chunks) = (
        comptime!(config.pitch(operand)),
        comptime!(config.chunks(operand)),
    );
    let (plane, lane) = (UNIT_POS as usize / PLANE, UNIT_POS as usize % PLANE);
    let mut sums = Pairs::new(config.tile.columns, config);
    if comptime!(config.tensor_cores) {
        let mma = MmaDefinition::<M, M, f32>::new(16usize, 8usize, comptime!(2 * config.chunk));
        let size!(Register) = mma.vector_size(MatrixIdent::A);
        let rows =
            own + (plane * comptime!(16 * config.tile.blocks) + lane % 16) * pitch + lane / 16;
        let lines = other + (lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2;
        let is_short = comptime!(chunks <= 16);
        #[unroll(is_short)]
        for step in 0..comptime!(chunks / 2) {
            let mut left = Sequence::<Array<Vector<M, Register>>>::new();
            #[unroll]
            for block in 0..config.tile.blocks {
                let at = rows + step * 2 + comptime!(16 * block * pitch);
                let four = load_matrices::<S, N>(memory, at, 1usize, false);
                left.push(fragment::<M, Register>(&four, 0usize, 4usize, config));
            }
            #[unroll]
            for at in 0..comptime!(config.tile.columns / 16) {
                let first = lines + step * 2 + comptime!(16 * at * pitch);
                let four = load_matrices::<S, N>(memory, first, 1usize, false);
                multiply::<M, Register>(&mma, &left, &four, &mut sums, comptime!(2 * at), config);
            }
        }
    } else {
        let (rows, lines) = (
            own + row_of(0usize, config) * pitch,
            other + lane % 4 * 2 * pitch,
        );
        for chunk in 0..chunks {
            let upper = Vector::<f32, N>::cast_from(memory[rows + chunk]);
            let lower = Vector::<f32, N>::cast_from(memory[rows + chunk + comptime!(8 * pitch)]);
            #[unroll]
            for at in 0..comptime!(config.tile.columns / 8) {
                let first = lines + chunk + comptime!(8 * at * pitch);
                let (near, far) = (memory[first], memory[first + pitch]);
                #[unroll]
                for k in 0..4usize {
                    let both = pair_of(
                        f32::cast_from(near.extract(k)),
                        f32::cast_from(far.extract(k)),
                    );
                    add(&mut sums, at, both, upper.extract(k), lower.extract(k));
                }
            }
        }
    }
    sums
}

/// Adds the lines of an `operand` at `start` to the `sums`, each times its one of the `weights`.
#[cube]
pub(super) fn add_weighted<S: Float, M: Float, N: Size>(
    sums: &mut Pairs,
    weights: &Pairs,
    memory: &SharedMemory<Vector<S, N>>,
    exchange: &mut Exchange,
    start: usize,
    #[comptime] operand: usize,
    #[comptime] config: Config,
) {
    let (pitch, chunks) = (
        comptime!(config.pitch(operand)),
        comptime!(config.chunks(operand)),
    );
    let (lane, columns) = (UNIT_POS as usize % PLANE, comptime!(config.tile.columns));
    if comptime!(config.tensor_cores) {
        let mma = MmaDefinition::<M, M, f32>::new(16usize, 8usize, comptime!(2 * config.chunk));
        let size!(Register) = mma.vector_size(MatrixIdent::A);
        #[unroll]
        for step in 0..comptime!(columns / 2 / config.chunk) {
            let mut left = Sequence::<Array<Vector<M, Register>>>::new();
            #[unroll]
            for block in 0..config.tile.blocks {
                let four = weights_of_step::<M>(weights, block, step, config);
                left.push(fragment::<M, Register>(&four, 0usize, 4usize, config));
            }
            if comptime!(config.chunk == 8) {
                let lines = start + lane % 16 * pitch + lane / 16 + comptime!(16 * step * pitch);
                #[unroll]
                for at in 0..comptime!(chunks / 2) {
                    let four =
                        load_matrices::<S, N>(memory, lines + comptime!(2 * at), 1usize, true);
                    multiply::<M, Register>(&mma, &left, &four, sums, comptime!(2 * at), config);
                }
            } else {
                // `ldmatrix` cannot turn f32. A lane reads whole chunks, and gives each element to another fragment.
                let lines = start + lane % 4 * 2 * pitch + lane / 4 + comptime!(8 * step * pitch);
                #[unroll]
                for at in 0..comptime!(chunks / 8) {
                    let first = lines + comptime!(8 * at);
                    let (near, far) = (memory[first], memory[first + pitch]);
                    let mut eight = Sequence::<u32>::new();
                    #[unroll]
                    for k in 0..4usize {
                        eight.push(u32::reinterpret(f32::cast_from(near.extract(k))));
                        eight.push(u32::reinterpret(f32::cast_from(far.extract(k))));
                    }
                    multiply::<M, Register>(&mma, &left, &eight, sums, comptime!(4 * at), config);
                }
            }
        }
    } else {
        let room = comptime!(columns / 2 + 1);
        let own = row_of(0usize, config) * room;
        sync_cube();
        #[unroll]
        for at in 0..comptime!(columns / 4) {
            let place = own + lane % 4 + comptime!(at % 2 * 8 * room + at / 2 * 4);
            exchange.pairs[place] = weights.get(comptime!(at % 2), comptime!(at / 2));
        }
        sync_cube();
        for two in 0..comptime!(columns / 2) {
            let (upper, lower) = (
                exchange.pairs[own + two],
                exchange.pairs[own + two + comptime!(8 * room)],
            );
            #[unroll]
            for line in 0..2usize {
                #[unroll]
                for at in 0..comptime!(chunks / 8) {
                    let first = start
                        + lane % 4 * 2
                        + two * comptime!(2 * pitch)
                        + comptime!(line * pitch + 8 * at);
                    let (near, far) = (memory[first], memory[first + 1]);
                    #[unroll]
                    for k in 0..4usize {
                        let both = pair_of(
                            f32::cast_from(near.extract(k)),
                            f32::cast_from(far.extract(k)),
                        );
                        add(
                            sums,
                            comptime!(4 * at + k),
                            both,
                            upper.extract(line),
                            lower.extract(line),
                        );
                    }
                }
            }
        }
    }
}

/// Adds `pair`, times a factor for each of the lane's two rows.
#[cube]
fn add(sums: &mut Pairs, #[comptime] at: usize, pair: Pair, upper: f32, lower: f32) {
    let fragment = sums.fragments.index_mut(at);
    fragment[0] = fma(pair, Vector::new(upper), fragment[0]);
    fragment[1] = fma(pair, Vector::new(lower), fragment[1]);
}

/// The registers of a `block` of weights, for one instruction's depth.
#[cube]
fn weights_of_step<M: Float>(
    weights: &Pairs,
    #[comptime] block: usize,
    #[comptime] step: usize,
    #[comptime] config: Config,
) -> Sequence<u32> {
    let mut four = Sequence::new();
    #[unroll]
    for k in 0..4usize {
        let row = comptime!(2 * block + k % 2);
        if comptime!(config.chunk == 8) {
            let pair = weights.get(row, comptime!(2 * step + k / 2));
            four.push(u32::reinterpret(Vector::<M, Const<2>>::cast_from(pair)));
        } else {
            // The instruction takes the even lines first, and then the odd ones.
            four.push(u32::reinterpret(
                weights.get(row, step).extract(comptime!(k / 2)),
            ));
        }
    }
    four
}

#[cube]
fn fragment<M: Float, Register: Size>(
    registers: &Sequence<u32>,
    #[comptime] first: usize,
    #[comptime] count: usize,
    #[comptime] config: Config,
) -> Array<Vector<M, Register>> {
    let mut fragment = Array::new(count);
    #[unroll]
    for k in 0..count {
        fragment[k] = register::<M, Register>(
            *registers.index(comptime!(first + k)),
            comptime!(config.chunk == 4),
        );
    }
    fragment
}

/// Multiplies each block of `left` by each two registers of `right`, into the sums from the `first` on.
#[cube]
fn multiply<M: Float, Register: Size>(
    mma: &MmaDefinition<M, M, f32>,
    left: &Sequence<Array<Vector<M, Register>>>,
    right: &Sequence<u32>,
    sums: &mut Pairs,
    #[comptime] first: usize,
    #[comptime] config: Config,
) {
    let (count, len) = (right.len(), comptime!(sums.len));
    #[unroll]
    for at in 0..comptime!(count / 2) {
        let right = fragment::<M, Register>(right, comptime!(2 * at), 2usize, config);
        #[unroll]
        for block in 0..config.tile.blocks {
            let sums = sums
                .fragments
                .index_mut(comptime!(block * len + first + at));
            mma.execute_inplace(left.index(block), &right, sums);
        }
    }
}
