//! A stable sort along an axis, which may keep only the first elements of each row.
//!
//! Each element becomes an integer that orders as it does, above its position. Those are all different.

use std::{
    ops::{Not, Shl},
    slice::{from_raw_parts, from_raw_parts_mut},
};

use burn_jet_kernels::{
    Layout,
    dtype::{self, I64},
    index::Form,
    sort::Problem,
};
use num_traits::AsPrimitive;

use crate::{
    Result, Tensor, gather,
    map::{arranged, row_major},
    threads,
};

/// A number with an unsigned rank. A NaN ranks above any number, and the zeros alike.
trait Ranked: Copy {
    type Rank: Copy + Not<Output = Self::Rank> + Into<u64> + Into<u128>;

    fn rank(self) -> Self::Rank;
}

macro_rules! ranked {
    ($($float:ty, $signed:ty, $unsigned:ty;)*) => {$(
        impl Ranked for $unsigned {
            type Rank = $unsigned;

            fn rank(self) -> $unsigned {
                self
            }
        }

        impl Ranked for $signed {
            type Rank = $unsigned;

            fn rank(self) -> $unsigned {
                (self ^ Self::MIN) as $unsigned
            }
        }

        impl Ranked for $float {
            type Rank = $unsigned;

            fn rank(self) -> $unsigned {
                let size = self.abs().to_bits() as $signed;
                match self.is_nan() {
                    true => <$unsigned>::MAX,
                    false => (if self < 0.0 { -size } else { size }).rank(),
                }
            }
        }
    )*};
}

ranked! {
    f32, i32, u32;
    f64, i64, u64;
}

/// The sorted elements of `input`, and the position that each had, both row-major.
pub fn sort(problem: &Problem, input: &Tensor) -> Result<[Tensor; 2]> {
    let (axis, mut shape) = (problem.axis, input.shape().to_vec());
    let mut order = Vec::from_iter(0..shape.len());
    order[axis..].rotate_left(1);
    let rows = arranged(input, dtype::widened(input.dtype()), &order)?;
    let is_narrow = rows.dtype().size() == 4 && u32::try_from(shape[axis]).is_ok();
    shape[axis] = problem.keep;
    let positions = Tensor::empty(Layout::ordered(I64, &shape, &order))?;
    with_number!(input.dtype(), A => match is_narrow {
        true => sort_rows::<A, u64>(problem, &rows, &positions, Into::into),
        false => sort_rows::<A, u128>(problem, &rows, &positions, Into::into),
    })?;
    let values = gather(Form::Elements(axis), input, &positions, 0.0)?;
    Ok([values, row_major(&positions, problem.positions)?])
}

fn sort_rows<A: Ranked, K>(
    problem: &Problem,
    rows: &Tensor,
    positions: &Tensor,
    widen: impl Fn(A::Rank) -> K + Sync,
) -> Result<()>
where
    K: Ord + From<u64> + Shl<usize, Output = K> + std::ops::BitOr<Output = K> + AsPrimitive<u64>,
{
    let (len, keep, half) = (rows.shape()[problem.axis], problem.keep, 4 * size_of::<K>());
    threads::share(rows.layout().elements() / len, 16 * len, |claims| {
        let mut keys = Vec::new();
        for row in claims {
            // SAFETY: both tensors are compact, and this row of the new one is this thread's.
            let (values, found) = unsafe {
                let values = from_raw_parts(rows.at::<A>((row * len) as isize), len);
                (
                    values,
                    from_raw_parts_mut(positions.at::<u64>((row * keep) as isize), keep),
                )
            };
            let rank = |value: A| {
                if problem.descending {
                    !value.rank()
                } else {
                    value.rank()
                }
            };
            keys.clear();
            keys.extend(
                (values.iter().zip(0..len as u64))
                    .map(|(&value, place)| widen(rank(value)) << half | place.into()),
            );
            if keep < len {
                keys.select_nth_unstable(keep);
            }
            keys[..keep].sort_unstable();
            for (found, key) in found.iter_mut().zip(&keys) {
                *found = key.as_() & u64::MAX >> (64 - half);
            }
        }
        Ok(())
    })
}
