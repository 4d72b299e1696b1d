//! The mean and the spread of each column of the product, which the storing units take on their way.
//!
//! All tiles of a cube have the same columns, so a unit keeps its sums in registers until the cube ends.
//! They are sums of distances from a pivot, as in [`batch_norm`](crate::batch_norm), whose second launch
//! merges the cubes.

use super::WgmmaConfig;
use crate::{
    compat::*,
    cuda::hopper::{load_two, meet, store_two},
    gemm::tile::PLANE,
    layout::Buffer,
};

/// What one unit has seen. It has a *set* of sums for each round of the hand-over that has columns of its own.
#[derive(CubeType)]
pub(crate) struct Moments<N: Size> {
    pivots: Array<Vector<f32, N>>,
    firsts: Array<Vector<f32, N>>,
    seconds: Array<Vector<f32, N>>,
    /// The rows of the whole cube.
    counts: Array<u32>,
    #[cube(comptime)]
    config: WgmmaConfig,
}

impl WgmmaConfig {
    pub(super) fn sets(&self) -> usize {
        if self.turned { 1 } else { self.rounds() }
    }
}

#[cube]
impl<N: Size> Moments<N> {
    pub fn new(#[comptime] config: WgmmaConfig) -> Moments<N> {
        let sets = comptime!(config.sets());
        let mut moments = Moments::<N> {
            pivots: Array::new(sets),
            firsts: Array::new(sets),
            seconds: Array::new(sets),
            counts: Array::new(sets),
            config,
        };
        #[unroll]
        for set in 0..sets {
            moments.pivots[set] = Vector::new(0.0);
            moments.firsts[set] = Vector::new(0.0);
            moments.seconds[set] = Vector::new(0.0);
            moments.counts[set] = 0;
        }
        moments
    }

    pub fn is_empty(&self, set: usize) -> bool {
        self.counts[set] == 0
    }

    /// Takes the median of three `samples`, which all units with these columns must agree on.
    pub fn centre(&mut self, set: usize, samples: &Sequence<Vector<f32, N>>) {
        let (a, b) = (*samples.index(0usize), *samples.index(1usize));
        self.pivots[set] = max(min(a, b), min(max(a, b), *samples.index(2usize)));
    }

    /// Notes that the units have so many more `rows` between them.
    pub fn count(&mut self, set: usize, rows: usize) {
        self.counts[set] += rows as u32;
    }

    pub fn add(&mut self, set: usize, values: Vector<f32, N>) {
        let distances = values - self.pivots[set];
        self.firsts[set] += distances;
        self.seconds[set] = fma(distances, distances, self.seconds[set]);
    }

    /// Adds the units' sums in their order, through the stages at `memory`, which must be free. For the tile's
    /// columns from `first` on, of so many `columns`, it stores the `part`th rows of counts, means and spreads.
    pub fn store(
        &self,
        parts: &mut Buffer,
        memory: u32,
        unit: usize,
        part: usize,
        first: usize,
        columns: usize,
    ) {
        let config = comptime!(self.config);
        let (chunks, units) = comptime!((config.handed_chunks(), PLANE * config.storers()));
        let (lanes, round) = comptime!((units / chunks, config.handed_shape()[1]));
        let width = comptime!(round * config.sets());
        let (lane, left) = (unit / chunks, unit % chunks * N::value());
        #[unroll]
        for set in 0..config.sets() {
            #[unroll]
            for k in 0..N::value() {
                let column = left + comptime!(set * round + k);
                if lane < lanes {
                    let sums = (self.firsts[set].extract(k), self.seconds[set].extract(k));
                    store_two(pair(memory, lane * width + column), sums.0, sums.1);
                }
                if lane == 0 {
                    let (pivot, count) = (self.pivots[set].extract(k), self.counts[set] as f32);
                    store_two(
                        pair(memory, column + comptime!(lanes * width)),
                        pivot,
                        count,
                    );
                }
            }
        }
        meet(1u32, units);

        let mut column = unit;
        while column < width && first + column < columns {
            let mut sum = 0.0f32;
            let mut squares = 0.0f32;
            let mut one = 0.0f32;
            let mut other = 0.0f32;
            #[unroll]
            for lane in 0..lanes {
                load_two(
                    &mut one,
                    &mut other,
                    pair(memory, column + comptime!(lane * width)),
                );
                sum += one;
                squares += other;
            }
            load_two(
                &mut one,
                &mut other,
                pair(memory, column + comptime!(lanes * width)),
            );
            let (at, distance) = (3 * part * columns + first + column, sum / other);
            parts.write::<f32, Const<1>>(at, Vector::new(other));
            parts.write::<f32, Const<1>>(at + columns, Vector::new(one + distance));
            parts.write::<f32, Const<1>>(at + 2 * columns, Vector::new(squares - sum * distance));
            column += units;
        }
    }
}

/// The address of a pair of sums.
#[cube]
fn pair(memory: u32, number: usize) -> u32 {
    memory + 8 * number as u32
}
