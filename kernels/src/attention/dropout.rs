//! Dropout's draws, as a hash of a seed and a position. So every pass finds the same ones, and none is stored.

use cubecl::ir::ElemType;

use super::multiply::{Pair, pair_of};
use crate::{
    Error, Layout, Limits, View,
    compat::*,
    dtype,
    error::ensure,
    layout::{Buffer, BufferArg, Divisor, flat_grid, flat_position},
};

/// The random f32 of a seed, which have 24 bits each.
pub const SEED_LEN: usize = 2;

#[derive(CubeType, CubeLaunch)]
pub(super) struct Dropout {
    seed: Buffer,
    /// An element is kept if its hash is less.
    threshold: u32,
}

/// Those of one matrix.
#[derive(CubeType)]
pub(super) struct Draws {
    start: u32,
    salt: u32,
    threshold: u32,
}

/// Two rounds with the multipliers of Wellons's hash `lowbias32`. Only its upper bits are well mixed.
#[cube]
fn hash(x: u32, salt: u32) -> u32 {
    let x = (x ^ (x >> 16)) * 0x7feb_352du32;
    (x ^ (x >> 15) ^ salt) * 0x846c_a68bu32
}

#[cube]
impl Dropout {
    pub fn draws(&self, matrix: usize) -> Draws {
        let first = u32::reinterpret(self.seed.read::<f32, Const<1>>(0).extract(0usize));
        let second = u32::reinterpret(self.seed.read::<f32, Const<1>>(1).extract(0usize));
        let start = hash(hash(first, second) + matrix as u32, second);
        Draws {
            start,
            salt: hash(start + second, first),
            threshold: self.threshold,
        }
    }
}

#[cube]
impl Draws {
    /// For the element at `place` of the row-major matrix.
    fn keeps(&self, place: u32) -> bool {
        hash(self.start + place, self.salt) < self.threshold
    }

    /// A bit for each of a lane's elements in a row of so many `columns`. The `first` is at that place, and
    /// the columns are a `step` apart.
    pub fn of_row(&self, first: u32, step: u32, #[comptime] columns: usize) -> u32 {
        let mut bits = 0u32;
        #[unroll]
        for at in 0..comptime!(columns / 4) {
            let keeps = self.keeps(first + step * comptime!((at / 2 * 8 + at % 2) as u32));
            bits |= select(keeps, comptime!(1u32 << at), 0u32);
        }
        bits
    }
}

/// For pair `at` of a row with these `bits`: the `factor` where an element is kept, and else 0.
#[cube]
pub(super) fn kept(bits: u32, factor: f32, #[comptime] at: usize) -> Pair {
    pair_of(
        select(bits & comptime!(1u32 << (2 * at)) != 0, factor, 0.0),
        select(bits & comptime!(2u32 << (2 * at)) != 0, factor, 0.0),
    )
}

/// The argument for a `seed`, and the share of elements to `keep`.
pub(super) fn dropout<R: Runtime>(seed: &View, keep: f32) -> Arg<R, Dropout> {
    DropoutLaunch::new(
        BufferArg::of(seed, 1),
        (f64::from(keep) * 2f64.powi(32)) as u32,
    )
}

pub(super) fn check_seed(View { layout, handle }: &View) -> Result<(), Error> {
    ensure!(
        *layout == Layout::row_major(dtype::F32, &[SEED_LEN]),
        Problem,
        "a tensor of {} {:?} is no seed",
        layout.dtype,
        layout.shape
    );
    layout.check(handle)
}

/// A unit owns a vector, which lies within one of the `matrices`.
#[cube(launch_unchecked, address_type = "dynamic")]
fn bernoulli_kernel<N: Size>(
    dropout: &Dropout,
    output: &mut Buffer,
    vectors: Divisor,
    matrices: usize,
) {
    let (matrix, vector) = vectors.div_mod(flat_position());
    if matrix < matrices {
        let draws = dropout.draws(matrix);
        let mut ones = Vector::<f32, N>::empty();
        #[unroll]
        for k in 0..N::value() {
            ones.insert(
                k,
                select(draws.keeps((vector * N::value() + k) as u32), 1f32, 0f32),
            );
        }
        output.write::<f32, N>(flat_position() * N::value(), ones);
    }
}

/// The draws themselves, for scores of this `shape`: 1 for the share to `keep`, and else 0.
pub fn bernoulli<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    seed: &View,
    keep: f32,
    (shape, dtype): ([usize; 4], ElemType),
) -> Result<View, Error> {
    check_seed(seed)?;
    let layout = Layout::row_major(dtype, &shape);
    let (elements, each) = (layout.elements(), shape[2] * shape[3]);
    let address = limits.address_type(elements)?;
    let mut sizes = limits.vectors(limits.widest_vector(dtype));
    let vector = sizes.find(|&size| each.is_multiple_of(size)).unwrap_or(1);
    let (output, (grid, units)) = (
        View::empty(client, layout),
        flat_grid(limits, elements / vector),
    );
    // SAFETY: surplus units do nothing, and the vectors tile the output.
    unsafe {
        bernoulli_kernel::launch_unchecked(
            client,
            grid,
            units,
            address,
            vector,
            dropout::<R>(seed, keep),
            BufferArg::of(&output, vector),
            each / vector,
            shape[0] * shape[1],
        );
    }
    Ok(output)
}
