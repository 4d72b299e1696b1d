//! Moves a tile between strided memory and a compact block, and converts its elements.

use std::{
    ptr,
    slice::{from_raw_parts, from_raw_parts_mut},
};

use burn_jet_kernels::dtype::{F16, F32};
use cubecl::ir::ElemType;
use half::{f16, slice::HalfFloatSliceExt};

use crate::number::{Cast, Number};

const BACKWARDS: isize = -1;

/// The first element of a tile, and the distances between its rows and between its columns.
#[derive(Clone, Copy)]
pub(crate) struct Strided {
    pub first: *mut u8,
    pub strides: [isize; 2],
}

impl Strided {
    pub fn compact<T>(first: *const T, columns: usize) -> Self {
        Self {
            first: first.cast_mut().cast(),
            strides: [columns as isize, 1],
        }
    }

    #[inline(always)]
    pub fn is_compact(&self, [rows, columns]: [usize; 2]) -> bool {
        (columns == 1 || self.strides[1] == 1) && (rows == 1 || self.strides[0] == columns as isize)
    }

    #[inline(always)]
    fn at<T>(&self, row: usize, column: usize) -> *mut T {
        let offset = row as isize * self.strides[0] + column as isize * self.strides[1];
        self.first.cast::<T>().wrapping_offset(offset)
    }
}

/// Copies a tile of this `size` in rows and columns.
///
/// # Safety
/// Both tiles lie in memory of `dtype`, apart from each other, and nothing else uses the target.
pub(crate) unsafe fn copy(dtype: ElemType, from: Strided, to: Strided, size: [usize; 2]) {
    // SAFETY: the caller's.
    with_bits!(dtype, T => vectorised!(unsafe { copy_as::<T>(from, to, size) }))
}

#[inline(always)]
unsafe fn copy_as<T: Copy>(from: Strided, to: Strided, size @ [rows, columns]: [usize; 2]) {
    /// The loop over both, which the compiler vectorises for a stride that it knows.
    macro_rules! each {
        ($stride:expr, $target:expr) => {
            for row in 0..rows {
                let (source, target) = (from.at::<T>(row, 0), to.at::<T>(row, 0));
                for column in 0..columns as isize {
                    *target.offset(column * $target) = *source.offset(column * $stride);
                }
            }
        };
    }
    // SAFETY: every access is to an element of one of the tiles.
    unsafe {
        match (from.strides, to.strides[1]) {
            _ if from.is_compact(size) && to.is_compact(size) => {
                ptr::copy_nonoverlapping(from.at::<T>(0, 0), to.at(0, 0), rows * columns)
            }
            ([_, 1], 1) => each!(1, 1),
            ([_, 0], 1) => {
                for row in 0..rows {
                    from_raw_parts_mut(to.at::<T>(row, 0), columns).fill(*from.at(row, 0));
                }
            }
            ([_, BACKWARDS], 1) => each!(BACKWARDS, 1),
            ([1, _], 1) if rows > 1 => transpose::<T>(from, to, size),
            ([_, 2], 1) => each!(2, 1),
            ([_, stride], target) => each!(stride, target),
        }
    }
}

/// Copies a tile whose columns are compact to one whose rows are. It goes by squares that use their
/// cache lines whole, since lines a power of two apart do not stay in L1 together.
#[inline(always)]
unsafe fn transpose<T: Copy>(from: Strided, to: Strided, [rows, columns]: [usize; 2]) {
    const SQUARE: usize = 16;
    for left in (0..columns).step_by(SQUARE) {
        for top in (0..rows).step_by(SQUARE) {
            // SAFETY: every access is to an element of one of the tiles.
            unsafe {
                if top + SQUARE > rows || left + SQUARE > columns {
                    for column in left..columns.min(left + SQUARE) {
                        for row in top..rows.min(top + SQUARE) {
                            *to.at::<T>(row, column) = *from.at(row, column);
                        }
                    }
                    continue;
                }
                let mut square = [[*from.at::<T>(top, left); SQUARE]; SQUARE];
                for (column, line) in square.iter_mut().enumerate() {
                    *line = *from.at::<T>(top, left + column).cast();
                }
                // Four perfect shuffles of the lines make a transposition.
                square = shuffled(shuffled(shuffled(shuffled(square))));
                for (row, line) in square.into_iter().enumerate() {
                    *to.at::<T>(top + row, left).cast() = line;
                }
            }
        }
    }
}

/// Interleaves the first half of the elements with the second.
#[inline(always)]
fn shuffled<T: Copy, const N: usize>(square: [[T; N]; N]) -> [[T; N]; N] {
    let mut result = square;
    let (low, high) = square.as_flattened().split_at(N * N / 2);
    let pairs = result.as_flattened_mut().as_chunks_mut::<2>().0;
    for ((pair, low), high) in pairs.iter_mut().zip(low).zip(high) {
        *pair = [*low, *high];
    }
    result
}

/// Fills `block` from as many compact elements of `dtype`.
///
/// # Safety
/// Those lie at `from`, apart from the block.
pub(crate) unsafe fn widen<A: Number>(dtype: ElemType, from: *const u8, block: &mut [A]) {
    let len = block.len();
    // SAFETY: the caller's, and the block has f32 where it is taken for that.
    unsafe {
        if (dtype, A::DTYPE) == (F16, F32) {
            let block = from_raw_parts_mut(block.as_mut_ptr().cast(), len);
            return from_raw_parts(from.cast::<f16>(), len).convert_to_f32_slice(block);
        }
        with_stored!(dtype, S => {
            let stored = from_raw_parts(from.cast::<S>(), len);
            vectorised!(for (value, &stored) in block.iter_mut().zip(stored) {
                *value = <A as Cast<S>>::of(stored);
            })
        })
    }
}

/// Writes `block` as compact elements of `dtype`.
///
/// # Safety
/// There is room for those at `to`, apart from the block, and nothing else uses it.
pub(crate) unsafe fn narrow<A: Number>(dtype: ElemType, block: &[A], to: *mut u8) {
    let len = block.len();
    // SAFETY: the caller's, and the block has f32 where it is taken for that.
    unsafe {
        if (dtype, A::DTYPE) == (F16, F32) {
            let block = from_raw_parts(block.as_ptr().cast(), len);
            return from_raw_parts_mut(to.cast::<f16>(), len).convert_from_f32_slice(block);
        }
        with_stored!(dtype, S => {
            let stored = from_raw_parts_mut(to.cast::<S>(), len);
            vectorised!(for (stored, &value) in stored.iter_mut().zip(block) {
                *stored = <A as Cast<S>>::to(value);
            })
        })
    }
}
