//! Gives each plane its role, for any loader.

use super::{Bias, Handover, Moments, Ring, WgmmaConfig, multiply_group};
use crate::{
    Limits,
    compat::*,
    cuda::hopper::{address_of, fence_proxy},
    gemm::{
        epilogue::Epilogue,
        schedule::{Cut, Schedule, Work},
        tile::PLANE,
    },
    layout::Buffer,
    transform::Outputs,
};

/// Knows where a product finds its operands.
#[cube]
pub(crate) trait Producer: CubeType {
    /// Has the maps of both fetched.
    fn prefetch(this: &Self);

    /// The slabs that it asks for in `work`, which are at least one.
    fn slabs(this: &Self, work: &Work) -> usize;

    /// Fills a stage of the `ring` with each of them.
    fn produce(this: &Self, work: &Work, ring: &mut Ring, #[comptime] config: WgmmaConfig);
}

/// A cube's whole life. Its sums are handed over as vectors of `N` elements of `S`, after any `bias`. With a buffer for
/// the [`Moments`] in `measured`, the cut must keep [each cube to its columns](WgmmaConfig::keeping_columns).
#[cube]
pub(crate) fn take_roles<S: Float, N: Size, P: Producer>(
    producer: &P,
    schedule: &Schedule,
    bias: &Sequence<Bias>,
    epilogue: &Epilogue,
    outputs: &mut Outputs,
    measured: &mut Sequence<Buffer>,
    #[comptime] config: WgmmaConfig,
) {
    let multipliers = comptime!(4 * config.groups() as u32);
    let memory =
        aligned_shared_memory::<Vector<S, N>>(comptime!(config.shared_bytes() / 16), 1024usize);
    let mut address = 0u32;
    address_of::<Vector<S, N>>(&mut address, &memory);
    let plane = plane_broadcast(UNIT_POS / PLANE as u32, 0u32);
    if plane == multipliers {
        P::prefetch(producer);
    }
    let mut ring = Ring::new(address, comptime!(config.ring()));
    let mut handover = Handover::new(address, config);
    fence_proxy();
    sync_cube();

    let (first, step) = (CUBE_POS_X as usize, CUBE_COUNT_X as usize);
    if plane < multipliers {
        let mut sums = Array::<f32>::new(comptime!(config.tile[1] / 2));
        for number in range_stepped(first, schedule.count, step) {
            let work = schedule.work(number);
            let slabs = P::slabs(producer, &work) as u32;
            multiply_group(&mut sums, &mut ring, slabs, plane, config);
            #[unroll]
            for own in 0..bias.len() {
                let column = corner(&work, comptime!(config.side_of(1)), config);
                bias.index(own).add_to(&mut sums, column, plane, config);
            }
            handover.give(&sums, plane);
        }
    } else if plane > multipliers {
        let unit = (UNIT_POS - comptime!((multipliers + 1) * PLANE as u32)) as usize;
        let (mut moments, measures) = (Sequence::<Moments<N>>::new(), measured.len());
        if comptime!(measures > 0) {
            moments.push(Moments::<N>::new(config));
        }
        for number in range_stepped(first, schedule.count, step) {
            let work = schedule.work(number);
            let row = corner(&work, comptime!(config.side_of(0)), config);
            let column = corner(&work, comptime!(config.side_of(1)), config);
            handover.take::<S, N>(
                &memory,
                epilogue,
                outputs,
                &mut moments,
                work.part,
                row,
                column,
                unit,
            );
        }
        if comptime!(measures > 0) {
            let work = schedule.work(first);
            let part = corner(&work, comptime!(config.side_of(0)), config)
                / comptime!(config.tile[config.side_of(0)]);
            let column = corner(&work, comptime!(config.side_of(1)), config);
            let parts = measured.index_mut(0usize);
            moments
                .index(0usize)
                .store(parts, address, unit, part, column, epilogue.columns);
        }
    } else if UNIT_POS.is_multiple_of(PLANE as u32) {
        for number in range_stepped(first, schedule.count, step) {
            P::produce(producer, &schedule.work(number), &mut ring, config);
        }
    }
}

/// The first row (`side` 0) or column of a tile.
#[cube]
pub(crate) fn corner(
    work: &Work,
    #[comptime] side: usize,
    #[comptime] config: WgmmaConfig,
) -> usize {
    let tile = if comptime!(side == 0) {
        work.row
    } else {
        work.column
    };
    tile * comptime!(config.tile[side])
}

impl WgmmaConfig {
    /// The grid and the cube for `cut`.
    pub fn launch_shape(&self, cut: Cut, limits: &Limits) -> (CubeCount, CubeDim) {
        let cubes = cut.count().min(limits.multiprocessors);
        (
            CubeCount::new_1d(cubes as u32),
            CubeDim::new_1d(self.units() as u32),
        )
    }

    /// The `cut` of one matrix in an order that gives all tiles of a cube the same columns of the result, and
    /// how many cubes share each column. None unless that takes as many turns as any other order.
    pub fn keeping_columns(&self, cut: Cut, limits: &Limits) -> Option<(Cut, usize)> {
        let [down, across] = [0, 1].map(|axis| cut.tiles[self.side_of(axis)]);
        let (parts, band) = (
            down.min(limits.multiprocessors / across),
            if self.turned { across } else { 1 },
        );
        (cut.matrices * cut.splits == 1 && parts * cut.turns(limits) >= down)
            .then_some((cut.in_bands(band), parts))
    }

    /// The elements in a vector of the hand-over.
    pub fn run(&self) -> usize {
        16 / self.handed.size()
    }
}
